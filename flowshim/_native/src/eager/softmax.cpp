// Softmax and its relatives.
#include "ops.h"

namespace flowshim {

Tensor softmax(const Tensor& x, int dim, bool logarithm) {
  Lines lines = Lines::along(x.shape, dim, dim + 1);
  Tensor values = wide(x), y = Tensor::empty(x.shape, values.dtype);
  with_real_type(y.dtype, [&](auto zero) {
    using T = decltype(zero);
    (logarithm ? kernels::log_softmax<T> : kernels::softmax<T>)(y.as<T>(), values.as<T>(), lines);
  });
  y = converted(y, x.dtype);
  if (!x.is_tracked()) return y;
  record(logarithm ? "LogSoftmaxBackward" : "SoftmaxBackward", Keeps::kOutput, {&x}, {&y}, [=](Backward& pass) {
    Tensor grad = pass.grad(), y = pass.output();
    if (!grad_enabled()) {
      y = wide(y);
      with_real_type(y.dtype, [&](auto zero) {
        using T = decltype(zero);
        auto kernel = logarithm ? kernels::log_softmax_backward<T> : kernels::softmax_backward<T>;
        kernel(gradient_for(pass, 0, y.shape, y.dtype).as<T>(), wide(grad).as<T>(), y.as<T>(), lines);
      });
    } else if (logarithm) {
      pass.set(0, add(grad, multiply(unary(Unary::kExp, y), sum(grad, 1u << dim, true)), -1));
    } else {
      pass.set(0, multiply(add(grad, sum(multiply(grad, y), 1u << dim, true), -1), y));
    }
  });
  return y;
}

namespace {

template <bool kLogarithm, int kSign = 1>
Object softmax_entry(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  DType dtype = call.dtype(2, x.dtype);
  if (!call.require(is_float(dtype) && (kSign > 0 || is_float(x.dtype)))) return {};
  return call.result(softmax(cast(kSign > 0 ? x : scale(x, -1), dtype), dim, kLogarithm));
}

// In two passes, where the kernel of one does not apply.
Tensor log_of_sum(const Tensor& x, uint32_t dims, const Dims& shape) {
  Tensor values = wide(x).detached(), peak = Tensor::empty(reduced_shape(x.shape, dims, true), values.dtype);
  kernels::reduce(kernels::Reduction::kMax, peak.data, values, dims);
  kernels::apply(FORMULA("nan_to_num"), peak, {peak, 0, 0, 0});
  Tensor y = sum(evaluate(FORMULA("exp_of_gap"), peak.dtype, {values, peak}), dims, true);
  kernels::apply(FORMULA("log"), y, {y});
  kernels::add(y, y, peak);
  return reshape(y, shape);
}

Object logsumexp(Call& call) {
  Tensor x = call.reals(0);
  uint32_t dims = call.dims(1, x.ndim());
  Dims shape = reduced_shape(x.shape, dims, call.flag(2));
  if (!call.require(call.has(1))) return {};
  Lines lines;
  bool has_kernel = (x.dtype == DType::kFloat32 || x.dtype == DType::kFloat16) && as_lines(x.shape, dims, &lines);
  Tensor exact = has_kernel ? Tensor::empty(shape) : log_of_sum(x, dims, shape);
  if (has_kernel) kernels::logsumexp(exact.floats(), dense(x).data, x.dtype, lines);
  Tensor y = converted(exact, x.dtype);
  if (call.is_tracked()) {
    // A half result is too coarse for the gradient.
    call.record_kernel(
        "LogsumexpBackward", Keeps::kOutput, {&y},
        [saved = Saved(x), exact = is_half(x.dtype) ? Saved(exact) : Saved(), lines, dims, has_kernel](Backward& pass) {
          Tensor x = dense(saved.get()), y = is_half(x.dtype) ? exact.get() : pass.output(), grad = wide(pass.grad());
          Tensor dx = gradient_for(pass, 0, x.shape, x.dtype);
          if (has_kernel)
            return kernels::logsumexp_backward(dx.data, grad.floats(), y.floats(), x.data, x.dtype, lines);
          Dims kept = reduced_shape(x.shape, dims, true);
          kernels::apply(FORMULA("times_exp_of_gap"), dx, {grad.seen_as(kept), x, dense(y).seen_as(kept)});
        });
  }
  return call.result(y);
}

const Entries entries{
    {"softmax", "input dim dtype", softmax_entry<false>},
    {"log_softmax", "input dim dtype", softmax_entry<true>},
    {"F.softmax", "input dim dtype _stacklevel", softmax_entry<false>},
    {"F.log_softmax", "input dim dtype _stacklevel", softmax_entry<true>},
    {"F.softmin", "input dim dtype _stacklevel", softmax_entry<false, -1>},
    {"logsumexp", "input dim keepdim", logsumexp},
};

}  // namespace
}  // namespace flowshim
