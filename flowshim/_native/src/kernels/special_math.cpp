#include "special_math.h"

#include <cmath>

namespace flowshim::simd {
namespace {

template <class V>
constexpr ItemOf<V> kHuge = kIsDouble<V> ? 1e9 : 1e4;  // 1 is lost beside its square
template <class V>
constexpr ItemOf<V> kNearOverflow = kIsDouble<V> ? 700 : 80;  // of exp

// exp(sign * x^2), without the error of a rounded square.
template <class V>
FLOWSHIM_INLINE V exp_of_square(V x, ItemOf<V> sign) {
  x = abs(x) > 40 ? like(x, 40) : x;
  V top = from_bits(bits(x) & -(kIsDouble<V> ? 1 << 27 : 1 << 12)), rest = sign * (x - top) * (x + top);
  V factor = polynomial(rest, 1. / 120, 1. / 24, 1. / 6, 0.5, 1, 1);
  return exp(sign * top * top) * factor;
}

// For x >= 0. The polynomials are Chebyshev fits.
template <class V>
FLOWSHIM_INLINE V scaled_tail(V x) {
  V t = 3 / (3 + x), u = x < kInfinity ? (3 - x) / (3 + x) : like(x, -1);
  if constexpr (kIsDouble<V>) {
    return t * polynomial(u, -2.8159509281076503e-10, 3.7197079664167947e-12, 2.9626149638389825e-9,
                          -1.1971203723870318e-9, -1.7222715872994847e-8, 1.667106728097079e-8, 7.8182233342080877e-8,
                          -1.3725325306312531e-7, -3.3314597870270044e-7, 9.2260374184242688e-7, 1.5831303440440469e-6,
                          -5.8238685841007769e-6, -1.0132730174040267e-5, 3.5853927500006911e-5, 9.2259282733655315e-5,
                          -0.00018276991508258444, -0.0010113540003986608, -0.00040413887383825992,
                          0.0089424115414935383, 0.03984258709565953, 0.10348908730018889, 0.1967427857013695,
                          0.29446481772329455, 0.35800230236277989);
  }
  return t * polynomial(u, 2.346841841e-5, 7.026003744e-5, -0.0001714378726, -0.000991010881, -0.0004088962232,
                        0.008933822157, 0.03984341939, 0.1034905946, 0.1967427444, 0.2944647429, 0.3580023024);
}

// The gamma functions' series in 1 / x are good to the last digit from here on.
constexpr int kShift = 12;

}  // namespace

template <class V>
V exp2(V x) {
  constexpr int kMost = kIsDouble<V> ? 1100 : 160;
  x = x > kMost ? like(x, kMost) : (x < -kMost ? like(x, -kMost) : x);
  return scaled(exp((x - rint(x)) * like(x, M_LN2)), rint(x));
}

template <class V>
V log2(V x) {
  if constexpr (kIsDouble<V>) {
    return lanewise([](double v) { return std::log2(v); }, x);
  } else {
    return logarithm(x, [](Vec n, Vec m, Vec rest) INLINED { return rest * 1.44269504f + m * 0.44269504f + m + n; });
  }
}

template <class V>
V log10(V x) {
  if constexpr (kIsDouble<V>) {
    return lanewise([](double v) { return std::log10(v); }, x);
  } else {
    return logarithm(x, [](Vec n, Vec m, Vec rest) INLINED {
      return (rest + m) * 7.00731903e-4f + n * 2.48745664e-4f + (rest + m) * 0.43359375f + n * 0.30078125f;
    });
  }
}

template <class V>
V atan(V x) {
  V a = abs(x), one = like(x, 1);
  auto is_far = a > like(x, 1 + M_SQRT2), is_near = a < like(x, M_SQRT2 - 1);
  V t = (is_near ? a : is_far ? -one : a - 1) / (is_near ? one : is_far ? a : a + 1);
  V quarters = is_near ? V{} : is_far ? like(x, 2) : one;
  V rest = t * t * t * series<kIsDouble<V> ? 19 : 8>(-t * t, [](int k) { return -1. / (2 * k + 3); });
  constexpr ItemOf<V> kQuarter = M_PI_4, kLost = M_PI_4l - kQuarter;
  return with_sign_of(abs(quarters * kQuarter + (t + (rest + quarters * kLost))), x);
}

template <class V>
V asin(V x) {
  return atan(x / sqrt((1 - x) * (1 + x)));
}

template <class V>
V acos(V x) {
  return 2 * atan(sqrt((1 - x) / (1 + x)));
}

template <class V>
V sinh(V x) {
  V a = abs(x);
  auto is_large = a > kNearOverflow<V>;
  V grown = expm1(is_large ? 0.5f * a : a);
  return with_sign_of(abs(is_large ? 0.5f * grown * grown : 0.5f * (grown + grown / (grown + 1))), x);
}

template <class V>
V cosh(V x) {
  auto is_large = abs(x) > kNearOverflow<V>;
  V grown = exp(is_large ? 0.5f * abs(x) : abs(x));
  return is_large ? 0.5f * grown * grown : 0.5f * (grown + 1 / grown);
}

template <class V>
V asinh(V x) {
  V a = abs(x);
  auto is_large = a > kHuge<V>;
  V y = log1p(is_large ? a - 1 : a + a * a / (1 + sqrt(1 + a * a)));
  return with_sign_of(abs(is_large ? y + like(x, M_LN2) : y), x);
}

template <class V>
V acosh(V x) {
  V t = x - 1, y = log1p(x > kHuge<V> ? t : t + sqrt(2 * t + t * t));
  return x < 1 ? like(x, kNaN) : (x > kHuge<V> ? y + like(x, M_LN2) : y);
}

template <class V>
V atanh(V x) {
  return with_sign_of(abs(0.5f * log1p(2 * abs(x) / (1 - abs(x)))), x);
}

template <class V>
V erfc(V x) {
  V tail = x == 0 ? like(x, 1) : scaled_tail(abs(x)) * exp_of_square(x, -1);
  return x < 0 ? 2 - tail : tail;
}

template <class V>
V erfcx(V x) {
  V tail = x == 0 ? like(x, 1) : scaled_tail(abs(x));
  return x < 0 ? 2 * exp_of_square(x, 1) - tail : tail;
}

// Halley's steps, from a guess that is good to 2e-3.
template <class V>
V erfinv(V y) {
  V a = abs(y), w = -log((1 - a) * (1 + a));
  V b = like(y, 2 / (M_PI * 0.147)) - 0.5f * w, c = w * like(y, 1 / 0.147);
  V x = a < like(y, 0.01) ? a * like(y, 0.886227) : sqrt(c / (sqrt(b * b + c) + b));
#pragma GCC unroll 1
  for (int round = 0; round < (kIsDouble<V> ? 3 : 1); ++round) {
    V growth = exp(x * x);
    V step = (a < 0.5f ? (erf(x) - a) * growth : (1 - a) * growth - scaled_tail(x)) * like(y, 1 / M_2_SQRTPI);
    x -= step / (1 + x * step);
  }
  return with_sign_of(a == 1 ? like(y, kInfinity) : abs(x), y);
}

template <class V>
V lgamma(V x) {
  if (kIsDouble<V> || any(abs(x) > 1e20f)) {
    return lanewise(
        [](double v) {
          int sign;
          return lgamma_r(v, &sign);
        },
        x);
  }
  auto by_stirling = [](DVec v) {
    DVec product = like(v, 1), z = v + 6, s = 1 / (z * z);
    for (int i = 0; i < 6; ++i) product *= v + double(i);
    DVec rest = polynomial(s, -691. / 360360, 1. / 1188, -1. / 1680, 1. / 1260, -1. / 360, 1. / 12) / z;
    return (z - 0.5) * log(z) - z + 0.91893853320467274 + rest - log(abs(product));
  };
  auto reflected = [&](DVec v) {
    if (!any(v < 0)) return by_stirling(v);
    DVec y = by_stirling(v < 0 ? 1 - v : v);
    return v < 0 ? log(M_PI / abs(sin(M_PI * (v - rint(v))))) - y : y;
  };
  return (x == 1) | (x == 2) ? V{} : in_double(reflected, x);
}

template <class V>
V digamma(V x) {
  return in_double(
      [](DVec v) {
        DVec z = v < 0 ? 1 - v : v, top{}, bottom = like(v, 1);
        auto is_large = z > 1e20;
        for (int i = 0; i < kShift; ++i, z += 1) top = top * z + bottom, bottom *= z;
        DVec s = 1 / (z * z);
        DVec y = log(z) - 0.5 / z - (is_large ? DVec{} : top / bottom) -
                 s * polynomial(s, 1. / 12, -691. / 32760, 1. / 132, -1. / 240, 1. / 252, -1. / 120, 1. / 12);
        if (any(v < 0)) y = v < 0 ? (v == rint(v) ? like(v, kNaN) : y - M_PI / tan(M_PI * (v - rint(v)))) : y;
        return v == 0 ? -1 / v : y;
      },
      x);
}

template <class V>
V trigamma(V x) {
  return in_double(
      [](DVec v) {
        DVec z = v < 0 ? 1 - v : v, top{}, bottom = like(v, 1);
        auto is_large = z > 1e12;
        for (int i = 0; i < kShift; ++i, z += 1) top = top * z * z + bottom, bottom *= z * z;
        DVec s = 1 / (z * z);
        DVec y = (is_large ? kShift * s : top / bottom) + 0.5 * s +
                 polynomial(s, 7. / 6, -691. / 2730, 5. / 66, -1. / 30, 1. / 42, -1. / 30, 1. / 6, 1) / z;
        if (!any(v < 0)) return y;
        DVec ratio = M_PI / sin(M_PI * (v - rint(v)));
        return v < 0 ? ratio * ratio - y : y;
      },
      x);
}

template <class V>
V pow(V base, V exponent) {
  if constexpr (kIsDouble<V>) return lanewise([](double a, double b) { return std::pow(a, b); }, base, exponent);
  V size = in_double([](DVec a, DVec b) { return exp(log(a) * b); }, abs(base), exponent);
  size = abs(base) == 1 ? (exponent == exponent ? like(base, 1) : exponent) : size;
  auto is_whole = exponent == rint(exponent);
  V y = is_whole & (exponent * 0.5f != rint(exponent * 0.5f)) ? with_sign_of(size, base) : size;
  y = (base < 0) & (base > -kInfinity) & ~is_whole ? like(base, kNaN) : y;
  return (exponent == 0) | (base == 1) ? like(base, 1) : y;
}

template <class V>
V atan2(V y, V x) {
  V ratio = abs(y) == abs(x) ? (y == 0 ? V{} : like(y, 1)) : abs(y / x), angle = atan(ratio);
  return with_sign_of(abs(bits(x) < 0 ? like(x, M_PI) - angle : angle), y);
}

template <class V>
V fmod(V a, V b) {
  // Below that quotient, each step is exact in double precision.
  if (kIsDouble<V> || any(abs(a) > abs(b) * 0x1p28f) || any(abs(b) == kInfinity)) {
    return lanewise([](auto x, auto y) { return std::fmod(x, y); }, a, b);
  }
  return with_sign_of(abs(in_double([](DVec x, DVec y) { return x - trunc(x / y) * y; }, a, b)), a);
}

template <class V>
V hypot(V a, V b) {
  if constexpr (kIsDouble<V>) return lanewise([](double x, double y) { return std::hypot(x, y); }, a, b);
  V length = in_double([](DVec x, DVec y) { return sqrt(x * x + y * y); }, a, b);
  return (abs(a) == kInfinity) | (abs(b) == kInfinity) ? like(a, kInfinity) : length;
}

#define FLOWSHIM_INSTANTIATE(name) \
  template Vec name(Vec);          \
  template DVec name(DVec);
FLOWSHIM_SPECIAL_FUNCTIONS(FLOWSHIM_INSTANTIATE)
#define FLOWSHIM_INSTANTIATE_PAIR(name) \
  template Vec name(Vec, Vec);          \
  template DVec name(DVec, DVec);
FLOWSHIM_SPECIAL_PAIRS(FLOWSHIM_INSTANTIATE_PAIR)

}  // namespace flowshim::simd
