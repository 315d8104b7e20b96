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
  FLOWSHIM_INLINE Vec operator()(const T* array) const {
    return load(array + offset, count);
  }
  template <class T>
  FLOWSHIM_INLINE void set(T* array, Vec v) const {
    store(array + offset, v, count);
  }
};

// Sums go to double precision after this many vectors, so that their error does not grow with the length.
constexpr int64_t kSumBlock = 32;

struct Row {
  int64_t start, length;
  int64_t number;  // where this line's own values are, in arrays that hold one for each line

  template <class F>
  FLOWSHIM_INLINE void each(F&& f) const {
    for_vectors(length, [&](int64_t i, int count) INLINED { f(Spot{start + i, count}); });
  }
  template <class Combine, class F>
  FLOWSHIM_INLINE Vec reduce(float identity, Combine combine, F&& f) const {
    Vec result = splat(identity);
    each([&](Spot at) INLINED { result = combine(result, first_lanes(f(at), at.count, splat(identity))); });
    return fold(result, combine);
  }
  template <class F>
  FLOWSHIM_INLINE Vec sum(F&& f) const {
    double total = 0;
    for (int64_t done = 0;; done += kSumBlock * kLanes) {
      Row block{start + done, std::min(length - done, kSumBlock * kLanes), number};
      Vec part = block.reduce(0, [](Vec a, Vec b) INLINED { return a + b; }, f);
      if (block.length == length) return part;
      total += part[0];
      if (done + block.length == length) return splat(total);
    }
  }
  template <class T>
  FLOWSHIM_INLINE void prefetch(const T*, Spot) const {}  // the hardware follows rows by itself
  FLOWSHIM_INLINE Vec get(const float* per_line) const { return splat(per_line[number]); }
  FLOWSHIM_INLINE void put(float* per_line, Vec v) const { per_line[number] = v[0]; }
};

struct Columns {
  int64_t start, length, number, step;
  int lanes;
  int64_t ahead = 0;  // from these lines to the next ones

  template <class F>
  FLOWSHIM_INLINE void each(F&& f) const {
    for (int64_t i = 0; i < length; ++i) f(Spot{start + i * step, lanes});
  }
  template <class Combine, class F>
  FLOWSHIM_INLINE Vec reduce(float identity, Combine combine, F&& f) const {
    Vec result = splat(identity);
    each([&](Spot at) INLINED { result = combine(result, f(at)); });
    return result;
  }
  template <class F>
  FLOWSHIM_INLINE Vec sum(F&& f) const {
    Doubles total{};
    for (int64_t done = 0; done < length; done += kSumBlock) {
      Columns block{start + done * step, std::min(length - done, kSumBlock), number, step, lanes};
      Vec part = block.reduce(0, [](Vec a, Vec b) INLINED { return a + b; }, f);
      if (block.length == length) return part;
      total += __builtin_convertvector(part, Doubles);
    }
    return __builtin_convertvector(total, Vec);
  }
  template <class T>
  FLOWSHIM_INLINE void prefetch(const T* array, Spot at) const {
    __builtin_prefetch(array + at.offset + ahead);
  }
  FLOWSHIM_INLINE Vec get(const float* per_line) const { return load(per_line + number, lanes); }
  FLOWSHIM_INLINE void put(float* per_line, Vec v) const { store(per_line + number, v, lanes); }
};

template <class Line, class F>
FLOWSHIM_INLINE Vec largest(const Line& line, F&& f) {
  return line.reduce(-kInfinity, [](Vec a, Vec b) INLINED { return maximum(a, b); }, f);
}

// Faster than largest(), for callers in which a NaN reaches the result by another way.
template <class Line, class F>
FLOWSHIM_INLINE Vec largest_number(const Line& line, F&& f) {
  return line.reduce(-kInfinity, [](Vec a, Vec b) INLINED { return b > a ? b : a; }, f);
}

// `cost` is that of one element, as for parallel_for.
template <class F>
void for_columns(const Lines& lines, int64_t cost, F&& f) {
  int64_t groups = divide_up(lines.inner, kLanes);
  parallel_for(lines.outer * groups, lines.length * kLanes * cost, [&](int64_t begin, int64_t end) {
    int64_t outer = begin / groups, column = begin % groups * kLanes;
    for (int64_t i = begin; i < end; ++i) {
      int lanes = std::min<int64_t>(kLanes, lines.inner - column);
      int64_t block = lines.length * lines.inner;
      // A small block is fetched whole, one block early; in a large one, the next cache line of each row.
      int64_t ahead = block <= 1 << 16 ? block : 32;
      f(Columns{outer * block + column, lines.length, outer * lines.inner + column, lines.inner, lanes, ahead});
      column += kLanes;
      if (column >= lines.inner) column = 0, ++outer;
    }
  });
}

template <class F>
void for_rows(int64_t rows, int64_t length, int64_t cost, F&& f) {
  parallel_for(rows, (length + kLanes) * cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) f(Row{i * length, length, i});
  });
}

template <class F>
void for_lines(const Lines& lines, int64_t cost, F&& f) {
  if (lines.inner == 1) return for_rows(lines.outer, lines.length, cost, f);
  for_columns(lines, cost, f);
}

// Calls f(spot) over [0, count), in parallel.
template <class F>
void for_spots(int64_t count, int64_t cost, F&& f) {
  parallel_for(divide_up(count, kLanes), kLanes * cost, [&](int64_t begin, int64_t end) {
    auto local = f;  // its captures stay in registers
    Row{begin * kLanes, std::min(count, end * kLanes) - begin * kLanes, 0}.each(local);
  });
}

}  // namespace flowshim::simd
