// Bessel functions and their like, a lane at a time.
#include <cmath>

#include "borrowed_math.h"
#include "formulas.h"

namespace flowshim::kernels {

BorrowedMath borrowed_math;

namespace {

using namespace simd;

#define FLOWSHIM_DEFINE(name)                                                           \
  template <class... V>                                                                 \
  __attribute__((noinline)) auto name(V... x) {                                         \
    return lanewise([](auto... each) { return borrowed_math.name(each..., 0); }, x...); \
  }
namespace of {
FLOWSHIM_BORROWED(FLOWSHIM_DEFINE)
FLOWSHIM_BORROWED_PAIRS(FLOWSHIM_DEFINE)
}  // namespace of

template <class F>
Formula slow(const char* name, F f) {
  return formula(name, f, 4 * kVeryCostly);
}

// Of a function of order 1, from that of order 0.
template <class V>
V slope_of_first(V x, V zeroth, V first) {
  return x == 0 ? like(x, 0.5) : zeroth - first / x;
}

#define FLOWSHIM_FORMULA(name) slow(#name, [](auto x) { return of::name(x); }),

const Formulas formulas{
    FLOWSHIM_BORROWED(FLOWSHIM_FORMULA) slow("gammainc", [](auto a, auto x) { return of::gammainc(a, x); }),
    slow("gammaincc", [](auto a, auto x) { return of::gammaincc(a, x); }),
    slow("i0'", [](auto g, auto x) { return g * of::i1(x); }),
    slow("i0e'", [](auto g, auto x, auto y) { return g * (of::i1e(x) - sign(x) * y); }),
    slow("i1'", [](auto g, auto x, auto y) { return g * slope_of_first(x, of::i0(x), y); }),
    slow("i1e'", [](auto g, auto x, auto y) { return g * slope_of_first(x, of::i0e(x) - sign(x) * y, y); }),
    costly("ndtri'", [](auto g, auto y) { return g * like(y, 2.5066282746310002) * exp(y * y / 2); }),
};

}  // namespace
}  // namespace flowshim::kernels
