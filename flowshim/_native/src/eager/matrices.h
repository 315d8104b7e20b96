// Batches of matrices as LAPACK takes them, outside autograd. Where a routine fails, the entry declines: Python tries
// again in float64, and raises PyTorch's error.
#pragma once

#include "ops.h"
#include "scipy.h"

namespace flowshim {

inline int64_t rows_in(const Array& x) { return x.shape[x.ndim() - 2]; }
inline int64_t columns_in(const Array& x) { return x.shape.back(); }
inline Dims batch_of(const Array& x) { return x.shape.slice(0, x.ndim() - 2); }
inline Tensor turned(const Tensor& x) { return x.alias(x.transposed(x.ndim() - 2, x.ndim() - 1)); }

Tensor matrices(Call& call, int i);  // of float32 or float64
Tensor square_matrices(Call& call, int i);
// Small matrices are factored in float64, which takes no longer.
DType precision_for(const Array& x);

Tensor empty_by_columns(const Dims& shape, DType dtype);
Tensor by_columns(const Array& x, DType dtype, const Dims& batch);  // a copy, broadcast to that batch
inline Tensor by_columns(const Array& x, DType dtype) { return by_columns(x, dtype, batch_of(x)); }
Tensor column_major_result(const Tensor& x, DType dtype);
Tensor identities(const Dims& shape, DType dtype);
void keep_triangle(const Array& x, bool upper, bool with_diagonal = true);  // and zero the rest

// Where the part of `x` begins that belongs to matrix `i` of a batch. Its last `rank` dimensions are not the batch's.
void* part_for(const Array& x, int rank, const Dims& batch, int64_t i);

// Calls f(at, info) for each matrix of the batch, where at(x) is the same one of `x`. False if any info was not 0.
template <class F>
bool for_each_matrix(const Array& like, F f) {
  Dims batch = batch_of(like);
  LongWork work(like.numel() * std::min(rows_in(like), columns_in(like)) / 8);
  for (int64_t i = 0, count = batch.product(); i < count; ++i) {
    int info = 0;
    f([&](const Array& x, int rank = 2) { return part_for(x, rank, batch, i); }, &info);
    if (info != 0) return false;
  }
  return true;
}

struct Lu {
  Tensor factors, pivots;
  bool is_regular;

  explicit Lu(const Tensor& a);
  Lu(Tensor factors, Tensor pivots) : factors(factors), pivots(pivots), is_regular(true) {}
  Tensor solved(const Array& b, bool transposed = false) const;  // the batches broadcast
  Tensor inverse() const;
};

// Of a x = b, or of x a = b if not `left`.
Tensor solved_by_triangle(const Array& a, const Array& b, bool upper, bool left, bool is_unit = false);

}  // namespace flowshim
