// Reading and writing single elements along one dimension, and bags of rows. All indices are inside their tables.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

// Assignment takes any dtype, and the others float32, float64 and int64.
enum class Combine { kAssign, kAdd, kMultiply, kMax, kMin };

// `picked` and `source` have the shape of the indices.
void gather_along(const Array& picked, const Array& table, int dim, const Array& indices);
void scatter_along(Combine combine, const Array& table, const Array& source, int dim, const Array& indices);

// For the gradient of a scattered extreme, in floats. A source's element wins if it equals the extreme at its place.
// `counts` and `shares` lie as `extremes` does, and `out` as `source`.
void count_winners(const Array& counts, const Array& extremes, const Array& source, int dim, const Array& indices);
void share_among_winners(const Array& out, const Array& shares, const Array& extremes, const Array& source, int dim,
                         const Array& indices);

// Contiguous indices, one for each place along `dim` of `rows`, repeated over its other dimensions.
inline Array as_rows_of(const Array& rows, int dim, const Array& indices) {
  return Array(indices.data, indices.dtype, rows.shape, Dims::filled(rows.ndim(), 0).with(dim, 1));
}

// Bag b holds ids[ends[b - 1]] up to ids[ends[b]], apart from the padding. Rows are float32 or float64.
struct Bags {
  const int64_t *ids, *ends;
  int64_t count, width, padding;
  bool averages;
  const void* weights;  // one for each id, or null
};
void sum_bags(const Array& out, const void* table, const Bags& bags);
// Adds each bag's row of `grad` to the table's rows that it holds.
void spread_bags(void* table, const Array& grad, const Bags& bags);

// The entries of a sparse matrix. The dense ones are contiguous, in the dtype of the values.
struct Links {
  const int64_t *rows, *columns;
  Array values;
  int64_t width;  // of the dense matrices
};
void add_products(void* out, const void* dense, const Links& links);  // out[row] += value * dense[column]
void dot_rows(const Links& links, const void* by_row,
              const void* by_column);  // the values become those rows' dot products

}  // namespace flowshim::kernels
