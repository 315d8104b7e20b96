// Sums, products, extremes and spreads.
#include <limits>

#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

template <class T>
void reduce_items(Reduction op, T* out, const T* in, const Lines& lines) {
  // Long lines are cut at fixed places, for the cache and for the threads, and the parts are reduced in turn.
  int64_t piece = lines.inner == 1 ? 16384 : 64;
  if (lines.length >= 4 * piece) {
    int64_t whole = lines.length / piece, rest = lines.length % piece, pieces = whole + (rest > 0);
    Scratch<T> parts(lines.outer * pieces * lines.inner);
    auto reduce_pieces = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        int64_t start = i / pieces * lines.length + i % pieces * piece;
        reduce_items<T>(op, parts + i * lines.inner, in + start * lines.inner,
                        {1, i % pieces < whole ? piece : rest, lines.inner});
      }
    };
    parallel_for(lines.outer * pieces, piece * lines.inner, reduce_pieces);
    return reduce_items<T>(op, out, parts, {lines.outer, pieces, lines.inner});
  }
  auto read = [=](Spot at) INLINED { return at(in); };
  auto by = [&](T identity, auto combine) {
    for_lines<T>(lines, 1, [=](auto line) { line.put(out, line.reduce(identity, combine, read)); });
  };
  using Limits = std::numeric_limits<T>;
  constexpr T kMost = Limits::has_infinity ? Limits::infinity() : Limits::max();
  constexpr T kLeast = Limits::has_infinity ? -kMost : Limits::min();
  switch (op) {
    case Reduction::kSum:
      return for_lines<T>(lines, 1, [=](auto line) { line.put(out, line.sum(read)); });
    case Reduction::kMax:
      return by(kLeast, [](auto a, auto b) INLINED { return maximum(b, a); });
    case Reduction::kMin:
      return by(kMost, [](auto a, auto b) INLINED { return minimum(b, a); });
    case Reduction::kProduct:
      return by(1, [](auto a, auto b) INLINED { return a * b; });
  }
}

void reduce_bytes(uint8_t* out, const uint8_t* in, const Lines& lines, bool all) {
  parallel_for(lines.outer, lines.length * lines.inner / 4 + 8, [=](int64_t begin, int64_t end) {
    for (int64_t o = begin; o < end; ++o) {
      const uint8_t* x = in + o * lines.length * lines.inner;
      uint8_t* y = out + o * lines.inner;
      if (lines.inner == 1) {
        uint8_t differs = 0;
#pragma omp simd reduction(| : differs)
        for (int64_t i = 0; i < lines.length; ++i) differs |= (x[i] != 0) != all;
        *y = differs != all;
        continue;
      }
      std::fill_n(y, lines.inner, all);
      for (int64_t i = 0; i < lines.length; ++i, x += lines.inner) {
#pragma omp simd
        for (int64_t j = 0; j < lines.inner; ++j) y[j] = all ? y[j] & (x[j] != 0) : y[j] | (x[j] != 0);
      }
    }
  });
}

// Each pass takes the last run of neighbouring dimensions.
void in_passes(void* out, const Array& in, uint32_t dims, Callback<void*, const void*, const Lines&> pass) {
  auto reduced = [&](int d) { return (dims >> d & 1) && in.shape[d] != 1; };
  if (in.numel() > 0 && !in.is_contiguous()) {
    // It is read in the order of its memory, if that leaves the other dimensions in theirs.
    Dims order = in.memory_order();
    uint32_t moved = 0;
    bool is_usable = in.permuted(order).is_contiguous();
    for (int d = 0, last_kept = -1; d < in.ndim(); ++d) {
      moved |= reduced(order[d]) << d;
      if (!reduced(order[d]) && in.shape[order[d]] > 1) is_usable &= order[d] > last_kept, last_kept = order[d];
    }
    if (is_usable) return in_passes(out, in.permuted(order), moved, pass);
    ScratchArray dense(in.dtype, in.shape);
    copy(dense, in);
    return in_passes(out, dense, dims, pass);
  }
  int last = in.ndim();
  while (last > 0 && !reduced(last - 1)) --last;
  if (last == 0) return copy(Array(out, in.dtype, in.shape), in);
  int first = last;
  while (first > 0 && (reduced(first - 1) || in.shape[first - 1] == 1)) --first;
  Lines lines = Lines::along(in.shape, first, last);
  bool more = false;
  for (int d = 0; d < first; ++d) more |= reduced(d);
  if (!more) return pass(out, in.data, lines);
  ScratchArray partial(in.dtype, in.shape.slice(0, first) + Dims{lines.inner});
  pass(partial.data, in.data, lines);
  in_passes(out, partial, dims & ((1u << first) - 1), pass);
}

template <class T>
void spread_of(T* mean, T* squares, const T* x, const Lines& lines) {
  for_lines<T>(lines, 3, [=](auto line) {
    auto centre = line.sum([=](Spot at) INLINED { return at(x); }) / T(lines.length);
    // The first sum's rounding error is measured and taken out, so that equal values have no spread at all.
    auto error = line.sum([=](Spot at) INLINED { return at(x) - centre; }) / T(lines.length);
    centre = error == error ? centre + error : centre;
    line.put(mean, centre);
    line.put(squares, line.sum([=](Spot at) INLINED { return (at(x) - centre) * (at(x) - centre); }));
  });
}

}  // namespace

bool can_reduce(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kInt64; }

void reduce(Reduction op, void* out, const Array& in, uint32_t dims) {
  in_passes(out, in, dims, [op, dtype = in.dtype](void* to, const void* from, const Lines& lines) {
    with_computed_type(dtype, [&](auto zero) {
      using T = decltype(zero);
      reduce_items(op, static_cast<T*>(to), static_cast<const T*>(from), lines);
    });
  });
}

void reduce_truth(uint8_t* out, const Array& in, uint32_t dims, bool all) {
  in_passes(out, in, dims, [all](void* to, const void* from, const Lines& lines) {
    reduce_bytes(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), lines, all);
  });
}

void sum(float* out, const float* in, const Lines& lines) { reduce_items(Reduction::kSum, out, in, lines); }

void spread(void* mean, void* squares, const Array& in, const Lines& lines) {
  with_real_type(in.dtype, [&](auto zero) {
    using T = decltype(zero);
    spread_of(static_cast<T*>(mean), static_cast<T*>(squares), in.as<T>(), lines);
  });
}

bool all_finite(const float* in, int64_t count) {
  Ints found{};
  for_vectors(count,
              [&](int64_t i, int lanes) INLINED { found |= (bits(load(in + i, lanes)) & INT32_MAX) + 0x800000; });
  return !any(found < 0);
}

}  // namespace flowshim::kernels
