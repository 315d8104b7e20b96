// Running results along lines. All arrays are contiguous, and have the input's dtype: float32, float64, or for the
// forward kernels int64.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

enum class Scan { kSum, kProduct, kLogSumExp };
void scan(Scan op, void* out, const Array& in, const Lines& lines, bool backwards = false);
// The position of the last extreme so far. NaN wins.
void running_extremes(int64_t* positions, const Array& in, const Lines& lines, bool maximum);
// The position of the first extreme of each line.
void first_extremes(int64_t* positions, const Array& in, const Lines& lines, bool maximum);

// None of these divides, so they are right at zeros too.
void product_backward(void* dx, const void* dy, const Array& x, const Lines& lines);
void running_product_backward(void* dx, const void* dy, const void* y, const Array& x, const Lines& lines);
void running_logsumexp_backward(void* dx, const void* dy, const void* y, const Array& x,
                                const Lines& lines);  // all finite

}  // namespace flowshim::kernels
