#include "matrices.h"

namespace flowshim {

Tensor matrices(Call& call, int i) {
  Tensor x = call.reals(i);
  // LAPACK counts in 32 bits, its workspaces too.
  call.require(!is_half(x.dtype) && x.ndim() >= 2 && rows_in(x) * columns_in(x) < 1 << 27 && x.numel() < 1 << 30);
  return x;
}

Tensor square_matrices(Call& call, int i) {
  Tensor x = matrices(call, i);
  call.require(!call.declined() && rows_in(x) == columns_in(x));
  return x;
}

DType precision_for(const Array& x) { return std::min(rows_in(x), columns_in(x)) <= 64 ? DType::kFloat64 : x.dtype; }

namespace {

Dims strides_by_columns(const Dims& shape) {
  Dims strides = contiguous_strides(shape);
  strides.back() = shape[shape.size() - 2], strides[shape.size() - 2] = 1;
  return strides;
}

Dims common_batch(const Array& a, const Array& b) {
  Dims batch;
  broadcast_shapes(batch_of(a), batch_of(b), &batch);
  return batch;
}

}  // namespace

Tensor empty_by_columns(const Dims& shape, DType dtype) {
  return Tensor::empty(shape, strides_by_columns(shape), dtype);
}

Tensor by_columns(const Array& x, DType dtype, const Dims& batch) {
  Tensor y = empty_by_columns(batch + Dims{rows_in(x), columns_in(x)}, dtype);
  kernels::convert(y, x);
  return y;
}

Tensor column_major_result(const Tensor& x, DType dtype) {
  Tensor y = laid_out_as(x.shape, strides_by_columns(x.shape), dtype);
  kernels::convert(y, x);
  return y;
}

Tensor identities(const Dims& shape, DType dtype) {
  Tensor y = empty_by_columns(shape, dtype);
  kernels::fill(y, 0);
  int64_t rows = rows_in(y), size = rows * columns_in(y);
  kernels::fill(Array(y.data, dtype, {y.numel() / size, std::min(rows, columns_in(y))}, {size, rows + 1}), 1);
  return y;
}

void keep_triangle(const Array& x, bool upper, bool with_diagonal) {
  int last = x.ndim() - 1;
  if (x.strides[last] != 1 && x.strides[last - 1] == 1)
    return keep_triangle(x.transposed(last - 1, last), !upper, with_diagonal);
  with_real_type(x.dtype, [&](auto zero) {
    for_each_matrix(x, [&](auto at, int*) {
      auto* row = static_cast<decltype(zero)*>(at(x));
      for (int64_t i = 0, columns = columns_in(x); i < rows_in(x); ++i, row += x.strides[last - 1]) {
        int64_t edge = std::min(columns, i + (upper != with_diagonal));
        for (int64_t j = upper ? 0 : edge; j < (upper ? edge : columns); ++j) row[j * x.strides[last]] = 0;
      }
    });
  });
}

void* part_for(const Array& x, int rank, const Dims& batch, int64_t i) {
  int64_t offset = 0;
  for (int d = x.ndim() - rank - 1, whole = batch.size() - 1; d >= 0 && i > 0; i /= batch[whole], --d, --whole) {
    if (x.shape[d] > 1) offset += i % batch[whole] * x.strides[d];
  }
  return x.as<char>() + offset * item_size(x.dtype);
}

Lu::Lu(const Tensor& a)
    : factors(by_columns(a, precision_for(a))),
      pivots(Tensor::empty(batch_of(a) + Dims{std::min(rows_in(a), columns_in(a))}, DType::kInt32)) {
  Routine factor = LAPACK("getrf", factors.dtype);
  is_regular = for_each_matrix(
      a, [&](auto at, int* info) { factor(rows_in(a), columns_in(a), at(factors), rows_in(a), at(pivots, 1), info); });
}

Tensor Lu::solved(const Array& b, bool transposed) const {
  Tensor x = by_columns(b, factors.dtype, common_batch(factors, b));
  Routine solve = LAPACK("getrs", x.dtype);
  int64_t n = rows_in(x);
  for_each_matrix(x, [&](auto at, int* info) {
    solve(transposed ? "T" : "N", n, columns_in(x), at(factors), n, at(pivots, 1), at(x), n, info);
  });
  return x;
}

Tensor Lu::inverse() const {
  return solved(identities(factors.shape.slice(factors.ndim() - 2, factors.ndim()), factors.dtype));
}

Tensor solved_by_triangle(const Array& a, const Array& b, bool upper, bool left, bool is_unit) {
  DType dtype = precision_for(a);
  Tensor triangle = by_columns(a, dtype), x = by_columns(b, dtype, common_batch(a, b)), one = filled({}, 1, dtype);
  Routine solve = BLAS("trsm", dtype);
  for_each_matrix(x, [&](auto at, int*) {
    solve(left ? "L" : "R", upper ? "U" : "L", "N", is_unit ? "U" : "N", rows_in(x), columns_in(x), one.data,
          at(triangle), rows_in(a), at(x), rows_in(x));
  });
  return x;
}

}  // namespace flowshim
