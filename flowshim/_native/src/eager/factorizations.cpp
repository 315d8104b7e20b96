// Matrix factorizations. For those that decline a gradient, factorizations.py adds it to the values from here.
#include <numeric>

#include "matrices.h"

namespace flowshim {
namespace {

constexpr int64_t kBlock = 64;  // LAPACK's workspaces hold blocks of up to this many columns

Object named_results(Call& call, std::initializer_list<const Tensor*> results) {
  return call.named(call.results(results));
}

template <bool kWithInfo>
Object cholesky(Call& call) {
  Tensor a = square_matrices(call, 0);
  bool upper = call.flag(1);
  if (call.declined()) return {};
  Tensor factor = by_columns(upper ? turned(a) : a, precision_for(a));
  Routine routine = LAPACK("potrf", factor.dtype);
  if (!for_each_matrix(a, [&](auto at, int* info) { routine("L", rows_in(a), at(factor), rows_in(a), info); }))
    return {};
  keep_triangle(factor, false);
  if (!is_finite(factor)) return {};
  Tensor y = column_major_result(upper ? turned(factor) : factor, a.dtype);
  if (call.is_tracked()) {
    call.record_kernel("LinalgCholeskyBackward", Keeps::kOutput, {&y}, [upper](Backward& pass) {
      Tensor lower = upper ? turned(pass.output()) : pass.output(),
             grad = clone(upper ? turned(pass.grad()) : pass.grad());
      keep_triangle(grad, false);
      Tensor inner = scale(matmul(turned(lower), grad), 0.5), below = clone(inner);
      keep_triangle(inner, false), keep_triangle(below, false, false);
      Tensor half_way = solved_by_triangle(turned(lower), add(inner, turned(below)), true, true);
      pass.set(0, turned(solved_by_triangle(lower, half_way, false, false)));  // it is symmetric
    });
  }
  if (!kWithInfo) return call.result(y);
  Tensor info = filled(batch_of(a), 0, DType::kInt32);
  return named_results(call, {&y, &info});
}

Tensor plain_matrices(Call& call) {
  Tensor a = matrices(call, 0);
  call.require(!call.is_tracked());
  return a;
}

template <bool kWithInfo>
Object lu_factor(Call& call) {
  Tensor a = plain_matrices(call);
  if (call.declined()) return {};
  Lu lu(a);
  if (!lu.is_regular) return {};
  Tensor factors = column_major_result(lu.factors, a.dtype),
         info = kWithInfo ? filled(batch_of(a), 0, DType::kInt32) : Tensor();
  return kWithInfo ? named_results(call, {&factors, &lu.pivots, &info}) : named_results(call, {&factors, &lu.pivots});
}

Object unpacked(Call& call, const Tensor& factors, const Tensor& pivots, DType dtype) {
  int last = factors.ndim() - 1;
  int64_t rows = rows_in(factors), rank = pivots.shape.back();
  Tensor permutation = filled(batch_of(factors) + Dims{rows, rows}, 0, DType::kUInt8);
  List<int64_t> order(rows);
  for (int64_t i = 0; i < pivots.numel() / rank; ++i) {
    std::iota(order.begin(), order.end(), 0);
    for (int64_t k = 0; k < rank; ++k) {
      int64_t other = pivots.as<int32_t>()[i * rank + k];
      if (other < 1 || other > rows) return {};
      std::swap(order[k], order[other - 1]);
    }
    for (int64_t k = 0; k < rows; ++k) permutation.as<uint8_t>()[(i * rows + order[k]) * rows + k] = 1;
  }
  auto part = [&](int dim) {
    return copy_into(Tensor::empty(factors.shape.with(dim, rank), dtype), factors.alias(factors.sliced(dim, 0, rank)));
  };
  Tensor lower = part(last), upper = part(last - 1);
  keep_triangle(lower, false), keep_triangle(upper, true);
  kernels::fill(Array(lower.data, dtype, {lower.numel() / (rows * rank), rank}, {rows * rank, rank + 1}), 1);
  permutation = converted(permutation, dtype);
  return named_results(call, {&permutation, &lower, &upper});
}

Object lu(Call& call) {
  Tensor a = plain_matrices(call);
  if (call.declined()) return {};
  Lu lu(a);
  return lu.is_regular ? unpacked(call, lu.factors, lu.pivots, a.dtype) : Object();
}

Object lu_unpack(Call& call) {
  Tensor factors = plain_matrices(call), pivots = call.tensor(1, DType::kInt32);
  if (call.declined() || pivots.shape != batch_of(factors) + Dims{std::min(rows_in(factors), columns_in(factors))})
    return {};
  return unpacked(call, factors, dense(pivots), factors.dtype);
}

// The gradient of u diag(values) v by the values alone.
void record_spectrum(Call& call, const char* name, Tensor& values, const Tensor& u, const Tensor& v) {
  call.record_kernel(name, Keeps::kInputs, {&values}, [u = Saved(u), v = Saved(v)](Backward& pass) {
    Tensor left = u.get(), grad = converted(pass.grad(), left.dtype);
    pass.set(0, matmul(multiply(left, grad.alias(with_unit(grad, grad.ndim() - 1))), v.get()));
  });
}

template <bool kWithVectors>
Object eigh(Call& call) {
  Tensor a = square_matrices(call, 0);
  bool upper = call.is_text(1, "U"), needs_vectors = kWithVectors || call.is_tracked();
  if (!call.require((upper || call.is_text(1, "L")) && !(kWithVectors && call.is_tracked())) || !is_finite(a))
    return {};
  int64_t n = rows_in(a), room = 1 + (6 + kBlock) * n + 2 * n * n * needs_vectors;
  Tensor vectors = by_columns(a, precision_for(a)), values = Tensor::empty(batch_of(a) + Dims{n}, vectors.dtype);
  Scratch<double> work(room);
  Scratch<int> counts(3 + 5 * n);
  Routine routine = LAPACK("syevd", vectors.dtype);
  bool went_well = for_each_matrix(a, [&](auto at, int* info) {
    routine(needs_vectors ? "V" : "N", upper ? "U" : "L", n, at(vectors), n, at(values, 1), work.get(), room,
            counts.get(), 3 + 5 * n, info);
  });
  if (!went_well) return {};
  values = converted(values, a.dtype);
  if (call.is_tracked()) record_spectrum(call, "LinalgEighBackward", values, vectors, turned(vectors));
  if (!kWithVectors) return call.result(values);
  vectors = column_major_result(vectors, a.dtype);
  return named_results(call, {&values, &vectors});
}

template <bool kWithVectors>
Object svd(Call& call) {
  Tensor a = matrices(call, 0);
  bool is_full = kWithVectors && call.flag(1), needs_vectors = kWithVectors || call.is_tracked();
  if (!call.require(!(kWithVectors && call.is_tracked())) || !is_finite(a)) return {};
  int64_t m = rows_in(a), n = columns_in(a), rank = std::min(m, n), kept = is_full ? n : rank;
  if (is_full && ((m < n && n < std::min<int64_t>(2 * m, 32)) || std::max(m, n) > 1 << 14))
    return {};  // see _null_space
  Tensor copy = by_columns(a, precision_for(a)), values = Tensor::empty(batch_of(a) + Dims{rank}, copy.dtype);
  Tensor u = needs_vectors ? empty_by_columns(batch_of(a) + Dims{m, is_full ? m : rank}, copy.dtype) : copy;
  Tensor v = needs_vectors ? empty_by_columns(batch_of(a) + Dims{kept, n}, copy.dtype) : copy;
  int64_t room = 4 * rank * rank * needs_vectors + 10 * rank + std::min(rank + 1, kBlock) * (m + n);
  if (room > INT32_MAX) return {};
  Scratch<double> work(room);
  Scratch<int> counts(8 * rank);
  Routine routine = LAPACK("gesdd", copy.dtype);
  bool went_well = for_each_matrix(a, [&](auto at, int* info) {
    routine(is_full         ? "A"
            : needs_vectors ? "S"
                            : "N",
            m, n, at(copy), m, at(values, 1), at(u), m, at(v), kept, work.get(), room, counts.get(), info);
  });
  if (!went_well) return {};
  values = converted(values, a.dtype);
  if (call.is_tracked()) record_spectrum(call, "LinalgSvdBackward", values, u, v);
  if (!kWithVectors) return call.result(values);
  u = column_major_result(u, a.dtype), v = column_major_result(v, a.dtype);
  return named_results(call, {&u, &values, &v});
}

struct Reflectors {
  Tensor vectors, factors;

  static Reflectors of(const Tensor& a) {
    int64_t m = rows_in(a), n = columns_in(a);
    Tensor vectors = by_columns(a, precision_for(a)),
           factors = Tensor::empty(batch_of(a) + Dims{std::min(m, n)}, vectors.dtype);
    int64_t room = n * std::min(m, kBlock);
    Scratch<double> work(room);
    Routine routine = LAPACK("geqrf", vectors.dtype);
    for_each_matrix(a,
                    [&](auto at, int* info) { routine(m, n, at(vectors), m, at(factors, 1), work.get(), room, info); });
    return {vectors, factors};
  }

  // The first columns of their product.
  Tensor product(int64_t columns) const {
    int last = vectors.ndim() - 1;
    int64_t m = rows_in(vectors), count = factors.shape.back(), room = columns * std::min(m, kBlock);
    Tensor q = empty_by_columns(vectors.shape.with(last, columns), vectors.dtype);
    kernels::copy(q.sliced(last, 0, count), vectors.sliced(last, 0, count));
    Scratch<double> work(room);
    Routine routine = LAPACK("orgqr", q.dtype);
    for_each_matrix(
        q, [&](auto at, int* info) { routine(m, columns, count, at(q), m, at(factors, 1), work.get(), room, info); });
    return q;
  }
};

Object geqrf(Call& call) {
  Tensor a = plain_matrices(call);
  if (call.declined()) return {};
  Reflectors found = Reflectors::of(a);
  Tensor vectors = column_major_result(found.vectors, a.dtype), factors = converted(found.factors, a.dtype);
  return named_results(call, {&vectors, &factors});
}

Object qr(Call& call) {
  Tensor a = plain_matrices(call);
  bool is_complete = call.is_text(1, "complete");
  if (!call.require(is_complete || call.is_text(1, "reduced")) || (is_complete && rows_in(a) > 1 << 14)) return {};
  Reflectors found = Reflectors::of(a);
  int64_t rank = is_complete ? rows_in(a) : found.factors.shape.back();
  Tensor q = column_major_result(found.product(rank), a.dtype);
  Tensor r = column_major_result(found.vectors.alias(found.vectors.sliced(a.ndim() - 2, 0, rank)), a.dtype);
  keep_triangle(r, true);
  return named_results(call, {&q, &r});
}

Object householder_product(Call& call) {
  Tensor a = matrices(call, 0), factors = call.tensor(1, a.dtype);
  if (!call.require(!call.is_tracked() && factors.ndim() == a.ndim() - 1) ||
      factors.shape.without(a.ndim() - 2) != batch_of(a))
    return {};
  if (rows_in(a) < columns_in(a) || columns_in(a) < factors.shape.back()) return {};
  DType dtype = precision_for(a);
  return call.result(
      column_major_result(Reflectors{by_columns(a, dtype), converted(factors, dtype)}.product(columns_in(a)), a.dtype));
}

const Entries entries{
    {"linalg.cholesky", "input upper", cholesky<false>},
    {"linalg.cholesky_ex", "input upper check_errors", cholesky<true>},
    {"linalg.lu_factor", "A", lu_factor<false>},
    {"linalg.lu_factor_ex", "A check_errors", lu_factor<true>},
    {"linalg.lu", "A", lu},
    {"lu_unpack", "LU_data LU_pivots", lu_unpack},
    {"linalg.eigh", "input UPLO", eigh<true>},
    {"linalg.eigvalsh", "input UPLO", eigh<false>},
    {"linalg.svd", "A full_matrices", svd<true>},
    {"linalg.svdvals", "A", svd<false>},
    {"linalg.qr", "A mode", qr},
    {"geqrf", "input", geqrf},
    {"linalg.householder_product", "input tau", householder_product},
};

}  // namespace
}  // namespace flowshim
