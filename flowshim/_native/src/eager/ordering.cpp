// Sorting, top-k and extremes. The values are picked by their positions, which gives them their gradient.
#include "ops.h"

namespace flowshim {
namespace {

// find(positions, values, rows, length) gives k positions for each row.
template <class Find>
Tensor positions_along(const Tensor& x, int dim, int64_t k, Find find) {
  int last = x.ndim() - 1;
  Tensor rows = dense(x.alias(x.transposed(dim, last)));
  Dims shape = rows.shape;
  shape[last] = k;
  Tensor positions = Tensor::empty(shape, DType::kInt64);
  find(positions.as<int64_t>(), rows.floats(), shape.product(0, last), x.shape[dim]);
  return dim == last ? positions : clone(transpose(positions, dim, last));
}

Object with_values(Call& call, const Tensor& x, int dim, const Tensor& positions) {
  Tensor values = take_along(x, dim, positions, positions.shape);
  return call.named(call.results({&values, &positions}));
}

Object topk(Call& call) {
  Tensor x = call.floats(0);
  int64_t k = call.integer(1);
  int dim = call.dim_from(call.integer(2), x.ndim());
  bool largest = call.flag(3), sorted = call.flag(4);
  if (call.declined() || k <= 0 || k > x.shape[dim] || x.shape[dim] > INT32_MAX) return {};
  return with_values(call, x, dim,
                     positions_along(x, dim, k, [=](auto... rows) { kernels::top_k(rows..., k, largest, sorted); }));
}

template <bool kWithValues>
Object sort(Call& call) {
  Tensor x = call.floats(0);
  int dim = call.dim_from(call.integer(1), x.ndim());
  bool descending = call.flag(2), stable = call.flag(3);
  if (call.declined() || x.shape[dim] > INT32_MAX) return {};
  Tensor positions =
      positions_along(x, dim, x.shape[dim], [=](auto... rows) { kernels::sort(rows..., descending, stable); });
  return kWithValues ? with_values(call, x, dim, positions) : call.result(positions);
}

template <bool kMaximum>
Object extreme_value(Call& call) {
  Tensor x = call.floats(0);
  uint32_t dims = call.dims(1, x.ndim());
  Dims shape = reduced_shape(x.shape, dims, call.flag(2));
  if (call.declined() || call.is_tracked()) return {};
  Tensor y = Tensor::empty(shape);
  kernels::reduce(kMaximum ? kernels::Reduction::kMax : kernels::Reduction::kMin, y.data, x, dims);
  return call.result(y);
}

template <bool kMaximum, bool kWithValues>
Object extreme(Call& call) {
  if (kWithValues && !call.has(1) && !call.flag(2)) return extreme_value<kMaximum>(call);
  Tensor x = call.floats(0);
  int dim = kWithValues || call.has(1) ? call.dim(1, x.ndim()) : -1;
  uint32_t dims = dim < 0 ? (1u << x.ndim()) - 1 : 1u << dim;
  Dims shape = reduced_shape(x.shape, dims, call.flag(2));
  Lines lines;
  // Positions are counted in float32.
  if (call.declined() || !as_lines(x.shape, dims, &lines) || lines.length >= 1 << 24) return {};
  Tensor positions = Tensor::empty(shape, DType::kInt64);
  kernels::find_extremes(positions.as<int64_t>(), dense(x).floats(), lines, kMaximum);
  if (!kWithValues) return call.result(positions);
  Tensor values = take_along(x, dim, reshape(positions, reduced_shape(x.shape, dims, true)), shape);
  return call.named(call.results({&values, &positions}));
}

const Entries entries{
    {"topk", "input k dim largest sorted", topk},
    {"sort", "input dim descending stable", sort<true>},
    {"argsort", "input dim descending stable", sort<false>},
    {"max", "input dim keepdim", extreme<true, true>},
    {"min", "input dim keepdim", extreme<false, true>},
    {"argmax", "input dim keepdim", extreme<true, false>},
    {"argmin", "input dim keepdim", extreme<false, false>},
    {"amax", "input dim keepdim", extreme_value<true>},
    {"amin", "input dim keepdim", extreme_value<false>},
};

}  // namespace
}  // namespace flowshim
