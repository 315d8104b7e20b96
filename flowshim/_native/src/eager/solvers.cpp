// Linear systems, inverses and determinants.
#include <cmath>

#include "matrices.h"

namespace flowshim {
namespace {

Tensor product(const Tensor& a, const Tensor& b) { return matmul(a, a.dtype == b.dtype ? b : converted(b, a.dtype)); }

// The right side that goes with `a`.
Tensor other_side(Call& call, int i, const Tensor& a, bool left = true) {
  Tensor b = matrices(call, i);
  Dims batch;
  call.require(!call.declined() && b.dtype == a.dtype && (left ? rows_in(b) : columns_in(b)) == rows_in(a) &&
               broadcast_shapes(batch_of(a), batch_of(b), &batch));
  return b;
}

// With the `info` of an op whose name ends in _ex.
template <bool kWithInfo>
Object answer(Call& call, const Tensor& y, const Tensor& a) {
  if (!kWithInfo) return call.result(y);
  Tensor info = filled(batch_of(a), 0, DType::kInt32);
  return call.named(call.results({&y, &info}));
}

template <bool kWithInfo>
Object solve(Call& call) {
  Tensor a = square_matrices(call, 0), given = call.tensor(1, a.dtype);
  if (call.declined()) return {};
  bool has_vectors = given.ndim() == 1 || given.shape == a.shape.without(a.ndim() - 1);
  Tensor b = has_vectors ? given.alias(with_unit(given, given.ndim())) : other_side(call, 1, a);
  if (call.declined() || rows_in(b) != rows_in(a)) return {};
  Lu lu(a);
  if (!lu.is_regular) return {};
  Tensor x = lu.solved(b);
  if (has_vectors) x = x.alias(without(x, x.ndim() - 1));
  Tensor y = x.ndim() > 1 ? column_major_result(x, a.dtype) : converted(x, a.dtype);
  if (call.is_tracked()) {
    call.record_kernel(
        "LinalgSolveBackward", Keeps::kOutput, {&y},
        [factors = Saved(lu.factors), pivots = Saved(lu.pivots), sides = b.shape, given = given.shape,
         has_vectors](Backward& pass) {
          auto as_matrices = [=](const Tensor& x) { return has_vectors ? x.alias(with_unit(x, x.ndim())) : x; };
          Lu lu(factors.get(), pivots.get());
          Tensor by_side = lu.solved(as_matrices(pass.grad()), true);
          if (pass.needs(0))
            pass.set(0, sum_to(product(scale(by_side, -1), turned(as_matrices(pass.output()))), lu.factors.shape));
          if (pass.needs(1)) pass.set(1, reshape(dense(sum_to(by_side, sides)), given));
        });
  }
  return answer<kWithInfo>(call, y, a);
}

template <bool kWithInfo>
Object inverse(Call& call) {
  Tensor a = square_matrices(call, 0);
  if (call.declined()) return {};
  Lu lu(a);
  if (!lu.is_regular) return {};
  Tensor y = column_major_result(lu.inverse(), a.dtype);
  if (call.is_tracked()) {
    call.record_kernel("LinalgInvBackward", Keeps::kOutput, {&y}, [](Backward& pass) {
      Tensor other = turned(pass.output());
      pass.set(0, scale(matmul(other, matmul(pass.grad(), other)), -1));
    });
  }
  return answer<kWithInfo>(call, y, a);
}

Object solve_triangular(Call& call) {
  bool upper = call.flag(2), left = call.flag(3), is_unit = call.flag(4);
  Tensor a = square_matrices(call, 0), b = other_side(call, 1, a, left);
  if (!call.require(call.has(2))) return {};
  Tensor y = column_major_result(solved_by_triangle(a, b, upper, left, is_unit), a.dtype);
  if (call.is_tracked()) {
    call.record_kernel(
        "TriangularSolveBackward", Keeps::kOutput, {&y}, [=, saved = Saved(a), sides = b.shape](Backward& pass) {
          Tensor a = saved.get(),
                 by_side = converted(solved_by_triangle(turned(a), pass.grad(), !upper, left, is_unit), a.dtype);
          if (pass.needs(1)) pass.set(1, sum_to(by_side, sides));
          if (!pass.needs(0)) return;
          Tensor x = turned(pass.output()),
                 slope = scale(sum_to(left ? matmul(by_side, x) : matmul(x, by_side), a.shape), -1);
          keep_triangle(slope, upper, !is_unit);
          pass.set(0, slope);
        });
  }
  return call.result(y);
}

Tensor solved_by_cholesky(const Tensor& factor, const Array& b, bool upper) {
  Tensor lower = upper ? turned(factor) : factor;
  return solved_by_triangle(turned(lower), solved_by_triangle(lower, b, false, true), true, true);
}

// The gradient of the factor, from minus that of the matrix.
Tensor through_cholesky(const Tensor& slope, const Tensor& factor, bool upper) {
  Tensor both = scale(converted(add(slope, turned(slope)), factor.dtype), -1);
  return sum_to(upper ? matmul(factor, both) : matmul(both, factor), factor.shape);
}

Object cholesky_solve(Call& call) {
  Tensor factor = square_matrices(call, 1), b = other_side(call, 0, factor);
  bool upper = call.flag(2);
  if (call.declined()) return {};
  Tensor y = column_major_result(solved_by_cholesky(factor, b, upper), b.dtype);
  if (call.is_tracked()) {
    call.record_kernel("CholeskySolveBackward", Keeps::kOutput, {&y},
                       [saved = Saved(factor), sides = b.shape, upper](Backward& pass) {
                         Tensor factor = saved.get(), by_side = solved_by_cholesky(factor, pass.grad(), upper);
                         if (pass.needs(0)) pass.set(0, dense(sum_to(by_side, sides)));
                         if (pass.needs(1))
                           pass.set(1, through_cholesky(product(by_side, turned(pass.output())), factor, upper));
                       });
  }
  return call.result(y);
}

Object cholesky_inverse(Call& call) {
  Tensor factor = square_matrices(call, 0);
  bool upper = call.flag(1);
  if (call.declined()) return {};
  Tensor x = solved_by_cholesky(factor, identities({rows_in(factor), rows_in(factor)}, factor.dtype), upper);
  if (!is_finite(x)) return {};
  Tensor y = column_major_result(x, factor.dtype);
  if (call.is_tracked()) {
    call.record_kernel("CholeskyInverseBackward", Keeps::kOutput, {&y}, [saved = Saved(factor), upper](Backward& pass) {
      Tensor x = pass.output();
      pass.set(0, through_cholesky(matmul(x, matmul(pass.grad(), x)), saved.get(), upper));
    });
  }
  return call.result(y);
}

Object lu_solve(Call& call) {
  bool left = !call.object(3) || call.flag(3), adjoint = call.flag(4);
  Tensor factors = square_matrices(call, 0), pivots = call.tensor(1, DType::kInt32),
         b = other_side(call, 2, factors, left);
  if (!call.require(!call.is_tracked()) || pivots.shape != factors.shape.without(factors.ndim() - 1)) return {};
  if (!kernels::all_within(converted(pivots, DType::kInt64).as<int64_t>(), pivots.numel(), 1, rows_in(factors) + 1))
    return {};
  Lu lu(by_columns(factors, precision_for(factors)), dense(pivots));
  if (left) return call.result(column_major_result(lu.solved(b, adjoint), b.dtype));
  Tensor x = turned(lu.solved(turned(b), !adjoint));
  return call.result(copy_into(laid_out_as(x.shape, contiguous_strides(x.shape), b.dtype), x));
}

enum class Determinant { kValue, kLogarithm, kSignAndLogarithm };

template <Determinant kKind>
Object determinant(Call& call) {
  Tensor a = square_matrices(call, 0);
  if (call.declined()) return {};
  Lu lu(a);
  if (!lu.is_regular) return {};
  int64_t n = rows_in(a);
  Tensor signs = Tensor::empty(batch_of(a), DType::kFloat64), values = Tensor::empty(signs.shape, DType::kFloat64);
  for (int64_t i = 0, count = signs.numel(); i < count; ++i) {
    double fraction = 1;
    int64_t exponent = 0;
    for (int64_t k = 0, at = i * n * n; k < n; ++k, at += n + 1) {
      double entry = lu.factors.dtype == DType::kFloat32 ? lu.factors.floats()[at] : lu.factors.as<double>()[at];
      int shift = 0;
      fraction = std::frexp(fraction * (lu.pivots.as<int32_t>()[i * n + k] == k + 1 ? entry : -entry), &shift),
      exponent += shift;
    }
    if (!std::isfinite(fraction) || fraction == 0) return {};
    signs.as<double>()[i] = fraction < 0 ? -1 : 1;
    values.as<double>()[i] = kKind == Determinant::kValue ? std::ldexp(fraction, exponent)
                             : kKind == Determinant::kLogarithm && fraction < 0
                                 ? NAN
                                 : std::log(2 * std::abs(fraction)) + (exponent - 1) * M_LN2;
  }
  Tensor y = converted(values, a.dtype), sign = converted(signs, a.dtype);
  Tensor* outputs[] = {&sign, &y};
  constexpr bool kHasSign = kKind == Determinant::kSignAndLogarithm;
  if (call.is_tracked()) {
    call.record_kernel(
        "LinalgDetBackward", Keeps::kInputs, {outputs + !kHasSign, 1u + kHasSign},
        [factors = Saved(lu.factors), pivots = Saved(lu.pivots), values = clone(values)](Backward& pass) {
          Tensor grad = converted(pass.grad(kHasSign), DType::kFloat64);
          if (kKind == Determinant::kValue) grad = multiply(grad, values);
          if (kKind == Determinant::kLogarithm)
            grad = masked(grad, evaluate(FORMULA("isnan"), values.dtype, {values}), false);
          pass.set(0,
                   multiply(turned(Lu(factors.get(), pivots.get()).inverse()), reshape(grad, grad.shape + Dims{1, 1})));
        });
  }
  return kHasSign ? call.named(call.results({&sign, &y})) : call.result(y);
}

const Entries entries{
    {"linalg.solve", "A B", solve<false>},
    {"linalg.solve_ex", "A B check_errors", solve<true>},
    {"linalg.inv", "A", inverse<false>},
    {"linalg.inv_ex", "A check_errors", inverse<true>},
    {"linalg.solve_triangular", "A B upper left unitriangular", solve_triangular},
    {"cholesky_solve", "input input2 upper", cholesky_solve},
    {"cholesky_inverse", "input upper", cholesky_inverse},
    {"linalg.lu_solve", "LU pivots B left adjoint", lu_solve},
    {"lu_solve", "LU_data LU_pivots input", lu_solve},
    {"linalg.det", "A", determinant<Determinant::kValue>},
    {"linalg.slogdet", "A", determinant<Determinant::kSignAndLogarithm>},
    {"logdet", "input", determinant<Determinant::kLogarithm>},
};

}  // namespace
}  // namespace flowshim
