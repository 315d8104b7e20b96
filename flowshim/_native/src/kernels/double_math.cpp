// The elementary functions of vector_math.h in double precision. They are too long to be worth inlining.
#include "special_math.h"

namespace flowshim::simd {
namespace {

constexpr double kLn2Top = 6.93147180369123816490e-01, kLn2Rest = 1.90821492927058770002e-10;
constexpr double kRounder = 0x1.8p52;

struct InverseFactorials {
  double of[24] = {1};
  constexpr InverseFactorials() {
    long double product = 1;
    for (int n = 1; n < 24; ++n) of[n] = 1 / (product *= n);
  }
};
constexpr InverseFactorials kInverse;

FLOWSHIM_INLINE void sine_and_cosine(DVec angle, DVec* sine, DVec* cosine) {
  if (any(abs(angle) > 1e5)) {  // pi has too few digits here
    *sine = lanewise([](double x) { return __builtin_sin(x); }, angle);
    *cosine = lanewise([](double x) { return __builtin_cos(x); }, angle);
    return;
  }
  DVec rounded = angle * 0.63661977236758134 + kRounder, n = rounded - kRounder;
  DVec r = angle - n * 1.57079632673412561417 - n * 6.07710050630396597660e-11 - n * 2.02226624879595063154e-21;
  DVec s = -r * r;
  DVec odd = r == 0 ? r : r + r * s * series<8>(s, [](int k) { return kInverse.of[2 * k + 3]; });
  DVec even = series<10>(s, [](int k) { return kInverse.of[2 * k]; });
  Longs quadrant = bits(rounded);
  DVec first = (quadrant & 1) != 0 ? even : odd, second = (quadrant & 1) != 0 ? -odd : even;
  *sine = (quadrant & 2) != 0 ? -first : first;
  *cosine = (quadrant & 2) != 0 ? -second : second;
}

}  // namespace

DVec exp(DVec x) {
  Longs vanishes = x < -745.2;
  x = vanishes ? DVec{} : x;
  x = x > 710 ? like(x, 710) : x;
  DVec n = x * 1.4426950408889634 + kRounder - kRounder, r = x - n * kLn2Top - n * kLn2Rest;
  DVec s = r * r;  // two chains, which overlap in time
  DVec rest = series<6>(s, [](int k) { return kInverse.of[2 * k + 2]; }) +
              r * series<6>(s, [](int k) { return kInverse.of[2 * k + 3]; });
  return vanishes ? DVec{} : scaled(1 + (r + s * rest), n);
}

DVec expm1(DVec x) {
  DVec small = x + x * x * series<15>(x, [](int k) { return kInverse.of[k + 2]; });
  return x == 0 ? x : (abs(x) < 0.6 ? small : exp(x) - 1);
}

DVec log(DVec x) {
  Longs subnormal = x < 0x1p-1022;
  Longs pattern = bits(subnormal ? x * 0x1p52 : x) & INT64_MAX;
  Longs power = (pattern - 0x3fe6a09e667f3bcd) >> 52;
  DVec m = from_bits(pattern - (power << 52)) - 1;  // 1 + m is in [sqrt(1/2), sqrt(2))
  DVec n = from_bits(power + (subnormal & -52) + bits(like(x, kRounder))) - kRounder;
  DVec t = m / (2 + m), half_square = 0.5 * m * m;
  DVec rest = t * t * series<10>(t * t, [](int k) { return 2. / (2 * k + 3); });
  DVec y = n * kLn2Top + (m - (half_square - (t * (half_square + rest) + n * kLn2Rest)));
  y = x < kInfinity ? y : x;
  return x > 0 ? y : (x == 0 ? like(x, -kInfinity) : like(x, kNaN));
}

DVec tanh(DVec x) {
  DVec grown = expm1(2 * (abs(x) > 20 ? like(x, 20) : abs(x)));
  return with_sign_of(abs(grown / (grown + 2)), x);
}

DVec erf(DVec x) {
  DVec small = x * series<13>(-x * x, [](int k) { return 1.1283791670955126 * kInverse.of[k] / (2 * k + 1); });
  return abs(x) < 0.5 ? small : with_sign_of(abs(1 - erfc(abs(x))), x);
}

DVec sin(DVec x) {
  DVec sine, cosine;
  sine_and_cosine(x, &sine, &cosine);
  return sine;
}

DVec cos(DVec x) {
  DVec sine, cosine;
  sine_and_cosine(x, &sine, &cosine);
  return cosine;
}

DVec tan(DVec x) {
  DVec sine, cosine;
  sine_and_cosine(x, &sine, &cosine);
  return sine / cosine;
}

}  // namespace flowshim::simd
