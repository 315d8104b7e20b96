// Sums, products, spreads, and the extremes that need no positions.
#include <cmath>

#include "../kernels/scans.h"
#include "ops.h"

namespace flowshim {

using kernels::Reduction;

Dims reduced_shape(const Dims& shape, uint32_t dims, bool keepdim) {
  Dims result;
  for (int d = 0; d < shape.size(); ++d) {
    if (!(dims >> d & 1)) result.push_back(shape[d]);
    if ((dims >> d & 1) && keepdim) result.push_back(1);
  }
  return result;
}

bool as_lines(const Dims& shape, uint32_t dims, Lines* lines) {
  if (dims == 0) return false;
  int first = __builtin_ctz(dims), last = 32 - __builtin_clz(dims);
  *lines = Lines::along(shape, first, last);
  return __builtin_popcount(dims) == last - first;
}

namespace {

// Outside autograd, in a dtype that is computed in.
Tensor reduced(Reduction op, const Tensor& x, uint32_t dims, const Dims& shape) {
  Tensor values = kernels::can_reduce(x.dtype) ? x : converted(x, is_float(x.dtype) ? DType::kFloat32 : DType::kInt64);
  Tensor y = Tensor::empty(shape, values.dtype);
  kernels::reduce(op, y.data, values, dims);
  return y;
}

// Of integers it is int64.
Tensor summed(const Tensor& x, uint32_t dims, const Dims& shape, double divisor = 1) {
  Tensor y = reduced(Reduction::kSum, x, dims, shape);
  if (divisor != 1) kernels::apply(FORMULA("div"), y, {y, divisor});
  if (is_half(x.dtype)) y = converted(y, x.dtype);
  if (x.is_tracked()) {
    record("SumBackward", Keeps::kNothing, {&x}, {&y}, [shape = x.shape, dims, divisor](Backward& pass) {
      Tensor grad = divisor == 1 ? pass.grad() : divide_by(pass.grad(), divisor);
      pass.set(0, expand(reshape(grad, reduced_shape(shape, dims, true)), shape));
    });
  }
  return y;
}

}  // namespace

Tensor sum(const Tensor& x, uint32_t dims, bool keepdim) {
  return summed(x, dims, reduced_shape(x.shape, dims, keepdim));
}

Tensor mean(const Tensor& x, uint32_t dims, bool keepdim) {
  Dims shape = reduced_shape(x.shape, dims, keepdim);
  return summed(x, dims, shape, x.numel() / shape.product());
}

Tensor sum_to(const Tensor& x, const Dims& shape) {
  if (x.shape == shape) return x;
  if (x.numel() == shape.product()) return reshape(x, shape);
  uint32_t dims = 0;
  for (int d = 0, own = shape.size() - x.ndim(); d < x.ndim(); ++d, ++own)
    dims |= uint32_t(own < 0 || shape[own] == 1) << d;
  return summed(x, dims, shape);
}

Object extreme_value(Call& call, bool is_maximum, bool follows_nan) {
  Tensor x = call.tensor(0);
  uint32_t dims = call.dims(1, x.ndim());
  Dims shape = reduced_shape(x.shape, dims, call.flag(2));
  if (call.declined()) return {};
  Tensor y = converted(reduced(is_maximum ? Reduction::kMax : Reduction::kMin, x, dims, shape), x.dtype);
  if (call.is_tracked()) {
    // Ties share the gradient.
    call.record_kernel("AmaxBackward", Keeps::kOutput, {&y}, [saved = Saved(x), dims, follows_nan](Backward& pass) {
      Tensor x = saved.get();
      Dims kept = reduced_shape(x.shape, dims, true);
      Tensor peak = reshape(pass.output(), kept);
      const kernels::Formula& at_peak = follows_nan ? FORMULA("where_equal") : FORMULA("times_equal");
      Tensor dx = evaluate(at_peak, kernels::computed_as(x.dtype), {1, x, peak});
      kernels::apply(at_peak, dx, {divide(reshape(pass.grad(), kept), sum(dx, dims, true)), x, peak});
      pass.set(0, dx);
    });
  }
  return call.result(y);
}

namespace {

template <bool kIsMean>
Object sum_entry(Call& call) {
  Tensor x = call.tensor(0);
  uint32_t dims = call.dims(1, x.ndim());
  bool keepdim = call.flag(2);
  DType dtype = call.dtype(3, is_float(x.dtype) || kIsMean ? x.dtype : DType::kInt64);
  if (!call.require(is_float(dtype) || !kIsMean)) return {};
  if (kIsMean && is_half(dtype) && x.dtype != dtype) return {};
  if (x.dtype == DType::kBool && dtype == DType::kInt64 && reduced_shape(x.shape, dims, false).product() == 1) {
    int64_t count = kernels::count_true(dense(x).as<uint8_t>(), x.numel());
    return call.result(filled(reduced_shape(x.shape, dims, keepdim), count, dtype));
  }
  return call.result(cast((kIsMean ? mean : sum)(cast(x, dtype), dims, keepdim), dtype));
}

Object sum_to_size(Call& call) {
  Tensor x = call.reals(0);
  Dims shape = call.sizes(1), both;
  if (!call.require(broadcast_shapes(shape, x.shape, &both) && both == x.shape && shape.size() > 0)) return {};
  if (shape == x.shape) return Object::borrow(call.object(0));
  return call.result(x.numel() == shape.product() ? reshape(clone(x), shape) : sum_to(x, shape));
}

Object count_nonzero(Call& call) {
  Tensor x = call.tensor(0);
  uint32_t dims = call.dims(1, x.ndim());
  return call.declined() ? Object() : call.result(sum(converted(x, DType::kBool), dims, false));
}

template <bool kAll>
Object truth(Call& call) {
  Tensor x = call.tensor(0);
  uint32_t dims = call.dims(1, x.ndim());
  Dims shape = reduced_shape(x.shape, dims, call.flag(2));
  if (call.declined()) return {};
  Tensor y = Tensor::empty(shape, x.dtype == DType::kUInt8 ? x.dtype : DType::kBool);
  kernels::reduce_truth(y.as<uint8_t>(), x.dtype == DType::kBool ? x : converted(x, DType::kBool), dims, kAll);
  return call.result(y);
}

Object equal(Call& call) {
  Tensor a = call.tensor(0), b = call.tensor(1, a.dtype);
  if (call.declined()) return {};
  return Object(PyBool_FromLong(a.shape == b.shape && all_true(evaluate(FORMULA("eq"), a.dtype, {a, b}))));
}

template <bool kIsMaximum>
Object extreme_entry(Call& call) {
  return extreme_value(call, kIsMaximum, false);
}

Object product(Call& call) {
  Tensor x = call.tensor(0);
  uint32_t dims = call.dims(1, x.ndim());
  Dims shape = reduced_shape(x.shape, dims, call.flag(2));
  Lines lines;
  if (!call.require((!call.has(1) || call.is_number(1)) && as_lines(x.shape, dims, &lines))) return {};
  Tensor y = reduced(Reduction::kProduct, x, dims, shape);
  if (is_half(x.dtype)) y = converted(y, x.dtype);
  if (call.is_tracked()) {
    call.record_kernel("ProdBackward", Keeps::kInputs, {&y}, [saved = Saved(x), lines](Backward& pass) {
      Tensor x = wide(saved.get());
      kernels::product_backward(gradient_for(pass, 0, x.shape, x.dtype).data, wide(pass.grad()).data, x, lines);
    });
  }
  return call.result(y);
}

template <bool kIsRoot, bool kWithMean>
Object spread(Call& call) {
  Tensor x = call.reals(0);
  bool is_flag = call.has(1) && PyBool_Check(call.object(1));  // var(x, unbiased)
  uint32_t dims = is_flag ? (1u << x.ndim()) - 1 : call.dims(1, x.ndim());
  double correction = call.has(4) ? call.real(4) : is_flag ? call.flag(1) : call.has(2) ? call.flag(2) : 1;
  Dims shape = reduced_shape(x.shape, dims, call.flag(3)), order;
  if (!call.require(dims != 0)) return {};
  Lines lines;
  Tensor values = x;
  if (!as_lines(x.shape, dims, &lines)) {
    for (int is_reduced : {0, 1}) {
      for (int d = 0; d < x.ndim(); ++d) {
        if ((dims >> d & 1) == is_reduced) order.push_back(d);
      }
    }
    values = x.alias(x.permuted(order)), lines = {shape.product(), x.numel() / shape.product(), 1};
  }
  double freedom = lines.length - correction;
  if (freedom <= 0) return {};
  values = wide(values);
  Tensor centre = Tensor::empty(shape, values.dtype), y = Tensor::empty(shape, values.dtype);
  kernels::spread(centre.data, y.data, values, lines);
  kernels::apply(FORMULA("div"), y, {y, freedom});
  if (kIsRoot) kernels::apply(FORMULA("sqrt"), y, {y});
  y = converted(y, x.dtype), centre = converted(centre, x.dtype);
  if (call.is_tracked()) {
    Tensor* outputs[] = {&y, &centre};
    call.record_kernel("VarBackward", kIsRoot ? Keeps::kOutput : Keeps::kInputs, {outputs, 1u + kWithMean},
                       [saved = Saved(x), dims, freedom, count = lines.length](Backward& pass) {
                         Tensor x = wide(saved.get());
                         Dims kept = reduced_shape(x.shape, dims, true);
                         Tensor grad = reshape(wide(pass.grad()), kept);
                         if (kIsRoot) grad = evaluate(FORMULA("root'"), x.dtype, {grad, reshape(pass.output(), kept)});
                         Tensor dx = evaluate(FORMULA("times_gap"), x.dtype,
                                              {scale(grad, 2 / freedom), x, mean(x, dims, true)});
                         if (kWithMean && pass.has_grad(1))
                           kernels::apply(FORMULA("add_scaled"), dx, {dx, reshape(pass.grad(1), kept), 1. / count});
                         pass.set(0, dx);
                       });
  }
  return kWithMean ? call.results({&y, &centre}) : call.result(y);
}

Object value_range(Call& call) {
  Tensor x = call.tensor(0, DType::kInt64);
  if (call.declined()) return {};
  int64_t least, most;
  kernels::reduce(Reduction::kMin, &least, x, ~0u), kernels::reduce(Reduction::kMax, &most, x, ~0u);
  return tuple_of(Object(PyLong_FromLongLong(least)), Object(PyLong_FromLongLong(most)));
}

constexpr const char* kSpread = "input dim unbiased keepdim correction";

const Entries entries{
    {"sum", "input dim keepdim dtype", sum_entry<false>},
    {"mean", "input dim keepdim dtype", sum_entry<true>},
    {"sum_to_size", "input size", sum_to_size},
    {"count_nonzero", "input dim", count_nonzero},
    {"all", "input dim keepdim", truth<true>},
    {"any", "input dim keepdim", truth<false>},
    {"value_range", "tensor", value_range},
    {"equal", "input other", equal},
    {"amax", "input dim keepdim", extreme_entry<true>},
    {"amin", "input dim keepdim", extreme_entry<false>},
    {"prod", "input dim keepdim", product},
    {"var", kSpread, spread<false, false>},
    {"std", kSpread, spread<true, false>},
    {"var_mean", kSpread, spread<false, true>},
    {"std_mean", kSpread, spread<true, true>},
};

}  // namespace
}  // namespace flowshim
