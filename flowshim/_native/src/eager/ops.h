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

inline Array without(Array a, int dim) {
  a.shape = a.shape.slice(0, dim) + a.shape.slice(dim + 1, a.shape.size());
  a.strides = a.strides.slice(0, dim) + a.strides.slice(dim + 1, a.strides.size());
  return a;
}

inline Array with_unit(Array a, int dim) {
  int64_t stride = dim < a.ndim() ? a.shape[dim] * a.strides[dim] : 1;
  a.strides = a.strides.slice(0, dim) + Dims{stride} + a.strides.slice(dim, a.ndim());
  a.shape = a.shape.slice(0, dim) + Dims{1} + a.shape.slice(dim, a.ndim());
  return a;
}

// Argument 0 of an op that only moves values.
inline Tensor moved_input(Call& call) {
  Tensor x = call.tensor(0);
  call.require(x.dtype == DType::kFloat32 || !call.is_tracked());
  return x;
}

// An argument that is a tensor of the given dtype, or a number that has a value in it.
struct Operand : Array {
  Operand(Call& call, int i, DType wanted) : Array(&storage_, wanted, {}) {
    if (!call.is_number(i)) {
      static_cast<Array&>(*this) = tensor = call.tensor(i, wanted);
    } else if (wanted == DType::kFloat32) {
      storage_.float32 = call.real(i);
    } else if (wanted == DType::kFloat64) {
      storage_.float64 = call.real(i);
    } else if (call.require(wanted == DType::kInt64)) {
      storage_.int64 = call.integer(i);
    }
  }
  Operand(const Operand&) = delete;

  Tensor tensor;  // absent for a number

 private:
  union {
    float float32;
    double float64;
    int64_t int64;
  } storage_;
};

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
Tensor flat_in(const Tensor& grad, const Tensor& x);  // as in flats.py: `grad`, which now also sends x zeros

// ---- reductions.cpp
Tensor sum(const Tensor& x, uint32_t dims, bool keepdim);
Tensor mean(const Tensor& x, uint32_t dims, bool keepdim);
Tensor sum_to(const Tensor& x, const Dims& shape);  // undoes a broadcast
Tensor softmax(const Tensor& x, int dim, bool logarithm);
Dims reduced_shape(const Dims& shape, uint32_t dims, bool keepdim);
bool as_lines(const Dims& shape, uint32_t dims, Lines* lines);  // false unless the dimensions are neighbours

// ---- indexing.cpp
Tensor take_along(const Tensor& x, int dim, const Tensor& indices, const Dims& shape);  // gather, reshaped
// x[subscript] and x[subscript] = value, for argument 1 a subscript that has tensors in it.
Object read_rows(Call& call, const Tensor& x);
bool write_rows(Call& call, const Tensor& x, const Array& value);

// ---- writes.cpp: the target is argument 0
bool can_write(Call& call, const Tensor& target);
// Whether the source broadcasts to the target, and cannot overlap it in part.
bool fits(const Array& source, const Array& target, bool same_storage);
Object unary_in_place(Call& call, kernels::Unary op);

// ---- views.cpp
Tensor clone(const Tensor& x);  // contiguous
Tensor copy_into(Tensor fresh, const Tensor& x);
Tensor reshape(const Tensor& x, const Dims& shape);
Tensor transpose(const Tensor& x, int a, int b);
Tensor expand(const Tensor& x, const Dims& shape);

}  // namespace flowshim
