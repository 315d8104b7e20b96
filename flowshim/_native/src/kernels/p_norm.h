// The four kinds of p-norm. Each has the term that one element adds, how terms combine, the root that ends the sum,
// and the slope of the norm at an element, given the norm's reciprocal (0 for a norm of 0).
#pragma once

#include "vector_math.h"

namespace flowshim::simd {

struct Summed {
  static constexpr bool kIsMaximum = false;
  static FLOWSHIM_INLINE Vec combine(Vec a, Vec b) { return a + b; }
};

struct OneNorm : Summed {
  FLOWSHIM_INLINE Vec term(Vec x) const { return abs(x); }
  FLOWSHIM_INLINE Vec root(Vec total) const { return total; }
  FLOWSHIM_INLINE Vec slope(Vec x, Vec, Vec) const { return x == 0 ? Vec{} : with_sign_of(splat(1), x); }
};

struct TwoNorm : Summed {
  FLOWSHIM_INLINE Vec term(Vec x) const { return x * x; }
  FLOWSHIM_INLINE Vec root(Vec total) const { return sqrt(total); }
  FLOWSHIM_INLINE Vec slope(Vec x, Vec, Vec reciprocal) const { return x * reciprocal; }
};

struct MaxNorm {
  static constexpr bool kIsMaximum = true;
  static FLOWSHIM_INLINE Vec combine(Vec a, Vec b) { return maximum(a, b); }
  FLOWSHIM_INLINE Vec term(Vec x) const { return abs(x); }
  FLOWSHIM_INLINE Vec root(Vec total) const { return total; }
  FLOWSHIM_INLINE Vec slope(Vec x, Vec norm, Vec) const { return abs(x) == norm ? sign(x) : Vec{}; }
};

struct AnyNorm : Summed {
  float p;
  // One copy of the long formula, instead of one in each loop.
  static __attribute__((noinline)) Vec raise(Vec x, float exponent) {
    if (exponent == 2) return x * x;
    if (exponent == 3) return x * x * x;
    return pow(x, exponent);
  }
  Vec term(Vec x) const { return raise(abs(x), p); }
  Vec root(Vec total) const { return raise(total, 1 / p); }
  Vec slope(Vec x, Vec, Vec reciprocal) const {
    Vec ratio = abs(x) * reciprocal;
    return ratio == 0 ? Vec{} : with_sign_of(raise(ratio, p - 1), x);
  }
};

FLOWSHIM_INLINE Vec reciprocal_or_zero(Vec norm) { return norm == 0 ? Vec{} : 1.f / norm; }

template <class F>
void with_norm(float p, F&& f) {
  if (p == 1) return f(OneNorm{});
  if (p == 2) return f(TwoNorm{});
  if (p == kInfinity) return f(MaxNorm{});
  f(AnyNorm{{}, p});
}

}  // namespace flowshim::simd
