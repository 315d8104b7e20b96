// Sorting, top-k and extremes. The values are picked by their positions, which gives them their gradient.
#include "../kernels/scans.h"
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

Tensor comparable(const Tensor& x) { return is_float(x.dtype) ? wide(x) : converted(x, DType::kInt64); }

// find(positions, rows) gives k positions for each row.
template <class Find>
Tensor positions_along(const Tensor& x, int dim, int64_t k, Find find) {
  int last = x.ndim() - 1;
  Tensor rows = comparable(dim == last ? x : x.alias(x.transposed(dim, last)));
  Tensor positions = Tensor::empty(rows.shape.with(last, k), DType::kInt64);
  find(positions.as<int64_t>(), rows);
  return dim == last ? positions : clone(transpose(positions, dim, last));
}

// Positions of one element along `dim` may have lost that dimension.
Object with_values(Call& call, const Tensor& x, int dim, const Tensor& positions) {
  Tensor at = positions.ndim() == x.ndim() ? positions : reshape(positions, x.shape.with(dim, 1));
  Tensor values = take_along(x, dim, at, positions.shape);
  return call.named(call.results({&values, &positions}));
}

int sortable_dim(Call& call, const Tensor& x, int i) {
  int dim = call.dim(i, x.ndim());
  return call.require(!call.declined() && x.shape[dim] <= INT32_MAX) ? dim : 0;
}

Object topk(Call& call) {
  Tensor x = call.tensor(0);
  int64_t k = call.integer(1);
  int dim = sortable_dim(call, x, 2);
  bool largest = call.flag(3), sorted = call.flag(4);
  if (call.declined() || k <= 0 || k > x.shape[dim] || x.dtype == DType::kBool) return {};
  return with_values(call, x, dim,
                     positions_along(x, dim, k, [=](auto... rows) { kernels::top_k(rows..., k, largest, sorted); }));
}

template <bool kWithValues>
Object sort(Call& call) {
  constexpr int64_t kRadixLength = 1 << 15;  // as in sorting.py
  Tensor x = call.tensor(0);
  int dim = sortable_dim(call, x, 1);
  bool descending = call.flag(2), stable = call.flag(3);
  if (call.declined()) return {};
  stable |= x.ndim() == 1 && x.numel() >= kRadixLength && !descending && !is_float(x.dtype) && x.dtype != DType::kBool;
  Tensor positions =
      positions_along(x, dim, x.shape[dim], [=](auto... rows) { kernels::sort(rows..., descending, stable); });
  return kWithValues ? with_values(call, x, dim, positions) : call.result(positions);
}

template <class Find>
Object one_of_each_line(Call& call, const Tensor& x, int dim, bool keepdim, Find find) {
  Tensor positions = positions_along(x, dim, 1, find);
  return with_values(call, x, dim, keepdim ? positions : reshape(positions, x.shape.without(dim)));
}

Object kthvalue(Call& call) {
  Tensor x = call.tensor(0);
  int64_t k = call.integer(1);
  int dim = sortable_dim(call, x, 2);
  bool keepdim = call.flag(3);
  if (call.declined() || k <= 0 || k > x.shape[dim]) return {};
  return one_of_each_line(call, x, dim, keepdim, [k](auto... rows) { kernels::kth(rows..., k); });
}

template <bool kSkipsNaN>
Object median(Call& call) {
  Tensor x = call.tensor(0);
  auto find = [](auto... rows) { kernels::middle(rows..., kSkipsNaN); };
  if (!call.has(1)) {
    if (call.declined() || call.is_tracked() || x.numel() > INT32_MAX) return {};
    Tensor flat = reshape(x, {x.numel()});
    return call.result(take_along(flat, 0, positions_along(flat, 0, 1, find), {}));
  }
  int dim = sortable_dim(call, x, 1);
  bool keepdim = call.flag(2);
  return call.declined() ? Object() : one_of_each_line(call, x, dim, keepdim, find);
}

Object mode(Call& call) {
  Tensor x = call.tensor(0);
  int dim = sortable_dim(call, x, 1);
  bool keepdim = call.flag(2);
  if (call.declined() || (is_float(x.dtype) && !is_finite(x))) return {};
  return one_of_each_line(call, x, dim, keepdim, [](auto... rows) { kernels::commonest(rows...); });
}

template <bool kMaximum, bool kWithValues>
Object extreme(Call& call) {
  if (kWithValues && call.is_tensor(1)) return call.flag(2) ? Object() : extreme_of_two(call, kMaximum);
  if (kWithValues && !call.has(1)) return call.flag(2) ? Object() : extreme_value(call, kMaximum, true);
  Tensor x = call.tensor(0);
  int dim = call.has(1) ? call.dim(1, x.ndim()) : -1;
  uint32_t dims = dim < 0 ? (1u << x.ndim()) - 1 : 1u << dim;
  Dims shape = reduced_shape(x.shape, dims, call.flag(2));
  Lines lines;
  if (call.declined() || !as_lines(x.shape, dims, &lines)) return {};
  Tensor positions = Tensor::empty(shape, DType::kInt64), values = comparable(x);
  // The vector kernel counts positions in float32.
  if (values.dtype == DType::kFloat32 && lines.length < 1 << 24 && (lines.inner > 1 || lines.length > 8)) {
    kernels::find_extremes(positions.as<int64_t>(), values.floats(), lines, kMaximum);
  } else {
    kernels::first_extremes(positions.as<int64_t>(), values, lines, kMaximum);
  }
  return kWithValues ? with_values(call, x, dim, positions) : call.result(positions);
}

template <bool kIsBucketize>
Object search(Call& call) {
  Operand edges(call, 0), values(call, 1);
  bool in_int32 = call.flag(2), right = call.flag(3) || call.is_text(4, "right");
  call.require(edges.tensor && edges.tensor.ndim() > 0 &&
               (!call.has(4) || call.is_text(4, "right") || call.is_text(4, "left")));
  if (call.declined()) return {};
  const Dims &shape = values.tensor.shape, &table = edges.tensor.shape;
  if (table.size() > 1 && (kIsBucketize || shape.size() != table.size() ||
                           shape.with(shape.size() - 1, 0) != table.with(table.size() - 1, 0)))
    return {};
  DType dtype = result_type({&edges, &values});
  if (!values.fits(dtype) || is_half(dtype)) return {};
  dtype = is_float(dtype) ? dtype : DType::kInt64;
  Tensor y = Tensor::empty(shape, DType::kInt64);
  kernels::search(y.as<int64_t>(), converted(edges.tensor, dtype),
                  values.tensor ? converted(values.tensor, dtype) : filled({}, values, dtype), right);
  return call.result(converted(y, in_int32 ? DType::kInt32 : DType::kInt64));
}

template <bool kSorts>
Object unique(Call& call) {
  Tensor x = call.tensor(0);
  bool with_inverse = call.flag(1), with_counts = call.flag(2);
  if (call.declined() || x.numel() > INT32_MAX) return {};
  GradMode outside(false);
  int64_t count = x.numel();
  Tensor values = reshape(x, {count}), order;
  if (kSorts) {
    order = positions_along(values, 0, count, [](auto... rows) { kernels::sort(rows..., false, true); });
    values = take_rows(values, 0, order);
  }
  Tensor starts = filled({count}, 1, DType::kBool);
  kernels::apply(FORMULA("ne"), x.dtype, starts.sliced(0, 1, count - 1),
                 {values.sliced(0, 1, count - 1), values.sliced(0, 0, count - 1)});
  Tensor firsts = true_positions(starts), distinct = take_rows(values, 0, firsts);
  if (!with_inverse && !with_counts) return call.result(distinct);
  Tensor inverse = Tensor::empty(x.shape, DType::kInt64), counts = filled(firsts.shape, 0, DType::kInt64);
  for (int64_t i = 0, group = -1; i < count; ++i) {
    group += starts.as<uint8_t>()[i];
    inverse.as<int64_t>()[kSorts ? order.as<int64_t>()[i] : i] = group, ++counts.as<int64_t>()[group];
  }
  if (with_inverse && with_counts) return call.results({&distinct, &inverse, &counts});
  return call.results({&distinct, with_inverse ? &inverse : &counts});
}

const Entries entries{
    {"topk", "input k dim largest sorted", topk},
    {"sort", "input dim descending stable", sort<true>},
    {"argsort", "input dim descending stable", sort<false>},
    {"kthvalue", "input k dim keepdim", kthvalue},
    {"mode", "input dim keepdim", mode},
    {"median", "input dim keepdim", median<false>},
    {"nanmedian", "input dim keepdim", median<true>},
    {"max", "input dim keepdim", extreme<true, true>},
    {"min", "input dim keepdim", extreme<false, true>},
    {"argmax", "input dim keepdim", extreme<true, false>},
    {"argmin", "input dim keepdim", extreme<false, false>},
    {"searchsorted", "sorted_sequence input out_int32 right side", search<false>},
    {"bucketize", "boundaries input out_int32 right", search<true>},
    {"unique", "input return_inverse return_counts sorted", unique<true>},
    {"unique_consecutive", "input return_inverse return_counts", unique<false>},
};

}  // namespace
}  // namespace flowshim
