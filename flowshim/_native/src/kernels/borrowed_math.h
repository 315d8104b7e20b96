// Special functions that the kernels borrow. Whoever applies one of their formulas has filled the table in.
#pragma once

namespace flowshim::kernels {

#define FLOWSHIM_BORROWED(X) X(i0) X(i0e) X(i1) X(i1e) X(j0) X(j1) X(y0) X(y1) X(k0) X(k0e) X(k1) X(k1e) X(ndtri)
#define FLOWSHIM_BORROWED_PAIRS(X) X(gammainc) X(gammaincc)

// The last argument of each is Cython's, and is 0.
struct BorrowedMath {
#define FLOWSHIM_DECLARE(name) double (*name)(double, int);
  FLOWSHIM_BORROWED(FLOWSHIM_DECLARE)
#undef FLOWSHIM_DECLARE
#define FLOWSHIM_DECLARE(name) double (*name)(double, double, int);
  FLOWSHIM_BORROWED_PAIRS(FLOWSHIM_DECLARE)
#undef FLOWSHIM_DECLARE
};
extern BorrowedMath borrowed_math;

}  // namespace flowshim::kernels
