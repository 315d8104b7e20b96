// PyTorch's CPU random numbers. They are one sequence, so these run on one thread.
#include <numeric>

#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

constexpr int kWords = Twister::kWords, kMiddle = 397;

void regenerate(uint32_t* key) {
  auto next = [](uint32_t word, uint32_t following, uint32_t far) {
    uint32_t joined = (word & 0x80000000) | (following & 0x7fffffff);
    return far ^ (joined >> 1) ^ (-(joined & 1) & 0x9908b0df);
  };
#pragma omp simd safelen(16)
  for (int i = 0; i < kWords - kMiddle; ++i) key[i] = next(key[i], key[i + 1], key[i + kMiddle]);
#pragma omp simd safelen(16)
  for (int i = kWords - kMiddle; i < kWords - 1; ++i) key[i] = next(key[i], key[i + 1], key[i + kMiddle - kWords]);
  key[kWords - 1] = next(key[kWords - 1], key[0], key[kMiddle - 1]);
}

void draw(uint32_t* out, int64_t count, Twister& twister) {
  while (count > 0) {
    if (twister.position >= kWords) regenerate(twister.key), twister.position = 0;
    int ready = std::min<int64_t>(count, kWords - twister.position);
    const uint32_t* key = twister.key + twister.position;
#pragma omp simd
    for (int i = 0; i < ready; ++i) {
      uint32_t word = key[i] ^ key[i] >> 11;
      word ^= word << 7 & 0x9d2c5680;
      word ^= word << 15 & 0xefc60000;
      out[i] = word ^ word >> 18;
    }
    twister.position += ready, out += ready, count -= ready;
  }
}

// Calls f(first, words, count) on the words for `total` values, a cache-sized batch at a time.
template <int kWordsEach, class F>
void in_batches(int64_t total, Twister& twister, F&& f) {
  constexpr int64_t kBatch = 1024;
  uint32_t words[kBatch * kWordsEach];
  for (int64_t first = 0; first < total; first += kBatch) {
    int64_t count = std::min(kBatch, total - first);
    draw(words, count * kWordsEach, twister);
    f(first, words, count);
  }
}

// Box and Muller's transform, pairing each of the first 8 values in a block of 16 with one of the last 8.
void to_normal(float* values, int64_t blocks) {
  constexpr int kPairs = std::min(kLanes, 8);
  for (float* block = values; block < values + 16 * blocks; block += 16) {
    for (int i = 0; i < 8; i += kPairs) {
      Vec radius = sqrt(-2.f * log(1.f - load(block + i, kPairs))), sine, cosine;
      sine_and_cosine(load(block + 8 + i, kPairs) * 6.28318531f, &sine, &cosine);
      store(block + i, radius * cosine, kPairs);
      store(block + 8 + i, radius * sine, kPairs);
    }
  }
}

}  // namespace

void uniform(float* out, int64_t count, Twister& twister) {
  in_batches<1>(count, twister, [out](int64_t first, const uint32_t* words, int64_t size) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) out[first + i] = int32_t(words[i] & 0xffffff) * 0x1p-24f;
  });
}

void normal(float* out, int64_t count, Twister& twister) {
  uniform(out, count, twister);
  parallel_for(count / 16, 256, [out](int64_t begin, int64_t end) { to_normal(out + 16 * begin, end - begin); });
  if (count % 16 == 0) return;
  uniform(out + count - 16, 16, twister);  // the last block overlaps the one before, and is drawn afresh
  to_normal(out + count - 16, 1);
}

void bernoulli(float* out, int64_t count, double probability, float value, Twister& twister) {
  int64_t limit = __builtin_ceil(probability * 0x1p53);
  in_batches<2>(count, twister, [=](int64_t first, const uint32_t* words, int64_t size) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) {
      int64_t drawn = int64_t(words[2 * i] & 0x1fffff) << 32 | words[2 * i + 1];
      out[first + i] = drawn < limit ? value : 0.f;
    }
  });
}

void permutation(int64_t* out, int64_t count, Twister& twister) {
  std::iota(out, out + count, 0);
  in_batches<1>(count - 1, twister, [=](int64_t first, const uint32_t* words, int64_t size) {
    for (int64_t i = first; i < first + size; ++i) std::swap(out[i], out[i + words[i - first] % uint32_t(count - i)]);
  });
}

}  // namespace flowshim::kernels
