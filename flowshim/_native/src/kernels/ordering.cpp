// Sorting, top-k and the positions of extremes. NaN counts as the largest value.
#include <algorithm>
#include <utility>

#include "kernels.h"
#include "selection.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// An integer that orders as (value, position) should. The position is its lowest 32 bits.
template <class T>
using Key = std::conditional_t<sizeof(T) == 4, uint64_t, unsigned __int128>;

template <class T>
Key<T> sort_key(T value, int64_t position, bool descending) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  Bits rank;
  value += 0;  // -0 ties with 0
  std::memcpy(&rank, &value, sizeof rank);
  rank = std::is_integral_v<T> ? rank ^ kSign : value != value ? ~Bits{} : rank & kSign ? ~rank : rank | kSign;
  return Key<T>(descending ? ~rank : rank) << 32 | position;
}

constexpr auto ranks_before = [](auto a, auto b) { return a >> 32 < b >> 32; };

template <class K>
bool has_ties(const K* sorted, int64_t count) {
  return std::adjacent_find(sorted, sorted + count, [](K a, K b) { return a >> 32 == b >> 32; }) != sorted + count;
}

// Returns whichever of the two buffers ends up sorted.
template <class K>
K* sort_keys(K* keys, K* spare, int64_t count) {
  if (count < 64) return std::sort(keys, keys + count), keys;
  constexpr int kPasses = sizeof(K) / 2;  // a radix sort on the ranks; the positions are in order already
  uint32_t starts[kPasses][256] = {};
  K varying = 0;
  for (int64_t i = 0; i < count; ++i) varying |= keys[i] ^ keys[0];
  auto digit = [](const K& key, int pass) { return reinterpret_cast<const uint8_t*>(&key)[4 + pass]; };
  for (int pass = 0; pass < kPasses; ++pass) {
    if (!digit(varying, pass)) continue;
    for (int64_t i = 0; i < count; ++i) ++starts[pass][digit(keys[i], pass)];
    uint32_t total = 0;
    for (uint32_t& start : starts[pass]) total += std::exchange(start, total);
    for (int64_t i = 0; i < count; ++i) spare[starts[pass][digit(keys[i], pass)]++] = keys[i];
    std::swap(keys, spare);
  }
  return keys;
}

// Candidates gather until there are enough to select among, which raises the bar for the rest.
// False if any two of the best `wanted + 1` are equal.
template <class T>
bool select_without_ties(Key<T>* keys, const T* x, int64_t length, int64_t wanted, bool largest) {
  int64_t count = 0, k = wanted + 1, room = 2 * k + 32;
  const T* bar = nullptr;
  for (int64_t i = 0; i < length; ++i) {
    if (bar && i + kLanesOf<T> <= length) {
      auto values = load(x + i);
      if (!any(~(largest ? values <= *bar : values >= *bar))) {
        i += kLanesOf<T> - 1;
        continue;
      }
    }
    if (bar && (largest ? x[i] <= *bar : x[i] >= *bar)) continue;
    keys[count++] = sort_key(x[i], i, largest);
    if (count < room) continue;
    std::nth_element(keys, keys + k - 1, keys + count);
    bar = x + uint32_t(keys[k - 1]), count = k;
  }
  std::partial_sort(keys, keys + k, keys + count);
  return !has_ties(keys, k);
}

template <class T>
void fill_keys(Key<T>* keys, const T* x, int64_t length, bool descending) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) keys[i] = sort_key(x[i], i, descending);
}

template <class T>
Key<T>* sort_like_pytorch(Key<T>* keys, const T* row, int64_t length, bool descending, bool stable) {
  fill_keys(keys, row, length, descending);
  auto* sorted = sort_keys(keys, keys + length, length);
  if (!stable && has_ties(sorted, length)) {  // their order is then that of its algorithm
    fill_keys(sorted, row, length, descending);
    std::sort(sorted, sorted + length, ranks_before);
  }
  return sorted;
}

// choose(keys, row, length) gives the first of `kept` keys, and has room for two rows of them.
template <class Choose>
void for_each_row(int64_t* positions, const Array& x, int64_t kept, int64_t cost, Choose choose) {
  int64_t length = x.shape.back();
  with_computed_type(x.dtype, [&](auto zero) {
    using T = decltype(zero);
    parallel_for(x.numel() / length, length * cost, [&](int64_t begin, int64_t end) {
      Scratch<Key<T>> keys(2 * length);
      for (int64_t r = begin; r < end; ++r) {
        const Key<T>* chosen = choose(keys.get(), x.as<const T>() + r * length, length);
        for (int64_t i = 0; i < kept; ++i) positions[r * kept + i] = uint32_t(chosen[i]);
      }
    });
  });
}

}  // namespace

void sort(int64_t* positions, const Array& x, bool descending, bool stable) {
  for_each_row(positions, x, x.shape.back(), 16, [=](auto* keys, auto* row, int64_t length) {
    return sort_like_pytorch(keys, row, length, descending, stable);
  });
}

// Which of several equal values come out depends on the algorithm, so these are the ones that PyTorch uses.
void top_k(int64_t* positions, const Array& x, int64_t k, bool largest, bool sorted) {
  for_each_row(positions, x, k, 4, [=](auto* keys, auto* row, int64_t length) {
    if (k * 64 > length) {
      fill_keys(keys, row, length, largest);
      std::nth_element(keys, keys + k - 1, keys + length, ranks_before);
      if (sorted) std::sort(keys, keys + k - 1, ranks_before);
    } else if (!select_without_ties(keys, row, length, k, largest)) {
      fill_keys(keys, row, length, largest);
      std::partial_sort(keys, keys + k, keys + length, ranks_before);
    }
    return keys;
  });
}

void kth(int64_t* positions, const Array& x, int64_t k) {
  for_each_row(positions, x, 1, 8, [=](auto* keys, auto* row, int64_t length) {
    fill_keys(keys, row, length, false);
    quickselect(keys, length, k - 1, ranks_before);
    return keys + k - 1;
  });
}

void middle(int64_t* positions, const Array& x, bool skips_nan) {
  for_each_row(positions, x, 1, 8, [=](auto* keys, auto* row, int64_t length) {
    fill_keys(keys, row, length, false);
    int64_t numbers = std::count_if(row, row + length, [](auto value) { return value == value; });
    int64_t rank = numbers < length && !skips_nan ? numbers : std::max<int64_t>(numbers - 1, 0) / 2;
    std::nth_element(keys, keys + rank, keys + length);
    return keys + rank;
  });
}

void commonest(int64_t* positions, const Array& x) {
  for_each_row(positions, x, 1, 16, [](auto* keys, auto* row, int64_t length) {
    auto* sorted = sort_like_pytorch(keys, row, length, false, false);
    int64_t best = 0, longest = 0;
    for (int64_t i = 0, start = 0; i < length; ++i) {
      if (ranks_before(sorted[start], sorted[i])) start = i;
      if (i - start >= longest) best = i, longest = i - start + 1;
    }
    return sorted + best;
  });
}

// Several searches go side by side, since each probe has to wait for the one before.
void search(int64_t* positions, const Array& edges, const Array& values, bool right) {
  constexpr int kAbreast = 8;
  int64_t length = edges.shape.back(), values_count = values.numel(), each = values_count / (edges.numel() / length);
  with_computed_type(edges.dtype, [&](auto zero) {
    using T = decltype(zero);
    parallel_for(values.numel(), 64, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += kAbreast) {
        const T* rows[kAbreast];
        T wanted[kAbreast];
        int64_t lows[kAbreast] = {}, counts[kAbreast];
        for (int j = 0; j < kAbreast; ++j) {
          int64_t i = std::min(first + j, end - 1);
          rows[j] = edges.as<T>() + (each < values_count ? i / each * length : 0);
          wanted[j] = values.as<T>()[i], counts[j] = length;
        }
        // The same probes as PyTorch's, should a NaN be among the edges. A branch here would be a coin toss.
        for (int64_t most = length; most > 0; most >>= 1) {
#pragma GCC unroll 8
          for (int j = 0; j < kAbreast; ++j) {
            int64_t half = counts[j] >> 1;
            T edge = rows[j][std::min(lows[j] + half, length - 1)];
            int64_t is_beyond = (counts[j] > 0) & !(edge > wanted[j]) & (right | (edge != wanted[j]));
            lows[j] += -is_beyond & (half + 1), counts[j] = half - (is_beyond & ~counts[j]);
          }
        }
        std::copy_n(lows, std::min<int64_t>(kAbreast, end - first), positions + first);
      }
    });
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
