// Arithmetic, comparisons, logic and choices.
#include <cmath>
#include <numeric>

#include "formulas.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

template <class V>
constexpr bool kIsTruth = sizeof(ItemOf<V>) == 1;

// A tail's spare lanes hold zeros, and the least integer over -1 would trap too.
Longs whole_quotient(Longs a, Longs b) {
  return lanewise([](int64_t x, int64_t y) { return y == 0 || y == -1 ? x * y : x / y; }, a, b);
}

template <class V>
V truncated_rest(V a, V b) {
  if constexpr (kIsWhole<V>) {
    return a - whole_quotient(a, b) * b;
  } else {
    return fmod(a, b);
  }
}

template <class V>
auto overshoots(V rest, V divisor) {
  return (rest != 0) & ((rest < 0) != (divisor < 0));
}

template <class V>
V floored_quotient(V a, V b) {
  if constexpr (kIsWhole<V>) {
    V quotient = whole_quotient(a, b);
    return overshoots(a - quotient * b, b) ? quotient - 1 : quotient;
  } else {
    V rest = fmod(a, b), exact = (a - rest) / b;
    exact = overshoots(rest, b) ? exact - 1 : exact;
    return b == 0 ? a / b : (exact == 0 ? with_sign_of(V{}, a / b) : rint(exact));
  }
}

int64_t whole_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  int64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

int64_t common_divisor(int64_t a, int64_t b) { return std::gcd<uint64_t, uint64_t>(a < 0 ? -a : a, b < 0 ? -b : b); }

const Formulas formulas{
    formula<kAllTypes>("add",
                       [](auto a, auto b) {
                         if constexpr (kIsTruth<decltype(a)>)
                           return a | b;
                         else
                           return a + b;
                       }),
    formula<kNumbers>("sub", [](auto a, auto b) { return a - b; }),
    formula<kAllTypes>("mul",
                       [](auto a, auto b) {
                         if constexpr (kIsTruth<decltype(a)>)
                           return a & b;
                         else
                           return a * b;
                       }),
    formula("div", [](auto a, auto b) { return a / b; }),
    formula("div'2", [](auto g, auto a, auto b) { return -g * (a / b / b); }),
    formula<kNumbers>("add_scaled", [](auto a, auto b, auto scale) { return a + scale * b; }),
    formula("shifted_difference", [](auto a, auto b, auto shift) { return a - b + shift; }),
    formula<kNumbers>("neg", [](auto x) { return -x; }),
    formula<kNumbers>("abs", [](auto x) { return abs(x); }),
    formula("abs'", [](auto g, auto x) { return g * sign(x); }),
    formula<kNumbers>("sign", [](auto x) { return sign(x); }),
    formula<kNumbers>("square", [](auto x) { return x * x; }),
    formula("square'", [](auto g, auto x) { return g * (2 * x); }),
    formula("cube", [](auto x) { return x * x * x; }),
    formula("inverse_square", [](auto x) { return 1 / (x * x); }),
    formula("reciprocal", [](auto x) { return 1 / x; }),
    formula("reciprocal'", [](auto g, auto y) { return -g * (y * y); }),
    formula<kNumbers>("addcmul", [](auto x, auto a, auto b, auto value) { return x + value * a * b; }),
    formula("addcmul'", [](auto g, auto other, auto value) { return g * (other * value); }),
    formula("addcdiv", [](auto x, auto a, auto b, auto value) { return x + value * a / b; }),
    formula("addcdiv'2", [](auto g, auto b, auto value) { return g * (value / b); }),
    formula("addcdiv'3", [](auto g, auto a, auto b, auto value) { return -g * (value * a / (b * b)); }),
    // From the nearer end, so that weights of 0 and 1 are exact.
    formula("lerp", [](auto a, auto b, auto w) { return abs(w) < 0.5f ? a + w * (b - a) : b - (b - a) * (1 - w); }),
    formula("lerp'", [](auto g, auto w) { return g * (1 - w); }),
    formula("lerp'3", [](auto g, auto a, auto b) { return g * (b - a); }),

    formula<kNumbers>(
        "floor_divide", [](auto a, auto b) { return floored_quotient(a, b); }, kVeryCostly),
    formula<kNumbers>(
        "trunc_divide",
        [](auto a, auto b) {
          if constexpr (kIsWhole<decltype(a)>)
            return whole_quotient(a, b);
          else
            return trunc(a / b);
        },
        kCostly),
    formula<kNumbers>(
        "fmod", [](auto a, auto b) { return truncated_rest(a, b); }, kVeryCostly),
    formula("fmod'2", [](auto g, auto a, auto b) { return -g * trunc(a / b); }),
    formula<kNumbers>(
        "remainder",
        [](auto a, auto b) {
          auto rest = truncated_rest(a, b);
          return overshoots(rest, b) ? rest + b : rest;
        },
        kVeryCostly),
    costly("remainder'2", [](auto g, auto a, auto b) { return -g * floored_quotient(a, b); }),
    formula<kNumbers>(
        "pow",
        [](auto a, auto b) {
          if constexpr (kIsWhole<decltype(a)>)
            return lanewise(whole_power, a, b);
          else
            return pow(a, b);
        },
        kVeryCostly),
    formula(
        "pow'", [](auto g, auto x, auto n) { return only_where(n != 0, g * (n * pow(x, n - 1))); }, kVeryCostly),
    costly("pow'2", [](auto g, auto x, auto n, auto y) { return g * only_where(~((x == 0) & (n >= 0)), y * log(x)); }),
    formula<kWholes>("wrap", [](auto index, auto size) { return index < 0 ? index + size : index; }),
    formula<kWholes>(
        "gcd", [](auto a, auto b) { return lanewise(common_divisor, a, b); }, kVeryCostly),
    formula<kWholes>(
        "lcm", [](auto a, auto b) { return abs(whole_quotient(a, lanewise(common_divisor, a, b)) * b); }, kVeryCostly),

    formula("floor", [](auto x) { return floor(x); }),
    formula("ceil", [](auto x) { return ceil(x); }),
    formula("trunc", [](auto x) { return trunc(x); }),
    formula("round", [](auto x) { return rint(x); }),
    formula("round_to_fraction", [](auto x, auto scale) { return rint(x * scale) / scale; }),
    formula("round_to_multiple", [](auto x, auto scale) { return rint(x / scale) * scale; }),
    formula("frac", [](auto x) { return x - trunc(x); }),
    formula("copysign", [](auto a, auto b) { return with_sign_of(abs(a), b); }),
    formula("copysign'", [](auto g, auto x, auto y) { return g * only_where(x != 0, y / x); }),
    formula<kNumbers>("heaviside",
                      [](auto x, auto at_zero) { return x == 0 ? at_zero : only_where(x > 0, like(x, 1)); }),
    formula("nan_to_num",
            [](auto x, auto nan, auto high, auto low) {
              return x != x ? nan : (x == kInfinity ? high : (x == -kInfinity ? low : x));
            }),
    formula("nan_to_num'", [](auto g, auto x) { return only_where(abs(x) < kInfinity, g); }),
    formula("unless_nan", [](auto values, auto x) { return only_where(x == x, values); }),

    formula<kAllTypes>("maximum", [](auto a, auto b) { return maximum(a, b); }),
    formula<kAllTypes>("minimum", [](auto a, auto b) { return minimum(a, b); }),
    formula("maximum'", [](auto g, auto a, auto b) { return a == b ? 0.5f * g : only_where(~(a < b), g); }),
    formula("minimum'", [](auto g, auto a, auto b) { return a == b ? 0.5f * g : only_where(~(a > b), g); }),
    formula<kAllTypes>("fmax", [](auto a, auto b) { return (a >= b) | (b != b) ? a : b; }),
    formula<kAllTypes>("fmin", [](auto a, auto b) { return (a <= b) | (b != b) ? a : b; }),
    // These two give `b` if either side is NaN, as OneFlow's do.
    formula("larger", [](auto a, auto b) { return a > b ? a : b; }),
    formula("smaller", [](auto a, auto b) { return a < b ? a : b; }),
    // NaN stands for no bound. The gradient is zero at a bound.
    formula<kNumbers>("clamp",
                      [](auto x, auto low, auto high) {
                        x = x < low ? low : x;
                        return x > high ? high : x;
                      }),
    formula("clamp'",
            [](auto g, auto x, auto low, auto high) { return only_where(~((x <= low) | (x >= high)) & (x == x), g); }),
    formula<kNumbers>("clamp_between", [](auto x, auto low, auto high) { return minimum(maximum(x, low), high); }),
    formula<kAllTypes>("where", [](auto condition, auto a, auto b) { return condition != 0 ? a : b; }),
    formula("where_equal", [](auto values, auto x, auto y) { return only_where((x == y) | (x != x), values); }),
    formula("times_equal", [](auto values, auto x, auto y) { return values * only_where(x == y, like(x, 1)); }),

    test("eq", [](auto a, auto b) { return a == b; }),
    test("ne", [](auto a, auto b) { return a != b; }),
    test("lt", [](auto a, auto b) { return a < b; }),
    test("le", [](auto a, auto b) { return a <= b; }),
    test("gt", [](auto a, auto b) { return a > b; }),
    test("ge", [](auto a, auto b) { return a >= b; }),
    test<kNumbers>("is_between", [](auto x, auto low, auto high) { return (x >= low) & (x <= high); }),
    test("logical_and", [](auto a, auto b) { return (a != 0) & (b != 0); }),
    test("logical_or", [](auto a, auto b) { return (a != 0) | (b != 0); }),
    test("logical_xor", [](auto a, auto b) { return (a != 0) ^ (b != 0); }),
    test("logical_not", [](auto x) { return x == 0; }),
    test("isnan", [](auto x) { return x != x; }),
    test("isreal", [](auto x) { return (x != x) | (x == x); }),
    test<kReals>("isinf", [](auto x) { return abs(x) == kInfinity; }),
    test<kReals>("isfinite", [](auto x) { return abs(x) < kInfinity; }),
    test<kReals>("isposinf", [](auto x) { return x == kInfinity; }),
    test<kReals>("isneginf", [](auto x) { return x == -kInfinity; }),
    test<kNumbers>("signbit", [](auto x) { return reinterpret_cast<decltype(x < x)>(x) < 0; }),
    test<kReals>("isclose",
                 [](auto a, auto b, auto rtol, auto atol, auto equal_nan) {
                   auto error = abs(a - b);
                   return (a == b) | ((error < kInfinity) & (error <= atol + abs(b) * rtol)) |
                          ((equal_nan != 0) & (a != a) & (b != b));
                 }),
    formula<kWholes | kTruths>("bitwise_and", [](auto a, auto b) { return a & b; }),
    formula<kWholes | kTruths>("bitwise_or", [](auto a, auto b) { return a | b; }),
    formula<kWholes | kTruths>("bitwise_xor", [](auto a, auto b) { return a ^ b; }),
    formula<kWholes | kTruths>("bitwise_not",
                               [](auto x) {
                                 if constexpr (kIsTruth<decltype(x)>)
                                   return x ^ 1;
                                 else
                                   return ~x;
                               }),
    formula<kWholes>("bitwise_left_shift",
                     [](auto a, auto b) { return only_where((b >= 0) & (b < 64), a << (b & 63)); }),
    formula<kWholes>("bitwise_right_shift",
                     [](auto a, auto b) { return a >> ((b >= 0) & (b < 64) ? b : like(b, 63)); }),
};

}  // namespace
}  // namespace flowshim::kernels
