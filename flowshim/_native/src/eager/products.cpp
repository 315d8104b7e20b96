// Matrix products.
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

Tensor flipped(const Tensor& x) { return transpose(x, x.ndim() - 2, x.ndim() - 1); }
Tensor as_rows(const Tensor& x) { return reshape(x, {x.numel() / x.shape.back(), x.shape.back()}); }
bool is_column_major(const Tensor& x) { return x.strides[x.ndim() - 2] == 1 && x.strides.back() != 1; }

// Both have at least two dimensions.
Tensor matmul(const Tensor& a, const Tensor& b, bool through_views = false) {
  Dims batch;
  broadcast_shapes(a.shape.slice(0, a.ndim() - 2), b.shape.slice(0, b.ndim() - 2), &batch);
  Tensor y = Tensor::empty(batch + Dims{a.shape[a.ndim() - 2], b.shape.back()});
  if (b.ndim() == 2 && a.is_contiguous()) {  // one large product is faster than many small ones
    int64_t rows = a.numel() / a.shape.back();
    kernels::matmul(Array(y.floats(), {rows, b.shape[1]}), Array(a.floats(), {rows, a.shape.back()}), b);
  } else {
    kernels::matmul(y, a, b);
  }
  if (!a.is_tracked() && !b.is_tracked()) return y;
  record("MatmulBackward", Keeps::kInputs, {&a, &b}, {&y},
         [a_shape = a.shape, b_shape = b.shape, b_flipped = is_column_major(b),
          a = b.requires_grad ? Saved(a, through_views) : Saved(),
          b = a.requires_grad ? Saved(b, through_views && b.ndim() > 2) : Saved()](Backward& pass) {
           Tensor grad = pass.grad();
           if (pass.needs(0)) pass.set(0, sum_to(matmul(grad, flipped(b.get())), a_shape));
           if (!pass.needs(1)) return;
           Tensor left = a.get();
           if (b_shape.size() == 2) left = as_rows(left), grad = as_rows(grad);
           // The gradient is laid out as `b` is, so that it is contiguous once it has gone back through a transpose.
           pass.set(1, sum_to(b_flipped ? flipped(matmul(flipped(grad), left)) : matmul(flipped(left), grad), b_shape));
         });
  return y;
}

Tensor times_vector(const Tensor& a, const Tensor& b) {
  Tensor y = reshape(matmul(a.detached(), reshape(b.detached(), {b.shape[0], 1})), a.shape.slice(0, a.ndim() - 1));
  if (!a.is_tracked() && !b.is_tracked()) return y;
  record("MvBackward", Keeps::kInputs, {&a, &b}, {&y},
         [shape = b.shape, a = b.requires_grad ? Saved(a, a.ndim() > 2) : Saved(),
          b = a.requires_grad ? Saved(b) : Saved()](Backward& pass) {
           Tensor grad = pass.grad(), column = reshape(grad, grad.shape + Dims{1});
           if (pass.needs(0)) pass.set(0, multiply(column, b.get()));
           if (pass.needs(1)) pass.set(1, reshape(matmul(flipped(as_rows(a.get())), as_rows(column)), shape));
         });
  return y;
}

template <int kRank>  // 0 for any
Object matmul_entry(Call& call) {
  Tensor a = call.floats(0), b = call.floats(1);
  if (kRank == 0 && !call.declined() && a.ndim() >= 2 && b.shape == Dims{a.shape.back()})
    return call.result(times_vector(a, b));
  if (!call.require(a.ndim() >= 2 && b.ndim() >= 2) || a.shape.back() != b.shape[b.ndim() - 2]) return {};
  Dims a_batch = a.shape.slice(0, a.ndim() - 2), b_batch = b.shape.slice(0, b.ndim() - 2), batch;
  if (kRank ? a.ndim() != kRank || a_batch != b_batch : !broadcast_shapes(a_batch, b_batch, &batch)) return {};
  if (a.ndim() == 2 && b.ndim() > 2) call.forget(1);  // as in records.py
  return call.result(matmul(a, b, kRank == 0 && (a.ndim() > 2 || b.ndim() > 2)));
}

Object linear(Call& call) {
  Tensor x = call.floats(0), weight = call.floats(1);
  if (!call.require(x.ndim() > 0 && weight.ndim() == 2) || x.shape.back() != weight.shape[1]) return {};
  Tensor bias = call.optional_floats(2, {weight.shape[0]});
  if (call.declined()) return {};
  Dims shape = x.shape;
  shape.back() = weight.shape[0];
  Tensor y = Tensor::empty(shape);
  int64_t rows = x.numel() / x.shape.back();
  Tensor input = x.ndim() == 2 ? x : dense(x);
  if (bias) kernels::copy(y, bias);
  kernels::matmul(Array(y.floats(), {rows, shape.back()}),
                  x.ndim() == 2 ? x : Array(input.floats(), {rows, x.shape.back()}), weight.transposed(0, 1), 1,
                  bias ? 1 : 0);
  if (call.is_tracked()) {
    Keeps keeps = x.requires_grad || weight.requires_grad ? Keeps::kInputs : Keeps::kNothing;
    record("LinearBackward", keeps, {&x, &weight, &bias}, {&y},
           [x = weight.requires_grad ? Saved(x, x.ndim() != 2) : Saved(),
            weight = x.requires_grad ? Saved(weight, true) : Saved(), shape = x.shape](Backward& pass) {
             Tensor grad = pass.grad();
             grad = as_rows(grad.is_contiguous() ? grad : clone(grad));
             if (pass.needs(0)) pass.set(0, reshape(matmul(grad, weight.get()), shape));
             if (pass.needs(1)) pass.set(1, matmul(flipped(grad), as_rows(x.get())));
             if (pass.needs(2)) pass.set(2, sum(grad, 1, false));
           });
  }
  Object result = call.result(y);
  if (bias && x.ndim() != 2 && call.is_tracked()) core::mark_view_in_torch(result);
  return result;
}

const Entries entries{
    {"matmul", "input other", matmul_entry<0>},
    {"mm", "input mat2", matmul_entry<2>},
    {"bmm", "input mat2", matmul_entry<3>},
    {"F.linear", "input weight bias", linear},
};

}  // namespace
}  // namespace flowshim
