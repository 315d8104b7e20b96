// Convolutions, grouped and depthwise ones included, by oneDNN.
#include "kernels.h"
#include "onednn.h"
#include "pointwise.h"

namespace flowshim::kernels {
namespace {

using namespace onednn;

enum Pass { kForward, kForwardWithBias, kInputBackward, kWeightBackward };

std::unique_ptr<Plan> make_plan(Pass pass, const Convolution& conv) {
  Dims weight = conv.weight;
  if (conv.groups > 1) weight = Dims{conv.groups, weight[0] / conv.groups} + weight.slice(1, weight.size());
  dnnl_dims_t stride{}, padding{}, gaps{};
  for (int d = 0; d < conv.stride.size(); ++d) {
    stride[d] = conv.stride[d], padding[d] = conv.padding[d], gaps[d] = conv.dilation[d] - 1;
  }
  Layout x = any_layout(conv.input), w = any_layout(weight), y = any_layout(conv.output);
  Layout plain_x = plain_layout(conv.input), plain_w = plain_layout(weight), plain_y = plain_layout(conv.output);
  Layout bias = pass == kForwardWithBias ? plain_layout({conv.weight[0]}) : nullptr;

  dnnl_primitive_desc_t forward, backward;
  check(dnnl_convolution_forward_primitive_desc_create(&forward, engine(), dnnl_forward_training,
                                                       dnnl_convolution_direct, x.get(), w.get(), bias.get(), y.get(),
                                                       stride, gaps, padding, padding, attributes()));
  std::vector<Operand> operands;
  if (pass == kForward || pass == kForwardWithBias) {
    operands = {{DNNL_ARG_DST, plain_y, true}, {DNNL_ARG_SRC, plain_x}, {DNNL_ARG_WEIGHTS, plain_w}};
    if (bias) operands.push_back({DNNL_ARG_BIAS, bias});
    return std::make_unique<Plan>(forward, operands);
  }
  std::shared_ptr<dnnl_primitive_desc> hint(forward, dnnl_primitive_desc_destroy);
  if (pass == kInputBackward) {
    check(dnnl_convolution_backward_data_primitive_desc_create(&backward, engine(), dnnl_convolution_direct, x.get(),
                                                               w.get(), y.get(), stride, gaps, padding, padding,
                                                               forward, attributes()));
    operands = {{DNNL_ARG_DIFF_SRC, plain_x, true}, {DNNL_ARG_DIFF_DST, plain_y}, {DNNL_ARG_WEIGHTS, plain_w}};
  } else {
    check(dnnl_convolution_backward_weights_primitive_desc_create(&backward, engine(), dnnl_convolution_direct, x.get(),
                                                                  w.get(), nullptr, y.get(), stride, gaps, padding,
                                                                  padding, forward, attributes()));
    operands = {{DNNL_ARG_DIFF_WEIGHTS, plain_w, true}, {DNNL_ARG_DIFF_DST, plain_y}, {DNNL_ARG_SRC, plain_x}};
  }
  return std::make_unique<Plan>(backward, operands);
}

void run(Pass pass, const Convolution& conv, std::initializer_list<const void*> data) {
  Threads threads(conv.output.product() * conv.weight.product(1, conv.weight.size()));
  std::vector<int64_t> key{pass, threads.count, conv.groups};
  for (const Dims* dims : {&conv.input, &conv.weight, &conv.stride, &conv.padding, &conv.dilation}) {
    key.insert(key.end(), dims->begin(), dims->end());
  }
  cached(key, [&](std::unique_ptr<Plan>* plan) { *plan = make_plan(pass, conv); }).run(data);
}

// oneDNN's convolutions first copy every operand into a layout of their own. In the next two cases that takes about as
// long as the arithmetic, and a matrix product reads the operands as they are.

Lines pixels_of(const Dims& image) { return Lines::along(image, 1, 2); }
Array planes(const float* data, const Dims& image) { return Array(data, {image[0], image[1], pixels_of(image).inner}); }
Array filters(const float* data, const Convolution& conv) {
  return Array(data, {conv.weight[0], conv.weight.product(1, conv.weight.size())});
}

bool is_pointwise(const Convolution& conv) {
  return conv.groups == 1 && pixels_of(conv.weight).inner == 1 && conv.stride.product() == 1 &&
         pixels_of(conv.input).inner == pixels_of(conv.output).inner && pixels_of(conv.input).inner >= 48;
}

bool is_mostly_weights(const Convolution& conv) {
  return conv.groups == 1 && conv.stride.size() == 2 && pixels_of(conv.output).count() <= 256 &&
         conv.weight[0] >= 2 * pixels_of(conv.output).count();
}

void convolve_patches(float* y, const float* x, const float* weight, const Convolution& conv) {
  int64_t channels = conv.input[1], height = conv.input[2], width = conv.input[3];
  int64_t taps = pixels_of(conv.weight).inner, columns = pixels_of(conv.output).count();
  std::vector<int64_t> sources;  // for each tap and output pixel, where it reads in channel 0; -1 in the padding
  sources.reserve(taps * columns);
  for (int64_t tap = 0; tap < taps; ++tap) {
    int64_t top = tap / conv.weight[3] * conv.dilation[0] - conv.padding[0];
    int64_t left = tap % conv.weight[3] * conv.dilation[1] - conv.padding[1];
    for (int64_t n = 0; n < conv.output[0]; ++n) {
      for (int64_t i = 0, row = top; i < conv.output[2]; ++i, row += conv.stride[0]) {
        for (int64_t j = 0, column = left; j < conv.output[3]; ++j, column += conv.stride[1]) {
          bool inside = row >= 0 && row < height && column >= 0 && column < width;
          sources.push_back(inside ? (n * channels * height + row) * width + column : -1);
        }
      }
    }
  }
  ScratchArray patches(DType::kFloat32, {channels * taps, columns}),
      product(DType::kFloat32, {conv.weight[0], columns});
  parallel_for(channels, taps * columns * 2, [&](int64_t begin, int64_t end) {
    float* out = patches.floats() + begin * taps * columns;
    for (int64_t c = begin; c < end; ++c) {
      const float* channel = x + c * height * width;
      for (int64_t source : sources) *out++ = source < 0 ? 0 : channel[source];
    }
  });
  matmul(product, filters(weight, conv), patches);
  Array out = planes(y, conv.output);
  copy(out, Array(product.floats(), out.transposed(0, 1).shape).transposed(0, 1));
}

}  // namespace

void convolve(float* y, const float* x, const float* weight, const float* bias, const Convolution& conv) {
  Array out = planes(y, conv.output);
  if (is_pointwise(conv)) {
    matmul(out, filters(weight, conv), planes(x, conv.input));
  } else if (is_mostly_weights(conv)) {
    convolve_patches(y, x, weight, conv);
  } else {
    return bias ? run(kForwardWithBias, conv, {y, x, weight, bias}) : run(kForward, conv, {y, x, weight});
  }
  if (bias) add(out, out, Array(bias, {conv.weight[0], 1}));
}

void convolve_input_backward(float* dx, const float* dy, const float* weight, const Convolution& conv) {
  if (!is_pointwise(conv)) return run(kInputBackward, conv, {dx, dy, weight});
  matmul(planes(dx, conv.input), filters(weight, conv).transposed(0, 1), planes(dy, conv.output));
}

void convolve_weight_backward(float* dweight, const float* dy, const float* x, const Convolution& conv) {
  if (!is_pointwise(conv)) return run(kWeightBackward, conv, {dweight, dy, x});
  for (int64_t n = 0; n < conv.input[0]; ++n) {
    matmul(filters(dweight, conv), planes(dy, conv.output).sliced(0, n, 1),
           planes(x, conv.input).sliced(0, n, 1).transposed(1, 2), 1, n > 0);
  }
}

}  // namespace flowshim::kernels
