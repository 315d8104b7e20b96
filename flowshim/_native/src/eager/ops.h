// Differentiable ops whose backward passes are written in each other, so that they have derivatives of every order.
// They record themselves when an input is tracked. Their callers have checked shapes and dtypes.
#pragma once

#include "operands.h"

namespace flowshim {

// ---- Outside autograd, for kernels to read and write.

Tensor converted(const Tensor& x, DType dtype);  // the same values, contiguous; `x` itself if it will do
inline Tensor dense(const Tensor& x) { return converted(x, x.dtype); }
inline Tensor wide(const Tensor& x) { return converted(x, kernels::computed_as(x.dtype)); }
Tensor filled(const Dims& shape, kernels::Input value, DType dtype = DType::kFloat32);

// The formula on inputs that broadcast, in a new tensor that lies as PyTorch's would if the first `operands` were its
// operands. A formula that gives truth values computes in `dtype`.
Tensor evaluate(const kernels::Formula& formula, DType dtype, Span<kernels::Input> inputs, size_t operands = 0);

bool all_true(const Tensor& mask);
bool all_between(const Tensor& x, double low, double high);
bool is_finite(const Tensor& x);

inline Array without(Array a, int dim) {
  a.shape = a.shape.without(dim), a.strides = a.strides.without(dim);
  return a;
}

inline Array with_unit(Array a, int dim) {
  int64_t stride = dim < a.ndim() ? a.shape[dim] * a.strides[dim] : 1;
  a.strides = a.strides.slice(0, dim) + Dims{stride} + a.strides.slice(dim, a.ndim());
  a.shape = a.shape.slice(0, dim) + Dims{1} + a.shape.slice(dim, a.ndim());
  return a;
}

// A new gradient for this input, or an absent tensor, whose data is null, if the pass needs none.
Tensor gradient_for(Backward& pass, int input, const Dims& shape, DType dtype = DType::kFloat32);

// ---- arithmetic.cpp
enum class Unary {
  kAbs,
  kSquare,
  kSqrt,
  kRsqrt,
  kReciprocal,
  kExp,
  kLog,
  kTanh,
  kSigmoid,
  kErf,
  kSin,
  kCos,
  kExpm1,
  kLog1p,
  kRelu,
  kSign,
  kSilu
};
Tensor add(const Tensor& a, const Tensor& b, double b_scale = 1);
Tensor multiply(const Tensor& a, const Tensor& b);
Tensor divide(const Tensor& a, const Tensor& b);
Tensor divide_by(const Tensor& x, double divisor);
Tensor scale(const Tensor& x, double factor);
Tensor shift(const Tensor& x, double offset, double x_scale = 1);
Tensor clamp(const Tensor& x, double low, double high);  // NaN stands for no bound
Tensor unary(Unary op, const Tensor& x);
Tensor masked(const Tensor& x, const Tensor& mask, bool where_set);  // and zero elsewhere
Tensor flat_in(const Tensor& grad, const Tensor& x);          // as in flats.py: `grad`, which now also sends x zeros
Tensor with_flat_gradient(const Tensor& y, const Tensor& x);  // `y`, whose gradient in a recorded pass is flat in x

// ---- pointwise.cpp: of arguments 0 and 1
Object rounded_quotient(Call& call, bool floors);
Object general_power(Call& call);
Object extreme_of_two(Call& call, bool is_maximum);

// ---- casts.cpp
Tensor cast(const Tensor& x, DType dtype);  // `x` itself if it has that dtype
bool names_cpu(PyObject* device);
enum class Format { kPreserve, kContiguous, kChannelsLast };
Format format_of(Call& call, int i, const Array& x);  // a `memory_format`, for a tensor of the same shape
Tensor empty_in_format(const Array& x, DType dtype, Format format);

// ---- reductions.cpp
Tensor sum(const Tensor& x, uint32_t dims, bool keepdim);
Tensor mean(const Tensor& x, uint32_t dims, bool keepdim);
Tensor sum_to(const Tensor& x, const Dims& shape);  // undoes a broadcast
Dims reduced_shape(const Dims& shape, uint32_t dims, bool keepdim);
Object extreme_value(Call& call, bool is_maximum, bool follows_nan);  // of the arguments input, dim and keepdim
bool as_lines(const Dims& shape, uint32_t dims, Lines* lines);        // false unless the dimensions are neighbours

// ---- random.cpp
kernels::Twister& default_twister();

// ---- softmax.cpp
Tensor softmax(const Tensor& x, int dim, bool logarithm);

// ---- products.cpp: both have at least two dimensions, and one floating dtype
Tensor matmul(const Tensor& a, const Tensor& b, bool through_views = false);

// ---- indexing.cpp
Tensor take_along(const Tensor& x, int dim, const Tensor& indices, const Dims& shape);  // gather, reshaped
Tensor take_rows(const Tensor& x, int dim, const Tensor& indices);                      // of valid, dense int64
Tensor true_positions(const Tensor& mask);                                              // absent if there are none
Tensor checked(Call& call, const Tensor& indices, int64_t size);  // as int64 with any strides, if all lie in [0, size)
Tensor wrapped(Call& call, const Tensor& indices, int64_t size);  // as dense int64; those below 0 count from the end

// ---- writes.cpp: the target is argument 0
bool can_write(Call& call, const Tensor& target);
// Whether the source broadcasts to the target, and cannot overlap it in part.
bool fits(const Tensor& source, const Array& target, const void* targets_storage);
// The formula's result, written straight to the target, if the call is one in place and that can be done.
Object written_directly(Call& call, const kernels::Formula& formula, DType dtype, Span<const Tensor*> operands,
                        Span<kernels::Input> inputs);
bool is_spread_out(const Array& a);  // whether no two elements have one address, by a test that errs toward no

// ---- views.cpp
// The strides under which `x` has the new shape without moving, if there are any. As in view_strides.py.
bool restride(const Array& x, const Dims& shape, Dims* strides);
Tensor clone(const Tensor& x);  // contiguous
Tensor copy_into(Tensor fresh, const Tensor& x);
Tensor reshape(const Tensor& x, const Dims& shape);
Tensor permute(const Tensor& x, const Dims& order);
Tensor transpose(const Tensor& x, int a, int b);
Tensor expand(const Tensor& x, const Dims& shape);

// ---- windows.cpp
using Cut = std::function<Array(Array)>;  // maps an array to a window on it, whatever its strides
Tensor slice(const Tensor& x, const Cut& cut);

}  // namespace flowshim
