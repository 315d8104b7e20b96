#include "scans.h"

#include <algorithm>
#include <cmath>

namespace flowshim::kernels {
namespace {

// As in PyTorch, floats are carried in double precision.
template <class T>
using Carry = std::conditional_t<std::is_integral_v<T>, T, double>;

// Calls step(carry, place, position in the line, number of the line) along each line. Neighbouring lines advance
// together.
template <class State, class Step>
void sweep(const Lines& lines, bool backwards, State start, int64_t cost, Step step) {
  constexpr int64_t kWidth = 256;
  int64_t groups = divide_up(lines.inner, kWidth), length = lines.length, inner = lines.inner;
  parallel_for(lines.outer * groups, length * std::min(kWidth, inner) * cost, [=](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      int64_t outer = group / groups, column = group % groups * kWidth, width = std::min(kWidth, inner - column);
      int64_t first = outer * length * inner + column, line = outer * inner + column;
      if (inner == 1) {
        State carry = start;
        for (int64_t n = 0, i = backwards ? length - 1 : 0; n < length; ++n, i += backwards ? -1 : 1)
          step(carry, first + i, i, line);
        continue;
      }
      State carries[kWidth];
      std::fill_n(carries, width, start);
      for (int64_t n = 0; n < length; ++n) {
        int64_t i = backwards ? length - 1 - n : n;
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) step(carries[j], first + i * inner + j, i, line + j);
      }
    }
  });
}

double log_add(double a, double b) {
  return a == b && std::isinf(a) ? a : (a > b ? a : b) + std::log1p(std::exp(-std::abs(a - b)));
}

template <class T>
struct Record {
  T value;
  int64_t position;
};

}  // namespace

void scan(Scan op, void* out, const Array& in, const Lines& lines, bool backwards) {
  with_computed_type(in.dtype, [&](auto zero) {
    using T = decltype(zero);
    T *y = static_cast<T*>(out), *x = in.as<T>();
    auto by = [&](Carry<T> start, int64_t cost, auto combine) {
      sweep(lines, backwards, start, cost,
            [=](Carry<T>& carry, int64_t at, int64_t, int64_t) { y[at] = carry = combine(carry, x[at]); });
    };
    if (op == Scan::kSum) by(0, 4, [](auto a, auto b) { return a + b; });
    if (op == Scan::kProduct) by(1, 4, [](auto a, auto b) { return a * b; });
    if constexpr (!std::is_integral_v<T>) {
      if (op == Scan::kLogSumExp) by(-INFINITY, 64, log_add);
    }
  });
}

void running_extremes(int64_t* positions, const Array& in, const Lines& lines, bool maximum) {
  with_computed_type(in.dtype, [&](auto zero) {
    using T = decltype(zero);
    sweep(lines, false, Record<T>{}, 4, [=, x = in.as<T>()](Record<T>& best, int64_t at, int64_t i, int64_t) {
      if (i == 0 || x[at] != x[at] || (maximum ? x[at] >= best.value : x[at] <= best.value)) best = {x[at], i};
      positions[at] = best.position;
    });
  });
}

void first_extremes(int64_t* positions, const Array& in, const Lines& lines, bool maximum) {
  with_computed_type(in.dtype, [&](auto zero) {
    using T = decltype(zero);
    sweep(lines, false, zero, 4, [=, x = in.as<T>()](T& best, int64_t at, int64_t i, int64_t line) {
      if (i == 0 || (best == best && !(maximum ? x[at] <= best : x[at] >= best))) best = x[at], positions[line] = i;
    });
  });
}

void product_backward(void* dx, const void* dy, const Array& in, const Lines& lines) {
  with_real_type(in.dtype, [&](auto zero) {
    using T = decltype(zero);
    auto *x = in.as<const T>(), *grad = static_cast<const T*>(dy);
    Scratch<double> before(in.numel());
    sweep(lines, false, 1., 4, [=, before = before.get()](double& carry, int64_t at, int64_t, int64_t) {
      before[at] = carry, carry *= x[at];
    });
    sweep(lines, true, 1., 4, [=, before = before.get()](double& carry, int64_t at, int64_t, int64_t line) {
      static_cast<T*>(dx)[at] = grad[line] * (before[at] * carry), carry *= x[at];
    });
  });
}

void running_product_backward(void* dx, const void* dy, const void* y, const Array& in, const Lines& lines) {
  with_real_type(in.dtype, [&](auto zero) {
    using T = decltype(zero);
    auto *x = in.as<const T>(), *grad = static_cast<const T*>(dy), *products = static_cast<const T*>(y);
    sweep(lines, true, 0., 4, [=, inner = lines.inner](double& carry, int64_t at, int64_t i, int64_t) {
      carry += grad[at];
      static_cast<T*>(dx)[at] = i ? carry * products[at - inner] : carry;
      carry *= x[at];
    });
  });
}

void running_logsumexp_backward(void* dx, const void* dy, const void* y, const Array& in, const Lines& lines) {
  with_real_type(in.dtype, [&](auto zero) {
    using T = decltype(zero);
    auto *x = in.as<const T>(), *grad = static_cast<const T*>(dy), *totals = static_cast<const T*>(y);
    sweep(lines, true, 0., 64, [=, inner = lines.inner](double& carry, int64_t at, int64_t i, int64_t) {
      carry += grad[at];
      static_cast<T*>(dx)[at] = carry * std::exp(double(x[at]) - totals[at]);
      if (i) carry *= std::exp(double(totals[at - inner]) - totals[at]);
    });
  });
}

}  // namespace flowshim::kernels
