// The maxima of windows. Positions count within a plane, and may be null.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

struct PoolAxis {
  int64_t in, out, kernel, stride, padding, dilation;  // a kernel of 0 makes it adaptive

  // The window of output `i`, as far as it lies in the input.
  int64_t first(int64_t i) const {
    int64_t start = kernel ? i * stride - padding : i * in / out;
    return start >= 0 ? start : start + divide_up(-start, dilation) * dilation;
  }
  int64_t end(int64_t i) const {
    int64_t whole = kernel ? i * stride - padding + (kernel - 1) * dilation + 1 : divide_up((i + 1) * in, out);
    return whole < in ? whole : in;
  }
};

struct Pooling {
  int64_t planes;
  PoolAxis height, width, depth{1, 1, 1, 1, 0, 1};

  int64_t in() const { return depth.in * height.in * width.in; }
  int64_t out() const { return depth.out * height.out * width.out; }
};

void max_pool(float* y, int32_t* positions, const float* x, const Pooling& pool);
void max_pool(double* y, int32_t* positions, const double* x, const Pooling& pool);
void max_pool_backward(const Array& dx, const void* dy, const int32_t* positions, const Pooling& pool);

}  // namespace flowshim::kernels
