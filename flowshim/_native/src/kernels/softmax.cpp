// Softmax and its relatives.
#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

constexpr int64_t kCost = 4;

template <class T>
FLOWSHIM_INLINE Vec exp_for(Vec x) {
  return std::is_same_v<T, Half> ? coarse_exp(x) : exp(x);
}

template <class T>
void logsumexp_of(float* y, const T* x, const Lines& lines) {
  Scratch<> peaks(lines.count());
  for_lines(lines, kCost, [=, peaks = peaks.get()](auto line) {
    Vec peak = largest_number(line, [=](Spot at) INLINED { return at(x); });
    peak = abs(peak) == kInfinity ? Vec{} : peak;  // inf - inf would be NaN
    line.put(peaks, peak);
    line.put(y, line.sum([=](Spot at) INLINED {
      line.prefetch(x, at);
      return exp_for<T>(at(x) - peak);
    }));
  });
  // The logarithms are taken afterwards, a vector of lines at a time.
  for_spots(lines.count(), kCost, [=, peaks = peaks.get()](Spot at) INLINED {
    Vec total = at(y);  // at least 1, unless every element is -inf
    at.set(y, log(total < 0.5f ? Vec{} : total) + at(peaks));
  });
}

template <class T>
void logsumexp_backward_of(T* dx, const float* dy, const float* y, const T* x, const Lines& lines) {
  if (lines.inner == 1) {
    return for_rows(lines.outer, lines.length, kCost, [=](Row row) {
      Vec grad = row.get(dy), total = row.get(y);
      row.each([=](Spot at) INLINED { at.set(dx, grad * exp_for<T>(at(x) - total)); });
    });
  }
  for_rows(lines.outer * lines.length, lines.inner, kCost, [=](Row row) {
    int64_t shift = row.number / lines.length * lines.inner - row.start;
    row.each([=](Spot at) INLINED {
      Spot reduced{at.offset + shift, at.count};
      at.set(dx, reduced(dy) * exp_for<T>(at(x) - reduced(y)));
    });
  });
}

}  // namespace

template <class T>
void softmax(T* y, const T* x, const Lines& lines) {
  for_lines<T>(lines, kCost, [=](auto line) {
    auto peak = largest_number(line, [=](Spot at) INLINED { return at(x); });
    auto scale = 1.f / line.sum([=](Spot at) INLINED {
      line.prefetch(x, at);
      auto e = exp(at(x) - peak);
      at.set(y, e);
      return e;
    });
    line.each([=](Spot at) INLINED { at.set(y, at(y) * scale); });
  });
}

template <class T>
void softmax_backward(T* dx, const T* dy, const T* y, const Lines& lines) {
  for_lines<T>(lines, 2, [=](auto line) {
    auto dot = line.sum([=](Spot at) INLINED { return at(dy) * at(y); });
    line.each([=](Spot at) INLINED { at.set(dx, (at(dy) - dot) * at(y)); });
  });
}

template <class T>
void log_softmax(T* y, const T* x, const Lines& lines) {
  for_lines<T>(lines, kCost, [=](auto line) {
    auto peak = largest_number(line, [=](Spot at) INLINED { return at(x); });
    auto log_total = log(line.sum([=](Spot at) INLINED { return exp(at(x) - peak); }));
    line.each([=](Spot at) INLINED { at.set(y, at(x) - peak - log_total); });
  });
}

template <class T>
void log_softmax_backward(T* dx, const T* dy, const T* y, const Lines& lines) {
  for_lines<T>(lines, kCost, [=](auto line) {
    auto total = line.sum([=](Spot at) INLINED { return at(dy); });
    line.each([=](Spot at) INLINED { at.set(dx, at(dy) - exp(at(y)) * total); });
  });
}

template void softmax(float*, const float*, const Lines&);
template void softmax(double*, const double*, const Lines&);
template void softmax_backward(float*, const float*, const float*, const Lines&);
template void softmax_backward(double*, const double*, const double*, const Lines&);
template void log_softmax(float*, const float*, const Lines&);
template void log_softmax(double*, const double*, const Lines&);
template void log_softmax_backward(float*, const float*, const float*, const Lines&);
template void log_softmax_backward(double*, const double*, const double*, const Lines&);

void logsumexp(float* y, const void* x, DType dtype, const Lines& lines) {
  if (dtype == DType::kFloat16) return logsumexp_of(y, static_cast<const Half*>(x), lines);
  logsumexp_of(y, static_cast<const float*>(x), lines);
}

void logsumexp_backward(void* dx, const float* dy, const float* y, const void* x, DType dtype, const Lines& lines) {
  if (dtype == DType::kFloat16) {
    return logsumexp_backward_of(static_cast<Half*>(dx), dy, y, static_cast<const Half*>(x), lines);
  }
  logsumexp_backward_of(static_cast<float*>(dx), dy, y, static_cast<const float*>(x), lines);
}

}  // namespace flowshim::kernels
