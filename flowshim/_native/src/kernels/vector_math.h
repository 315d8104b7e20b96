// Elementary functions on vectors, within 3 units in the last place, with IEEE results for NaN, infinities and
// subnormals. The polynomials are minimax fits on the ranges named.
#pragma once

#include "simd.h"

namespace flowshim::simd {

// Coefficients run from the highest power down.
template <class... Lower>
FLOWSHIM_INLINE Vec polynomial(Vec x, float highest, Lower... lower) {
  Vec result = splat(highest);
  ((result = result * x + lower), ...);
  return result;
}

// ln 2 in two parts; a small integer times the first is exact.
constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;

FLOWSHIM_INLINE Vec exp(Vec x) {
  // Lanes that underflow to zero are kept out of the arithmetic: on some CPUs it would be very slow.
  Ints vanishes = x < -103.98f;
  x = vanishes ? Vec{} : x;
  x = x > 89.f ? splat(89.f) : x;
  constexpr float kRounder = 0x1.8p23f;
  Vec rounded = x * 1.44269504f + kRounder;
  Vec n = rounded - kRounder;
  Vec r = x - n * kLn2High - n * kLn2Low;  // |r| <= ln 2 / 2
  Vec y = polynomial(r, 0.00139505509f, 0.00836888514f, 0.041666206f, 0.166665182f, 0.5f, 1.f, 1.f);
#if defined(__AVX512F__)
  y = _mm512_scalef_ps(y, n);
#else
  Ints power = (bits(rounded) & 0x7fffff) - 0x400000, half = power >> 1;  // 2^n itself may not be a float
  y = y * from_bits((half + 127) << 23) * from_bits((power - half + 127) << 23);
#endif
  return vanishes ? Vec{} : y;
}

FLOWSHIM_INLINE Vec log(Vec x) {
  Ints subnormal = x < 0x1p-126f;
  Ints pattern = bits(subnormal ? x * 0x1p23f : x) & INT32_MAX;
  Ints power = (pattern - 0x3f3504f3) >> 23;
  Vec m = from_bits(pattern - (power << 23)) - 1.f;  // 1 + m is in [sqrt(1/2), sqrt(2))
  Vec n = __builtin_convertvector(power + (subnormal & -23), Vec);
  Vec tail = polynomial(m, -0.0785955116f, 0.128816336f, -0.131287709f, 0.141811952f, -0.16624552f, 0.200022861f,
                        -0.250008106f, 0.333333164f, -0.5f);
  Vec y = m * m * tail + n * kLn2Low + m + n * kLn2High;
  y = x < kInfinity ? y : x;
  return x > 0 ? y : (x == 0 ? splat(-kInfinity) : splat(kNaN));
}

// For x >= 0 and exponent != 0. The error grows with |exponent * log x|.
FLOWSHIM_INLINE Vec pow(Vec x, float exponent) { return exp(log(x) * exponent); }

FLOWSHIM_INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + exp(-x)); }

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

}  // namespace flowshim::simd
