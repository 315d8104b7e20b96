// Convolution and pooling.
#include "ops.h"

namespace flowshim {
namespace {

template <int kSpatial>
Object convolution(Call& call) {
  Tensor x = call.floats(0), weight = call.floats(1);
  if (!call.require(x.ndim() == kSpatial + 2 && weight.ndim() == kSpatial + 2)) return {};
  Tensor bias = call.optional_floats(2, {weight.shape[0]});
  kernels::Convolution conv{x.shape,
                            weight.shape,
                            {x.shape[0], weight.shape[0]},
                            call.integers(3, kSpatial),
                            call.integers(4, kSpatial),
                            call.integers(5, kSpatial),
                            call.integer(6)};
  if (!call.require(conv.groups > 0 && conv.groups <= x.shape[1])) return {};
  if (x.shape[1] != weight.shape[1] * conv.groups || weight.shape[0] % conv.groups != 0) return {};
  for (int d = 0; d < kSpatial; ++d) {
    int64_t room = x.shape[2 + d] + 2 * conv.padding[d] - conv.dilation[d] * (weight.shape[2 + d] - 1) - 1;
    if (room < 0 || conv.stride[d] == 0 || conv.dilation[d] == 0) return {};
    conv.output.push_back(room / conv.stride[d] + 1);
  }
  Tensor y = Tensor::empty(conv.output);
  kernels::convolve(y.floats(), dense(x).floats(), dense(weight).floats(), dense(bias).floats(), conv);
  if (call.is_tracked()) {
    call.record_kernel("ConvolutionBackward", Keeps::kInputs, {&y},
                       [x = Saved(x), weight = Saved(weight), conv](Backward& pass) {
                         Tensor grad = dense(pass.grad());
                         if (Tensor dx = gradient_for(pass, 0, conv.input)) {
                           Tensor values = dense(weight.get());
                           kernels::convolve_input_backward(dx.floats(), grad.floats(), values.floats(), conv);
                         }
                         if (Tensor dweight = gradient_for(pass, 1, conv.weight)) {
                           Tensor values = dense(x.get());
                           kernels::convolve_weight_backward(dweight.floats(), grad.floats(), values.floats(), conv);
                         }
                         if (pass.needs(2)) pass.set(2, sum(grad, ~2u, false));
                       });
  }
  return call.result(y);
}

bool is_image(Call& call, const Tensor& x) {
  return call.require((x.ndim() == 3 || x.ndim() == 4) && x.shape.product(x.ndim() - 2, x.ndim()) < 1 << 30);
}

// Reads kernel_size, stride and padding, which are arguments 1 to 3.
kernels::Pooling windows(Call& call, const Tensor& x, const Dims& dilation, bool ceil_mode) {
  Dims kernel = call.integers(1, 2), stride = call.has(2) ? call.integers(2, 2) : kernel;
  Dims padding = call.integers(3, 2);
  auto axis = [&](int d) {
    int64_t in = x.shape[x.ndim() - 2 + d], room = in + 2 * padding[d] - dilation[d] * (kernel[d] - 1) - 1;
    if (!call.require(kernel[d] > 0 && stride[d] > 0 && stride[d] <= 1024 && dilation[d] > 0 && dilation[d] <= in &&
                      padding[d] <= kernel[d] / 2 && room >= 0)) {
      return kernels::PoolAxis{};
    }
    int64_t out = (ceil_mode ? divide_up(room, stride[d]) : room / stride[d]) + 1;
    if (ceil_mode && (out - 1) * stride[d] >= in + padding[d]) --out;  // a window may not start in the right padding
    return kernels::PoolAxis{in, out, kernel[d], stride[d], padding[d], dilation[d]};
  };
  return {x.shape.product(0, x.ndim() - 2), axis(0), axis(1)};
}

Dims pooled_shape(const Tensor& x, const kernels::Pooling& pool) {
  return x.shape.slice(0, x.ndim() - 2) + Dims{pool.height.out, pool.width.out};
}

Object max_pool2d(Call& call) {
  Tensor x = call.floats(0);
  if (!is_image(call, x)) return {};
  kernels::Pooling pool = windows(call, x, call.integers(4, 2), call.flag(5));
  if (!call.require(!call.flag(6))) return {};
  Tensor y = Tensor::empty(pooled_shape(x, pool));
  Tensor positions = call.is_tracked() ? Tensor::empty(y.shape, DType::kInt32) : Tensor();
  kernels::max_pool(y.floats(), positions.as<int32_t>(), dense(x).floats(), pool);
  if (call.is_tracked()) {
    call.record_kernel("MaxPoolBackward", Keeps::kInputs, {&y},
                       [x = Saved(x), positions = Saved(positions), pool](Backward& pass) {
                         kernels::max_pool_backward(gradient_for(pass, 0, x.get().shape).floats(),
                                                    dense(pass.grad()).floats(), positions.get().as<int32_t>(), pool);
                       });
  }
  return call.result(y);
}

Object averaged(Call& call, const Tensor& x, const kernels::Pooling& pool, bool count_padding) {
  Tensor y = Tensor::empty(pooled_shape(x, pool));
  kernels::average_pool(y.floats(), dense(x).floats(), pool, count_padding);
  if (call.is_tracked()) {
    call.record_kernel("AvgPoolBackward", Keeps::kInputs, {&y}, [shape = x.shape, pool, count_padding](Backward& pass) {
      kernels::average_pool_backward(gradient_for(pass, 0, shape).floats(), dense(pass.grad()).floats(), pool,
                                     count_padding);
    });
  }
  return call.result(y);
}

Object avg_pool2d(Call& call) {
  Tensor x = call.floats(0);
  if (!is_image(call, x)) return {};
  kernels::Pooling pool = windows(call, x, {1, 1}, call.flag(4));
  bool count_padding = call.flag(5);
  return call.declined() ? Object() : averaged(call, x, pool, count_padding);
}

Object adaptive_avg_pool2d(Call& call) {
  Tensor x = call.floats(0);
  Dims size = call.integers(1, 2);
  if (!is_image(call, x) || size.product() == 0 || (!call.is_number(1) && call.integers(1).size() != 2)) return {};
  int height = x.ndim() - 2;
  if (size.product() == 1) return call.result(mean(x, 3u << height, true));
  auto axis = [&](int d) { return kernels::PoolAxis{x.shape[height + d], size[d], 0, 0, 0, 1}; };
  return averaged(call, x, {x.shape.product(0, height), axis(0), axis(1)}, false);
}

constexpr const char* kConvolution = "input weight bias stride padding dilation groups";

const Entries entries{
    {"conv1d", kConvolution, convolution<1>},
    {"conv2d", kConvolution, convolution<2>},
    {"conv3d", kConvolution, convolution<3>},
    {"F.max_pool2d", "input kernel_size stride padding dilation ceil_mode return_indices", max_pool2d},
    {"F.avg_pool2d", "input kernel_size stride padding ceil_mode count_include_pad", avg_pool2d},
    {"F.adaptive_avg_pool2d", "input output_size", adaptive_avg_pool2d},
};

}  // namespace
}  // namespace flowshim
