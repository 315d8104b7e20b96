// Elementwise ops.
#include <cmath>

#include "ops.h"
#include "records.h"

namespace flowshim {

using kernels::Binary;
using kernels::Unary;

namespace {

Tensor combine(Binary op, const Array& a, const Array& b, DType dtype = DType::kFloat32) {
  Dims shape;
  broadcast_shapes(a.shape, b.shape, &shape);
  Tensor y = Tensor::empty(shape, dtype);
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

// `v` is the op's output or its input, whichever it keeps.
Tensor unary_gradient(Unary op, const Tensor& grad, const Tensor& v) {
  bool one_pass = !grad_enabled();
  switch (op) {
    case Unary::kRelu:
      if (one_pass) return combine(Binary::kReluGradY, grad, v);
      return masked(grad, combine(Binary::kLessEqual, v, number(0), DType::kBool), false);
    case Unary::kTanh:
      return one_pass ? combine(Binary::kTanhGradY, grad, v) : multiply(grad, shift(multiply(v, v), 1, -1));
    case Unary::kSigmoid:
      return one_pass ? combine(Binary::kSigmoidGradY, grad, v) : multiply(multiply(grad, shift(v, 1, -1)), v);
    case Unary::kExp: return multiply(grad, v);
    case Unary::kSqrt: return divide(grad, scale(v, 2));
    case Unary::kRsqrt: return multiply(scale(grad, -0.5), multiply(multiply(v, v), v));
    case Unary::kReciprocal: return multiply(scale(grad, -1), multiply(v, v));
    case Unary::kLog: return divide(grad, v);
    case Unary::kSquare: return multiply(grad, scale(v, 2));
    case Unary::kAbs: return multiply(grad, unary(Unary::kSign, v));
    case Unary::kErf: return multiply(grad, scale(unary(Unary::kExp, scale(multiply(v, v), -1)), M_2_SQRTPI));
    default: return filled(v.shape, 0);  // sign
  }
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b, float b_scale) {
  Dims shape;
  broadcast_shapes(a.shape, b.shape, &shape);
  Tensor y = Tensor::empty(shape);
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

Tensor scale(const Tensor& x, float factor) {
  Tensor y = combine(Binary::kMultiply, x, number(factor));
  if (x.is_tracked()) {
    record("MulBackward", factor == -1 ? Keeps::kNothing : Keeps::kInputs, {&x}, {&y},
           [factor](Backward& pass) { pass.set(0, scale(pass.grad(), factor)); });
  }
  return y;
}

Tensor shift(const Tensor& x, float offset, float x_scale) {
  Tensor y = Tensor::empty(x.shape);
  kernels::add_scaled(y, number(offset), x, x_scale);
  if (x.is_tracked()) {
    record("AddBackward", Keeps::kNothing, {&x}, {&y},
           [x_scale](Backward& pass) { pass.set(0, x_scale == 1 ? pass.grad() : scale(pass.grad(), x_scale)); });
  }
  return y;
}

Tensor clamp(const Tensor& x, float low, float high) {
  Tensor y = Tensor::empty(x.shape);
  kernels::clamp(y, x, low, high);
  if (x.is_tracked()) {
    record("ClampBackward", Keeps::kInputs, {&x}, {&y},
           [x = Saved(x), low, high](Backward& pass) { pass.set(0, within(pass.grad(), x, low, high)); });
  }
  return y;
}

Tensor unary(Unary op, const Tensor& x) {
  if (op == Unary::kNegative) return scale(x, -1);
  Tensor y = Tensor::empty(x.shape);
  kernels::unary(op, y, x);
  if (!x.is_tracked()) return y;
  if (op == Unary::kLog || op == Unary::kSquare || op == Unary::kAbs || op == Unary::kErf || op == Unary::kSign) {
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
Object add_front(Call& call) {
  Tensor x = call.floats(0);
  float alpha = kSign * call.real(2, 1);
  if (call.is_number(1)) {
    float offset = alpha * float(call.real(1));
    return call.declined() ? Object() : call.result(shift(x, offset));
  }
  Tensor other = broadcast_partner(call, 1, x);
  return call.declined() ? Object() : call.result(add(x, other, alpha));
}

template <Tensor (*with_number)(const Tensor&, float), Tensor (*with_tensor)(const Tensor&, const Tensor&)>
Object product_front(Call& call) {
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

Object power(Call& call) {
  Tensor x = call.floats(0);
  double exponent = call.real(1);
  if (!call.require(exponent == 2 || (exponent == 0.5 && !call.is_tracked()))) return {};
  return call.result(unary(exponent == 2 ? Unary::kSquare : Unary::kSqrt, x));
}

template <Binary op>
Object compare(Call& call) {
  Tensor x = call.tensor(0);
  if (!call.require(kernels::can_binary(op, x.dtype))) return {};
  if (!call.is_number(1)) {
    Tensor other = broadcast_partner(call, 1, x, x.dtype);
    return call.declined() ? Object() : call.result(combine(op, x, other, DType::kBool));
  }
  if (x.dtype == DType::kInt64) {
    int64_t value = call.integer(1);
    return call.declined() ? Object() : call.result(combine(op, x, Array(&value, x.dtype, {}), DType::kBool));
  }
  float value = call.real(1);
  return call.require(x.dtype == DType::kFloat32) ? call.result(combine(op, x, number(value), DType::kBool)) : Object();
}

bool can_write(Call& call, const Tensor& target) {
  if (call.declined() || call.is_tracked()) return false;
  for (int d = 0; d < target.ndim(); ++d) {
    if (target.strides[d] == 0 && target.shape[d] > 1) return false;
  }
  return records::can_overwrite(call.object(0));
}

// The second argument of an in-place op: it must broadcast to the target, and not overlap it in part.
Array source_for(Call& call, const Tensor& target, float* value) {
  if (call.is_number(1) && call.require(target.dtype == DType::kFloat32)) return number(*value = call.real(1));
  Tensor other = call.tensor(1, target.dtype);
  Dims shape;
  if (!call.require(broadcast_shapes(target.shape, other.shape, &shape) && shape == target.shape)) return {};
  call.require(other.storage() != target.storage() ||
               (other.data == target.data && other.shape == target.shape && other.strides == target.strides));
  return other;
}

template <Binary op>
Object update(Call& call) {
  Tensor x = call.floats(0);
  float value, alpha = call.real(2, 1);
  Array other = source_for(call, x, &value);
  if (!can_write(call, x)) return {};
  if (op == Binary::kAdd || op == Binary::kSubtract) {
    kernels::add_scaled(x, x, other, op == Binary::kAdd ? alpha : -alpha);
  } else {
    kernels::binary(op, x, x, other);
  }
  return call.written(0);
}

Object overwrite(Call& call) {
  Tensor x = call.tensor(0);
  float value;
  Array source = source_for(call, x, &value);
  if (!can_write(call, x)) return {};
  kernels::copy(x, source);
  return call.written(0);
}

Object zero(Call& call) {
  Tensor x = call.tensor(0);
  if (!can_write(call, x)) return {};
  int64_t zero = 0;
  kernels::copy(x, Array(&zero, x.dtype, {}));
  return call.written(0);
}

template <Unary op>
Object unary_in_place(Call& call) {
  Tensor x = call.floats(0);
  if (!can_write(call, x)) return {};
  kernels::unary(op, x, x);
  return call.written(0);
}

// With inplace=True as the second argument, for the activations.
template <Unary op>
Object unary_front(Call& call) {
  if (call.flag(1)) return unary_in_place<op>(call);
  Tensor x = call.floats(0);
  return call.declined() ? Object() : call.result(unary(op, x));
}

template <Unary op, Binary gradient>
Object activation(Call& call) {
  Tensor x = call.floats(0);
  if (op == Unary::kGelu && !call.require(!call.object(1) || call.is_text(1, "none"))) return {};
  if (op != Unary::kGelu && call.flag(1)) return unary_in_place<op>(call);
  if (call.declined()) return {};
  Tensor y = Tensor::empty(x.shape);
  kernels::unary(op, y, x);
  if (call.is_tracked()) {
    call.record_kernel("ActivationBackward", Keeps::kInputs, {&y},
                       [x = Saved(x)](Backward& pass) { pass.set(0, combine(gradient, pass.grad(), x.get())); });
  }
  return call.result(y);
}

Object clamp_front(Call& call) {
  Tensor x = call.floats(0);
  float low = call.has(1) ? call.real(1) : -INFINITY, high = call.has(2) ? call.real(2) : INFINITY;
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

const Fronts fronts{
    {"add", "input other * alpha -out", add_front<1>},
    {"sub", "input other * alpha -out", add_front<-1>},
    {"rsub", "input other", reflected_subtract},
    {"mul", "input other * -out", product_front<scale, multiply>},
    {"div", "input other * -rounding_mode -out", product_front<divide_by, divide>},
    {"pow", "input exponent", power},
    {"eq", "input other", compare<Binary::kEqual>},
    {"ne", "input other", compare<Binary::kNotEqual>},
    {"lt", "input other", compare<Binary::kLess>},
    {"le", "input other", compare<Binary::kLessEqual>},
    {"gt", "input other", compare<Binary::kGreater>},
    {"ge", "input other", compare<Binary::kGreaterEqual>},
    {"add_", "input other * alpha", update<Binary::kAdd>},
    {"sub_", "input other * alpha", update<Binary::kSubtract>},
    {"mul_", "input other", update<Binary::kMultiply>},
    {"div_", "input other", update<Binary::kDivide>},
    {"copy_", "input src", overwrite},
    {"zero_", "input", zero},
    {"neg", "input", unary_front<Unary::kNegative>},
    {"abs", "input", unary_front<Unary::kAbs>},
    {"square", "input", unary_front<Unary::kSquare>},
    {"sqrt", "input", unary_front<Unary::kSqrt>},
    {"rsqrt", "input", unary_front<Unary::kRsqrt>},
    {"reciprocal", "input", unary_front<Unary::kReciprocal>},
    {"exp", "input", unary_front<Unary::kExp>},
    {"log", "input", unary_front<Unary::kLog>},
    {"erf", "input", unary_front<Unary::kErf>},
    {"tanh", "input", unary_front<Unary::kTanh>},
    {"sigmoid", "input", unary_front<Unary::kSigmoid>},
    {"relu", "input", unary_front<Unary::kRelu>},
    {"relu_", "input", unary_in_place<Unary::kRelu>},
    {"F.relu", "input inplace", unary_front<Unary::kRelu>},
    {"F.gelu", "input approximate", activation<Unary::kGelu, Binary::kGeluGradX>},
    {"F.silu", "input inplace", activation<Unary::kSilu, Binary::kSiluGradX>},
    {"clamp", "input min max", clamp_front},
    {"clamp_min", "input min", clamp_front},
    {"masked_fill", "input mask value", masked_fill},
};

}  // namespace
}  // namespace flowshim
