// Chooses the way to compute a convolution.
#include "convolution.h"

#include <algorithm>
#include <optional>

#include "gemm.h"
#include "kernels.h"

namespace flowshim::kernels {
namespace {

enum Pass { kForward, kInputBackward, kWeightBackward };

// A padded plane of vectors has to fit in the cache.
bool suits_channels(const Convolution& conv) {
  int64_t padded = 1;
  for (int d = 0; d < conv.padding.size(); ++d)
    padded *= std::min<int64_t>(conv.input[2 + d] + 2 * conv.padding[d], 1 << 20);
  return conv.groups >= 8 && conv.groups == conv.input[1] && conv.groups == conv.output[1] && padded <= 1 << 14;
}

// oneDNN first copies every operand into a layout of its own, and has no use for the matrix unit in float32.
bool suits_products(Pass pass, const Convolution& conv) {
  if (conv.dtype == DType::kFloat64) return true;
  if (conv.input.product() > INT32_MAX) return false;
  double filters = conv.weight[0] / conv.groups, depth = conv.weight.product(1, conv.weight.size());
  int64_t columns = conv.output[0] * pixels_of(conv.output);
  if (conv.groups == 1) {
    bool is_mostly_weights = columns <= 256 && filters >= 2 * columns;
    bool wastes_lanes = conv.input[1] < 8 &&
                        (pass == kInputBackward || (depth <= 32 && has_tiles()));  // its vectors run along the channels
    if (pixels_of(conv.weight) == 1 || is_mostly_weights || wastes_lanes || columns * filters * depth < 1 << 17)
      return true;
  }
  // The time over oneDNN's: the products, the making and splitting of the patches, and the storing of the sums.
  double patches = conv.stride.product() == 1                                                      ? 6
                   : conv.stride.back() == 2 && conv.output.back() >= 48 && pass != kInputBackward ? 12
                                                                                                   : 22;
  double time =
      conv.is_brain ? 0.1 + (patches + 6) / filters + 8 / depth : 0.45 + (patches + 14) / filters + 20 / depth;
  return has_tiles() && time < 1.2;
}

}  // namespace

void convolve(const Array& y, const Array& x, const void* weight, const void* bias, const Convolution& conv) {
  bool is_one_product = !y.is_contiguous() && is_pointwise(conv) && conv.groups == 1;
  bool takes_products = suits_products(kForward, conv);
  bool reads_last = is_one_product || (!takes_products && !y.is_contiguous());
  Array input = x;
  std::optional<ScratchArray> room;
  if (x.dtype != conv.dtype || !(reads_last ? has_channels_last(x) : x.is_contiguous())) {
    input = room.emplace(conv.dtype, x.shape);
    if (reads_last) input.strides = channels_last_strides(x.shape);
    convert(input, x);
  }
  if (is_one_product) {
    int64_t filters = conv.weight[0], depth = conv.weight[1];
    return gemm({y.numel() / filters,
                 filters,
                 depth,
                 {input.data, conv.dtype, depth, 1},
                 {weight, conv.dtype, 1, depth},
                 y.data,
                 conv.dtype,
                 filters,
                 1,
                 0,
                 bias,
                 nullptr,
                 conv.is_brain});
  }
  if (y.is_contiguous() && suits_channels(conv)) return by_channels::convolve(y, input.data, weight, bias, conv);
  if (takes_products) return by_products::convolve(y, input.data, weight, bias, conv);
  by_onednn::convolve(y, input, weight, bias, conv);
}

void convolve_input_backward(void* dx, const void* dy, const void* weight, const Convolution& conv) {
  if (suits_channels(conv)) return by_channels::input_backward(dx, dy, weight, conv);
  (suits_products(kInputBackward, conv) ? by_products::input_backward : by_onednn::input_backward)(dx, dy, weight,
                                                                                                   conv);
}

void convolve_weight_backward(void* dweight, const void* dy, const void* x, const Convolution& conv) {
  if (suits_channels(conv)) return by_channels::weight_backward(dweight, dy, x, conv);
  (suits_products(kWeightBackward, conv) ? by_products::weight_backward : by_onednn::weight_backward)(dweight, dy, x,
                                                                                                      conv);
}

}  // namespace flowshim::kernels
