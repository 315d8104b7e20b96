// Differentiable ops whose backward passes are written in each other, so that they have derivatives of every order.
// They record themselves when an input is tracked. Their callers have checked shapes and dtypes.
#pragma once

#include "call.h"

namespace flowshim {

// The same values, contiguous, for a kernel to read. A copy is outside autograd.
inline Tensor dense(const Tensor& x) {
  if (!x || x.is_contiguous()) return x;
  Tensor result = Tensor::empty(x.shape, x.dtype);
  kernels::copy(result, x);
  return result;
}

inline Array number(const float& value) { return Array(&value, {}); }

inline Tensor filled(const Dims& shape, float value) {
  Tensor result = Tensor::empty(shape);
  kernels::copy(result, number(value));
  return result;
}

// A new gradient for this input, or an absent tensor, whose data is null, if the pass needs none.
inline Tensor gradient_for(Backward& pass, int input, const Dims& shape) {
  if (!pass.needs(input)) return Tensor();
  Tensor grad = Tensor::empty(shape);
  pass.set(input, grad);
  return grad;
}

// ---- arithmetic.cpp
Tensor add(const Tensor& a, const Tensor& b, float b_scale = 1);
Tensor multiply(const Tensor& a, const Tensor& b);
Tensor divide(const Tensor& a, const Tensor& b);
Tensor scale(const Tensor& x, float factor);
Tensor shift(const Tensor& x, float offset, float x_scale = 1);
Tensor clamp(const Tensor& x, float low, float high);
Tensor unary(kernels::Unary op, const Tensor& x);

// ---- reductions.cpp
Tensor sum(const Tensor& x, uint32_t dims, bool keepdim);
Tensor mean(const Tensor& x, uint32_t dims, bool keepdim);
Tensor sum_to(const Tensor& x, const Dims& shape);  // undoes a broadcast
Tensor softmax(const Tensor& x, int dim, bool logarithm);
Dims reduced_shape(const Dims& shape, uint32_t dims, bool keepdim);
bool as_lines(const Dims& shape, uint32_t dims, Lines* lines);  // false unless the dimensions are neighbours

// ---- indexing.cpp
Object pick_rows(Call& call);  // input[indices]

// ---- views.cpp
Tensor clone(const Tensor& x);
Tensor reshape(const Tensor& x, const Dims& shape);
Tensor transpose(const Tensor& x, int a, int b);
Tensor expand(const Tensor& x, const Dims& shape);

}  // namespace flowshim
