// Elementwise ops.
#include <cmath>

#include "core.h"
#include "ops.h"

namespace flowshim {

using kernels::Binary;
using kernels::Unary;

namespace {

Tensor combine(Binary op, const Array& a, const Array& b, DType dtype = DType::kFloat32) {
  Dims shape;
  broadcast_shapes(a.shape, b.shape, &shape);
  Tensor y = empty_like(shape, {&a, &b}, dtype);
  kernels::binary(op, y, a, b);
  return y;
}

bool is_tracked(const Tensor& a, const Tensor& b) { return (a.requires_grad || b.requires_grad) && grad_enabled(); }

Tensor divide_by(const Tensor& x, float divisor) {
  Tensor y = combine(Binary::kDivide, x, number(divisor));
  if (x.is_tracked()) {
    record("DivBackward", Keeps::kInputs, {&x}, {&y},
           [divisor](Backward& pass) { pass.set(0, divide_by(pass.grad(), divisor)); });
  }
  return y;
}

// `grad` where the mask is set, or where it is not; zero elsewhere.
Tensor masked(const Tensor& grad, const Tensor& mask, bool where_set) {
  Tensor y = Tensor::empty(grad.shape);
  float zero = 0;
  where_set ? kernels::where(y, mask, grad, number(zero)) : kernels::where(y, mask, number(zero), grad);
  if (grad.is_tracked()) {
    record("WhereBackward", Keeps::kInputs, {&grad}, {&y}, [mask = Saved(mask), where_set](Backward& pass) {
      pass.set(0, masked(pass.grad(), mask.get(), where_set));
    });
  }
  return y;
}

// `grad` where x is between the bounds; zero elsewhere.
Tensor within(const Tensor& grad, const Saved& x, float low, float high) {
  Tensor y = Tensor::empty(grad.shape);
  kernels::clamp_backward(y, grad, x.get(), low, high);
  if (grad.is_tracked()) {
    record("WhereBackward", Keeps::kInputs, {&grad}, {&y},
           [=](Backward& pass) { pass.set(0, within(pass.grad(), x, low, high)); });
  }
  return y;
}

// `values`, times the slope wherever x is not positive.
Tensor leaky(const Tensor& values, const Tensor& x, float slope) {
  Tensor y = empty_like(values.shape, {&values});
  kernels::leaky(y, values, x, slope);
  if (values.is_tracked()) {
    record("LeakyReluBackward", Keeps::kInputs, {&values}, {&y},
           [saved = Saved(x), slope](Backward& pass) {
             Tensor x = saved.get();
             pass.set(0, leaky(flat_in(pass.grad(), x), x, slope));
           });
  }
  return y;
}

// x, with a second derivative of zero, where x itself has none.
Tensor first_power(const Tensor& x) {
  if (!x.is_tracked()) return x;
  Tensor y = x.detached();
  record("PowBackward", Keeps::kInputs, {&x}, {&y}, [x = Saved(x)](Backward& pass) {
    pass.set(0, grad_enabled() ? flat_in(pass.grad(), x.get()) : pass.grad());
  });
  return y;
}

// As in PyTorch, so that the same in-place writes are allowed afterwards.
bool keeps_output(Unary op) {
  return op == Unary::kRelu || op == Unary::kTanh || op == Unary::kSigmoid || op == Unary::kExp ||
         op == Unary::kExpm1 || op == Unary::kSqrt || op == Unary::kRsqrt || op == Unary::kReciprocal;
}

// `v` is the op's output or its input, whichever it keeps.
Tensor unary_gradient(Unary op, const Tensor& grad, const Tensor& v) {
  bool one_pass = !grad_enabled();
  switch (op) {
    case Unary::kRelu:
      if (one_pass) return combine(Binary::kReluGradY, grad, v);
      return masked(flat_in(grad, v), combine(Binary::kLessEqual, v, number(0), DType::kBool), false);
    case Unary::kTanh:
      return one_pass ? combine(Binary::kTanhGradY, grad, v) : multiply(grad, shift(multiply(v, v), 1, -1));
    case Unary::kSigmoid:
      return one_pass ? combine(Binary::kSigmoidGradY, grad, v) : multiply(multiply(grad, shift(v, 1, -1)), v);
    case Unary::kExp: return multiply(grad, v);
    case Unary::kSqrt: return divide(grad, scale(v, 2));
    case Unary::kRsqrt: return multiply(scale(grad, -0.5), multiply(multiply(v, v), v));
    case Unary::kReciprocal: return multiply(scale(grad, -1), multiply(v, v));
    case Unary::kLog: return divide(grad, v);
    case Unary::kSin: return multiply(grad, unary(Unary::kCos, v));
    case Unary::kCos: return multiply(grad, scale(unary(Unary::kSin, v), -1));
    case Unary::kExpm1: return multiply(grad, shift(v, 1));
    case Unary::kLog1p: return divide(grad, shift(v, 1));
    case Unary::kSquare: return multiply(grad, scale(first_power(v), 2));
    case Unary::kAbs: return multiply(grad, unary(Unary::kSign, v));
    case Unary::kErf: return multiply(grad, scale(unary(Unary::kExp, scale(multiply(v, v), -1)), M_2_SQRTPI));
    default: return filled(v.shape, 0);  // sign
  }
}

}  // namespace

Tensor flat_in(const Tensor& grad, const Tensor& x) {
  if (!x.is_tracked()) return grad;
  Tensor y = grad.detached();
  record("ConstantBackward", Keeps::kNothing, {&grad, &x}, {&y}, [shape = x.shape](Backward& pass) {
    pass.set(0, pass.grad());
    if (pass.needs(1)) pass.set(1, filled(shape, 0));
  });
  return y;
}

Tensor add(const Tensor& a, const Tensor& b, float b_scale) {
  Dims shape;
  broadcast_shapes(a.shape, b.shape, &shape);
  Tensor y = empty_like(shape, {&a, &b});
  kernels::add_scaled(y, a, b, b_scale);
  if (is_tracked(a, b)) {
    record("AddBackward", Keeps::kNothing, {&a, &b}, {&y}, [a = a.shape, b = b.shape, b_scale](Backward& pass) {
      Tensor grad = pass.grad();
      if (pass.needs(0)) pass.set(0, sum_to(grad, a));
      if (pass.needs(1)) pass.set(1, b_scale == 1 ? sum_to(grad, b) : scale(sum_to(grad, b), b_scale));
    });
  }
  return y;
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  Tensor y = combine(Binary::kMultiply, a, b);
  if (is_tracked(a, b)) {
    record("MulBackward", Keeps::kInputs, {&a, &b}, {&y},
           [a_shape = a.shape, b_shape = b.shape, a = b.requires_grad ? Saved(a) : Saved(),
            b = a.requires_grad ? Saved(b) : Saved()](Backward& pass) {
             Tensor grad = pass.grad();
             if (pass.needs(0)) pass.set(0, sum_to(multiply(grad, b.get()), a_shape));
             if (pass.needs(1)) pass.set(1, sum_to(multiply(grad, a.get()), b_shape));
           });
  }
  return y;
}

Tensor divide(const Tensor& a, const Tensor& b) {
  Tensor y = combine(Binary::kDivide, a, b);
  if (is_tracked(a, b)) {
    record("DivBackward", Keeps::kInputs, {&a, &b}, {&y},
           [a_shape = a.shape, a = b.requires_grad ? Saved(a) : Saved(), b = Saved(b)](Backward& pass) {
             Tensor grad = pass.grad(), divisor = b.get();
             if (pass.needs(0)) pass.set(0, sum_to(divide(grad, divisor), a_shape));
             if (!pass.needs(1)) return;
             pass.set(1, scale(sum_to(multiply(grad, divide(divide(a.get(), divisor), divisor)), divisor.shape), -1));
           });
  }
  return y;
}

static Tensor scale_into(Tensor y, const Tensor& x, float factor) {
  kernels::binary(Binary::kMultiply, y, x, number(factor));
  if (x.is_tracked()) {
    record("MulBackward", factor == -1 ? Keeps::kNothing : Keeps::kInputs, {&x}, {&y},
           [factor](Backward& pass) { pass.set(0, scale(pass.grad(), factor)); });
  }
  return y;
}

Tensor scale(const Tensor& x, float factor) {
  Array other = number(factor);
  return scale_into(empty_like(x.shape, {&x, &other}), x, factor);
}

Tensor shift(const Tensor& x, float offset, float x_scale) {
  Array other = number(offset);
  Tensor y = empty_like(x.shape, {&x, &other});
  kernels::add_scaled(y, other, x, x_scale);
  if (x.is_tracked()) {
    record("AddBackward", Keeps::kNothing, {&x}, {&y},
           [x_scale](Backward& pass) { pass.set(0, x_scale == 1 ? pass.grad() : scale(pass.grad(), x_scale)); });
  }
  return y;
}

Tensor clamp(const Tensor& x, float low, float high) {
  Tensor y = empty_like(x.shape, {&x});
  kernels::clamp(y, x, low, high);
  if (x.is_tracked()) {
    record("ClampBackward", Keeps::kInputs, {&x}, {&y},
           [x = Saved(x), low, high](Backward& pass) { pass.set(0, within(pass.grad(), x, low, high)); });
  }
  return y;
}

Tensor unary(Unary op, const Tensor& x) {
  Tensor y = empty_like(x.shape, {&x});
  if (op == Unary::kNegative) return scale_into(y, x, -1);
  kernels::unary(op, y, x);
  if (!x.is_tracked()) return y;
  if (!keeps_output(op)) {
    record("UnaryBackward", Keeps::kInputs, {&x}, {&y},
           [op, x = Saved(x)](Backward& pass) { pass.set(0, unary_gradient(op, pass.grad(), x.get())); });
  } else {
    record("UnaryBackward", Keeps::kOutput, {&x}, {&y},
           [op](Backward& pass) { pass.set(0, unary_gradient(op, pass.grad(), pass.output())); });
  }
  return y;
}

namespace {

Tensor broadcast_partner(Call& call, int i, const Tensor& x, DType dtype = DType::kFloat32) {
  Tensor other = call.tensor(i, dtype);
  Dims shape;
  call.require(broadcast_shapes(x.shape, other.shape, &shape));
  return other;
}

template <int kSign>
Object add_entry(Call& call) {
  Tensor x = call.floats(0);
  float alpha = kSign * call.real(2);
  if (call.is_number(1)) {
    float offset = alpha * float(call.real(1));
    return call.declined() ? Object() : call.result(shift(x, offset));
  }
  Tensor other = broadcast_partner(call, 1, x);
  return call.declined() ? Object() : call.result(add(x, other, alpha));
}

template <Tensor (*with_number)(const Tensor&, float), Tensor (*with_tensor)(const Tensor&, const Tensor&)>
Object product_entry(Call& call) {
  Tensor x = call.floats(0);
  if (call.is_number(1)) {
    float value = call.real(1);
    return call.declined() ? Object() : call.result(with_number(x, value));
  }
  Tensor other = broadcast_partner(call, 1, x);
  return call.declined() ? Object() : call.result(with_tensor(x, other));
}

Object reflected_subtract(Call& call) {
  Tensor x = call.floats(0);
  float value = call.real(1);
  return call.declined() ? Object() : call.result(shift(x, value, -1));
}

Object reflected_divide(Call& call) {
  Tensor x = call.floats(0);
  float value = call.real(1);
  return call.declined() ? Object() : call.result(scale(unary(Unary::kReciprocal, x), value));
}

Object power(Call& call) {
  Tensor x = call.floats(0);
  double exponent = call.real(1);
  if (call.declined()) return {};
  if (exponent == 2) return call.result(unary(Unary::kSquare, x));
  if (exponent == 3) return call.result(multiply(unary(Unary::kSquare, x), x));
  if (call.is_tracked() || std::abs(exponent) != 0.5) return {};
  return call.result(unary(exponent > 0 ? Unary::kSqrt : Unary::kRsqrt, x));
}

// For comparisons, and for arithmetic on other dtypes than float32 outside autograd.
Object plain_binary(Call& call, Binary op, bool compares) {
  Tensor x = call.tensor(0);
  Operand other(call, 1, x.dtype);
  Dims shape;
  if (!call.require(kernels::can_binary(op, x.dtype) && (!call.object(2) || call.integer(2) == 1) && (compares || !call.is_tracked()))) return {};
  if (!broadcast_shapes(x.shape, other.shape, &shape)) return {};
  return call.result(combine(op, x, other, compares ? DType::kBool : x.dtype));
}

template <Binary op>
Object compare(Call& call) {
  return plain_binary(call, op, true);
}

template <Binary op, Object (*for_float32)(Call&)>
Object any_dtype(Call& call) {
  PyObject* x = call.object(0);
  if (!x || !core::is_plain_tensor(x)) return {};
  return Tensor::from_python(x).dtype == DType::kFloat32 ? for_float32(call) : plain_binary(call, op, false);
}

// With inplace=True as the second argument, for the activations.
template <Unary op>
Object unary_entry(Call& call) {
  if (call.flag(1)) return unary_in_place(call, op);
  Tensor x = call.floats(0);
  return call.declined() ? Object() : call.result(unary(op, x));
}

template <Unary op, Binary gradient>
Object activation(Call& call) {
  Tensor x = call.floats(0);
  if (op == Unary::kGelu && !call.require(call.is_text(1, "none"))) return {};
  if (op != Unary::kGelu && call.flag(1)) return unary_in_place(call, op);
  if (call.declined()) return {};
  Tensor y = empty_like(x.shape, {&x});
  kernels::unary(op, y, x);
  if (call.is_tracked()) {
    call.record_kernel("ActivationBackward", Keeps::kInputs, {&y},
                       [x = Saved(x)](Backward& pass) { pass.set(0, combine(gradient, pass.grad(), x.get())); });
  }
  return call.result(y);
}

Object clamp_entry(Call& call) {
  Tensor x = call.floats(0);
  float low = call.has(1) ? call.real(1) : NAN, high = call.has(2) ? call.real(2) : NAN;
  if (!call.require(call.has(1) || call.has(2))) return {};
  return call.result(clamp(x, low, high));
}

Object masked_fill(Call& call) {
  Tensor x = call.floats(0), mask = call.tensor(1, DType::kBool);
  float value = call.real(2);
  Dims shape;
  if (!call.require(broadcast_shapes(x.shape, mask.shape, &shape) && shape == x.shape)) return {};
  Tensor y = Tensor::empty(shape);
  kernels::where(y, mask, number(value), x);
  if (call.is_tracked()) {
    record("MaskedFillBackward", Keeps::kInputs, {&x}, {&y},
           [mask = Saved(mask)](Backward& pass) { pass.set(0, masked(pass.grad(), mask.get(), false)); });
  }
  return call.result(y);
}

Object leaky_relu(Call& call) {
  Tensor x = call.floats(0);
  float slope = call.real(1);
  return call.require(!call.flag(2)) ? call.result(leaky(x, x, slope)) : Object();
}

Object where(Call& call) {
  Tensor mask = call.tensor(0, DType::kBool);
  Operand a(call, 1, DType::kFloat32), b(call, 2, DType::kFloat32);
  Dims shape;
  if (!call.require(a.tensor || b.tensor) || !broadcast_shapes(a.shape, b.shape, &shape)) return {};
  if (!broadcast_shapes(shape, mask.shape, &shape)) return {};
  Tensor y = empty_like(shape, {&mask, &a, &b});
  kernels::where(y, mask, a, b);
  if (call.is_tracked()) {
    record("WhereBackward", Keeps::kInputs, {&a.tensor, &b.tensor}, {&y},
           [mask = Saved(mask), a = a.shape, b = b.shape](Backward& pass) {
             if (pass.needs(0)) pass.set(0, sum_to(masked(pass.grad(), mask.get(), true), a));
             if (pass.needs(1)) pass.set(1, sum_to(masked(pass.grad(), mask.get(), false), b));
           });
  }
  return call.result(y);
}

const Entries entries{
    {"add", "input other alpha", any_dtype<Binary::kAdd, add_entry<1>>},
    {"__radd__", "input other alpha", any_dtype<Binary::kAdd, add_entry<1>>},
    {"sub", "input other alpha", any_dtype<Binary::kSubtract, add_entry<-1>>},
    {"__rsub__", "input other", reflected_subtract},
    {"mul", "input other", any_dtype<Binary::kMultiply, product_entry<scale, multiply>>},
    {"__rmul__", "input other", any_dtype<Binary::kMultiply, product_entry<scale, multiply>>},
    {"div", "input other", product_entry<divide_by, divide>},
    {"pow", "input exponent", power},
    {"eq", "input other", compare<Binary::kEqual>},
    {"ne", "input other", compare<Binary::kNotEqual>},
    {"lt", "input other", compare<Binary::kLess>},
    {"le", "input other", compare<Binary::kLessEqual>},
    {"gt", "input other", compare<Binary::kGreater>},
    {"ge", "input other", compare<Binary::kGreaterEqual>},
    {"neg", "input", unary_entry<Unary::kNegative>},
    {"abs", "input", unary_entry<Unary::kAbs>},
    {"square", "input", unary_entry<Unary::kSquare>},
    {"sqrt", "input", unary_entry<Unary::kSqrt>},
    {"rsqrt", "input", unary_entry<Unary::kRsqrt>},
    {"reciprocal", "input", unary_entry<Unary::kReciprocal>},
    {"exp", "input", unary_entry<Unary::kExp>},
    {"log", "input", unary_entry<Unary::kLog>},
    {"erf", "input", unary_entry<Unary::kErf>},
    {"tanh", "input", unary_entry<Unary::kTanh>},
    {"sigmoid", "input", unary_entry<Unary::kSigmoid>},
    {"relu", "input", unary_entry<Unary::kRelu>},
    {"sin", "input", unary_entry<Unary::kSin>},
    {"cos", "input", unary_entry<Unary::kCos>},
    {"expm1", "input", unary_entry<Unary::kExpm1>},
    {"log1p", "input", unary_entry<Unary::kLog1p>},
    {"F.leaky_relu", "input negative_slope inplace", leaky_relu},
    {"where", "condition input other", where},
    {"__rtruediv__", "input other", reflected_divide},
    {"F.relu", "input inplace", unary_entry<Unary::kRelu>},
    {"F.gelu", "input approximate", activation<Unary::kGelu, Binary::kGeluGradX>},
    {"F.silu", "input inplace", activation<Unary::kSilu, Binary::kSiluGradX>},
    {"clamp", "input min max", clamp_entry},
    {"clamp_min", "input min", clamp_entry},
    {"masked_fill", "input mask value", masked_fill},
};

}  // namespace
}  // namespace flowshim
