// Layer and batch normalisation.
#include <cmath>

#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// From a tensor of shape [2, count].
kernels::Moments moments_in(const Tensor& pair) { return {pair.floats(), pair.floats() + pair.shape[1]}; }

Object layer_norm(Call& call) {
  Tensor x = call.floats(0);
  Dims tail = call.integers(1);
  int first = x.ndim() - tail.size();
  if (!call.require(!call.is_number(1) && tail.size() > 0 && first >= 0) || x.shape.slice(first, x.ndim()) != tail)
    return {};
  Tensor weight = call.optional_floats(2, tail), bias = call.optional_floats(3, tail);
  float eps = call.real(4);
  if (call.declined()) return {};
  int64_t rows = x.shape.product(0, first);
  Tensor y = Tensor::empty(x.shape), moments = Tensor::empty({2, rows});
  kernels::layer_norm(y.floats(), moments_in(moments), dense(x).floats(), dense(weight).floats(), dense(bias).floats(),
                      rows, tail.product(), eps);
  if (call.is_tracked()) {
    call.record_kernel(
        "LayerNormBackward", Keeps::kInputs, {&y},
        [saved = Saved(x), weight = Saved(weight), moments = Saved(moments), tail, rows](Backward& pass) {
          Tensor x = dense(saved.get()), gain = dense(weight.get());
          kernels::layer_norm_backward(gradient_for(pass, 0, x.shape).floats(), gradient_for(pass, 2, tail).floats(),
                                       gradient_for(pass, 3, tail).floats(), dense(pass.grad()).floats(), x.floats(),
                                       moments_in(moments.get()), gain.floats(), rows, tail.product());
        });
  }
  return call.result(y);
}

void invert_spread(const Tensor& pair, double eps) {
  Array spread(moments_in(pair).inverse_std, {pair.shape[1]});
  kernels::add(spread, spread, eps);
  kernels::apply(FORMULA("rsqrt"), spread, {spread});
}

void take_running(const Tensor& pair, const Tensor& mean, const Tensor& variance, double eps) {
  std::copy_n(mean.floats(), pair.shape[1], moments_in(pair).mean);
  std::copy_n(variance.floats(), pair.shape[1], moments_in(pair).inverse_std);
  invert_spread(pair, eps);
}

Object batch_norm(Call& call) {
  Tensor x = call.floats(0);
  if (!call.require(x.ndim() >= 2)) return {};
  Lines shape = Lines::along(x.shape, 1, 2);
  int64_t channels = shape.length;
  Tensor running_mean = call.optional_floats(1, {channels}), running_variance = call.optional_floats(2, {channels});
  Tensor weight = call.optional_floats(3, {channels}), bias = call.optional_floats(4, {channels});
  bool training = call.flag(5);
  double momentum = call.real(6), eps = call.real(7);
  call.require(bool(running_mean) == bool(running_variance) && !running_mean.requires_grad &&
               !running_variance.requires_grad);
  if (!call.require(eps > 0 && (training ? shape.count() > 1 : bool(running_mean)))) return {};
  if (running_mean && (running_mean.dtype != DType::kFloat32 || running_variance.dtype != DType::kFloat32)) return {};
  if (!running_mean.is_contiguous() || !running_variance.is_contiguous()) return {};
  if (training && running_mean && (core::has_readers(call.object(1)) || core::has_readers(call.object(2)))) return {};

  Tensor values = dense(x), y = Tensor::empty(x.shape), pair = Tensor::empty({2, channels});
  kernels::Moments moments = moments_in(pair);
  float *mean = moments.mean, *variance = moments.inverse_std;
  if (training) {
    kernels::channel_moments(mean, variance, values.floats(), shape);
    double unbiased = double(shape.count()) / (shape.count() - 1);
    for (int64_t c = 0; running_mean && c < channels; ++c) {
      running_mean.floats()[c] = momentum * mean[c] + (1 - momentum) * running_mean.floats()[c];
      running_variance.floats()[c] = momentum * unbiased * variance[c] + (1 - momentum) * running_variance.floats()[c];
    }
    call.forget(1), call.forget(2);  // they must not be updated twice
    invert_spread(pair, eps);
  } else {
    take_running(pair, running_mean, running_variance, eps);
  }
  kernels::batch_norm(y.floats(), values.floats(), moments, dense(weight).floats(), dense(bias).floats(), shape);
  if (call.is_tracked()) {
    call.record_kernel("BatchNormBackward", Keeps::kInputs, {&y},
                       [saved = Saved(x), weight = Saved(weight), pair = Saved(pair), shape, training, eps,
                        mean = training ? Saved() : Saved(running_mean),
                        variance = training ? Saved() : Saved(running_variance)](Backward& pass) {
                         Tensor x = dense(saved.get()), gain = dense(weight.get());
                         // As in PyTorch, a training step may have moved them since.
                         if (!training) take_running(pair.get(), mean.get(), variance.get(), eps);
                         kernels::batch_norm_backward(
                             gradient_for(pass, 0, x.shape).floats(), gradient_for(pass, 3, {shape.length}).floats(),
                             gradient_for(pass, 4, {shape.length}).floats(), dense(pass.grad()).floats(), x.floats(),
                             moments_in(pair.get()), gain.floats(), shape, training);
                       });
  }
  return call.result(y);
}

const Entries entries{
    {"F.layer_norm", "input normalized_shape weight bias eps", layer_norm},
    {"F.batch_norm", "input running_mean running_var weight bias training momentum eps", batch_norm},
};

}  // namespace
}  // namespace flowshim
