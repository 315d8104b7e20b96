// Normalization in float and double. All is contiguous. The weight, the bias and every gradient may be null.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

template <class T>
struct Normalization {
  const T *x, *weight, *bias;
  T *mean, *inverse_std;  // one for each set of values that is normalized

  struct Gradients {
    T *x, *weight, *bias;
    const T* y;
  };

  // Rows. Without `centres`, the mean is taken to be zero.
  void layer(T* y, int64_t rows, int64_t length, double eps, bool centres) const;
  void layer_backward(Gradients d, int64_t rows, int64_t length, bool centres) const;

  // For the others, `shape` is [batch, channels, pixels].
  void group(T* y, const Lines& shape, int64_t groups, double eps) const;
  void group_backward(Gradients d, const Lines& shape, int64_t groups) const;

  void measure_channels(const Lines& shape) const;  // leaves the variances in `inverse_std`
  void batch(T* y, const Lines& shape) const;
  void batch_backward(Gradients d, const Lines& shape, bool has_batch_statistics) const;
};

}  // namespace flowshim::kernels
