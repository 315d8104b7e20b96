// Layer, group and batch normalization.
#include "../kernels/normalization.h"

#include <cfloat>
#include <cmath>

#include "../kernels/convolution.h"
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// Each entry lists its parameters in this order, as far as it has them.
enum { kInput, kWeight, kEps, kBias, kMore };

// With a half input, these may be float32.
Tensor parameter(Call& call, int i, const Tensor& x, const Dims& shape) {
  bool is_wide = call.is_tensor(i) && Tensor::from_python(call.object(i)).dtype != x.dtype;
  return call.optional(i, is_wide ? kernels::computed_as(x.dtype) : x.dtype, shape);
}

// The operands as the kernels take them. `moments` is [2, count].
struct Operands {
  Tensor x, weight, bias, moments;

  template <class F>
  void run(F f) const {
    with_real_type(x.dtype, [&](auto zero) {
      using T = decltype(zero);
      f(kernels::Normalization<T>{x.as<T>(), weight.as<T>(), bias.as<T>(), moments.as<T>(),
                                  moments.as<T>() + moments.shape[1]},
        zero);
    });
  }

  // f(kernel, the result's memory)
  template <class F>
  Tensor result(DType dtype, F f) const {
    Tensor y = Tensor::empty(x.shape, x.dtype);
    run([&](auto kernel, auto zero) { f(kernel, y.as<decltype(zero)>()); });
    return converted(y, dtype);
  }
};

Operands operands_of(const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t count,
                     bool needs_input = true) {
  return {needs_input ? wide(x) : Tensor(), wide(weight), wide(bias),
          Tensor::empty({2, count}, kernels::computed_as(x.dtype))};
}

// A backward pass that calls f(kernel, gradients). `shape` is that of the weight and the bias.
template <class F>
auto backward_by(const Tensor& x, const Tensor& weight, const Tensor& moments, const Dims& shape, F f) {
  return [x = Saved(x), weight = Saved(weight), moments = Saved(moments), shape, f](Backward& pass) {
    Operands operands{wide(x.get()), wide(weight.get()), Tensor(), moments.get()};
    Tensor grad = wide(pass.grad()), dx = gradient_for(pass, kInput, grad.shape, grad.dtype);
    Tensor dweight = gradient_for(pass, kWeight, shape, grad.dtype),
           dbias = gradient_for(pass, kBias, shape, grad.dtype);
    operands.run([&](auto kernel, auto zero) {
      using T = decltype(zero);
      f(kernel, typename decltype(kernel)::Gradients{dx.as<T>(), dweight.as<T>(), dbias.as<T>(), grad.as<T>()});
    });
  };
}

template <bool kCentres>
Object layer_norm(Call& call) {
  constexpr int kShape = kCentres ? kMore : kBias;
  Tensor x = call.reals(kInput);
  Dims tail = call.integers(kShape);
  int first = x.ndim() - tail.size();
  if (!call.require(!call.is_number(kShape) && tail.size() > 0 && first >= 0) || x.shape.slice(first, x.ndim()) != tail)
    return {};
  Tensor weight = parameter(call, kWeight, x, tail), bias = kCentres ? parameter(call, kBias, x, tail) : Tensor();
  double eps = kCentres || call.has(kEps) ? call.real(kEps) : x.dtype == DType::kFloat64 ? DBL_EPSILON : FLT_EPSILON;
  if (call.declined()) return {};
  int64_t rows = x.shape.product(0, first), length = tail.product();
  Operands operands = operands_of(x, weight, bias, rows);
  Tensor y = operands.result(x.dtype, [&](auto kernel, auto* out) { kernel.layer(out, rows, length, eps, kCentres); });
  if (call.is_tracked()) {
    call.record_kernel("LayerNormBackward", Keeps::kInputs, {&y},
                       backward_by(x, weight, operands.moments, tail,
                                   [=](auto kernel, auto d) { kernel.layer_backward(d, rows, length, kCentres); }));
  }
  return call.result(y);
}

Object in_groups(Call& call, const Tensor& x, int64_t groups) {
  Lines shape = Lines::along(x.shape, 1, 2);
  Tensor weight = parameter(call, kWeight, x, {shape.length}), bias = parameter(call, kBias, x, {shape.length});
  double eps = call.real(kEps);
  if (!call.require(groups > 0 && shape.length % groups == 0)) return {};
  Operands operands = operands_of(x, weight, bias, shape.outer * groups);
  Tensor y = operands.result(x.dtype, [&](auto kernel, auto* out) { kernel.group(out, shape, groups, eps); });
  if (call.is_tracked()) {
    call.record_kernel("GroupNormBackward", Keeps::kInputs, {&y},
                       backward_by(x, weight, operands.moments, {shape.length},
                                   [=](auto kernel, auto d) { kernel.group_backward(d, shape, groups); }));
  }
  return call.result(y);
}

Object group_norm(Call& call) {
  Tensor x = call.reals(kInput);
  return call.require(x.ndim() >= 2) ? in_groups(call, x, call.integer(kMore)) : Object();
}

Object instance_norm(Call& call) {
  Tensor x = call.reals(kInput);
  if (!call.require(x.ndim() > 2 && x.shape.product(2, x.ndim()) > 1)) return {};
  return call.seen_as_views(in_groups(call, x, x.shape[1]));
}

Array row_of(const Tensor& moments, int i) { return without(moments.sliced(0, i, 1), 0); }

void invert_spread(const Array& out, const Array& variance, double eps) {
  kernels::add(out, variance, eps);
  kernels::apply(FORMULA("rsqrt"), out, {out});
}

void take_running(const Tensor& moments, const Tensor& mean, const Tensor& variance, double eps) {
  kernels::convert(row_of(moments, 0), mean);
  invert_spread(row_of(moments, 1), variance, eps);
}

void blend_into(const Tensor& running, const Array& values, double momentum, double factor) {
  with_real_type(values.dtype, [&](auto zero) {
    using T = decltype(zero);
    Tensor own = wide(running);
    for (int64_t c = 0; c < values.shape[0]; ++c)
      own.as<T>()[c] = momentum * factor * values.as<T>()[c] + (1 - momentum) * own.as<T>()[c];
    if (own.data != running.data) kernels::convert(running, own);
  });
}

// For an input of which the kernel would need a copy.
Tensor by_formula(const Tensor& x, const Operands& operands) {
  bool is_last = x.ndim() > 3 && !x.is_contiguous() && kernels::has_channels_last(x);
  Tensor y = is_last ? laid_out_as(x.shape, kernels::channels_last_strides(x.shape), x.dtype)
                     : Tensor::empty(x.shape, x.dtype);
  auto along = [&](const Array& values) { return values.seen_as(values.shape + Dims::filled(x.ndim() - 2, 1)); };
  ScratchArray gain(operands.moments.dtype, {x.shape[1]});
  kernels::multiply(gain, row_of(operands.moments, 1), operands.weight ? kernels::Input(operands.weight) : 1);
  Array shift = along(operands.bias);
  kernels::apply(FORMULA("normalized"), y,
                 {x, along(row_of(operands.moments, 0)), along(gain), operands.bias ? kernels::Input(shift) : 0});
  return y;
}

Object batch_norm(Call& call) {
  enum { kMean = kMore, kVariance, kTraining, kMomentum };
  Tensor x = call.reals(kInput);
  if (!call.require(x.ndim() >= 2)) return {};
  Lines shape = Lines::along(x.shape, 1, 2);
  Dims channels{shape.length};
  Tensor mean = parameter(call, kMean, x, channels), variance = parameter(call, kVariance, x, channels);
  Tensor weight = parameter(call, kWeight, x, channels), bias = parameter(call, kBias, x, channels);
  bool training = call.flag(kTraining);
  double momentum = call.real(kMomentum), eps = call.real(kEps);
  call.require(bool(mean) == bool(variance) && !mean.requires_grad && !variance.requires_grad);
  if (!call.require(eps > 0 && (training ? shape.count() > 1 : bool(mean)) && mean.is_contiguous() &&
                    variance.is_contiguous()))
    return {};
  if (training && mean && (core::has_readers(call.object(kMean)) || core::has_readers(call.object(kVariance))))
    return {};

  bool is_plain = x.is_contiguous() && !is_half(x.dtype);
  Operands operands = operands_of(x, weight, bias, shape.length, training || is_plain);
  const Tensor& moments = operands.moments;
  if (training) {
    operands.run([&](auto kernel, auto) { kernel.measure_channels(shape); });
    if (mean) blend_into(mean, row_of(moments, 0), momentum, 1);
    if (mean) blend_into(variance, row_of(moments, 1), momentum, double(shape.count()) / (shape.count() - 1));
    call.forget(kMean), call.forget(kVariance);  // they must not be updated twice
    invert_spread(row_of(moments, 1), row_of(moments, 1), eps);
  } else {
    take_running(moments, mean, variance, eps);
  }
  Tensor y = is_plain ? operands.result(x.dtype, [&](auto kernel, auto* out) { kernel.batch(out, shape); })
                      : by_formula(x, operands);
  if (call.is_tracked()) {
    auto backward = backward_by(x, weight, moments, channels,
                                [=](auto kernel, auto d) { kernel.batch_backward(d, shape, training); });
    call.record_kernel("BatchNormBackward", Keeps::kInputs, {&y},
                       [backward, moments = Saved(moments), training, eps, mean = training ? Saved() : Saved(mean),
                        variance = training ? Saved() : Saved(variance)](Backward& pass) {
                         // As in PyTorch, a training step may have moved them since.
                         if (!training) take_running(moments.get(), mean.get(), variance.get(), eps);
                         backward(pass);
                       });
  }
  return call.result(y);
}

const Entries entries{
    {"F.layer_norm", "input weight eps bias normalized_shape", layer_norm<true>},
    {"F.rms_norm", "input weight eps normalized_shape", layer_norm<false>},
    {"F.group_norm", "input weight eps bias num_groups", group_norm},
    {"F.instance_norm", "input weight eps bias momentum", instance_norm},
    {"F.batch_norm", "input weight eps bias running_mean running_var training momentum", batch_norm},
};

}  // namespace
}  // namespace flowshim
