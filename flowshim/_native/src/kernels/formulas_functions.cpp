// Elementary and special functions.
#include <cmath>

#include "formulas.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

template <class V>
V log_of_sum(V a, V b) {
  return (a == b) & (abs(a) == kInfinity) ? a : maximum(a, b) + log1p(exp(-abs(a - b)));
}

template <class V>
V log_normal_cdf(V x) {
  V t = x * like(x, M_SQRT1_2);
  return x < -1 ? log(erfcx(abs(t)) / 2) - t * t : log1p(-erfc(t) / 2);
}

// P[n](x), where P[0] is 1, P[1] is first(x), and step(x, k, P[k], P[k - 1]) is P[k + 1].
template <class First, class Step>
auto recurrence(bool is_shifted, First first, Step step) {
  return [=](DVec x, DVec order) {
    x = is_shifted ? 2 * x - 1 : x, order = trunc(order);
    DVec previous = like(x, 1), current = first(x), result = order < 0 ? DVec{} : (order == 0 ? previous : current);
    for (double k = 1; any((order > k) & (order < 0x1p63)); ++k) {
      previous = std::exchange(current, step(x, k, current, previous));
      result = order > k ? current : result;
    }
    return result;
  };
}

template <int kSlope, int kOffset, bool kIsShifted>
Formula chebyshev(const char* name) {
  return costly(name, [](auto x, auto n) {
    auto step = [](DVec x, double, DVec p, DVec q) { return 2 * x * p - q; };
    return in_double(recurrence(kIsShifted, [](DVec x) { return kSlope * x + kOffset; }, step), x, n);
  });
}

const Formulas formulas{
    formula("sqrt", [](auto x) { return sqrt(x); }),
    formula("sqrt'", [](auto g, auto y) { return g / (2 * y); }),
    formula("root'", [](auto g, auto y) { return only_where(y != 0, g / (2 * y)); }),
    formula("rsqrt", [](auto x) { return 1 / sqrt(x); }),
    formula("rsqrt'", [](auto g, auto y) { return -0.5f * g * (y * y * y); }),
    costly("exp", [](auto x) { return exp(x); }),
    costly("exp'x", [](auto g, auto x) { return g * exp(x); }),
    costly("expm1", [](auto x) { return expm1(x); }),
    formula("expm1'", [](auto g, auto y) { return g * (y + 1); }),
    costly("exp2", [](auto x) { return exp2(x); }),
    formula("exp2'", [](auto g, auto y) { return g * y * like(g, M_LN2); }),
    costly("log", [](auto x) { return log(x); }),
    costly("log1p", [](auto x) { return log1p(x); }),
    formula("log1p'", [](auto g, auto x) { return g / (x + 1); }),
    costly("log2", [](auto x) { return log2(x); }),
    formula("log2'", [](auto g, auto x) { return g / (x * like(x, M_LN2)); }),
    costly("log10", [](auto x) { return log10(x); }),
    formula("log10'", [](auto g, auto x) { return g / (x * like(x, M_LN10)); }),
    costly("sin", [](auto x) { return sin(x); }),
    costly("sin'", [](auto g, auto x) { return g * cos(x); }),
    costly("cos", [](auto x) { return cos(x); }),
    costly("cos'", [](auto g, auto x) { return g * -sin(x); }),
    costly("tan", [](auto x) { return tan(x); }),
    formula("tan'", [](auto g, auto y) { return g * (1 + y * y); }),
    costly("asin", [](auto x) { return asin(x); }),
    formula("asin'", [](auto g, auto x) { return g / sqrt(1 - x * x); }),
    costly("acos", [](auto x) { return acos(x); }),
    formula("acos'", [](auto g, auto x) { return -g / sqrt(1 - x * x); }),
    costly("atan", [](auto x) { return atan(x); }),
    formula("atan'", [](auto g, auto x) { return g / (x * x + 1); }),
    costly("sinh", [](auto x) { return sinh(x); }),
    costly("sinh'", [](auto g, auto x) { return g * cosh(x); }),
    costly("cosh", [](auto x) { return cosh(x); }),
    costly("cosh'", [](auto g, auto x) { return g * sinh(x); }),
    costly("tanh", [](auto x) { return tanh(x); }),
    formula("tanh'", [](auto g, auto y) { return g * (1 - y * y); }),
    costly("tanh'x", [](auto g, auto x) { return g * (1 - tanh(x) * tanh(x)); }),
    costly("asinh", [](auto x) { return asinh(x); }),
    formula("asinh'", [](auto g, auto x) { return g / sqrt(x * x + 1); }),
    costly("acosh", [](auto x) { return acosh(x); }),
    formula("acosh'", [](auto g, auto x) { return g / sqrt(x * x - 1); }),
    costly("atanh", [](auto x) { return atanh(x); }),
    formula("atanh'", [](auto g, auto x) { return g / (1 - x * x); }),
    costly("sigmoid", [](auto x) { return sigmoid(x); }),
    formula("sigmoid'", [](auto g, auto y) { return g * (1 - y) * y; }),
    formula("angle", [](auto x) { return x != x ? x : only_where(x < 0, like(x, M_PI)); }),
    costly(
        "sinc",
        [](auto x) { return in_double([](DVec v) { return v == 0 ? like(v, 1) : sin(M_PI * v) / (M_PI * v); }, x); }),
    costly("sinc'",
           [](auto g, auto x) {
             return g *
                    in_double(
                        [](DVec v) { return only_where(v != 0, (cos(M_PI * v) - sin(M_PI * v) / (M_PI * v)) / v); }, x);
           }),
    // A NaN for `eps` stands for none.
    costly("logit",
           [](auto x, auto eps) {
             x = x < eps ? eps : (x > 1 - eps ? 1 - eps : x);
             return log(x / (1 - x));
           }),
    formula("logit'",
            [](auto g, auto x, auto eps) {
              auto low = only_where(eps == eps, eps);
              return g * ((x < low) | (x > 1 - low) ? only_where(eps != eps, eps) : 1 / (x * (1 - x)));
            }),

    costly("atan2", [](auto y, auto x) { return atan2(y, x); }),
    formula("atan2'", [](auto g, auto y, auto x) { return g * only_where(x * x + y * y != 0, x / (x * x + y * y)); }),
    formula("atan2'2", [](auto g, auto y, auto x) { return g * only_where(x * x + y * y != 0, -y / (x * x + y * y)); }),
    costly("log_ndtr'",
           [](auto g, auto x, auto y) { return g * like(x, M_2_SQRTPI * M_SQRT1_2 / 2) * exp(-(y + x * x / 2)); }),
    formula("nextafter",
            [](auto a, auto b) {
              auto one = (bits(a) & 0) + 1;
              auto next = a == 0 ? with_sign_of(from_bits(one), b)
                                 : from_bits((a < b) == (a > 0) ? bits(a) + one : bits(a) - one);
              return (a != a) | (b != b) ? a + b : a == b ? b : next;
            }),
    costly("trigamma", [](auto x) { return trigamma(x); }),
    costly("hypot", [](auto a, auto b) { return hypot(a, b); }),
    formula("hypot'", [](auto g, auto side, auto y) { return g * (side / y); }),
    costly("logaddexp", [](auto a, auto b) { return log_of_sum(a, b); }),
    costly("logaddexp'", [](auto g, auto a, auto b) { return g / (1 + exp(b - a)); }),
    costly("logaddexp2",
           [](auto a, auto b) {
             return (a == b) & (abs(a) == kInfinity) ? a : maximum(a, b) + log1p(exp2(-abs(a - b))) * like(a, M_LOG2E);
           }),
    costly("logaddexp2'", [](auto g, auto a, auto b) { return g / (1 + exp2(b - a)); }),
    costly("xlogy", [](auto x, auto y) { return only_where((x != 0) | (y != y), x * log(y)); }),
    costly("xlogy'", [](auto g, auto x, auto y) { return g * only_where(~((x == 0) & (y <= 0)), log(y)); }),
    formula("xlogy'2", [](auto g, auto x, auto y) { return g * (x / y); }),
    costly("xlog1py", [](auto x, auto y) { return only_where((x != 0) | (y != y), x * log1p(y)); }),
    costly("xlog1py'", [](auto g, auto x, auto y) { return g * only_where(~((x == 0) & (y <= -1)), log1p(y)); }),
    formula("xlog1py'2", [](auto g, auto x, auto y) { return g * (x / (y + 1)); }),

    costly("erf", [](auto x) { return erf(x); }),
    costly("erf'", [](auto g, auto x) { return like(x, M_2_SQRTPI) * exp(-x * x) * g; }),
    costly("erfc", [](auto x) { return erfc(x); }),
    costly("erfc'", [](auto g, auto x) { return like(x, -M_2_SQRTPI) * exp(-x * x) * g; }),
    costly("erfcx", [](auto x) { return erfcx(x); }),
    formula("erfcx'", [](auto g, auto x, auto y) { return g * (2 * x * y - like(x, M_2_SQRTPI)); }),
    costly("erfinv", [](auto x) { return erfinv(x); }),
    costly("erfinv'",
           [](auto g, auto x) {
             auto y = erfinv(x);
             return like(x, 1 / M_2_SQRTPI) * exp(y * y) * g;
           }),
    costly("ndtr", [](auto x) { return 0.5f * (1 + erf(x * like(x, M_SQRT1_2))); }),
    costly("ndtr'", [](auto g, auto x) { return g * like(x, 0.39894228040143268) * exp(-0.5f * x * x); }),
    costly("log_ndtr", [](auto x) { return log_normal_cdf(x); }),
    costly("entr", [](auto x) { return x < 0 ? like(x, -kInfinity) : only_where(x != 0, -x * log(x)); }),
    costly("entr'", [](auto g, auto x) { return g * (-1 - log(x)); }),
    formula(
        "lgamma", [](auto x) { return lgamma(x); }, kVeryCostly),
    formula(
        "lgamma'", [](auto g, auto x) { return g * digamma(x); }, kVeryCostly),
    formula(
        "digamma", [](auto x) { return digamma(x); }, kVeryCostly),
    formula(
        "digamma'", [](auto g, auto x) { return g * trigamma(x); }, kVeryCostly),
    costly("spherical_bessel_j0",
           [](auto x) { return x == 0 ? like(x, 1) : only_where(abs(x) != kInfinity, sin(x) / x); }),

    chebyshev<1, 0, false>("chebyshev_polynomial_t"),
    chebyshev<2, 0, false>("chebyshev_polynomial_u"),
    chebyshev<2, -1, false>("chebyshev_polynomial_v"),
    chebyshev<2, 1, false>("chebyshev_polynomial_w"),
    chebyshev<1, 0, true>("shifted_chebyshev_polynomial_t"),
    chebyshev<2, 0, true>("shifted_chebyshev_polynomial_u"),
    chebyshev<2, -1, true>("shifted_chebyshev_polynomial_v"),
    chebyshev<2, 1, true>("shifted_chebyshev_polynomial_w"),
    costly("hermite_polynomial_h",
           [](auto x, auto n) {
             auto step = [](DVec x, double k, DVec p, DVec q) { return 2 * x * p - 2 * k * q; };
             return in_double(recurrence(false, [](DVec x) { return 2 * x; }, step), x, n);
           }),
    costly("hermite_polynomial_he",
           [](auto x, auto n) {
             auto step = [](DVec x, double k, DVec p, DVec q) { return x * p - k * q; };
             return in_double(recurrence(false, [](DVec x) { return x; }, step), x, n);
           }),
    costly("laguerre_polynomial_l",
           [](auto x, auto n) {
             auto step = [](DVec x, double k, DVec p, DVec q) { return ((2 * k + 1 - x) * p - k * q) / (k + 1); };
             return in_double(recurrence(false, [](DVec x) { return 1 - x; }, step), x, n);
           }),
    costly("legendre_polynomial_p",
           [](auto x, auto n) {
             auto step = [](DVec x, double k, DVec p, DVec q) { return ((2 * k + 1) * x * p - k * q) / (k + 1); };
             return in_double(recurrence(false, [](DVec x) { return x; }, step), x, n);
           }),
};

}  // namespace
}  // namespace flowshim::kernels
