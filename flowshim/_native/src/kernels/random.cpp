#include "random.h"

#include <numeric>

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

// The lowest 53 bits of two words, the first of which is the upper.
FLOWSHIM_INLINE int64_t long_draw(const uint32_t* words, int64_t i) {
  uint64_t pair;
  std::memcpy(&pair, words + 2 * i, sizeof pair);
  return (pair & 0x1fffff) << 32 | pair >> 32;
}

// Box and Muller's transform, pairing each of the first 8 values in a block of 16 with one of the last 8.
template <class T>
void to_normal(T* values, int64_t blocks) {
  constexpr int64_t kMost = 32;
  for (int64_t done = 0; done < blocks; done += kMost, values += 16 * kMost) {
    int64_t count = std::min(kMost, blocks - done);
    T first[8 * kMost], second[8 * kMost];
    for (int64_t b = 0; b < count; ++b)
      std::copy_n(values + 16 * b, 8, first + 8 * b), std::copy_n(values + 16 * b + 8, 8, second + 8 * b);
    RowOf<T>{0, 8 * count, 0}.each([&](Spot at) INLINED {
      VecOf<T> radius = sqrt(T(-2) * log(1 - at(first))), angle = at(second) * T(6.283185307179586);
      at.set(first, radius * cos(angle)), at.set(second, radius * sin(angle));
    });
    for (int64_t b = 0; b < count; ++b)
      std::copy_n(first + 8 * b, 8, values + 16 * b), std::copy_n(second + 8 * b, 8, values + 16 * b + 8);
  }
}

}  // namespace

void uniform(float* out, int64_t count, Twister& twister) {
  in_batches<1>(count, twister, [out](int64_t first, const uint32_t* words, int64_t size) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) out[first + i] = int32_t(words[i] & 0xffffff) * 0x1p-24f;
  });
}

void uniform(double* out, int64_t count, Twister& twister) {
  in_batches<2>(count, twister, [out](int64_t first, const uint32_t* words, int64_t size) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) out[first + i] = long_draw(words, i) * 0x1p-53;
  });
}

template <class T>
void normal(T* out, int64_t count, Twister& twister) {
  uniform(out, count, twister);
  T last[16];  // the last block overlaps the one before, and is drawn afresh
  if (count % 16) uniform(last, 16, twister);
  parallel_for(count / 16, 256, [out](int64_t begin, int64_t end) { to_normal(out + 16 * begin, end - begin); });
  if (count % 16) to_normal(last, 1), std::copy_n(last, 16, out + count - 16);
}

template void normal(float*, int64_t, Twister&);
template void normal(double*, int64_t, Twister&);

void below(int64_t* out, int64_t count, uint64_t span, Twister& twister) {
  if (span < 1 << 28) {
    return in_batches<1>(count, twister, [=](int64_t first, const uint32_t* words, int64_t size) {
      for (int64_t i = 0; i < size; ++i) out[first + i] = words[i] % uint32_t(span);
    });
  }
  in_batches<2>(count, twister, [=](int64_t first, const uint32_t* words, int64_t size) {
    for (int64_t i = 0; i < size; ++i) out[first + i] = (uint64_t{words[2 * i]} << 32 | words[2 * i + 1]) % span;
  });
}

void bernoulli(uint8_t* out, int64_t count, double probability, Twister& twister) {
  int64_t limit = __builtin_ceil(probability * 0x1p53);
  in_batches<2>(count, twister, [=](int64_t first, const uint32_t* words, int64_t size) {
    for_vectors<int64_t>(size, [=](int64_t i, int lanes) INLINED {
      auto pairs = load(reinterpret_cast<const uint64_t*>(words) + i, lanes);
      store_truth(out + first + i, reinterpret_cast<Longs>((pairs & 0x1fffff) << 32 | pairs >> 32) < limit, lanes);
    });
  });
}

void skip_bernoulli(int64_t count, Twister& twister) {
  in_batches<2>(count, twister, [](int64_t, const uint32_t*, int64_t) {});
}

void permutation(int64_t* out, int64_t count, Twister& twister) {
  std::iota(out, out + count, 0);
  in_batches<1>(count - 1, twister, [=](int64_t first, const uint32_t* words, int64_t size) {
    for (int64_t i = first; i < first + size; ++i) std::swap(out[i], out[i + words[i - first] % uint32_t(count - i)]);
  });
}

}  // namespace flowshim::kernels
