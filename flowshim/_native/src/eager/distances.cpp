// Norms and distances. Where a gradient is needed and a result is not finite, PyTorch has special cases, and the call
// is left to Python.
#include <cmath>

#include "ops.h"

namespace flowshim {
namespace {

float order(Call& call, int i) {
  float p = call.real(i);
  call.require(p > 0 && (p == INFINITY || (p >= 0.25 && p <= 16)));
  return p;
}

Object norm_entry(Call& call, const Tensor& x, float p, uint32_t dims) {
  Dims shape = reduced_shape(x.shape, dims, call.flag(3));
  Lines lines;
  if (!call.require(as_lines(x.shape, dims, &lines))) return {};
  Tensor values = dense(x), y = Tensor::empty(shape);
  kernels::norm(y.floats(), {values.floats()}, lines, p);
  if (call.is_tracked()) {
    if (!is_finite(y)) return {};
    call.record_kernel("NormBackward", Keeps::kOutput, {&y}, [saved = Saved(values), lines, p](Backward& pass) {
      Tensor x = saved.get();
      kernels::norm_backward(gradient_for(pass, 0, x.shape).floats(), dense(pass.grad()).floats(),
                             pass.output().floats(), {x.floats()}, lines, p);
    });
  }
  return call.result(y);
}

Object vector_norm(Call& call) {
  Tensor x = call.floats(0);
  return norm_entry(call, x, order(call, 1), call.dims(2, x.ndim()));
}

Object norm(Call& call) {
  Tensor x = call.floats(0);
  uint32_t dims = call.dims(2, x.ndim());
  bool frobenius = !call.has(1) || call.is_text(1, "fro");
  call.require(!frobenius || !call.has(2) || __builtin_popcount(dims) <= 2);
  return norm_entry(call, x, frobenius ? 2 : order(call, 1), dims);
}

// With an order and two dimensions it is a matrix norm.
Object linalg_norm(Call& call) {
  Tensor x = call.floats(0);
  uint32_t dims = call.dims(2, x.ndim());
  call.require(__builtin_popcount(dims) == 1 || (!call.has(1) && !call.has(2)));
  return norm_entry(call, x, call.has(1) ? order(call, 1) : 2, dims);
}

Object normalize(Call& call) {
  Tensor x = call.floats(0);
  float p = order(call, 1), eps = call.real(3);
  int dim = call.dim_from(call.integer(2), x.ndim());
  if (!call.require(eps > 1e-18)) return {};
  x = dense(x);
  Lines lines = Lines::along(x.shape, dim, dim + 1);
  Tensor y = Tensor::empty(x.shape), norms = Tensor::empty({lines.count()});
  kernels::normalize(y.floats(), norms.floats(), x.floats(), lines, p, eps);
  if (call.is_tracked()) {
    if (!is_finite(norms)) return {};
    call.record_kernel("NormalizeBackward", Keeps::kInputs, {&y},
                       [saved = Saved(x), norms = Saved(norms), lines, p, eps](Backward& pass) {
                         Tensor x = saved.get();
                         kernels::normalize_backward(gradient_for(pass, 0, x.shape).floats(),
                                                     dense(pass.grad()).floats(), norms.get().floats(), x.floats(),
                                                     lines, p, eps);
                       });
  }
  return call.result(y);
}

Object pairwise_distance(Call& call) {
  Tensor a = call.floats(0), b = call.floats(1);
  float p = order(call, 2), eps = call.real(3);
  bool keepdim = call.flag(4);
  Dims shape;
  if (!call.require(broadcast_shapes(a.shape, b.shape, &shape) && shape.size() > 0)) return {};
  int last = shape.size() - 1;
  Lines lines = Lines::along(shape, last, last + 1);
  Tensor y = Tensor::empty(reduced_shape(shape, 1u << last, keepdim));
  if (!call.is_tracked() && a.shape == b.shape) {
    kernels::norm(y.floats(), {dense(a).floats(), dense(b).floats(), eps}, lines, p);
    return call.result(y);
  }
  // The difference is what is kept, as in PyTorch: the inputs may be written to before the backward pass.
  Tensor difference = Tensor::empty(shape);
  kernels::apply(FORMULA("shifted_difference"), difference, {a, b, eps});
  kernels::norm(y.floats(), {difference.floats()}, lines, p);
  if (call.is_tracked()) {
    if (!is_finite(y)) return {};
    call.record_kernel("PairwiseDistanceBackward", Keeps::kOutput, {&y},
                       [saved = Saved(difference), a = a.shape, b = b.shape, lines, p](Backward& pass) {
                         Tensor x = saved.get(), dx = Tensor::empty(x.shape);
                         kernels::norm_backward(dx.floats(), dense(pass.grad()).floats(), pass.output().floats(),
                                                {x.floats()}, lines, p);
                         if (pass.needs(0)) pass.set(0, sum_to(dx, a));
                         if (pass.needs(1)) pass.set(1, scale(sum_to(dx, b), -1));
                       });
  }
  return call.result(y);
}

// Calls f(points, offset in a, offset in b, offset in the distances) for each batch.
template <class F>
void for_batches(const Tensor& a, const Tensor& b, F&& f) {
  int64_t m = a.shape[a.ndim() - 2], n = b.shape[b.ndim() - 2], width = a.shape.back(), count = a.numel() / (m * width);
  auto run = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      f(kernels::PointSets{a.floats() + i * m * width, b.floats() + i * n * width, m, n, width}, i * m * width,
        i * n * width, i * m * n);
    }
  };
  count < 8 ? run(0, count) : parallel_for(count, m * n * width, run);
}

Object cdist(Call& call) {
  Tensor a = call.floats(0), b = call.floats(1);
  float p = order(call, 2);
  call.require(call.is_text(3, "use_mm_for_euclid_dist_if_necessary") || call.is_text(3, "use_mm_for_euclid_dist"));
  int rank = a.ndim();
  if (!call.require(rank >= 2 && b.ndim() == rank) || a.shape.back() != b.shape.back()) return {};
  if (a.shape.slice(0, rank - 2) != b.shape.slice(0, rank - 2)) return {};
  a = dense(a), b = dense(b);
  if (!is_finite(a) || !is_finite(b)) return {};
  Tensor y = Tensor::empty(a.shape.slice(0, rank - 1) + Dims{b.shape[rank - 2]});
  for_batches(a, b,
              [&](const auto& points, int64_t, int64_t, int64_t at) { kernels::cdist(y.floats() + at, points, p); });
  if (call.is_tracked()) {
    if (!is_finite(y)) return {};
    call.record_kernel("CdistBackward", Keeps::kOutput, {&y}, [first = Saved(a), second = Saved(b), p](Backward& pass) {
      Tensor a = first.get(), b = second.get(), y = pass.output(), grad = dense(pass.grad());
      Tensor da = gradient_for(pass, 0, a.shape), db = gradient_for(pass, 1, b.shape);
      for_batches(a, b, [&](const auto& points, int64_t in_a, int64_t in_b, int64_t at) {
        kernels::cdist_backward(da ? da.floats() + in_a : nullptr, db ? db.floats() + in_b : nullptr,
                                grad.floats() + at, y.floats() + at, points, p);
      });
    });
  }
  return call.result(y);
}

// Without a gradient, all pairs are computed as by cdist, and half of them kept.
Object pdist(Call& call) {
  Tensor x = call.floats(0);
  float p = order(call, 1);
  if (!call.require(x.ndim() == 2 && x.shape[0] > 1 && x.shape[0] < 1 << 14 && !call.is_tracked())) return {};
  if (x = dense(x); !is_finite(x)) return {};
  int64_t count = x.shape[0];
  Tensor all = Tensor::empty({count, count}), y = Tensor::empty({count * (count - 1) / 2});
  kernels::cdist(all.floats(), {x.floats(), x.floats(), count, count, x.shape[1]}, p);
  float* next = y.floats();
  for (int64_t i = 0; i < count; ++i) next = std::copy_n(all.floats() + i * (count + 1) + 1, count - i - 1, next);
  return call.result(y);
}

const Entries entries{
    {"F.pdist", "input p", pdist},
    {"norm", "input p dim keepdim", norm},
    {"linalg.norm", "input ord dim keepdim", linalg_norm},
    {"linalg.vector_norm", "x ord dim keepdim", vector_norm},
    {"F.normalize", "input p dim eps", normalize},
    {"F.pairwise_distance", "x1 x2 p eps keepdim", pairwise_distance},
    {"cdist", "x1 x2 p compute_mode", cdist},
};

}  // namespace
}  // namespace flowshim
