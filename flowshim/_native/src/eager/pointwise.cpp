// The pointwise ops that are one formula, with one more for each gradient. A table at the end lists them.
#include <cmath>
#include <cstring>
#include <deque>
#include <string>

#include "../kernels/borrowed_math.h"
#include "core.h"
#include "ops.h"
#include "scipy.h"

namespace flowshim {
namespace {

using kernels::Formula;
using kernels::Input;

enum Trait {
  kToFloat = 1,  // integers become the default float
  kFloatsOnly = 2,
  kKeepsWholes = 4,     // it leaves integers as they are
  kNonzeroDivisor = 8,  // between integers
  kLikeInput = 16,      // the result's layout, which is otherwise the pointwise one
  kContiguous = 32,
  kActivation = 64,     // it is in torch.nn.functional too, with `inplace` for its last parameter
  kOneDType = 128,      // the operands are tensors that agree
  kRoundsMidway = 256,  // in the half types, PyTorch's steps round or overflow in ways that show
  kSlopeRoundsMidway = 512,
};

// What a gradient's formula reads after the result's gradient: operands by number, and r for the result. All settings
// follow. Two names stand for no formula: "0" for zeros, and "1" for the result's gradient as it is.
struct Slope {
  const char *name = nullptr, *reads = "";
};

// The parameters after the operands.
struct Settings {
  Input values[3];
  int count = 0;
  void push(Input value) { values[count++] = value; }
};

struct Op {
  const char *name, *parameters;
  int operands, traits;
  Slope slopes[3] = {};           // none, if the result has no gradient
  const char* formula = nullptr;  // if it is not named as the op is
  // Reads the settings, or checks those that were read as numbers.
  void (*prepare)(Call&, DType, Settings&) = nullptr;
};

// An op, with its names looked up on first use: the formulas may be listed after the entries are.
struct Resolved {
  const Formula *value, *slopes[3];
};

struct Listed {
  Op op;
  int settings;
  bool takes_flag;
  mutable std::optional<Resolved> resolved;

  const Resolved& formulas() const {
    if (resolved) return *resolved;
    const char* dot = std::strrchr(op.name, '.');
    Resolved found{kernels::find_formula(op.formula ? op.formula : dot ? dot + 1 : op.name)};
    for (int i = 0; i < op.operands; ++i)
      found.slopes[i] = op.slopes[i].name ? kernels::find_formula(op.slopes[i].name) : nullptr;
    return resolved.emplace(found);
  }
};

struct Gradients {
  const Listed& listed;
  Settings settings;
  Dims shapes[3];
  Saved saved[3];
  Input numbers[3];

  void operator()(Backward& pass) const {
    Tensor grad = pass.grad();
    for (int i = 0; i < listed.op.operands; ++i) {
      if (!pass.needs(i)) continue;
      const Slope& slope = listed.op.slopes[i];
      if (!listed.formulas().slopes[i]) {
        pass.set(i, *slope.name == '0' ? filled(shapes[i], 0, grad.dtype) : sum_to(grad, shapes[i]));
        continue;
      }
      Tensor read[3];
      Input inputs[Formula::kMostInputs] = {grad};
      size_t count = 1;
      for (const char* each = slope.reads; *each; ++each, ++count) {
        Tensor& tensor = read[count - 1] = *each == 'r' ? pass.output() : saved[*each - '0'].get();
        inputs[count] = tensor ? Input(tensor) : numbers[*each - '0'];
      }
      for (int k = 0; k < settings.count; ++k) inputs[count++] = settings.values[k];
      pass.set(i, sum_to(evaluate(*listed.formulas().slopes[i], grad.dtype, {inputs, count}), shapes[i]));
    }
  }
};

bool record_gradients(Call& call, const Listed& listed, const Operand* operands, const Settings& settings, Tensor& y) {
  const Op& op = listed.op;
  Gradients gradients{listed, settings};
  const Tensor* inputs[3];
  bool keeps_output = false, has_formulas = false;
  for (int i = 0; i < op.operands; ++i) {
    inputs[i] = &operands[i].tensor, gradients.shapes[i] = inputs[i]->shape;
    if (!*inputs[i]) gradients.numbers[i] = operands[i];
    if (!inputs[i]->requires_grad) continue;
    if (!op.slopes[i].name) return false;
    has_formulas |= listed.formulas().slopes[i] != nullptr;
    for (const char* each = op.slopes[i].reads; *each; ++each) {
      keeps_output |= *each == 'r';
      if (*each != 'r') gradients.saved[*each - '0'] = Saved(operands[*each - '0'].tensor);
    }
  }
  if (has_formulas) {
    call.record_kernel(op.name, keeps_output ? Keeps::kOutput : Keeps::kInputs, {&y}, std::move(gradients));
  } else {
    record(op.name, Keeps::kNothing, {inputs, size_t(op.operands)}, {&y}, std::move(gradients));
  }
  return true;
}

bool has_zero(const Operand& x) { return x.tensor ? !all_true(converted(x.tensor, DType::kBool)) : x.real() == 0; }

Object run(Call& call, const Listed& listed) {
  const Op& op = listed.op;
  const Formula& formula = *listed.formulas().value;
  Operand operands[3];
  const Operand* given[3];
  const Tensor* tensors[3];
  Dims shape;
  bool has_tensor = false;
  for (int i = 0; i < op.operands; ++i) {
    given[i] = &(operands[i] = Operand(call, i)), tensors[i] = &operands[i].tensor;
    has_tensor |= bool(*tensors[i]);
    call.require(broadcast_shapes(shape, tensors[i]->shape, &shape));
    if (op.traits & kOneDType) call.require(*tensors[i] && tensors[i]->dtype == tensors[0]->dtype);
  }
  if (listed.takes_flag) call.write_if(op.operands + listed.settings);
  if (!call.require(has_tensor)) return {};
  DType dtype = op.operands == 1 ? tensors[0]->dtype : result_type({given, size_t(op.operands)});
  if (dtype == DType::kOther || (op.traits & kFloatsOnly && !is_float(dtype))) return {};
  if (is_half(dtype) && (op.traits & kRoundsMidway || (op.traits & kSlopeRoundsMidway && call.is_tracked()))) return {};
  if (op.traits & kKeepsWholes && !is_float(dtype)) {
    return dtype == DType::kBool ? Object()
                                 : call.result(copy_into(empty_like(shape, {tensors[0]}, dtype), *tensors[0]));
  }
  if (op.traits & kToFloat && !is_float(dtype)) dtype = core::default_dtype();

  Input inputs[Formula::kMostInputs];
  Tensor rounded[3];
  for (int i = 0; i < op.operands; ++i) {
    call.require(operands[i].fits(dtype));
    inputs[i] = operands[i];
    if (!formula.gives_truth || !is_half(dtype) || tensors[i]->dtype == dtype) continue;
    inputs[i] = rounded[i] = filled(tensors[i]->shape, operands[i], dtype);  // a comparison is made in the half type
  }
  Settings settings;
  for (int k = op.operands; k < op.operands + listed.settings && !op.prepare; ++k) {
    Operand setting(call, k, dtype);
    call.require(!setting.tensor);
    settings.push(setting);
  }
  if (op.prepare) op.prepare(call, dtype, settings);
  if (!call.require(formula.loop(dtype)) || (op.traits & kNonzeroDivisor && !is_float(dtype) && has_zero(operands[1])))
    return {};
  std::copy_n(settings.values, settings.count, inputs + op.operands);
  Span<Input> all(inputs, op.operands + settings.count);
  if (Object written = written_directly(call, formula, dtype, {tensors, size_t(op.operands)}, all)) return written;

  Tensor y;
  if (op.traits & (kLikeInput | kContiguous)) {
    y = op.traits & kLikeInput ? empty_like(*tensors[0], dtype) : laid_out_as(shape, contiguous_strides(shape), dtype);
    kernels::apply(formula, dtype, y, inputs, all.size());
  } else {
    y = evaluate(formula, dtype, all, op.operands);
  }
  if (call.is_tracked() && !formula.gives_truth && !record_gradients(call, listed, operands, settings, y)) return {};
  return call.result(y);
}

Object run_listed(Call& call) { return run(call, call.data<Listed>()); }

template <bool (*kIsValid)(double, double)>
void checked_pair(Call& call, DType dtype, Settings& settings) {
  double first = call.real(1), second = call.object(2) && !PyBool_Check(call.object(2)) ? call.real(2) : NAN;
  call.require(kIsValid(first, second) && is_float(dtype));
  settings.push(first);
  if (second == second) settings.push(second);
}
bool is_nonzero(double value, double) { return value != 0; }
bool is_not_negative(double value, double) { return value >= 0; }
bool is_ordered(double low, double high) { return low <= high; }

void read_eps(Call& call, DType, Settings& settings) { settings.push(call.has(1) ? call.real(1) : NAN); }

void read_stand_ins(Call& call, DType dtype, Settings& settings) {
  double most = dtype == DType::kFloat64   ? 0x1.fffffffffffffp1023
                : dtype == DType::kFloat32 ? 0x1.fffffep127
                : dtype == DType::kFloat16 ? 65504
                                           : 0x1.fep127;
  for (int i : {1, 2, 3}) settings.push(call.has(i) ? call.real(i) : i == 1 ? 0 : i == 2 ? most : -most);
}

void read_tolerances(Call& call, DType dtype, Settings& settings) {
  for (int i : {2, 3}) settings.push(call.real(i)), call.require(call.real(i) >= 0 && !is_half(dtype));
  settings.push(double(call.flag(4)));
}

void read_decimals(Call& call, DType, Settings& settings) { settings.push(std::pow(10., std::abs(call.integer(1)))); }

void borrow_math(Call&, DType, Settings&) {
  if (kernels::borrowed_math.gammaincc) return;
#define FLOWSHIM_FIND(name)     \
  kernels::borrowed_math.name = \
      reinterpret_cast<decltype(kernels::BorrowedMath::name)>(scipy_routine("scipy.special.cython_special", #name));
  FLOWSHIM_BORROWED(FLOWSHIM_FIND)
  FLOWSHIM_BORROWED_PAIRS(FLOWSHIM_FIND)
}

// Each of these is one of the forms of an op that an entry below chooses among.
const Listed kFloorQuotient{{"floor_divide", "", 2, kNonzeroDivisor, {{"0"}, {"0"}}}};
const Listed kTruncQuotient{{"trunc_divide", "", 2, kNonzeroDivisor | kRoundsMidway, {{"0"}, {"0"}}}};
const Listed kPower{{"pow", "", 2, kSlopeRoundsMidway, {{"pow'", "01"}, {"pow'2", "01r"}}}};
const Listed kPowerOfNumber{{"pow", "", 2, kContiguous, {{"0"}, {"pow'2", "01r"}}}};
const Listed kGelu{{"gelu", "", 1, kFloatsOnly, {{"gelu'", "0"}}}};
const Listed kGeluByTanh{{"gelu_by_tanh", "", 1, kFloatsOnly, {{"gelu_by_tanh'", "0"}}}};
const Listed kRound{{"round", "", 1, kKeepsWholes, {{"0"}}}};
const Listed kRoundToFraction{{"round_to_fraction", "", 1, kFloatsOnly, {{"0"}}, nullptr, read_decimals}};
const Listed kRoundToMultiple{{"round_to_multiple", "", 1, kFloatsOnly, {{"0"}}, nullptr, read_decimals}};

Object gelu(Call& call) {
  bool is_exact = call.is_text(1, "none");
  return is_exact || call.is_text(1, "tanh") ? run(call, is_exact ? kGelu : kGeluByTanh) : Object();
}

Object round(Call& call) {
  int64_t decimals = call.integer(1);
  return run(call, decimals == 0 ? kRound : decimals > 0 ? kRoundToFraction : kRoundToMultiple);
}

Object invert(Call& call) {
  static const Listed listed{{"bitwise_not", "", 1, 0}};
  return core::has_function_modes() ? Object() : run(call, listed);
}

Object polygamma(Call& call) {
  static const Listed orders[] = {{{"digamma", "", 1, kToFloat, {{"digamma'", "0"}}}}, {{"trigamma", "", 1, kToFloat}}};
  int64_t order = call.integer(1);
  return call.require(order == 0 || order == 1) ? run(call, orders[order]) : Object();
}

Object floor_divide(Call& call) { return run(call, kFloorQuotient); }

constexpr const char *kOne = "input", *kTwo = "input other";

const Op kOps[] = {
    {"eq", kTwo, 2, 0},
    {"ne", kTwo, 2, 0},
    {"lt", kTwo, 2, 0},
    {"le", kTwo, 2, 0},
    {"gt", kTwo, 2, 0},
    {"ge", kTwo, 2, 0},
    {"logical_and", kTwo, 2, 0},
    {"logical_or", kTwo, 2, 0},
    {"logical_xor", kTwo, 2, 0},
    {"logical_not", kOne, 1, 0},
    {"bitwise_and", kTwo, 2, 0},
    {"bitwise_or", kTwo, 2, 0},
    {"bitwise_xor", kTwo, 2, 0},
    {"bitwise_not", kOne, 1, 0},
    {"bitwise_left_shift", kTwo, 2, 0},
    {"bitwise_right_shift", kTwo, 2, 0},
    {"isnan", kOne, 1, 0},
    {"isreal", kOne, 1, 0},
    {"isinf", kOne, 1, 0},
    {"isfinite", kOne, 1, 0},
    {"isposinf", kOne, 1, 0},
    {"isneginf", kOne, 1, 0},
    {"signbit", kOne, 1, 0},
    {"isclose", "input other rtol atol equal_nan", 2, kOneDType, {}, nullptr, read_tolerances},

    {"fmod", kTwo, 2, kNonzeroDivisor | kSlopeRoundsMidway, {{"1"}, {"fmod'2", "01"}}},
    {"remainder", kTwo, 2, kNonzeroDivisor, {{"1"}, {"remainder'2", "01"}}},
    {"gcd", kTwo, 2, 0},
    {"lcm", kTwo, 2, 0},
    {"maximum", kTwo, 2, 0, {{"maximum'", "01"}, {"maximum'", "10"}}},
    {"minimum", kTwo, 2, 0, {{"minimum'", "01"}, {"minimum'", "10"}}},
    {"fmax", kTwo, 2, 0},
    {"fmin", kTwo, 2, 0},
    {"nextafter", kTwo, 2, kFloatsOnly | kOneDType | kRoundsMidway},
    {"heaviside", "input values", 2, kOneDType},
    {"copysign", kTwo, 2, kToFloat, {{"copysign'", "0r"}, {"0"}}},
    {"addcmul", "input tensor1 tensor2 value", 3, 0, {{"1"}, {"addcmul'", "2"}, {"addcmul'", "1"}}},
    {"addcdiv", "input tensor1 tensor2 value", 3, kFloatsOnly, {{"1"}, {"addcdiv'2", "2"}, {"addcdiv'3", "12"}}},
    {"lerp", "input end weight", 3, kFloatsOnly, {{"lerp'", "2"}, {"mul", "2"}, {"lerp'3", "01"}}},
    {"floor", kOne, 1, kKeepsWholes, {{"0"}}},
    {"ceil", kOne, 1, kKeepsWholes, {{"0"}}},
    {"trunc", kOne, 1, kKeepsWholes, {{"0"}}},
    {"frac", kOne, 1, kFloatsOnly, {{"1"}}},
    {"sign", kOne, 1, 0, {{"0"}}},
    {"angle", kOne, 1, kToFloat, {{"0"}}},
    {"nan_to_num", "input nan posinf neginf", 1, kFloatsOnly, {{"nan_to_num'", "0"}}, nullptr, read_stand_ins},

    {"exp2", kOne, 1, kToFloat, {{"exp2'", "r"}}},
    {"log2", kOne, 1, kToFloat, {{"log2'", "0"}}},
    {"log10", kOne, 1, kToFloat, {{"log10'", "0"}}},
    {"tan", kOne, 1, kToFloat, {{"tan'", "r"}}},
    {"asin", kOne, 1, kToFloat, {{"asin'", "0"}}},
    {"acos", kOne, 1, kToFloat, {{"acos'", "0"}}},
    {"atan", kOne, 1, kToFloat, {{"atan'", "0"}}},
    {"sinh", kOne, 1, kToFloat, {{"sinh'", "0"}}},
    {"cosh", kOne, 1, kToFloat, {{"cosh'", "0"}}},
    {"asinh", kOne, 1, kToFloat, {{"asinh'", "0"}}},
    {"acosh", kOne, 1, kToFloat, {{"acosh'", "0"}}},
    {"atanh", kOne, 1, kToFloat, {{"atanh'", "0"}}},
    {"sinc", kOne, 1, kToFloat, {{"sinc'", "0"}}},
    {"logit", "input eps", 1, kToFloat, {{"logit'", "0"}}, nullptr, read_eps},
    {"atan2", kTwo, 2, kToFloat, {{"atan2'", "01"}, {"atan2'2", "01"}}},
    {"hypot", kTwo, 2, kToFloat, {{"hypot'", "0r"}, {"hypot'", "1r"}}},
    {"logaddexp", kTwo, 2, kToFloat, {{"logaddexp'", "01"}, {"logaddexp'", "10"}}},
    {"logaddexp2", kTwo, 2, kToFloat, {{"logaddexp2'", "01"}, {"logaddexp2'", "10"}}},
    {"xlogy", kTwo, 2, kToFloat, {{"xlogy'", "01"}, {"xlogy'2", "01"}}},
    {"special.xlog1py", kTwo, 2, kToFloat, {{"xlog1py'", "01"}, {"xlog1py'2", "01"}}},
    {"erfc", kOne, 1, kToFloat, {{"erfc'", "0"}}},
    {"erfinv", kOne, 1, kToFloat, {{"erfinv'", "0"}}},
    {"lgamma", kOne, 1, kToFloat, {{"lgamma'", "0"}}},
    {"digamma", kOne, 1, kToFloat, {{"digamma'", "0"}}},
    {"special.erfcx", kOne, 1, kToFloat, {{"erfcx'", "0r"}}},
    {"special.ndtr", kOne, 1, kToFloat, {{"ndtr'", "0"}}},
    {"special.log_ndtr", kOne, 1, kToFloat, {{"log_ndtr'", "0r"}}},
    {"special.entr", kOne, 1, kToFloat, {{"entr'", "0"}}},
    {"i0", kOne, 1, kToFloat, {{"i0'", "0"}}, nullptr, borrow_math},
    {"special.i0e", kOne, 1, kToFloat, {{"i0e'", "0r"}}, nullptr, borrow_math},
    {"special.i1", kOne, 1, kToFloat, {{"i1'", "0r"}}, nullptr, borrow_math},
    {"special.i1e", kOne, 1, kToFloat, {{"i1e'", "0r"}}, nullptr, borrow_math},
    {"special.ndtri", kOne, 1, kToFloat, {{"ndtri'", "r"}}, nullptr, borrow_math},
    {"special.bessel_j0", kOne, 1, kToFloat, {}, "j0", borrow_math},
    {"special.bessel_j1", kOne, 1, kToFloat, {}, "j1", borrow_math},
    {"special.bessel_y0", kOne, 1, kToFloat, {}, "y0", borrow_math},
    {"special.bessel_y1", kOne, 1, kToFloat, {}, "y1", borrow_math},
    {"special.modified_bessel_i0", kOne, 1, kToFloat, {}, "i0", borrow_math},
    {"special.modified_bessel_i1", kOne, 1, kToFloat, {}, "i1", borrow_math},
    {"special.modified_bessel_k0", kOne, 1, kToFloat, {}, "k0", borrow_math},
    {"special.modified_bessel_k1", kOne, 1, kToFloat, {}, "k1", borrow_math},
    {"special.scaled_modified_bessel_k0", kOne, 1, kToFloat, {}, "k0e", borrow_math},
    {"special.scaled_modified_bessel_k1", kOne, 1, kToFloat, {}, "k1e", borrow_math},
    {"igamma", kTwo, 2, kToFloat, {}, "gammainc", borrow_math},
    {"igammac", kTwo, 2, kToFloat, {}, "gammaincc", borrow_math},
    {"special.spherical_bessel_j0", kOne, 1, kToFloat},
    {"special.chebyshev_polynomial_t", "input n", 2, kToFloat},
    {"special.chebyshev_polynomial_u", "input n", 2, kToFloat},
    {"special.chebyshev_polynomial_v", "input n", 2, kToFloat},
    {"special.chebyshev_polynomial_w", "input n", 2, kToFloat},
    {"special.shifted_chebyshev_polynomial_t", "input n", 2, kToFloat},
    {"special.shifted_chebyshev_polynomial_u", "input n", 2, kToFloat},
    {"special.shifted_chebyshev_polynomial_v", "input n", 2, kToFloat},
    {"special.shifted_chebyshev_polynomial_w", "input n", 2, kToFloat},
    {"special.hermite_polynomial_h", "input n", 2, kToFloat},
    {"special.hermite_polynomial_he", "input n", 2, kToFloat},
    {"special.laguerre_polynomial_l", "input n", 2, kToFloat},
    {"special.legendre_polynomial_p", "input n", 2, kToFloat},

    {"mish", kOne, 1, kFloatsOnly | kActivation, {{"mish'", "0"}}},
    {"selu", kOne, 1, kFloatsOnly | kActivation, {{"selu'", "0"}}},
    {"elu", "input alpha", 1, kFloatsOnly | kActivation, {{"elu'", "0"}}},
    {"celu", "input alpha", 1, kActivation, {{"celu'", "0"}}, nullptr, checked_pair<is_nonzero>},
    {"relu6", kOne, 1, kFloatsOnly | kActivation, {{"relu6'", "0"}}},
    {"hardsigmoid", kOne, 1, kFloatsOnly | kActivation, {{"hardsigmoid'", "0"}}},
    {"hardswish", kOne, 1, kFloatsOnly | kActivation, {{"hardswish'", "0"}}},
    {"hardtanh",
     "input min_val max_val",
     1,
     kActivation | kLikeInput,
     {{"hardtanh'", "0"}},
     "clamp",
     checked_pair<is_ordered>},
    {"threshold", "input threshold value", 1, kFloatsOnly | kActivation, {{"threshold'", "0"}}},
    {"F.softplus", "input beta threshold", 1, kFloatsOnly, {{"softplus'", "0"}}},
    {"F.logsigmoid", kOne, 1, kFloatsOnly | kContiguous, {{"logsigmoid'", "0"}}},
    {"F.softsign", kOne, 1, kToFloat, {{"softsign'", "0"}}},
    {"hardshrink", "input lambd", 1, kFloatsOnly, {{"shrink'", "0"}}},
    {"F.softshrink", "input lambd", 1, 0, {{"shrink'", "0"}}, nullptr, checked_pair<is_not_negative>},
};

const bool are_listed = [] {
  static std::deque<Listed> all;
  auto kept = [](const std::string& text) { return strdup(text.c_str()); };
  for (const Op& op : kOps) {
    int settings = std::count(op.parameters, std::strchr(op.parameters, 0), ' ') + 1 - op.operands;
    Entries::add({op.name, op.parameters, run_listed, &all.emplace_back(Listed{op, settings, false})});
    if (!(op.traits & kActivation)) continue;
    Entries::add({kept(std::string("F.") + op.name), kept(op.parameters + std::string(" inplace")), run_listed,
                  &all.emplace_back(Listed{op, settings, true})});
  }
  return true;
}();

const Entries entries{
    {"polygamma", "input n", polygamma}, {"F.gelu", "input approximate", gelu}, {"__invert__", "self", invert},
    {"round", "input decimals", round},  {"floor_divide", kTwo, floor_divide},
};

}  // namespace

Object rounded_quotient(Call& call, bool floors) { return run(call, floors ? kFloorQuotient : kTruncQuotient); }

Object extreme_of_two(Call& call, bool is_maximum) {
  static const Listed maximum{{"maximum", "", 2, 0, {{"maximum'", "01"}, {"maximum'", "10"}}}};
  static const Listed minimum{{"minimum", "", 2, 0, {{"minimum'", "01"}, {"minimum'", "10"}}}};
  return run(call, is_maximum ? maximum : minimum);
}

Object general_power(Call& call) {
  if (!call.is_tensor(0)) return run(call, kPowerOfNumber);
  return call.is_tensor(1) || Operand(call, 1).real() >= 0 ? run(call, kPower) : Object();
}

}  // namespace flowshim
