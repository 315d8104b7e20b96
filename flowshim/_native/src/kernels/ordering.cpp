// Sorting, top-k and the positions of extremes. NaN counts as the largest value.
#include <utility>

#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// An integer that orders as (value, position) should.
uint64_t sort_key(float value, int64_t position, bool descending) {
  uint32_t pattern;
  value += 0.f;  // -0 ties with 0
  std::memcpy(&pattern, &value, sizeof pattern);
  uint32_t rank = value != value ? UINT32_MAX : pattern >> 31 ? ~pattern : pattern | 0x80000000;
  return uint64_t(descending ? ~rank : rank) << 32 | position;
}

bool has_ties(const uint64_t* sorted, int64_t count) {
  return std::adjacent_find(sorted, sorted + count, [](uint64_t a, uint64_t b) { return a >> 32 == b >> 32; }) !=
         sorted + count;
}

// Returns whichever of the two buffers ends up sorted.
uint64_t* sort_keys(uint64_t* keys, uint64_t* spare, int64_t count) {
  if (count < 64) return std::sort(keys, keys + count), keys;
  uint32_t starts[4][256] = {};  // a radix sort on the upper half; the lower half is in order already
  for (int64_t i = 0; i < count; ++i) {
    for (int pass = 0; pass < 4; ++pass) ++starts[pass][keys[i] >> (32 + 8 * pass) & 255];
  }
  for (int pass = 0; pass < 4; ++pass, std::swap(keys, spare)) {
    uint32_t total = 0;
    for (uint32_t& start : starts[pass]) total += std::exchange(start, total);
    for (int64_t i = 0; i < count; ++i) spare[starts[pass][keys[i] >> (32 + 8 * pass) & 255]++] = keys[i];
  }
  return keys;
}

// Candidates gather until there are enough to select among, which raises the bar for the rest.
// False if any two of the best `wanted + 1` are equal.
bool select_without_ties(uint64_t* keys, const float* x, int64_t length, int64_t wanted, bool largest) {
  float bar = kNaN;
  int64_t count = 0, k = wanted + 1, room = 2 * k + 32;
  for (int64_t i = 0; i < length; ++i) {
    if (largest ? x[i] <= bar : x[i] >= bar) continue;
    keys[count++] = sort_key(x[i], i, largest);
    if (count < room) continue;
    std::nth_element(keys, keys + k - 1, keys + count);
    bar = x[uint32_t(keys[k - 1])], count = k;
  }
  std::partial_sort(keys, keys + k, keys + count);
  return !has_ties(keys, k);
}

bool ranks_before(uint64_t a, uint64_t b) { return a >> 32 < b >> 32; }

void fill_keys(uint64_t* keys, const float* x, int64_t length, bool descending) {
  for (int64_t i = 0; i < length; ++i) keys[i] = sort_key(x[i], i, descending);
}

void copy_positions(int64_t* positions, const uint64_t* keys, int64_t count) {
  for (int64_t i = 0; i < count; ++i) positions[i] = uint32_t(keys[i]);
}

}  // namespace

void sort(int64_t* positions, const float* x, int64_t rows, int64_t length, bool descending, bool stable) {
  parallel_for(rows, length * 16, [=](int64_t begin, int64_t end) {
    Scratch<uint64_t> keys(2 * length);
    for (int64_t r = begin; r < end; ++r) {
      fill_keys(keys, x + r * length, length, descending);
      uint64_t* sorted = sort_keys(keys, keys + length, length);
      if (!stable && has_ties(sorted, length)) {  // their order is then that of PyTorch's algorithm
        fill_keys(sorted, x + r * length, length, descending);
        std::sort(sorted, sorted + length, ranks_before);
      }
      copy_positions(positions + r * length, sorted, length);
    }
  });
}

void top_k(int64_t* positions, const float* x, int64_t rows, int64_t length, int64_t k, bool largest, bool sorted) {
  parallel_for(rows, length * 4, [=](int64_t begin, int64_t end) {
    Scratch<uint64_t> buffer(length);
    uint64_t* keys = buffer;
    for (int64_t r = begin; r < end; ++r) {
      const float* row = x + r * length;
      // Which of several equal values come out depends on the algorithm, so these are the ones that PyTorch uses.
      if (k * 64 > length) {
        fill_keys(keys, row, length, largest);
        std::nth_element(keys, keys + k - 1, keys + length, ranks_before);
        if (sorted) std::sort(keys, keys + k - 1, ranks_before);
      } else if (!select_without_ties(keys, row, length, k, largest)) {
        fill_keys(keys, row, length, largest);
        std::partial_sort(keys, keys + k, keys + length, ranks_before);
      }
      copy_positions(positions + r * k, keys, k);
    }
  });
}

void find_extremes(int64_t* positions, const float* x, const Lines& lines, bool maximum) {
  Scratch<> found(lines.count());
  float sign = maximum ? 1 : -1;
  for_lines(lines, 2, [=, found = found.get()](auto line) {
    constexpr bool kAlongLanes = std::is_same_v<decltype(line), Row>;
    constexpr float kStep = kAlongLanes ? kLanes : 1;
    Vec peak = sign * largest(line, [=](Spot at) INLINED { return sign * at(x); });
    Vec position = (kAlongLanes ? __builtin_convertvector(lane_numbers(), Vec) : Vec{}) - kStep;
    line.put(found, -largest_number(line, [&](Spot at) INLINED {
               Vec v = at(x);
               position += kStep;
               return v == peak ? -position : (v != v ? -position : splat(-kInfinity));
             }));
  });
  std::copy_n(found.get(), lines.count(), positions);
}

int64_t count_true(const uint8_t* mask, int64_t length) {
  int64_t count = 0;
#pragma omp simd reduction(+ : count)
  for (int64_t i = 0; i < length; ++i) count += mask[i] != 0;
  return count;
}

void find_true(int64_t* positions, const uint8_t* mask, int64_t count) {
  for (int64_t i = 0, found = 0; found < count; ++i) {
    positions[found] = i;
    found += mask[i] != 0;
  }
}

}  // namespace flowshim::kernels
