// Discrete Fourier transforms of many lines at once, each in a lane of its own.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

// Both sides are contiguous float32 or float64: [outer, their own length, inner], and then 2 if they are complex.
// The input is cut or padded with zeros to `length`, and the output may be cut short.
struct Transform {
  int64_t outer, length, inner;
  int64_t in_length, out_length;
  bool is_in_complex, is_out_complex;  // for a real output, the input is the first half of a symmetric spectrum
  bool is_inverse;
  double scale;
};

bool can_transform(int64_t length, int64_t lines);
void transform(void* out, const void* in, DType dtype, const Transform& transform);

}  // namespace flowshim::kernels
