// Embeddings and gathers. A pick and its gradient are linear, and each is the other's gradient.
#include <algorithm>
#include <vector>

#include "../kernels/scatters.h"
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

using kernels::Combine;

// The distinct indices, and for each index its place among them.
std::pair<Tensor, Tensor> renumbered(const Tensor& at) {
  int bits = 1;
  while (int64_t{1} << bits < 2 * at.numel()) ++bits;
  std::vector<int64_t> slots(size_t{1} << bits, -1), found;
  Tensor places = Tensor::empty({at.numel()}, DType::kInt64);
  for (int64_t i = 0; i < at.numel(); ++i) {
    int64_t index = at.as<int64_t>()[i];
    size_t slot = uint64_t(index) * 0x9E3779B97F4A7C15 >> (64 - bits);
    while (slots[slot] >= 0 && found[slots[slot]] != index) slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] < 0) slots[slot] = found.size(), found.push_back(index);
    places.as<int64_t>()[i] = slots[slot];
  }
  Tensor distinct = Tensor::empty({int64_t(found.size())}, DType::kInt64);
  std::copy(found.begin(), found.end(), distinct.as<int64_t>());
  return {distinct, places};
}

// Whole rows of a table.
struct Rows {
  Dims table;
  int dim;
  int64_t padding = -1;  // a row that gets no gradient
  bool is_embedding = false;

  Dims picked(const Tensor& at) const { return table.slice(0, dim) + at.shape + table.slice(dim + 1, table.size()); }
  void take(const Tensor& out, const Tensor& whole, const Tensor& at, bool is_gradient) const {
    if (whole.is_contiguous() || padding >= 0) {
      return kernels::gather(out.data, dense(whole).data, item_size(whole.dtype), Lines::along(table, dim, dim + 1),
                             at.as<int64_t>(), at.numel(), is_gradient ? padding : -1);
    }
    Array rows = out.seen_as(table.with(dim, at.numel()));
    kernels::gather_along(rows, whole, dim, kernels::as_rows_of(rows, dim, at));
  }
  void add(const Tensor& whole, const Tensor& part, const Tensor& at) const {
    with_real_type(whole.dtype, [&](auto zero) {
      using T = decltype(zero);
      kernels::scatter_add(whole.as<T>(), wide(part).as<T>(), Lines::along(table, dim, dim + 1), at.as<int64_t>(),
                           at.numel(), padding);
    });
  }
  // As in PyTorch, each lookup is summed by itself. Those of a true and a false triple then cancel exactly, where a
  // running sum would leave a rounding error, which Adam blows up to a step.
  void add_to_sum(const Tensor& whole, const Tensor& part, const Tensor& at) const {
    if (!is_embedding) return add(whole, part, at);
    auto [distinct, places] = renumbered(at);
    if (distinct.numel() == at.numel()) return add(whole, part, at);
    Rows own{table.with(dim, distinct.numel()), dim};
    Tensor sums = filled(own.table, 0, whole.dtype);
    own.add(sums, part, places);
    add(whole, sums, distinct);
  }
};

// Single elements along one dimension.
struct Elements {
  Dims table;
  int dim;
  Dims shape;  // of the result: that of the indices, or that without `dim`

  Dims picked(const Tensor&) const { return shape; }
  void take(const Tensor& out, const Tensor& whole, const Tensor& at, bool) const {
    kernels::gather_along(out.seen_as(at.shape), whole, dim, at);
  }
  void add(const Tensor& whole, const Tensor& part, const Tensor& at) const {
    kernels::scatter_along(Combine::kAdd, whole, wide(part).seen_as(at.shape), dim, at);
  }
  void add_to_sum(const Tensor& whole, const Tensor& part, const Tensor& at) const { add(whole, part, at); }
};

template <class Pick>
Tensor take(const Tensor& table, const Pick& pick, const Tensor& indices, bool is_gradient = false);

template <class Pick>
Tensor spread(const Tensor& grad, const Pick& pick, const Tensor& indices) {
  Tensor y = filled(pick.table, 0, kernels::computed_as(grad.dtype));
  pick.add(y, grad, indices);
  y = converted(y, grad.dtype);
  if (grad.is_tracked()) {
    record("IndexAddBackward", Keeps::kInputs, {&grad}, {&y},
           [pick, at = Saved(indices)](Backward& pass) { pass.set(0, take(pass.grad(), pick, at.get(), true)); });
  }
  return y;
}

template <class Pick>
Tensor take(const Tensor& table, const Pick& pick, const Tensor& indices, bool is_gradient) {
  Tensor y = Tensor::empty(pick.picked(indices), table.dtype);
  pick.take(y, table, indices, is_gradient);
  if (table.is_tracked()) {
    record("IndexBackward", Keeps::kInputs, {&table}, {&y}, [pick, at = Saved(indices)](Backward& pass) {
      Tensor grad = pass.grad(), indices = at.get();
      if (grad_enabled() || is_half(grad.dtype)) return pass.set(0, spread(grad, pick, indices));
      // Every lookup adds its rows into one gradient, instead of making a dense one of its own.
      bool has_sum = false;
      Tensor total = pass.accumulator(0, pick.table, grad.dtype, &has_sum);
      has_sum ? pick.add_to_sum(total, grad, indices) : pick.add(total, grad, indices);
      pass.set(0, total);
    });
  }
  return y;
}

Object rows_along(Call& call, const Tensor& table, int dim, const Tensor& given, int64_t padding = -1,
                  bool is_embedding = false) {
  if (!call.require(table.ndim() + given.ndim() < kMaxDims)) return {};
  Tensor indices = dense(checked(call, given, table.shape[dim]));
  return call.declined() ? Object() : call.result(take(table, Rows{table.shape, dim, padding, is_embedding}, indices));
}

Object embedding(Call& call) {
  Tensor indices = call.indices(0), weight = call.tensor(1);
  bool by_frequency = call.flag(3), sparse = call.flag(4);
  if (!call.require(weight.ndim() == 2 && !((by_frequency || sparse) && call.is_tracked()))) return {};
  int64_t rows = weight.shape[0], padding = call.has(2) ? call.integer(2) : 0;
  if (!call.require(padding >= -rows && padding < rows)) return {};
  return rows_along(call, weight, 0, indices, !call.has(2) ? -1 : padding < 0 ? padding + rows : padding, true);
}

Object index_select(Call& call) {
  Tensor x = call.tensor(0), indices = call.indices(2);
  int dim = call.dim(1, x.ndim());
  return call.require(indices.ndim() <= 1) ? rows_along(call, x, dim, reshape(indices, {indices.numel()})) : Object();
}

Object sum_rows(Call& call) {
  Tensor rows = call.reals(0), given = call.indices(2);
  int dim = call.dim(1, rows.ndim());
  Dims size = call.sizes(3);
  if (!call.require(size.size() == 1) || given.shape != Dims{rows.shape[dim]}) return {};
  Tensor indices = dense(checked(call, given, size[0]));
  return call.declined() ? Object() : call.result(spread(rows, Rows{rows.shape.with(dim, size[0]), dim}, indices));
}

Object gather(Call& call) {
  Tensor x = call.tensor(0), indices = call.indices(2);
  int dim = call.dim(1, x.ndim());
  if (!call.require(indices.ndim() == x.ndim())) return {};
  for (int d = 0; d < x.ndim(); ++d) call.require(d == dim || indices.shape[d] <= x.shape[d]);
  indices = checked(call, indices, x.shape[dim]);
  return call.declined() ? Object() : call.result(take_along(x, dim, indices, indices.shape));
}

Object take_along_dim(Call& call) {
  Tensor x = call.tensor(0), indices = call.tensor(2, DType::kInt64);
  int dim = call.dim(1, x.ndim());
  Dims shape;
  if (!call.require(indices.ndim() == x.ndim()) ||
      !broadcast_shapes(x.shape.with(dim, 1), indices.shape.with(dim, 1), &shape))
    return {};
  indices = wrapped(call, indices, x.shape[dim]);
  if (call.declined()) return {};
  indices = expand(indices, shape.with(dim, indices.shape[dim]));
  return call.result(take_along(expand(x, shape.with(dim, x.shape[dim])), dim, indices, indices.shape));
}

Object take_entry(Call& call) {
  Tensor x = call.tensor(0), indices = wrapped(call, call.indices(1), x.numel());
  return call.declined() ? Object() : call.result(take_rows(reshape(x, {x.numel()}), 0, indices));
}

Object masked_select(Call& call) {
  Tensor x = call.tensor(0), mask = call.tensor(1, DType::kBool);
  Dims shape;
  if (!call.require(!call.is_tracked() && broadcast_shapes(x.shape, mask.shape, &shape))) return {};
  Tensor positions = true_positions(expand(mask, shape));
  return positions ? call.result(take_rows(reshape(expand(x, shape), {shape.product()}), 0, positions)) : Object();
}

// As in PyTorch, the result lies column by column.
Object nonzero(Call& call) {
  Tensor x = call.tensor(0);
  bool as_tuple = call.flag(1);
  if (!call.require(x.ndim() > 0)) return {};
  Tensor flat = true_positions(converted(x, DType::kBool));
  if (!flat) return {};
  int64_t count = flat.numel(), rank = x.ndim();
  List<Tensor> columns;
  Tensor table = as_tuple ? Tensor() : laid_out_as({count, rank}, {1, count}, DType::kInt64);
  for (int d = 0; d < rank; ++d) {
    columns.push_back(as_tuple ? Tensor::empty({count}, DType::kInt64)
                               : table.alias(without(table.sliced(1, d, 1), 1)));
  }
  Dims at = Dims::filled(rank, 0);
  for (int64_t i = 0, reached = 0; i < count; ++i) {
    at.back() += flat.as<int64_t>()[i] - std::exchange(reached, flat.as<int64_t>()[i]);
    for (int d = rank - 1; d > 0 && at[d] >= x.shape[d]; --d) at[d - 1] += at[d] / x.shape[d], at[d] %= x.shape[d];
    for (int d = 0; d < rank; ++d) columns[d].as<int64_t>()[i * columns[d].strides[0]] = at[d];
  }
  if (!as_tuple) return call.result(table);
  Object tuple(PyTuple_New(rank));
  for (int d = 0; d < rank; ++d) PyTuple_SET_ITEM(tuple.get(), d, call.result(columns[d]).release());
  return tuple;
}

Object one_hot(Call& call) {
  Tensor labels = dense(call.tensor(0, DType::kInt64));
  int64_t classes = call.integer(1);
  if (call.declined()) return {};
  const int64_t *first = labels.as<int64_t>(), count = labels.numel();
  if (classes == -1) classes = *std::max_element(first, first + count) + 1;
  if (classes <= 0 || classes > (1 << 28) / count || !kernels::all_within(first, count, 0, classes)) return {};
  Tensor y = filled(labels.shape + Dims{classes}, 0, DType::kInt64);
  for (int64_t i = 0; i < count; ++i) y.as<int64_t>()[i * classes + first[i]] = 1;
  return call.result(y);
}

Object repeat_interleave(Call& call) {
  Tensor x = call.tensor(0);
  if (!call.declined() && !call.has(2)) x = reshape(x, {x.numel()});
  int dim = call.has(2) ? call.dim(2, x.ndim()) : 0;
  Tensor y;
  if (call.is_number(1)) {
    int64_t count = call.integer(1);
    if (!call.require(count > 0 && count <= (1 << 28) / x.numel())) return {};
    Dims spread = with_unit(x, dim + 1).shape;
    y = reshape(clone(expand(reshape(x, spread), spread.with(dim + 1, count))),
                x.shape.with(dim, x.shape[dim] * count));
  } else {
    Tensor counts = dense(checked(call, call.indices(1), 1 << 28));
    if (call.declined() || counts.shape != Dims{x.shape[dim]}) return {};
    int64_t total = *sum(counts, 1, false).as<int64_t>();
    if (total == 0 || total > 1 << 28) return {};
    Tensor positions = Tensor::empty({total}, DType::kInt64);
    int64_t* next = positions.as<int64_t>();
    for (int64_t i = 0; i < x.shape[dim]; ++i) next = std::fill_n(next, counts.as<int64_t>()[i], i);
    y = take_rows(x, dim, positions);
  }
  return call.result_seen_as_view(y);
}

const Entries entries{
    {"F.embedding", "input weight padding_idx scale_grad_by_freq sparse", embedding},
    {"index_select", "input dim index", index_select},
    {"take_rows", "input dim index", index_select},
    {"sum_rows", "rows dim index size", sum_rows},
    {"gather", "input dim index", gather},
    {"take_along_dim", "input dim indices", take_along_dim},
    {"take", "input index", take_entry},
    {"masked_select", "input mask", masked_select},
    {"nonzero", "input as_tuple", nonzero},
    {"argwhere", "input", nonzero},
    {"F.one_hot", "tensor num_classes", one_hot},
    {"repeat_interleave", "input repeats dim", repeat_interleave},
};

}  // namespace

Tensor take_along(const Tensor& x, int dim, const Tensor& indices, const Dims& shape) {
  return take(x, Elements{x.shape, dim, shape}, indices);
}

Tensor take_rows(const Tensor& x, int dim, const Tensor& indices) { return take(x, Rows{x.shape, dim}, indices); }

Tensor true_positions(const Tensor& given) {
  Tensor mask = dense(given);
  int64_t count = kernels::count_true(mask.as<uint8_t>(), mask.numel());
  if (count == 0) return Tensor();
  Tensor positions = Tensor::empty({count}, DType::kInt64);
  kernels::find_true(positions.as<int64_t>(), mask.as<uint8_t>(), count);
  return positions;
}

Tensor checked(Call& call, const Tensor& given, int64_t size) {
  if (call.declined()) return Tensor();
  Array distinct = given;
  for (int d = 0; d < given.ndim(); ++d) distinct.shape[d] = given.strides[d] ? given.shape[d] : 1;
  Tensor values = converted(distinct.shape == given.shape ? given : given.alias(distinct), DType::kInt64);
  call.require(kernels::all_within(values.as<int64_t>(), values.numel(), 0, size));
  return given.dtype == DType::kInt64 ? given : expand(values, given.shape);
}

Tensor wrapped(Call& call, const Tensor& given, int64_t size) {
  if (call.declined()) return Tensor();
  Tensor indices = converted(given, DType::kInt64);
  if (kernels::all_within(indices.as<int64_t>(), indices.numel(), 0, size)) return indices;
  call.require(kernels::all_within(indices.as<int64_t>(), indices.numel(), -size, size));
  return evaluate(FORMULA("wrap"), DType::kInt64, {indices, size});
}

}  // namespace flowshim
