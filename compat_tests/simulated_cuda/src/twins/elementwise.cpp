// Where the CUDA kernels for single elements differ from the CPU's.
#include <algorithm>
#include <random>

#include "../twin.h"

namespace simulator {
namespace {

// clip_by_value_kernel.h: each bound is taken unless the value compares beyond it, which NaN never does.
void clip(Call& call) {
  call.run_cpu_kernel();
  Array x = call.array("x"), y = call.array("y");
  if (!is_floating(x.dtype)) return;
  double bound = call.real(call.op() == "clip_by_scalar_max" ? "floating_max" : "floating_min");
  for (int64_t i = 0; i < x.size; ++i)
    if (std::isnan(x.get(i))) y.set(i, bound);
}

// math_binary_elementwise_func.h: fdividef, whatever the dtype.
void floor_divide(Call& call) {
  Array x = call.array("x"), y = call.array("y"), z = call.array("z");
  for (int64_t i = 0; i < z.size; ++i) z.set(i, std::floor(x.get<float>(i) / y.get<float>(i)));
}

// cast.cu: the conversion instruction saturates.
void cast(Call& call) {
  call.run_cpu_kernel();
  Array in = call.array("in"), out = call.array("out");
  if (!is_floating(in.dtype) || out.dtype != Dtype::kUInt8) return;
  for (int64_t i = 0; i < std::min(in.span, out.size); ++i)
    if (in.get(i) < 0) out.set(i, 0);
}

// unary_functor.cuh: in float16 only what is less than zero is negated.
void absolute(Call& call) {
  call.run_cpu_kernel();
  Array x = call.array("x"), y = call.array("y");
  for (int64_t i = 0; x.dtype == Dtype::kFloat16 && i < x.size; ++i)
    if (x.get(i) == 0) y.set(i, x.get(i));
}

// broadcast_elementwise_binary.cuh: a number is rounded to the tensor's dtype before it is used.
template <class Combine>
Twin with_number(const std::string& op, Combine combine) {
  return {op, [=](Call& call) {
            Array in = call.array("in"), out = call.array("out");
            if (!is_half(in.dtype)) return call.run_cpu_kernel();
            float given = call.integer("has_int_operand") ? call.integer("int_operand") : call.real("float_operand");
            for (int64_t i = 0; i < in.size; ++i) out.set(i, combine(in.get<float>(i), rounded(given, in.dtype)));
          }};
}

// uniform_int_distribution.cu: a float32 in [0, 1) is stretched and shifted in float32, and rounded toward zero.
void uniform_int(Call& call) {
  Array out = call.array("out");
  int64_t low = call.integer("from"), high = call.integer("to");
  std::mt19937 words(call.draw_seed());
  for (int64_t i = 0; i < out.size; ++i) {
    float unit = float(words()) * 0x1p-32f + 0x1p-33f;
    out.set(i, int64_t((unit == 1 ? 0 : unit) * float(high - low) + float(low)));
  }
}

const Twin twins[] = {
    {"clip_by_scalar", clip},
    {"clip_by_scalar_min", clip},
    {"clip_by_scalar_max", clip},
    {"floordiv", floor_divide},
    {"cast", cast},
    {"abs", absolute},
    {"uniform_int", uniform_int},
    with_number("scalar_add", std::plus<float>()),
    with_number("scalar_mul", std::multiplies<float>()),
    with_number("scalar_div", std::divides<float>()),
    with_number("scalar_pow", [](float x, float n) { return std::pow(x, n); }),
    with_number("scalar_logical_equal", std::equal_to<float>()),
    with_number("scalar_logical_not_equal", std::not_equal_to<float>()),
    with_number("scalar_logical_less", std::less<float>()),
    with_number("scalar_logical_less_equal", std::less_equal<float>()),
    with_number("scalar_logical_greater", std::greater<float>()),
    with_number("scalar_logical_greater_equal", std::greater_equal<float>()),
};

}  // namespace
}  // namespace simulator
