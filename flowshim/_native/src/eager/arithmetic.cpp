// The pointwise ops that have derivatives of every order here. pointwise.cpp has the others.
#include <cmath>

#include "core.h"
#include "ops.h"

namespace flowshim {

using kernels::Formula;
using kernels::Input;

namespace {

bool is_tracked(const Tensor& a, const Tensor& b) { return (a.requires_grad || b.requires_grad) && grad_enabled(); }

// `grad` where x is between the bounds; zero elsewhere.
Tensor within(const Tensor& grad, const Saved& x, double low, double high) {
  Tensor y = evaluate(FORMULA("clamp'"), grad.dtype, {grad, x.get(), low, high});
  if (grad.is_tracked()) {
    record("WhereBackward", Keeps::kInputs, {&grad}, {&y},
           [=](Backward& pass) { pass.set(0, within(pass.grad(), x, low, high)); });
  }
  return y;
}

// `values`, times the slope wherever x is not positive.
Tensor leaky(const Tensor& values, const Tensor& x, double slope) {
  Tensor y = evaluate(FORMULA("leaky_relu"), values.dtype, {values, x, slope}, 1);
  if (values.is_tracked()) {
    record("LeakyReluBackward", Keeps::kInputs, {&values}, {&y}, [saved = Saved(x), slope](Backward& pass) {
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
  record("PowBackward", Keeps::kInputs, {&x}, {&y},
         [x = Saved(x)](Backward& pass) { pass.set(0, grad_enabled() ? flat_in(pass.grad(), x.get()) : pass.grad()); });
  return y;
}

struct Function {
  const Formula &value, *slope;
  bool keeps_output;  // as in PyTorch, so that the same in-place writes are allowed afterwards
};

const Function& function_for(Unary op) {
  auto of = [](const char* name, const char* slope, bool keeps_output) {
    return Function{*kernels::find_formula(name), kernels::find_formula(slope), keeps_output};
  };
  static const Function functions[] = {
      // in the order of Unary
      of("abs", "abs'", false),
      of("square", "square'", false),
      of("sqrt", "sqrt'", true),
      of("rsqrt", "rsqrt'", true),
      of("reciprocal", "reciprocal'", true),
      of("exp", "mul", true),
      of("log", "div", false),
      of("tanh", "tanh'", true),
      of("sigmoid", "sigmoid'", true),
      of("erf", "erf'", false),
      of("sin", "sin'", false),
      of("cos", "cos'", false),
      of("expm1", "expm1'", true),
      of("log1p", "log1p'", false),
      of("relu", "relu'", true),
      of("sign", "", false),
      of("silu", "silu'", false),
  };
  return functions[static_cast<int>(op)];
}

// The recorded gradient of tanh, sigmoid or silu, in one pass. `v` is as below.
Tensor smooth_gradient(Unary op, const Tensor& grad, const Tensor& v) {
  Tensor y = evaluate(*function_for(op).slope, grad.dtype, {grad, v});
  if (!is_tracked(grad, v)) return y;
  record("SlopeBackward", Keeps::kInputs, {&grad, &v}, {&y},
         [op, first = Saved(grad), second = Saved(v)](Backward& pass) {
           Tensor outer = pass.grad(), v = second.get();
           if (pass.needs(0)) pass.set(0, smooth_gradient(op, outer, v));
           if (!pass.needs(1)) return;
           const Formula& curve = op == Unary::kTanh      ? FORMULA("tanh''")
                                  : op == Unary::kSigmoid ? FORMULA("sigmoid''")
                                                          : FORMULA("silu''");
           if (!grad_enabled()) return pass.set(1, evaluate(curve, outer.dtype, {outer, first.get(), v}));
           Tensor gate = op == Unary::kSilu ? unary(Unary::kSigmoid, v) : v;
           Tensor bend = shift(gate, op != Unary::kTanh, -2);
           if (op == Unary::kSilu) bend = smooth_gradient(Unary::kSigmoid, shift(multiply(v, bend), 2), gate);
           pass.set(1, multiply(multiply(outer, first.get()), bend));
         });
  return y;
}

// `v` is the op's output or its input, whichever it keeps.
Tensor unary_gradient(Unary op, const Tensor& grad, const Tensor& v) {
  if (const Formula* slope = function_for(op).slope; slope && !grad_enabled())
    return evaluate(*slope, grad.dtype, {grad, v});
  switch (op) {
    case Unary::kRelu:
      return masked(flat_in(grad, v), evaluate(FORMULA("le"), v.dtype, {v, 0}), false);
    case Unary::kTanh:
    case Unary::kSigmoid:
    case Unary::kSilu:
      return smooth_gradient(op, grad, v);
    case Unary::kExp:
      return multiply(grad, v);
    case Unary::kSqrt:
      return divide(grad, scale(v, 2));
    case Unary::kRsqrt:
      return multiply(scale(grad, -0.5), multiply(multiply(v, v), v));
    case Unary::kReciprocal:
      return multiply(scale(grad, -1), multiply(v, v));
    case Unary::kLog:
      return divide(grad, v);
    case Unary::kSin:
      return multiply(grad, unary(Unary::kCos, v));
    case Unary::kCos:
      return multiply(grad, scale(unary(Unary::kSin, v), -1));
    case Unary::kExpm1:
      return multiply(grad, shift(v, 1));
    case Unary::kLog1p:
      return divide(grad, shift(v, 1));
    case Unary::kSquare:
      return multiply(grad, scale(first_power(v), 2));
    case Unary::kAbs:
      return multiply(grad, unary(Unary::kSign, v));
    case Unary::kErf:
      return multiply(grad, scale(unary(Unary::kExp, scale(multiply(v, v), -1)), M_2_SQRTPI));
    default:
      return filled(v.shape, 0, v.dtype);  // sign
  }
}

// The result is `y`, the value of x * factor.
Tensor as_scaled(Tensor y, const Tensor& x, double factor) {
  if (x.is_tracked()) {
    record("MulBackward", factor == -1 ? Keeps::kNothing : Keeps::kInputs, {&x}, {&y},
           [factor](Backward& pass) { pass.set(0, scale(pass.grad(), factor)); });
  }
  return y;
}

// For floats, and an exponent other than 0.
Tensor power(const Tensor& x, double exponent) {
  if (exponent == 2) return unary(Unary::kSquare, x);
  const Formula* special = exponent == 3      ? &FORMULA("cube")
                           : exponent == 0.5  ? &FORMULA("sqrt")
                           : exponent == -0.5 ? &FORMULA("rsqrt")
                           : exponent == -1   ? &FORMULA("reciprocal")
                           : exponent == -2   ? &FORMULA("inverse_square")
                                              : nullptr;
  Tensor y = special ? evaluate(*special, x.dtype, {x}, 1)
                     : evaluate(exponent == 1 ? FORMULA("mul") : FORMULA("pow"), x.dtype, {x, exponent}, 2);
  if (x.is_tracked()) {
    record("PowBackward", Keeps::kInputs, {&x}, {&y}, [saved = Saved(x), exponent](Backward& pass) {
      Tensor x = saved.get(), grad = pass.grad();
      pass.set(0, exponent == 1 ? flat_in(grad, x) : multiply(grad, scale(power(x, exponent - 1), exponent)));
    });
  }
  return y;
}

}  // namespace

Tensor flat_in(const Tensor& grad, const Tensor& x) {
  if (!x.is_tracked()) return grad;
  Tensor y = grad.detached();
  record("ConstantBackward", Keeps::kNothing, {&grad, &x}, {&y}, [shape = x.shape, dtype = x.dtype](Backward& pass) {
    pass.set(0, pass.grad());
    if (pass.needs(1)) pass.set(1, filled(shape, 0, dtype));
  });
  return y;
}

Tensor with_flat_gradient(const Tensor& y, const Tensor& x) {
  if (!x.is_tracked()) return y;
  Tensor result = y.detached();
  record("ConstantBackward", Keeps::kNothing, {&y}, {&result}, [place = Place(x), shape = x.shape](Backward& pass) {
    Tensor grad = pass.grad();
    pass.set(0, grad_enabled() ? flat_in(grad, place.put(expand(filled({}, 0, grad.dtype), shape))) : grad);
  });
  return result;
}

Tensor masked(const Tensor& x, const Tensor& mask, bool where_set) {
  Tensor y = evaluate(FORMULA("where"), x.dtype, {mask, where_set ? Input(x) : 0, where_set ? 0 : Input(x)});
  if (x.is_tracked()) {
    record("WhereBackward", Keeps::kInputs, {&x}, {&y}, [mask = Saved(mask), where_set](Backward& pass) {
      pass.set(0, masked(pass.grad(), mask.get(), where_set));
    });
  }
  return y;
}

Tensor add(const Tensor& a, const Tensor& b, double b_scale) {
  Tensor y = evaluate(FORMULA("add_scaled"), result_type(a, b), {a, b, b_scale}, 2);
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
  Tensor y = evaluate(FORMULA("mul"), result_type(a, b), {a, b}, 2);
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
  Tensor y = evaluate(FORMULA("div"), result_type(a, b), {a, b}, 2);
  if (is_tracked(a, b)) {
    record("DivBackward", Keeps::kInputs, {&a, &b}, {&y},
           [a_shape = a.shape, a = b.requires_grad ? Saved(a) : Saved(), b = Saved(b)](Backward& pass) {
             Tensor grad = pass.grad(), divisor = b.get();
             if (pass.needs(0)) pass.set(0, sum_to(divide(grad, divisor), a_shape));
             if (!pass.needs(1)) return;
             Tensor slope = grad_enabled() ? scale(multiply(grad, divide(divide(a.get(), divisor), divisor)), -1)
                                           : evaluate(FORMULA("div'2"), grad.dtype, {grad, a.get(), divisor});
             pass.set(1, sum_to(slope, divisor.shape));
           });
  }
  return y;
}

Tensor divide_by(const Tensor& x, double divisor) {
  Tensor y = evaluate(FORMULA("div"), x.dtype, {x, divisor}, 2);
  if (x.is_tracked()) {
    record("DivBackward", Keeps::kInputs, {&x}, {&y},
           [divisor](Backward& pass) { pass.set(0, divide_by(pass.grad(), divisor)); });
  }
  return y;
}

Tensor scale(const Tensor& x, double factor) {
  return as_scaled(evaluate(FORMULA("mul"), x.dtype, {x, factor}, 2), x, factor);
}

Tensor shift(const Tensor& x, double offset, double x_scale) {
  Tensor y = evaluate(FORMULA("add_scaled"), x.dtype, {offset, x, x_scale}, 2);
  if (x.is_tracked()) {
    record("AddBackward", Keeps::kNothing, {&x}, {&y},
           [x_scale](Backward& pass) { pass.set(0, x_scale == 1 ? pass.grad() : scale(pass.grad(), x_scale)); });
  }
  return y;
}

Tensor clamp(const Tensor& x, double low, double high) {
  Tensor y = evaluate(FORMULA("clamp"), x.dtype, {x, low, high}, 1);
  if (x.is_tracked()) {
    record("ClampBackward", Keeps::kInputs, {&x}, {&y},
           [x = Saved(x), low, high](Backward& pass) { pass.set(0, within(pass.grad(), x, low, high)); });
  }
  return y;
}

Tensor unary(Unary op, const Tensor& x) {
  const Function& function = function_for(op);
  Tensor y = evaluate(function.value, x.dtype, {x}, 1);
  if (!x.is_tracked()) return y;
  if (!function.keeps_output) {
    record("UnaryBackward", Keeps::kInputs, {&x}, {&y},
           [op, x = Saved(x)](Backward& pass) { pass.set(0, unary_gradient(op, pass.grad(), x.get())); });
  } else {
    record("UnaryBackward", Keeps::kOutput, {&x}, {&y},
           [op](Backward& pass) { pass.set(0, unary_gradient(op, pass.grad(), pass.output())); });
  }
  return y;
}

namespace {

// Arguments 0 and 1, of which at least one is a tensor.
struct Pair {
  Operand a, b;
  DType dtype = DType::kOther;

  explicit Pair(Call& call, bool to_float = false) : a(call, 0), b(call, 1) {
    Dims shape;
    if (!call.require((a.tensor || b.tensor) && broadcast_shapes(a.tensor.shape, b.tensor.shape, &shape))) return;
    dtype = result_type({&a, &b});
    if (to_float && !is_float(dtype) && dtype != DType::kOther) dtype = core::default_dtype();
    DType holder = is_half(dtype) ? DType::kFloat32 : dtype;  // a number is not rounded to a half type
    call.require(a.fits(holder) && b.fits(holder));
  }

  // For a call that records nothing. `inputs` start with the two.
  Object plain(Call& call, const Formula& formula, Span<Input> inputs) const {
    if (!formula.loop(dtype)) return {};
    Object written = written_directly(call, formula, dtype, {&a.tensor, &b.tensor}, inputs);
    return written ? written : call.result(evaluate(formula, dtype, inputs, 2));
  }
};

template <int kSign>
Object add_entry(Call& call) {
  Pair pair(call);
  Operand alpha(call, 2, pair.dtype);
  const auto& [a, b, dtype] = pair;
  bool has_truth = a.tensor.dtype == DType::kBool || b.tensor.dtype == DType::kBool;
  if (!call.require(!alpha.tensor && !(kSign < 0 && has_truth) && (alpha.real() == 1 || dtype != DType::kBool)))
    return {};
  double factor = kSign * alpha.real();
  if (!call.is_tracked()) {
    if (alpha.real() == 1) return pair.plain(call, kSign > 0 ? FORMULA("add") : FORMULA("sub"), {a, b});
    return pair.plain(call, FORMULA("add_scaled"),
                      {a, b, is_float(dtype) ? Input(factor) : kSign * Input(alpha).whole});
  }
  if (!b.tensor) return call.result(shift(a.tensor, factor * b.real()));
  return call.result(a.tensor ? add(a.tensor, b.tensor, factor) : shift(b.tensor, a.real(), factor));
}

Object multiply_entry(Call& call) {
  Pair pair(call);
  const auto& [a, b, dtype] = pair;
  if (call.declined()) return {};
  if (!call.is_tracked()) return pair.plain(call, FORMULA("mul"), {a, b});
  return call.result(!b.tensor   ? scale(a.tensor, b.real())
                     : !a.tensor ? scale(b.tensor, a.real())
                                 : multiply(a.tensor, b.tensor));
}

Object divide_entry(Call& call) {
  if (call.has(2)) {
    bool floors = call.is_text(2, "floor");
    return floors || call.is_text(2, "trunc") ? rounded_quotient(call, floors) : Object();
  }
  Pair pair(call, true);
  const auto& [a, b, dtype] = pair;
  if (call.declined()) return {};
  if (!call.is_tracked()) return pair.plain(call, FORMULA("div"), {a, b});
  return !a.tensor ? Object() : call.result(b.tensor ? divide(a.tensor, b.tensor) : divide_by(a.tensor, b.real()));
}

Object reflected_divide(Call& call) {
  Tensor x = call.reals(0);
  double value = call.real(1);
  return call.declined() ? Object() : call.result(scale(unary(Unary::kReciprocal, x), value));
}

Object power_entry(Call& call) {
  Pair pair(call);
  const auto& [base, exponent, dtype] = pair;
  if (call.declined()) return {};
  if (exponent.tensor || !is_float(base.tensor.dtype)) return general_power(call);
  return exponent.real() == 0 ? Object() : call.result(power(base.tensor, exponent.real()));
}

// With inplace=True as the second argument, for the activations.
template <Unary op>
Object unary_entry(Call& call) {
  Tensor x = call.tensor(0);
  call.write_if(1);
  if (!call.require(x.dtype != DType::kBool || !function_for(op).value.for_int64)) return {};
  const Formula& formula = function_for(op).value;
  if (call.is_tracked()) return call.result(unary(op, x));
  DType dtype = formula.loop(x.dtype) ? x.dtype : core::default_dtype();
  Object written = written_directly(call, formula, dtype, {&x}, {x});
  return written ? written : call.result(evaluate(formula, dtype, {x}, 1));
}

Object silu(Call& call) { return call.reals(0), unary_entry<Unary::kSilu>(call); }

Object negative(Call& call) {
  Tensor x = call.tensor(0);
  if (!call.require(x.dtype != DType::kBool)) return {};
  return call.result(as_scaled(evaluate(FORMULA("neg"), x.dtype, {x}, 1), x, -1));
}

// Which of its arguments are the bounds; -1 for neither.
template <int kLow, int kHigh>
Object clamp_entry(Call& call) {
  bool has_low = kLow > 0 && call.has(kLow), has_high = kHigh > 0 && call.has(kHigh);
  Operand x(call, 0), low = has_low ? Operand(call, kLow) : x, high = has_high ? Operand(call, kHigh) : x;
  if (!call.require(x.tensor && (has_low || has_high))) return {};
  DType dtype = result_type({&x, &low, &high});
  if (!call.require(dtype != DType::kBool && low.fits(dtype) && high.fits(dtype))) return {};
  if ((has_low && low.tensor) || (has_high && high.tensor)) {
    Dims shape;
    if (!(low.tensor && high.tensor) || call.is_tracked() ||
        !broadcast_shapes(x.tensor.shape, low.tensor.shape, &shape) ||
        !broadcast_shapes(shape, high.tensor.shape, &shape)) {
      return {};
    }
    if (has_low && has_high) return call.result(evaluate(FORMULA("clamp_between"), dtype, {x, low, high}, 3));
    return call.result(
        evaluate(has_low ? FORMULA("maximum") : FORMULA("minimum"), dtype, {x, has_low ? low : high}, 2));
  }
  if ((has_low && std::isnan(low.real())) || (has_high && std::isnan(high.real()))) return {};
  if (call.is_tracked()) return call.result(clamp(x.tensor, has_low ? low.real() : NAN, has_high ? high.real() : NAN));
  Input inputs[] = {x,
                    has_low           ? Input(low)
                    : is_float(dtype) ? Input(double(NAN))
                                      : Input(INT64_MIN),
                    has_high          ? Input(high)
                    : is_float(dtype) ? Input(double(NAN))
                                      : Input(INT64_MAX)};
  Object written = written_directly(call, FORMULA("clamp"), dtype, {&x.tensor}, {inputs, 3});
  return written ? written : call.result(evaluate(FORMULA("clamp"), dtype, {inputs, 3}, 1));
}

Object masked_fill(Call& call) {
  Tensor x = call.tensor(0), mask = call.tensor(1, DType::kBool);
  Operand value(call, 2, x.dtype);
  Dims shape;
  call.require(!value.tensor.requires_grad && value.tensor.ndim() == 0);
  if (!call.require(broadcast_shapes(x.shape, mask.shape, &shape) && shape == x.shape)) return {};
  if (Object written = written_directly(call, FORMULA("where"), x.dtype, {&mask, &value.tensor}, {mask, value, x}))
    return written;
  Tensor y = evaluate(FORMULA("where"), x.dtype, {mask, value, x});
  if (call.is_tracked()) {
    record("MaskedFillBackward", Keeps::kInputs, {&x}, {&y},
           [mask = Saved(mask)](Backward& pass) { pass.set(0, masked(pass.grad(), mask.get(), false)); });
  }
  return call.result(y);
}

Object leaky_relu(Call& call) {
  Tensor x = call.reals(0);
  double slope = call.real(1);
  call.write_if(2);
  return call.declined() ? Object() : call.result(leaky(x, x, slope));
}

Object where(Call& call) {
  Tensor mask = call.tensor(0, DType::kBool);
  Operand a(call, 1), b(call, 2);
  Dims shape;
  if (!call.require(broadcast_shapes(a.tensor.shape, b.tensor.shape, &shape))) return {};
  DType dtype = result_type({&a, &b});
  if (!a.fits(dtype) || !b.fits(dtype) || !broadcast_shapes(shape, mask.shape, &shape)) return {};
  Tensor y = evaluate(FORMULA("where"), dtype, {mask, a, b}, 3);
  if (call.is_tracked()) {
    record("WhereBackward", Keeps::kInputs, {&a.tensor, &b.tensor}, {&y},
           [mask = Saved(mask), a = a.tensor.shape, b = b.tensor.shape](Backward& pass) {
             if (pass.needs(0)) pass.set(0, sum_to(masked(pass.grad(), mask.get(), true), a));
             if (pass.needs(1)) pass.set(1, sum_to(masked(pass.grad(), mask.get(), false), b));
           });
  }
  return call.result(y);
}

template <bool kToRadians>
Object change_angle_unit(Call& call) {
  Tensor x = call.reals(0);
  double factor = kToRadians ? M_PI / 180 : 180 / M_PI;
  return call.declined() ? Object()
                         : call.result(as_scaled(evaluate(FORMULA("mul"), x.dtype, {x, factor}, 1), x, factor));
}

const Entries entries{
    {"add", "input other alpha", add_entry<1>},
    {"sub", "input other alpha", add_entry<-1>},
    {"rsub", "other input alpha", add_entry<-1>},
    {"mul", "input other", multiply_entry},
    {"div", "input other rounding_mode", divide_entry},
    {"__rtruediv__", "input other", reflected_divide},
    {"pow", "input exponent", power_entry},
    {"neg", "input", negative},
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
    {"deg2rad", "input", change_angle_unit<true>},
    {"rad2deg", "input", change_angle_unit<false>},
    {"F.relu", "input inplace", unary_entry<Unary::kRelu>},
    {"F.silu", "input inplace", silu},
    {"F.leaky_relu", "input negative_slope inplace", leaky_relu},
    {"where", "condition input other", where},
    {"Tensor.where", "condition self other", where},
    {"clamp", "input min max", clamp_entry<1, 2>},
    {"clamp_min", "input min", clamp_entry<1, -1>},
    {"clamp_max", "input max", clamp_entry<-1, 1>},
    {"masked_fill", "input mask value", masked_fill},
};

}  // namespace
}  // namespace flowshim
