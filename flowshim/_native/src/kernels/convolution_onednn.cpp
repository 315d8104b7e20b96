// Convolutions, grouped and depthwise ones included, by oneDNN.
#include "convolution.h"
#include "onednn.h"

namespace flowshim::kernels::by_onednn {
namespace {

using namespace onednn;

enum Pass { kForward, kForwardWithBias, kInputBackward, kWeightBackward };

std::unique_ptr<Plan> make_plan(Pass pass, const Convolution& conv, bool is_channels_last) {
  Dims weight = conv.weight;
  if (conv.groups > 1) weight = Dims{conv.groups, weight[0] / conv.groups} + weight.slice(1, weight.size());
  dnnl_dims_t stride{}, padding{}, gaps{};
  for (int d = 0; d < conv.stride.size(); ++d) {
    stride[d] = conv.stride[d], padding[d] = conv.padding[d], gaps[d] = conv.dilation[d] - 1;
  }
  Layout x = any_layout(conv.input), w = any_layout(weight), y = any_layout(conv.output);
  Layout plain_x = plain_layout(conv.input), plain_w = plain_layout(weight), plain_y = plain_layout(conv.output);
  if (is_channels_last) {
    x = plain_x = strided_layout(conv.input, channels_last_strides(conv.input));
    y = plain_y = strided_layout(conv.output, channels_last_strides(conv.output));
  }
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

void run(Pass pass, const Convolution& conv, std::initializer_list<const void*> data, bool is_channels_last = false) {
  Threads threads(conv.output.product() * conv.weight.product(1, conv.weight.size()));
  std::vector<int64_t> key{pass, threads.count, conv.groups, is_channels_last};
  for (const Dims* dims : {&conv.input, &conv.weight, &conv.stride, &conv.padding, &conv.dilation}) {
    key.insert(key.end(), dims->begin(), dims->end());
  }
  cached(key, [&](std::unique_ptr<Plan>* plan) { *plan = make_plan(pass, conv, is_channels_last); }).run(data);
}

}  // namespace

void convolve(const Array& y, const Array& x, const void* weight, const void* bias, const Convolution& conv) {
  if (bias) return run(kForwardWithBias, conv, {y.data, x.data, weight, bias}, !y.is_contiguous());
  run(kForward, conv, {y.data, x.data, weight}, !y.is_contiguous());
}

void input_backward(void* dx, const void* dy, const void* weight, const Convolution& conv) {
  run(kInputBackward, conv, {dx, dy, weight});
}

void weight_backward(void* dweight, const void* dy, const void* x, const Convolution& conv) {
  run(kWeightBackward, conv, {dweight, dy, x});
}

}  // namespace flowshim::kernels::by_onednn
