// The tensors that kernels read and write. None of this is seen by autograd.
#include "ops.h"

namespace flowshim {

Tensor converted(const Tensor& x, DType dtype) {
  if (!x || (x.dtype == dtype && x.is_contiguous())) return x;
  Tensor result = Tensor::empty(x.shape, dtype);
  kernels::convert(result, x);
  return result;
}

Tensor filled(const Dims& shape, kernels::Input value, DType dtype) {
  Tensor result = Tensor::empty(shape, dtype);
  kernels::fill(result, value);
  return result;
}

Tensor evaluate(const kernels::Formula& formula, DType dtype, Span<kernels::Input> inputs, size_t operands) {
  static const Array number;
  const Array* arrays[kernels::Formula::kMostInputs];
  Dims shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    arrays[i] = inputs[i].array ? inputs[i].array : &number;
    if (inputs[i].array) broadcast_shapes(shape, arrays[i]->shape, &shape);
  }
  Tensor y = empty_like(shape, {arrays, operands}, formula.gives_truth ? DType::kBool : dtype);
  kernels::apply(formula, dtype, y, inputs.begin(), inputs.size());
  return y;
}

bool all_true(const Tensor& mask) {
  uint8_t all;
  kernels::reduce_truth(&all, mask, ~0u, true);
  return all;
}

bool all_between(const Tensor& x, double low, double high) {
  return all_true(evaluate(FORMULA("is_between"), x.dtype, {x, low, high}));
}

bool is_finite(const Tensor& x) {
  if (x.dtype == DType::kFloat32 && x.is_contiguous()) return kernels::all_finite(x.floats(), x.numel());
  return all_true(evaluate(FORMULA("isfinite"), x.dtype, {x}));
}

Tensor gradient_for(Backward& pass, int input, const Dims& shape, DType dtype) {
  if (!pass.needs(input)) return Tensor();
  Tensor grad = Tensor::empty(shape, dtype);
  pass.set(input, grad);
  return grad;
}

}  // namespace flowshim
