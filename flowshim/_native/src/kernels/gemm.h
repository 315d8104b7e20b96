// The product of two matrices, on which batched products, attention and convolutions are built.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

struct Range {
  int64_t first, count;
};

// A factor of any floating dtype. It lies in memory, or else `write` makes its parts when they are needed.
struct Matrix {
  const void* data;
  DType dtype;
  int64_t row_step, column_step;
  // write(out, step, rows, columns), in the product's dtype. A row of `out` is a column if row_step is 1 and the other
  // 0.
  const Callback<void*, int64_t, Range, Range>* write = nullptr;

  Matrix transposed() const { return {data, dtype, column_step, row_step}; }
  Matrix from(int64_t row, int64_t column) const {
    return {static_cast<const char*>(data) + (row * row_step + column * column_step) * item_size(dtype), dtype,
            row_step, column_step};
  }
};

// out = alpha * a @ b + beta * out + the biases. With beta 0, what `out` held is not read.
struct Product {
  int64_t m, n, k;
  Matrix a, b;
  void* out;
  DType dtype;  // of `out` and the biases: float32 or float64
  int64_t out_step;
  double alpha = 1, beta = 0;
  const void *column_bias = nullptr, *row_bias = nullptr;  // at most one of them
  bool is_brain = false;  // both factors have the values of bfloat16, whatever dtype they lie in
  // If it is given, the result goes here instead, as bfloat16 in rows of `out_step`. `out` is then only room to work
  // in.
  void* brain_out = nullptr;
};

void gemm(const Product& product);

// Whether products in float32 can run on the CPU's matrix unit, AMX.
bool has_tiles();

}  // namespace flowshim::kernels
