// Matrix products.
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

Tensor flipped(const Tensor& x) { return transpose(x, x.ndim() - 2, x.ndim() - 1); }
Tensor as_rows(const Tensor& x) { return reshape(x, {x.numel() / x.shape.back(), x.shape.back()}); }
bool is_column_major(const Tensor& x) { return x.strides[x.ndim() - 2] == 1 && x.strides.back() != 1; }

// Outside autograd. One large product is faster than many small ones.
void multiply_into(const Tensor& y, const Tensor& a, const Array& b, double alpha = 1, double beta = 0,
                   const Array* bias = nullptr) {
  Dims rows{a.numel() / a.shape.back(), a.shape.back()}, strides;
  if (b.ndim() > 2 || a.ndim() == 2) return kernels::matmul(y, a, b, alpha, beta, bias);
  Tensor whole = restride(a, rows, &strides) ? a : dense(a);
  restride(whole, rows, &strides);
  kernels::matmul(y.seen_as({rows[0], b.shape[1]}), Array(whole.data, a.dtype, rows, strides), b, alpha, beta, bias);
}

// The factors' gradients, from that of their product.
struct Factors {
  Dims a_shape, b_shape;
  bool b_is_flipped;
  Saved a, b;

  Factors(const Tensor& a, const Tensor& b, bool through_views = false)
      : a_shape(a.shape),
        b_shape(b.shape),
        b_is_flipped(is_column_major(b)),
        a(b.requires_grad ? Saved(a, through_views) : Saved()),
        b(a.requires_grad ? Saved(b, through_views && b.ndim() > 2) : Saved()) {}

  void backward(Backward& pass, Tensor grad) const {
    if (pass.needs(0)) pass.set(0, sum_to(matmul(grad, flipped(b.get())), a_shape));
    if (!pass.needs(1)) return;
    Tensor left = a.get();
    if (b_shape.size() == 2) left = as_rows(left), grad = as_rows(grad);
    // The gradient is laid out as `b` is, so that it is contiguous once it has gone back through a transpose.
    pass.set(1, sum_to(b_is_flipped ? flipped(matmul(flipped(grad), left)) : matmul(flipped(left), grad), b_shape));
  }
};

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, bool through_views) {
  Dims batch;
  broadcast_shapes(a.shape.slice(0, a.ndim() - 2), b.shape.slice(0, b.ndim() - 2), &batch);
  Tensor y = Tensor::empty(batch + Dims{a.shape[a.ndim() - 2], b.shape.back()}, a.dtype);
  multiply_into(y, a, b);
  if (a.is_tracked() || b.is_tracked()) {
    record("MatmulBackward", Keeps::kInputs, {&a, &b}, {&y},
           [factors = Factors(a, b, through_views)](Backward& pass) { factors.backward(pass, pass.grad()); });
  }
  return y;
}

namespace {

Tensor times_vector(const Tensor& a, const Tensor& b) {
  Tensor y = Tensor::empty(a.shape.slice(0, a.ndim() - 1), a.dtype);
  multiply_into(y.alias(y.seen_as(y.shape + Dims{1})), a, with_unit(b, 1));
  if (!a.is_tracked() && !b.is_tracked()) return y;
  record("MvBackward", Keeps::kInputs, {&a, &b}, {&y},
         [shape = b.shape, a = b.requires_grad ? Saved(a, a.ndim() > 2) : Saved(),
          b = a.requires_grad ? Saved(b) : Saved()](Backward& pass) {
           Tensor grad = pass.grad(), column = reshape(grad, grad.shape + Dims{1});
           if (pass.needs(0)) pass.set(0, reshape(multiply(column, b.get()), grad.shape + shape));
           if (pass.needs(1)) pass.set(1, reshape(matmul(flipped(as_rows(a.get())), as_rows(column)), shape));
         });
  return y;
}

bool can_multiply(const Tensor& a, const Tensor& b, int rank) {  // 0 for any rank
  if (a.ndim() < 2 || b.ndim() < 2 || a.shape.back() != b.shape[b.ndim() - 2]) return false;
  Dims a_batch = a.shape.slice(0, a.ndim() - 2), b_batch = b.shape.slice(0, b.ndim() - 2), batch;
  return rank ? a.ndim() == rank && a_batch == b_batch : broadcast_shapes(a_batch, b_batch, &batch);
}

template <int kRank>  // of the first factor, or 0 for any
Object vector_entry(Call& call) {
  Tensor a = call.reals(0), b = call.tensor(1, a.dtype);
  if (call.declined() || a.ndim() == 0 || (kRank && a.ndim() != kRank) || b.shape != Dims{a.shape.back()}) return {};
  return call.result(times_vector(a, b));
}

template <int kRank>
Object matmul_entry(Call& call) {
  Tensor a = call.reals(0), b = call.tensor(1, a.dtype);
  if (call.declined()) return {};
  if (kRank == 0 && b.ndim() <= 1) return vector_entry<0>(call);
  if (kRank == 0 && a.ndim() == 1 && a.shape[0] == b.shape[b.ndim() - 2] && (b.ndim() == 2 || !call.is_tracked())) {
    return call.result(reshape(matmul(reshape(a, {1, a.numel()}), b, true), b.shape.without(b.ndim() - 2)));
  }
  if (!can_multiply(a, b, kRank)) return {};
  if (a.ndim() == 2 && b.ndim() > 2) call.forget(1);  // as in records.py
  return call.result(matmul(a, b, kRank == 0 && (a.ndim() > 2 || b.ndim() > 2)));
}

template <int kRank>
Object add_product(Call& call) {
  Tensor start = call.reals(0), a = call.tensor(1, start.dtype), b = call.tensor(2, start.dtype);
  double beta = call.real(3), alpha = call.real(4);
  if (!call.require(can_multiply(a, b, kRank) && alpha != 0)) return {};
  Dims shape = a.shape.with(kRank - 1, b.shape.back()), both;
  if (!broadcast_shapes(shape, start.shape, &both) || both != shape) return {};
  Tensor y = Tensor::empty(shape, a.dtype);
  bool is_bias = beta == 1 && start.shape == Dims{shape.back()};
  if (beta != 0 && !is_bias) kernels::copy(y, start);
  multiply_into(y, a, b, alpha, is_bias ? 0 : beta, is_bias ? &start : nullptr);
  if (call.is_tracked()) {
    record("AddmmBackward", a.requires_grad || b.requires_grad ? Keeps::kInputs : Keeps::kNothing, {&a, &b, &start},
           {&y}, [factors = Factors(a, b), shape = start.shape, alpha, beta](Backward& pass) {
             Tensor grad = pass.grad();
             factors.backward(pass, alpha == 1 ? grad : scale(grad, alpha));
             if (pass.needs(2)) pass.set(2, sum_to(beta == 1 ? grad : scale(grad, beta), shape));
           });
  }
  return call.result(y);
}

Object linear(Call& call) {
  Tensor x = call.reals(0), weight = call.tensor(1, x.dtype), bias = call.has(2) ? call.tensor(2, x.dtype) : Tensor();
  if (!call.require(x.ndim() > 0 && weight.ndim() == 2) || x.shape.back() != weight.shape[1]) return {};
  if (bias && bias.shape != Dims{weight.shape[0]}) return {};
  Tensor y = Tensor::empty(x.shape.with(x.ndim() - 1, weight.shape[0]), x.dtype);
  multiply_into(y, x, weight.transposed(0, 1), 1, 0, bias ? &bias : nullptr);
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
  return bias && x.ndim() != 2 ? call.result_seen_as_view(y) : call.result(y);
}

Tensor crossed(const Tensor& a, const Tensor& b, int dim) {
  Dims shape;
  broadcast_shapes(a.shape, b.shape, &shape);
  Tensor y = Tensor::empty(shape, a.dtype);
  for (int i = 0; i < 3; ++i) {
    auto part = [=](const Array& x, int shift) { return x.sliced(dim, (i + shift) % 3, 1); };
    kernels::apply(FORMULA("determinant"), part(y, 0), {part(a, 1), part(b, 2), part(a, 2), part(b, 1)});
  }
  if (a.is_tracked() || b.is_tracked()) {
    record("LinalgCrossBackward", Keeps::kInputs, {&a, &b}, {&y},
           [dim, a_shape = a.shape, b_shape = b.shape, a = Saved(a), b = Saved(b)](Backward& pass) {
             if (pass.needs(0)) pass.set(0, sum_to(crossed(b.get(), pass.grad(), dim), a_shape));
             if (pass.needs(1)) pass.set(1, sum_to(crossed(pass.grad(), a.get(), dim), b_shape));
           });
  }
  return y;
}

Object cross(Call& call) {
  Tensor a = call.reals(0), b = call.tensor(1, a.dtype);
  int dim = call.has(2) ? call.dim(2, a.ndim()) : std::find(a.shape.begin(), a.shape.end(), 3) - a.shape.begin();
  Dims shape;
  if (!call.require(dim < a.ndim() && b.ndim() == a.ndim() && broadcast_shapes(a.shape, b.shape, &shape))) return {};
  return a.shape[dim] == 3 && b.shape[dim] == 3 ? call.result(crossed(a, b, dim)) : Object();
}

const Entries entries{
    {"cross", "input other dim", cross},
    {"linalg.cross", "input other dim", cross},
    {"matmul", "input other", matmul_entry<0>},
    {"mm", "input mat2", matmul_entry<2>},
    {"bmm", "input mat2", matmul_entry<3>},
    {"mv", "input vec", vector_entry<2>},
    {"dot", "input tensor", vector_entry<1>},
    {"vdot", "input other", vector_entry<1>},
    {"addmm", "input mat1 mat2 beta alpha", add_product<2>},
    {"baddbmm", "input batch1 batch2 beta alpha", add_product<3>},
    {"F.linear", "input weight bias", linear},
};

}  // namespace
}  // namespace flowshim
