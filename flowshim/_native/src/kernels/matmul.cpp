// Matrix products, by oneDNN.
#include <optional>

#include "kernels.h"
#include "onednn.h"

namespace flowshim::kernels {
namespace {

// How BLAS reads the last two dimensions of an array, if it can.
struct Storage {
  char transpose;
  int64_t leading;
};

std::optional<Storage> storage_of(const Array& a) {
  int64_t rows = a.shape[a.ndim() - 2], columns = a.shape.back();
  int64_t row_step = a.strides[a.ndim() - 2], column_step = a.strides.back();
  if ((column_step == 1 || columns == 1) && (row_step >= columns || rows == 1)) {
    return Storage{'N', rows == 1 ? columns : row_step};
  }
  if ((row_step == 1 || rows == 1) && (column_step >= rows || columns == 1)) {
    return Storage{'T', columns == 1 ? rows : column_step};
  }
  return std::nullopt;
}

}  // namespace

void matmul(const Array& out, const Array& a, const Array& b, float alpha, float beta) {
  int64_t m = a.shape[a.ndim() - 2], k = a.shape.back(), n = b.shape.back();
  if (out.numel() == 0) return;
  if (k == 0) {
    if (beta == 0) return zero(out.data, out.numel() * sizeof(float));
    return binary(Binary::kMultiply, out, out, Array(&beta, {}));
  }
  auto left = storage_of(a), right = storage_of(b);
  if (!left || !right) {
    const Array& strided = left ? b : a;
    ScratchArray dense(DType::kFloat32, strided.shape);
    copy(dense, strided);
    return left ? matmul(out, a, dense, alpha, beta) : matmul(out, dense, b, alpha, beta);
  }

  Dims batch = out.shape.slice(0, out.ndim() - 2);
  Dims a_steps = a.strides_for(batch + Dims{m, k}), b_steps = b.strides_for(batch + Dims{k, n});
  auto multiply = [&](int64_t begin, int64_t end) {
    onednn::Threads threads(m * n * k);
    for (int64_t i = begin; i < end; ++i) {
      const float *x = a.floats(), *y = b.floats();
      int64_t rest = i;
      for (int d = batch.size() - 1; rest > 0; rest /= batch[d--]) {
        x += rest % batch[d] * a_steps[d];
        y += rest % batch[d] * b_steps[d];
      }
      onednn::check(dnnl_sgemm(left->transpose, right->transpose, m, n, k, alpha, x, left->leading, y, right->leading,
                               beta, out.floats() + i * m * n, n));
    }
  };
  int64_t count = batch.product(), cost = m * n * k / 16 + 1024;
  // Many products are shared out among the threads; a few large ones are each split by oneDNN.
  if (count < threads_for(count * cost)) return multiply(0, count);
  parallel_for(count, cost, multiply);
}

}  // namespace flowshim::kernels
