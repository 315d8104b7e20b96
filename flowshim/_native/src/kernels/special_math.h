// The rarer functions on vectors. The templates are for Vec and DVec, and special_math.cpp has their code.
#pragma once

#include "vector_math.h"

namespace flowshim::simd {

#define FLOWSHIM_SPECIAL_FUNCTIONS(X)                                                                            \
  X(exp2)                                                                                                        \
  X(log2) X(log10) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(asinh) X(acosh) X(atanh) X(erfc) X(erfcx) X(erfinv) \
      X(lgamma) X(digamma) X(trigamma)
#define FLOWSHIM_SPECIAL_PAIRS(X) X(pow) X(atan2) X(fmod) X(hypot)

#define FLOWSHIM_DECLARE(name) \
  template <class V>           \
  V name(V x);
FLOWSHIM_SPECIAL_FUNCTIONS(FLOWSHIM_DECLARE)
#undef FLOWSHIM_DECLARE

#define FLOWSHIM_DECLARE(name) \
  template <class V>           \
  V name(V a, V b);
FLOWSHIM_SPECIAL_PAIRS(FLOWSHIM_DECLARE)
#undef FLOWSHIM_DECLARE

}  // namespace flowshim::simd
