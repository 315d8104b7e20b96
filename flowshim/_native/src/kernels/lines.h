// Lets a kernel that reduces along one dimension be written once. Where that dimension is the last, vectors run along
// a line (Row); elsewhere each lane follows a line of its own (Columns).
#pragma once

#include <algorithm>

#include "runtime.h"
#include "vector_math.h"

namespace flowshim::simd {

// One vector's worth of a line.
struct Spot {
  int64_t offset;
  int count;

  template <class T>
  FLOWSHIM_INLINE auto operator()(const T* array) const {
    return load(array + offset, count);
  }
  template <class T, class V>
  FLOWSHIM_INLINE void set(T* array, V v) const {
    store(array + offset, v, count);
  }
};

// Sums go to a second level, in double precision, after this many vectors, so their error does not grow with the
// length.
constexpr int64_t kSumBlock = 32;

template <class T>
struct RowOf {
  using V = VecOf<T>;
  int64_t start, length;
  int64_t number;  // where this line's own values are, in arrays that hold one for each line

  template <class F>
  FLOWSHIM_INLINE void each(F&& f) const {
    for_vectors<T>(length, [&](int64_t i, int count) INLINED { f(Spot{start + i, count}); });
  }
  template <class Combine, class F>
  FLOWSHIM_INLINE V reduce(T identity, Combine combine, F&& f) const {
    V result = like(V{}, identity), neutral = result;
    each([&](Spot at) INLINED { result = combine(result, first_lanes(f(at), at.count, neutral)); });
    return fold(result, combine);
  }
  template <class F>
  FLOWSHIM_INLINE V sum(F&& f) const {
    std::conditional_t<std::is_integral_v<T>, T, double> total = 0;
    for (int64_t done = 0;; done += kSumBlock * kLanesOf<T>) {
      RowOf block{start + done, std::min(length - done, kSumBlock * kLanesOf<T>), number};
      V part = block.reduce(0, [](V a, V b) INLINED { return a + b; }, f);
      if (block.length == length) return part;
      total += part[0];
      if (done + block.length == length) return like(part, total);
    }
  }
  template <class Item>
  FLOWSHIM_INLINE void prefetch(const Item*, Spot) const {}  // the hardware follows rows by itself
  FLOWSHIM_INLINE V get(const T* per_line) const { return like(V{}, per_line[number]); }
  FLOWSHIM_INLINE void put(T* per_line, V v) const { per_line[number] = v[0]; }
};
using Row = RowOf<float>;

template <class T>
struct ColumnsOf {
  using V = VecOf<T>;
  int64_t start, length, number, step;
  int lanes;
  int64_t ahead = 0;  // from these lines to the next ones

  template <class F>
  FLOWSHIM_INLINE void each(F&& f) const {
    for (int64_t i = 0; i < length; ++i) f(Spot{start + i * step, lanes});
  }
  template <class Combine, class F>
  FLOWSHIM_INLINE V reduce(T identity, Combine combine, F&& f) const {
    V result = like(V{}, identity);
    each([&](Spot at) INLINED { result = combine(result, f(at)); });
    return result;
  }
  template <class F>
  FLOWSHIM_INLINE V sum(F&& f) const {
    using Total = std::conditional_t<std::is_same_v<T, float>, Doubles, V>;
    Total total{};
    for (int64_t done = 0; done < length; done += kSumBlock) {
      ColumnsOf block{start + done * step, std::min(length - done, kSumBlock), number, step, lanes};
      V part = block.reduce(0, [](V a, V b) INLINED { return a + b; }, f);
      if (block.length == length) return part;
      total += __builtin_convertvector(part, Total);
    }
    return __builtin_convertvector(total, V);
  }
  template <class Item>
  FLOWSHIM_INLINE void prefetch(const Item* array, Spot at) const {
    __builtin_prefetch(array + at.offset + ahead);
  }
  FLOWSHIM_INLINE V get(const T* per_line) const { return load(per_line + number, lanes); }
  FLOWSHIM_INLINE void put(T* per_line, V v) const { store(per_line + number, v, lanes); }
};

template <class Line, class F>
FLOWSHIM_INLINE auto largest(const Line& line, F&& f) {
  return line.reduce(-kInfinity, [](auto a, auto b) INLINED { return maximum(a, b); }, f);
}

// Faster than largest(), for callers in which a NaN reaches the result by another way.
template <class Line, class F>
FLOWSHIM_INLINE auto largest_number(const Line& line, F&& f) {
  return line.reduce(-kInfinity, [](auto a, auto b) INLINED { return b > a ? b : a; }, f);
}

// `cost` is that of one element, as for parallel_for.
template <class T = float, class F>
void for_columns(const Lines& lines, int64_t cost, F&& f) {
  constexpr int kWidth = kLanesOf<T>;
  int64_t groups = divide_up(lines.inner, kWidth);
  parallel_for(lines.outer * groups, lines.length * kLanes * cost, [&](int64_t begin, int64_t end) {
    int64_t outer = begin / groups, column = begin % groups * kWidth;
    for (int64_t i = begin; i < end; ++i) {
      int lanes = std::min<int64_t>(kWidth, lines.inner - column);
      int64_t block = lines.length * lines.inner;
      // A small block is fetched whole, one block early; in a large one, the next cache line of each row.
      int64_t ahead = block <= 1 << 16 ? block : 32;
      f(ColumnsOf<T>{outer * block + column, lines.length, outer * lines.inner + column, lines.inner, lanes, ahead});
      column += kWidth;
      if (column >= lines.inner) column = 0, ++outer;
    }
  });
}

template <class T = float, class F>
void for_rows(int64_t rows, int64_t length, int64_t cost, F&& f) {
  parallel_for(rows, (length + kLanes) * cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) f(RowOf<T>{i * length, length, i});
  });
}

template <class T = float, class F>
void for_lines(const Lines& lines, int64_t cost, F&& f) {
  if (lines.inner == 1) return for_rows<T>(lines.outer, lines.length, cost, f);
  for_columns<T>(lines, cost, f);
}

// Calls f(spot) over [0, count), in parallel.
template <class T = float, class F>
void for_spots(int64_t count, int64_t cost, F&& f) {
  constexpr int kWidth = kLanesOf<T>;
  parallel_for(divide_up(count, kWidth), kLanes * cost, [&](int64_t begin, int64_t end) {
    auto local = f;  // its captures stay in registers
    RowOf<T>{begin * kWidth, std::min(count, end * kWidth) - begin * kWidth, 0}.each(local);
  });
}

}  // namespace flowshim::simd
