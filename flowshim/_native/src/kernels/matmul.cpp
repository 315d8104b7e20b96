// Batches of matrix products.
#include "gemm.h"
#include "kernels.h"
#include "pointwise.h"
#include "simd.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

Matrix last_two(const Array& x) {
  int64_t rows = x.shape[x.ndim() - 2], columns = x.shape.back();
  int64_t row_step = x.strides[x.ndim() - 2], column_step = x.strides.back();
  // The step of a dimension of one element is free, and is chosen to say which way the other lies.
  if (columns == 1) column_step = row_step == 1 ? rows + 1 : 1;
  if (rows == 1) row_step = column_step == 1 ? columns + 1 : 1;
  return {x.data, x.dtype, row_step, column_step};
}

// Below this many multiplications, to prepare a product takes longer than to compute it.
constexpr int64_t kTiny = 512;

template <class T>
void multiply_tiny(const Product& p) {
  auto *a = static_cast<const T*>(p.a.data), *b = static_cast<const T*>(p.b.data);
  auto* bias = static_cast<const T*>(p.column_bias);
  T* out = static_cast<T*>(p.out);
  for (int64_t i = 0; i < p.m; ++i, a += p.a.row_step) {
    for (int64_t j = 0; j < p.n; ++j, ++out) {
      T total = 0;
      for (int64_t d = 0; d < p.k; ++d) total += a[d * p.a.column_step] * b[d * p.b.row_step + j * p.b.column_step];
      *out = T(p.alpha) * total + (bias ? bias[j] : 0) + (p.beta != 0 ? T(p.beta) * *out : 0);
    }
  }
}

void multiply_batch(const Array& out, void* brain_out, const Array& a, const Array& b, double alpha, double beta,
                    const Array* bias) {
  int64_t m = a.shape[a.ndim() - 2], k = a.shape.back(), n = b.shape.back();
  if (bias && (bias->dtype != out.dtype || !bias->is_contiguous())) {
    ScratchArray usable(out.dtype, bias->shape);
    convert(usable, *bias);
    return multiply_batch(out, brain_out, a, b, alpha, beta, &usable);
  }

  const Product first{m,
                      n,
                      k,
                      last_two(a),
                      last_two(b),
                      out.data,
                      out.dtype,
                      n,
                      alpha,
                      beta,
                      bias ? bias->data : nullptr,
                      nullptr,
                      a.dtype == DType::kBFloat16 && b.dtype == DType::kBFloat16,
                      brain_out};
  auto* run = m * n * k > kTiny || brain_out || a.dtype != out.dtype || b.dtype != out.dtype ? gemm
              : out.dtype == DType::kFloat32                                                 ? multiply_tiny<float>
                                                                                             : multiply_tiny<double>;
  if (out.numel() == m * n) return run(first);
  Dims batch = out.shape.slice(0, out.ndim() - 2);
  Dims a_steps = a.strides_for(batch + Dims{m, k}), b_steps = b.strides_for(batch + Dims{k, n});
  auto multiply = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      int64_t in_a = 0, in_b = 0, rest = i;
      for (int d = batch.size() - 1; d > 0; rest /= batch[d--]) {
        in_a += rest % batch[d] * a_steps[d], in_b += rest % batch[d] * b_steps[d];
      }
      Product product = first;
      product.a.data = a.as<char>() + (in_a + rest * a_steps[0]) * item_size(a.dtype);
      product.b.data = b.as<char>() + (in_b + rest * b_steps[0]) * item_size(b.dtype);
      product.out = out.as<char>() + i * m * n * item_size(out.dtype);
      if (brain_out) product.brain_out = static_cast<Brain*>(brain_out) + i * m * n;
      run(product);
    }
  };
  int64_t count = batch.product(), cost = m * n * k / 8 + 256;
  // Many products are shared out among the threads; a few large ones are each split.
  if (count < threads_for(count * cost)) return multiply(0, count);
  parallel_for(count, cost, multiply);
}

}  // namespace

void matmul(const Array& out, const Array& a, const Array& b, double alpha, double beta, const Array* bias) {
  if (out.numel() == 0) return;
  if (a.shape.back() == 0) return beta == 0 ? fill(out, 0) : multiply(out, out, beta);
  if (!is_half(out.dtype)) return multiply_batch(out, nullptr, a, b, alpha, beta, bias);
  ScratchArray wide(DType::kFloat32, out.shape);
  if (beta != 0) convert(wide, out);
  multiply_batch(wide, out.dtype == DType::kBFloat16 ? out.data : nullptr, a, b, alpha, beta, bias);
  if (out.dtype != DType::kBFloat16) convert(out, wide);
}

}  // namespace flowshim::kernels
