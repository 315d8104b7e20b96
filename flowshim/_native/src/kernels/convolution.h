// Convolutions in float32 and float64. A bare pointer is contiguous, and has the convolution's dtype.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

struct Convolution {
  Dims input, weight, output;      // PyTorch's shapes, with one to three spatial dimensions
  Dims stride, padding, dilation;  // one for each spatial dimension
  int64_t groups;
  DType dtype = DType::kFloat32;  // for float64, the input has under 2^31 elements
  bool is_brain = false;          // all values are those of bfloat16
};

// `y` is contiguous or has its channels last. `x` has any strides and any floating dtype.
void convolve(const Array& y, const Array& x, const void* weight, const void* bias, const Convolution& conv);
void convolve_input_backward(void* dx, const void* dy, const void* weight, const Convolution& conv);
void convolve_weight_backward(void* dweight, const void* dy, const void* x, const Convolution& conv);

// The patches that the convolution reads, as [batch, channels * taps, pixels]; and the sums of such patches.
void unfold(void* patches, const void* x, const Convolution& conv);
void fold(void* x, const void* patches, const Convolution& conv);

inline Dims channels_last_strides(const Dims& shape) {
  Dims moved = contiguous_strides(shape.without(1) + Dims{shape[1]});
  return Dims{moved[0], 1} + moved.slice(1, shape.size() - 1);
}

inline bool has_channels_last(const Array& x) {
  Dims strides = channels_last_strides(x.shape);
  for (int d = 0; d < x.ndim(); ++d) {
    if (x.shape[d] > 1 && x.strides[d] != strides[d]) return false;
  }
  return true;
}

// The three ways to compute them. convolution.cpp chooses.
namespace by_onednn {  // float32; `x` lies as `y` does
void convolve(const Array& y, const Array& x, const void* weight, const void* bias, const Convolution& conv);
void input_backward(void* dx, const void* dy, const void* weight, const Convolution& conv);
void weight_backward(void* dweight, const void* dy, const void* x, const Convolution& conv);
}  // namespace by_onednn

namespace by_products {  // `x` is contiguous
void convolve(const Array& y, const void* x, const void* weight, const void* bias, const Convolution& conv);
void input_backward(void* dx, const void* dy, const void* weight, const Convolution& conv);
void weight_backward(void* dweight, const void* dy, const void* x, const Convolution& conv);
}  // namespace by_products

namespace by_channels {  // depthwise; `x` and `y` are contiguous
void convolve(const Array& y, const void* x, const void* weight, const void* bias, const Convolution& conv);
void input_backward(void* dx, const void* dy, const void* weight, const Convolution& conv);
void weight_backward(void* dweight, const void* dy, const void* x, const Convolution& conv);
}  // namespace by_channels

inline int64_t pixels_of(const Dims& image) { return image.product(2, image.size()); }
inline bool is_pointwise(const Convolution& conv) {
  return pixels_of(conv.weight) == 1 && conv.stride.product() == 1 && pixels_of(conv.input) == pixels_of(conv.output);
}

}  // namespace flowshim::kernels
