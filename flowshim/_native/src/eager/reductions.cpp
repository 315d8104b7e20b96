// Sums, and softmax and its relatives.
#include "ops.h"

namespace flowshim {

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

Tensor summed(const Tensor& x, uint32_t dims, const Dims& shape, float divisor = 1) {
  Tensor y = Tensor::empty(shape);
  kernels::reduce(kernels::Reduction::kSum, y.data, x, dims);
  if (divisor != 1) kernels::binary(kernels::Binary::kDivide, y, y, number(divisor));
  if (x.is_tracked()) {
    record("SumBackward", Keeps::kNothing, {&x}, {&y}, [shape = x.shape, dims, divisor](Backward& pass) {
      Tensor grad = divisor == 1 ? pass.grad() : divide(pass.grad(), filled({}, divisor));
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
  uint32_t dims = 0;
  for (int d = 0, own = shape.size() - x.ndim(); d < x.ndim(); ++d, ++own)
    dims |= uint32_t(own < 0 || shape[own] == 1) << d;
  return summed(x, dims, shape);
}

Tensor softmax(const Tensor& x, int dim, bool logarithm) {
  Lines lines = Lines::along(x.shape, dim, dim + 1);
  Tensor y = Tensor::empty(x.shape);
  (logarithm ? kernels::log_softmax : kernels::softmax)(y.floats(), dense(x).floats(), lines);
  if (!x.is_tracked()) return y;
  record(logarithm ? "LogSoftmaxBackward" : "SoftmaxBackward", Keeps::kOutput, {&x}, {&y}, [=](Backward& pass) {
    Tensor grad = pass.grad(), y = pass.output();
    if (!grad_enabled()) {
      auto kernel = logarithm ? kernels::log_softmax_backward : kernels::softmax_backward;
      kernel(gradient_for(pass, 0, y.shape).floats(), dense(grad).floats(), y.floats(), lines);
    } else if (logarithm) {
      pass.set(0, add(grad, multiply(unary(kernels::Unary::kExp, y), sum(grad, 1u << dim, true)), -1));
    } else {
      pass.set(0, multiply(add(grad, sum(multiply(grad, y), 1u << dim, true), -1), y));
    }
  });
  return y;
}

namespace {

template <Tensor (*reduce)(const Tensor&, uint32_t, bool)>
Object sum_entry(Call& call) {
  Tensor x = call.floats(0);
  uint32_t dims = call.dims(1, x.ndim());
  bool keepdim = call.flag(2);
  return call.declined() ? Object() : call.result(reduce(x, dims, keepdim));
}

template <bool kLogarithm>
Object softmax_entry(Call& call) {
  Tensor x = call.floats(0);
  int dim = call.dim(1, x.ndim());
  return call.declined() ? Object() : call.result(softmax(x, dim, kLogarithm));
}

Tensor converted(const Tensor& x, DType dtype) {
  if (x.dtype == dtype) return x;
  Tensor y = Tensor::empty(x.shape, dtype);
  kernels::cast(y.data, dtype, x.data, x.dtype, x.numel());
  return y;
}

Object logsumexp(Call& call) {
  Tensor x = call.tensor(0);
  uint32_t dims = call.dims(1, x.ndim());
  Dims shape = reduced_shape(x.shape, dims, call.flag(2));
  Lines lines;
  if (!call.require(call.has(1) && (x.dtype == DType::kFloat32 || x.dtype == DType::kFloat16) &&
                    as_lines(x.shape, dims, &lines)))
    return {};
  Tensor exact = Tensor::empty(shape);
  kernels::logsumexp(exact.floats(), dense(x).data, x.dtype, lines);
  Tensor y = converted(exact, x.dtype);
  if (call.is_tracked()) {
    // A float16 result is too coarse for the gradient.
    Saved wide = x.dtype == DType::kFloat16 ? Saved(exact) : Saved();
    call.record_kernel("LogsumexpBackward", Keeps::kOutput, {&y}, [saved = Saved(x), wide, lines](Backward& pass) {
      Tensor x = dense(saved.get()), y = x.dtype == DType::kFloat16 ? wide.get() : pass.output();
      Tensor grad = converted(dense(pass.grad()), DType::kFloat32), dx = Tensor::empty(x.shape, x.dtype);
      kernels::logsumexp_backward(dx.data, grad.floats(), y.floats(), x.data, x.dtype, lines);
      pass.set(0, dx);
    });
  }
  return call.result(y);
}

Tensor cumulative_sum(const Tensor& x, int dim, bool backwards) {
  Tensor y = Tensor::empty(x.shape);
  kernels::cumulative_sum(y.floats(), dense(x).floats(), Lines::along(x.shape, dim, dim + 1), backwards);
  if (x.is_tracked()) {
    record("CumsumBackward", Keeps::kNothing, {&x}, {&y},
           [=](Backward& pass) { pass.set(0, cumulative_sum(pass.grad(), dim, !backwards)); });
  }
  return y;
}

Object cumsum(Call& call) {
  Tensor x = call.floats(0);
  int dim = call.dim(1, x.ndim());
  return call.declined() ? Object() : call.result(cumulative_sum(x, dim, false));
}

const Entries entries{
    {"sum", "input dim keepdim", sum_entry<sum>},
    {"mean", "input dim keepdim", sum_entry<mean>},
    {"softmax", "input dim", softmax_entry<false>},
    {"log_softmax", "input dim", softmax_entry<true>},
    {"F.softmax", "input dim _stacklevel", softmax_entry<false>},
    {"F.log_softmax", "input dim _stacklevel", softmax_entry<true>},
    {"logsumexp", "input dim keepdim", logsumexp},
    {"cumsum", "input dim", cumsum},
};

}  // namespace
}  // namespace flowshim
