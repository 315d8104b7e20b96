// Running sums, products and extremes.
#include "../kernels/scans.h"

#include "ops.h"

namespace flowshim {
namespace {

using kernels::Scan;

// Outside autograd. Of integers it is int64.
Tensor scanned(Scan op, const Tensor& x, int dim, bool backwards = false) {
  Tensor values = is_float(x.dtype) ? wide(x) : converted(x, DType::kInt64), y = Tensor::empty(x.shape, values.dtype);
  kernels::scan(op, y.data, values, Lines::along(x.shape, dim, dim + 1), backwards);
  return is_half(x.dtype) ? converted(y, x.dtype) : y;
}

Tensor cumulative_sum(const Tensor& x, int dim, bool backwards) {
  Tensor y = scanned(Scan::kSum, x, dim, backwards);
  if (x.is_tracked()) {
    record("CumsumBackward", Keeps::kNothing, {&x}, {&y},
           [=](Backward& pass) { pass.set(0, cumulative_sum(pass.grad(), dim, !backwards)); });
  }
  return y;
}

Object cumsum(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  DType dtype = call.dtype(2, is_float(x.dtype) ? x.dtype : DType::kInt64);
  return call.declined() ? Object() : call.result(cast(cumulative_sum(cast(x, dtype), dim, false), dtype));
}

template <Scan op>
Object scan_entry(Call& call) {
  Tensor x = op == Scan::kProduct ? call.tensor(0) : call.reals(0);
  int dim = call.dim(1, x.ndim());
  if (call.declined()) return {};
  Tensor y = scanned(op, x, dim);
  if (!call.is_tracked()) return call.result(y);
  if (!is_finite(y) || is_half(x.dtype)) return {};
  call.record_kernel("ScanBackward", Keeps::kOutput, {&y}, [saved = Saved(x), dim](Backward& pass) {
    Tensor x = dense(saved.get());
    auto* kernel = op == Scan::kProduct ? kernels::running_product_backward : kernels::running_logsumexp_backward;
    kernel(gradient_for(pass, 0, x.shape, x.dtype).data, dense(pass.grad()).data, pass.output().data, x,
           Lines::along(x.shape, dim, dim + 1));
  });
  return call.result(y);
}

template <bool kMaximum>
Object running_extreme(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  if (call.declined()) return {};
  Tensor positions = Tensor::empty(x.shape, DType::kInt64);
  kernels::running_extremes(positions.as<int64_t>(), is_float(x.dtype) ? wide(x) : converted(x, DType::kInt64),
                            Lines::along(x.shape, dim, dim + 1), kMaximum);
  Tensor values = take_along(x, dim, positions, x.shape);
  return call.named(call.results({&values, &positions}));
}

const Entries entries{
    {"cumsum", "input dim dtype", cumsum},
    {"cumprod", "input dim", scan_entry<Scan::kProduct>},
    {"logcumsumexp", "input dim", scan_entry<Scan::kLogSumExp>},
    {"cummax", "input dim", running_extreme<true>},
    {"cummin", "input dim", running_extreme<false>},
};

}  // namespace
}  // namespace flowshim
