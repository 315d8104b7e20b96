// Sums and extremes.

#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

void reduce_floats(Reduction op, float* out, const float* in, const Lines& lines) {
  // Long lines are cut at fixed places, for the cache and for the threads, and the parts are reduced in turn.
  int64_t piece = lines.inner == 1 ? 16384 : 256;
  if (lines.length >= 4 * piece) {
    int64_t whole = lines.length / piece, rest = lines.length % piece, pieces = whole + (rest > 0);
    Scratch<> parts(lines.outer * pieces * lines.inner);
    auto reduce_pieces = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        int64_t start = i / pieces * lines.length + i % pieces * piece;
        reduce_floats(op, parts + i * lines.inner, in + start * lines.inner,
                      {1, i % pieces < whole ? piece : rest, lines.inner});
      }
    };
    parallel_for(lines.outer * pieces, piece * lines.inner, reduce_pieces);
    return reduce_floats(op, out, parts, {lines.outer, pieces, lines.inner});
  }
  if (op == Reduction::kSum) {
    return for_lines(lines, 1, [=](auto line) { line.put(out, line.sum([=](Spot at) INLINED { return at(in); })); });
  }
  float sign = op == Reduction::kMax ? 1 : -1;
  for_lines(lines, 1,
            [=](auto line) { line.put(out, sign * largest(line, [=](Spot at) INLINED { return sign * at(in); })); });
}

template <class T>
void sum_scalars(T* out, const T* in, const Lines& lines) {
  parallel_for(lines.outer, lines.length * lines.inner, [=](int64_t begin, int64_t end) {
    for (int64_t o = begin; o < end; ++o) {
      const T* x = in + o * lines.length * lines.inner;
      T* y = out + o * lines.inner;
      if (lines.inner == 1) {
        T total = 0;
#pragma omp simd reduction(+ : total)
        for (int64_t i = 0; i < lines.length; ++i) total += x[i];
        *y = total;
        continue;
      }
      std::fill_n(y, lines.inner, 0);
      for (int64_t i = 0; i < lines.length; ++i, x += lines.inner) {
#pragma omp simd
        for (int64_t j = 0; j < lines.inner; ++j) y[j] += x[j];
      }
    }
  });
}

void reduce_lines(Reduction op, void* out, const Array& in, const Lines& lines) {
  if (in.dtype == DType::kFloat32) return reduce_floats(op, static_cast<float*>(out), in.floats(), lines);
  if (in.dtype == DType::kFloat64) return sum_scalars(static_cast<double*>(out), in.as<double>(), lines);
  sum_scalars(static_cast<uint64_t*>(out), in.as<uint64_t>(), lines);
}

}  // namespace

bool can_reduce(Reduction op, DType dtype) {
  return dtype == DType::kFloat32 || (op == Reduction::kSum && (dtype == DType::kFloat64 || dtype == DType::kInt64));
}

void reduce(Reduction op, void* out, const Array& in, uint32_t dims) {
  if (in.numel() > 0 && !in.is_contiguous()) {
    ScratchArray dense(in.dtype, in.shape);
    copy(dense, in);
    return reduce(op, out, dense, dims);
  }
  auto reduced = [&](int d) { return (dims >> d & 1) && in.shape[d] != 1; };
  // Each pass takes the last run of neighbouring dimensions.
  int last = in.ndim();
  while (last > 0 && !reduced(last - 1)) --last;
  if (last == 0) return copy(Array(out, in.dtype, in.shape), in);
  int first = last;
  while (first > 0 && (reduced(first - 1) || in.shape[first - 1] == 1)) --first;
  Lines lines = Lines::along(in.shape, first, last);
  bool more = false;
  for (int d = 0; d < first; ++d) more |= reduced(d);
  if (!more) return reduce_lines(op, out, in, lines);
  ScratchArray partial(in.dtype, in.shape.slice(0, first) + Dims{lines.inner});
  reduce_lines(op, partial.data, in, lines);
  reduce(op, out, partial, dims & ((1u << first) - 1));
}

void sum(float* out, const float* in, const Lines& lines) { reduce_floats(Reduction::kSum, out, in, lines); }

void cumulative_sum(float* out, const float* in, const Lines& lines, bool backwards) {
  parallel_for(lines.outer, lines.length * lines.inner * 4, [=](int64_t begin, int64_t end) {
    Scratch<double> totals(lines.inner);
    int64_t step = backwards ? -lines.inner : lines.inner;
    for (int64_t outer = begin; outer < end; ++outer) {
      int64_t at = (outer * lines.length + (backwards ? lines.length - 1 : 0)) * lines.inner;
      if (lines.inner == 1) {
        double total = 0;
        for (int64_t i = 0; i < lines.length; ++i, at += step) out[at] = total += in[at];
        continue;
      }
      std::fill_n(totals.get(), lines.inner, 0);
      for (int64_t i = 0; i < lines.length; ++i, at += step) {
#pragma omp simd
        for (int64_t j = 0; j < lines.inner; ++j) out[at + j] = totals[j] += in[at + j];
      }
    }
  });
}

}  // namespace flowshim::kernels
