// Elementary functions on vectors, within 3 units in the last place, with IEEE results for NaN, infinities and
// subnormals. The polynomials are minimax fits on the ranges named, or Taylor's.
#pragma once

#include "simd.h"

namespace flowshim::simd {

// Coefficients run from the highest power down.
template <class V, class... Lower>
FLOWSHIM_INLINE V polynomial(V x, double highest, Lower... lower) {
  V result = like(x, highest);
  ((result = result * x + ItemOf<V>(lower)), ...);
  return result;
}

// The sum of term(k) * x^k, for k below kCount.
template <int kCount, class V, class Term>
FLOWSHIM_INLINE V series(V x, Term term) {
  V result = like(x, term(kCount - 1));
#pragma GCC unroll 32
  for (int k = kCount - 2; k >= 0; --k) result = result * x + ItemOf<V>(term(k));
  return result;
}

// In double_math.cpp.
DVec exp(DVec x);
DVec expm1(DVec x);
DVec log(DVec x);
DVec tanh(DVec x);
DVec erf(DVec x);
DVec sin(DVec x);
DVec cos(DVec x);
DVec tan(DVec x);

// f(vectors), computed in double precision.
template <class F, class V, class... More>
FLOWSHIM_INLINE V in_double(F f, V first, More... more) {
  if constexpr (kIsDouble<V>) {
    return f(first, more...);
  } else {
    using Short = float __attribute__((vector_size(2 * kLanes)));
    auto part = [](Vec v, int which) INLINED {
      Short parts[2];
      std::memcpy(parts, &v, sizeof v);
      return __builtin_convertvector(parts[which], DVec);
    };
    Short results[] = {__builtin_convertvector(f(part(first, 0), part(more, 0)...), Short),
                       __builtin_convertvector(f(part(first, 1), part(more, 1)...), Short)};
    Vec joined;
    std::memcpy(&joined, results, sizeof joined);
    return joined;
  }
}

// ln 2 in two parts; a small integer times the first is exact.
constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;

// y * 2^n, for a whole n of at most twice the greatest exponent.
FLOWSHIM_INLINE Vec scaled(Vec y, Vec n) {
#if defined(__AVX512F__)
  return _mm512_scalef_ps(y, n);
#else
  Ints power = (bits(n + 0x1.8p23f) & 0x7fffff) - 0x400000, half = power >> 1;  // 2^n itself may not be a float
  return y * from_bits((half + 127) << 23) * from_bits((power - half + 127) << 23);
#endif
}

FLOWSHIM_INLINE DVec scaled(DVec y, DVec n) {
#if defined(__AVX512F__)
  return _mm512_scalef_pd(y, n);
#else
  auto two_to = [](DVec power) INLINED { return from_bits(bits(power + (0x1p52 + 1023)) << 52); };
  DVec half = n * 0.5 + 0x1.8p52 - 0x1.8p52;
  return y * two_to(half) * two_to(n - half);
#endif
}

FLOWSHIM_INLINE Vec exp(Vec x) {
  // Lanes that underflow to zero are kept out of the arithmetic: on some CPUs it would be very slow.
  Ints vanishes = x < -103.98f;
  x = vanishes ? Vec{} : x;
  x = x > 89.f ? splat(89.f) : x;
  constexpr float kRounder = 0x1.8p23f;
  Vec n = x * 1.44269504f + kRounder - kRounder;
  Vec r = x - n * kLn2High - n * kLn2Low;  // |r| <= ln 2 / 2
  Vec y = polynomial(r, 0.00139505509f, 0.00836888514f, 0.041666206f, 0.166665182f, 0.5f, 1.f, 1.f);
  return vanishes ? Vec{} : scaled(y, n);
}

// Within 1e-5, and never under 2^-100: enough where the result is rounded to float16.
FLOWSHIM_INLINE Vec coarse_exp(Vec x) {
  Vec power = x * 1.44269504f;
  power = power < -100.f ? splat(-100.f) : power;
#if defined(__AVX512F__)
  Vec r = _mm512_reduce_ps(power, _MM_FROUND_TO_NEAREST_INT);
  return _mm512_scalef_ps(polynomial(r, 0.00958288182f, 0.0559064448f, 0.240240976f, 0.693124175f, 1.f), power - r);
#else
  power = power > 128.f ? splat(128.f) : power;
  Vec rounded = power + 0x1.8p23f, r = power - (rounded - 0x1.8p23f);
  return polynomial(r, 0.00958288182f, 0.0559064448f, 0.240240976f, 0.693124175f, 1.f) *
         from_bits(((bits(rounded) & 0x1ff) + 127 & 0xff) << 23);
#endif
}

FLOWSHIM_INLINE Vec expm1(Vec x) {
  Vec small =
      x + x * x * polynomial(x, 1.f / 362880, 1.f / 40320, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f);
  return x == 0 ? x : (abs(x) < 0.6f ? small : exp(x) - 1.f);
}

// finish(n, m, rest), where the logarithm of x is n * ln 2 + m + rest.
template <class F>
FLOWSHIM_INLINE Vec logarithm(Vec x, F finish) {
  Ints subnormal = x < 0x1p-126f;
  Ints pattern = bits(subnormal ? x * 0x1p23f : x) & INT32_MAX;
  Ints power = (pattern - 0x3f3504f3) >> 23;
  Vec m = from_bits(pattern - (power << 23)) - 1.f;  // 1 + m is in [sqrt(1/2), sqrt(2))
  Vec n = __builtin_convertvector(power + (subnormal & -23), Vec);
  Vec tail = polynomial(m, -0.0785955116f, 0.128816336f, -0.131287709f, 0.141811952f, -0.16624552f, 0.200022861f,
                        -0.250008106f, 0.333333164f, -0.5f);
  Vec y = finish(n, m, m * m * tail);
  y = x < kInfinity ? y : x;
  return x > 0 ? y : (x == 0 ? splat(-kInfinity) : splat(kNaN));
}

FLOWSHIM_INLINE Vec log(Vec x) {
  return logarithm(x, [](Vec n, Vec m, Vec rest) INLINED { return rest + n * kLn2Low + m + n * kLn2High; });
}

template <class V>
FLOWSHIM_INLINE V log1p(V x) {
  V rounded = 1.f + x, y = log(rounded);
  return rounded == 1.f ? x : (abs(y) < kInfinity ? y + (x - (rounded - 1.f)) / rounded : y);
}

// For x >= 0 and exponent != 0. The error grows with |exponent * log x|.
FLOWSHIM_INLINE Vec pow(Vec x, float exponent) { return exp(log(x) * exponent); }

template <class V>
FLOWSHIM_INLINE V sigmoid(V x) {
  return 1.f / (1.f + exp(-x));
}

FLOWSHIM_INLINE Vec tanh(Vec x) {
  Vec a = abs(x), s = x * x;
  Vec small = a + a * s * polynomial(s, -0.00571703259f, 0.0206505749f, -0.0537434928f, 0.133314908f, -0.333332837f);
  Vec large = 1.f - 2.f / (exp((a > 10.f ? splat(10.f) : a) * 2.f) + 1.f);
  return with_sign_of(a < 0.625f ? small : large, x);
}

FLOWSHIM_INLINE Vec erf(Vec x) {
  Vec a = abs(x);
  Vec small = a + a * polynomial(a * a, 7.88912002e-05f, -0.000802084163f, 0.00518953521f, -0.0268544443f, 0.112836003f,
                                 -0.37612626f, 0.128379166f);
  Vec log_erfc = polynomial(a > 4.f ? splat(4.f) : a, 0.000154241716f, -0.00263911299f, 0.0206313431f, -0.100643657f,
                            -0.640914917f, -1.12545991f, -0.000733453431f);  // on [1, 4]
  return with_sign_of(a < 1.f ? small : 1.f - exp(log_erfc), x);
}

// The standard normal distribution function, within 1e-7.
FLOWSHIM_INLINE Vec normal_cdf(Vec x) {
  Vec a = abs(x);
  Vec log_tail = polynomial(a, 4.1789649e-06f, -2.33462124e-05f, -0.000335718389f, 0.00518652331f, -0.0365694016f,
                            -0.3182455f, -0.79789108f, -0.693147063f);  // on [0, 5.7]
  Vec tail = exp(a > 5.7f ? splat(-kInfinity) : log_tail);
  return x > 0 ? 1.f - tail : tail;
}

FLOWSHIM_INLINE DVec normal_cdf(DVec x) { return 0.5 + 0.5 * erf(x * 0.70710678118654752); }

FLOWSHIM_INLINE void sine_and_cosine(Vec angle, Vec* sine, Vec* cosine) {
  if (any(abs(angle) > 1e6f)) {  // pi has too few digits here
    for (int i = 0; i < kLanes; ++i) (*sine)[i] = __builtin_sinf(angle[i]), (*cosine)[i] = __builtin_cosf(angle[i]);
    return;
  }
  Vec rounded = angle * 0.636619772f + 0x1.8p23f;
  Ints quadrant = bits(rounded);
  Doubles n = __builtin_convertvector(rounded - 0x1.8p23f, Doubles);
  Vec r = __builtin_convertvector(
      __builtin_convertvector(angle, Doubles) - n * 1.5707963267341256 - n * 6.077100506506192e-11, Vec);
  Vec s = r * r, odd = r * polynomial(s, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1.f);
  Vec even = polynomial(s, -1.f / 3628800, 1.f / 40320, -1.f / 720, 1.f / 24, -0.5f, 1.f);
  Vec first = (quadrant & 1) != 0 ? even : odd, second = (quadrant & 1) != 0 ? -odd : even;
  *sine = (quadrant & 2) != 0 ? -first : first;
  *cosine = (quadrant & 2) != 0 ? -second : second;
}

FLOWSHIM_INLINE Vec sin(Vec x) {
  Vec sine, cosine;
  sine_and_cosine(x, &sine, &cosine);
  return sine;
}

FLOWSHIM_INLINE Vec cos(Vec x) {
  Vec sine, cosine;
  sine_and_cosine(x, &sine, &cosine);
  return cosine;
}

FLOWSHIM_INLINE Vec tan(Vec x) {
  Vec sine, cosine;
  sine_and_cosine(x, &sine, &cosine);
  return sine / cosine;
}

}  // namespace flowshim::simd
