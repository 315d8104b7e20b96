// Embeddings, gathers, and subscripts with tensors in them. A pick and its gradient are linear, and each is the other's
// gradient.
#include <algorithm>

#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// Whole rows of a table. Its dimensions `first` to `last` are counted as one.
struct Rows {
  Dims table;
  int first, last;
  Saved indices;
  int64_t padding = -1;  // a row that gets no gradient

  Lines lines() const { return Lines::along(table, first, last); }
  Dims picked() const { return table.slice(0, first) + indices.get().shape + table.slice(last, table.size()); }
  void take(const Tensor& out, const Tensor& whole, bool is_gradient) const {
    Tensor at = indices.get();
    kernels::gather(out.data, dense(whole).data, item_size(whole.dtype), lines(), at.as<int64_t>(), at.numel(),
                    is_gradient ? padding : -1);
  }
  void add(const Tensor& whole, const Tensor& part) const {
    Tensor at = indices.get();
    kernels::scatter_add(whole.floats(), dense(part).floats(), lines(), at.as<int64_t>(), at.numel(), padding);
  }
};

// Single elements along one dimension.
struct Elements {
  Dims table;
  int dim;
  Saved indices;
  Dims shape;  // of the result: that of the indices, or that without `dim`

  Dims picked() const { return shape; }
  void take(const Tensor& out, const Tensor& whole, bool) const {
    Tensor at = indices.get();
    kernels::gather_along(Array(out.floats(), at.shape), whole, dim, at);
  }
  void add(const Tensor& whole, const Tensor& part) const {
    Tensor at = indices.get();
    kernels::scatter_add_along(whole, Array(dense(part).floats(), at.shape), dim, at);
  }
};

template <class Pick>
Tensor take(const Tensor& table, const Pick& pick, bool is_gradient = false);

template <class Pick>
Tensor spread(const Tensor& grad, const Pick& pick) {
  Tensor y = filled(pick.table, 0);
  pick.add(y, grad);
  if (grad.is_tracked()) {
    record("IndexAddBackward", Keeps::kInputs, {&grad}, {&y},
           [pick](Backward& pass) { pass.set(0, take(pass.grad(), pick, true)); });
  }
  return y;
}

template <class Pick>
Tensor take(const Tensor& table, const Pick& pick, bool is_gradient) {
  Tensor y = Tensor::empty(pick.picked(), table.dtype);
  pick.take(y, table, is_gradient);
  if (table.is_tracked()) {
    record("IndexBackward", Keeps::kInputs, {&table}, {&y}, [pick](Backward& pass) {
      if (grad_enabled()) return pass.set(0, spread(pass.grad(), pick));
      // Every lookup adds its rows into one gradient, instead of making a dense one of its own.
      Tensor grad = pass.grad(), total = pass.accumulator(0, pick.table);
      pick.add(total, grad);
      pass.set(0, total);
    });
  }
  return y;
}

bool within(const Tensor& indices, int64_t low, int64_t high) {
  return kernels::all_within(indices.as<int64_t>(), indices.numel(), low, high);
}

Object rows_along(Call& call, const Tensor& table, int dim, const Tensor& given, int64_t padding = -1) {
  if (!call.require(table.ndim() + given.ndim() < kMaxDims && (table.dtype == DType::kFloat32 || !call.is_tracked())))
    return {};
  Tensor indices = dense(given);
  if (!within(indices, 0, table.shape[dim])) return {};
  return call.result(take(table, Rows{table.shape, dim, dim + 1, Saved(indices), padding}));
}

Object embedding(Call& call) {
  Tensor indices = call.tensor(0, DType::kInt64), weight = call.floats(1);
  bool by_frequency = call.flag(3), sparse = call.flag(4);
  if (!call.require(weight.ndim() == 2 && !((by_frequency || sparse) && call.is_tracked()))) return {};
  int64_t rows = weight.shape[0], padding = call.has(2) ? call.integer(2) : 0;
  if (!call.require(padding >= -rows && padding < rows)) return {};
  return rows_along(call, weight, 0, indices, !call.has(2) ? -1 : padding < 0 ? padding + rows : padding);
}

Object index_select(Call& call) {
  Tensor x = call.tensor(0), indices = call.tensor(2, DType::kInt64);
  int dim = call.dim(1, x.ndim());
  return call.require(indices.ndim() == 1) ? rows_along(call, x, dim, indices) : Object();
}

Object gather(Call& call) {
  Tensor x = call.floats(0), indices = call.tensor(2, DType::kInt64);
  int dim = call.dim(1, x.ndim());
  if (!call.require(indices.ndim() == x.ndim())) return {};
  for (int d = 0; d < x.ndim(); ++d) call.require(d == dim || indices.shape[d] <= x.shape[d]);
  indices = dense(indices);
  if (!call.require(within(indices, 0, x.shape[dim]))) return {};
  return call.result(take_along(x, dim, indices, indices.shape));
}

// Absent if there are none.
Tensor true_positions(const Tensor& given) {
  Tensor mask = dense(given);
  int64_t count = kernels::count_true(mask.as<uint8_t>(), mask.numel());
  if (count == 0) return Tensor();
  Tensor positions = Tensor::empty({count}, DType::kInt64);
  kernels::find_true(positions.as<int64_t>(), mask.as<uint8_t>(), count);
  return positions;
}

Object nonzero(Call& call) {
  Tensor mask = call.tensor(0, DType::kBool);
  // The user's result lies column by column, which the op's body sees to.
  if (!call.require(mask.ndim() == 1 || (mask.ndim() > 1 && core::is_inside_op()))) return {};
  Tensor flat = true_positions(mask);
  if (!flat) return {};
  int rank = mask.ndim();
  Tensor y = Tensor::empty({flat.numel(), rank}, DType::kInt64);
  for (int64_t i = 0, count = flat.numel(); i < count; ++i) {
    int64_t rest = flat.as<int64_t>()[i], *coordinates = y.as<int64_t>() + i * rank;
    for (int d = rank - 1; d > 0; rest /= mask.shape[d--]) coordinates[d] = rest % mask.shape[d];
    coordinates[0] = rest;
  }
  return call.result(y);
}

// Whether its dimensions lie in their own order in memory. Otherwise what it picks has another layout.
bool is_in_order(const Array& index) {
  int64_t outer = INT64_MAX;
  for (int d = 0; d < index.ndim(); ++d) {
    if (index.shape[d] < 2 || index.strides[d] == 0) continue;
    if (index.strides[d] > outer) return false;
    outer = index.strides[d];
  }
  return true;
}

// Reads a subscript of some `:`, then one mask or several index tensors of one shape.
bool read_subscript(Call& call, const Tensor& x, Rows* rows) {
  PyObject* index = call.object(1);
  bool several = PyTuple_CheckExact(index);
  PyObject* const* items = several ? PySequence_Fast_ITEMS(index) : &index;
  Py_ssize_t count = several ? PyTuple_GET_SIZE(index) : 1;
  auto is_colon = [](PyObject* item) {
    auto* range = reinterpret_cast<PySliceObject*>(item);
    return PySlice_Check(item) && range->start == Py_None && range->stop == Py_None && range->step == Py_None;
  };
  if (call.declined() || count > x.ndim()) return false;
  int first = std::find_if_not(items, items + count, is_colon) - items, last = count;
  if (first == count) return false;
  auto index_at = [&](int d) {
    Tensor given = call.tensor_from(items[d]);
    call.require(given.dtype == DType::kBool || is_in_order(given));
    return dense(given);
  };
  Tensor flat = index_at(first);
  if (!call.require(flat.ndim() > 0 && x.ndim() + flat.ndim() < kMaxDims)) return false;  // a 0-dim index gives a view
  if (flat.dtype == DType::kBool) {
    last = first + flat.ndim();
    if (first + 1 != count || last > x.ndim() || flat.shape != x.shape.slice(first, last)) return false;
    if (!(flat = true_positions(flat))) return false;
  } else if (first + 1 != count || flat.dtype != DType::kInt64 || !within(flat, 0, x.shape[first])) {
    flat = Tensor::empty(flat.shape, DType::kInt64);
    int64_t* positions = flat.as<int64_t>();
    for (int d = first; d < last; ++d) {
      Tensor along = index_at(d);
      int64_t size = x.shape[d];
      if (!call.require(along.dtype == DType::kInt64 && along.shape == flat.shape) || !within(along, -size, size))
        return false;
      for (int64_t i = 0, length = flat.numel(); i < length; ++i) {
        int64_t position = along.as<int64_t>()[i];
        positions[i] = (d == first ? 0 : positions[i] * size) + (position < 0 ? position + size : position);
      }
    }
  }
  *rows = {x.shape, first, last, Saved(flat)};
  return true;
}

Object index_add_in_place(Call& call) {
  Tensor x = call.floats(0), indices = call.tensor(2, DType::kInt64), source = call.floats(3);
  int dim = call.dim(1, x.ndim());
  if (!can_write(call, x) || !x.is_contiguous() || indices.ndim() != 1 || source.storage() == x.storage()) return {};
  indices = dense(indices);
  Rows rows{x.shape, dim, dim + 1, Saved(indices)};
  if (source.shape != rows.picked() || !within(indices, 0, x.shape[dim])) return {};
  rows.add(x, source);
  return call.written(0);
}

const Entries entries{
    {"F.embedding", "input weight padding_idx scale_grad_by_freq sparse", embedding},
    {"index_select", "input dim index", index_select},
    {"gather", "input dim index", gather},
    {"nonzero", "input", nonzero},
    {"index_add_", "self dim index source", index_add_in_place},
};

}  // namespace

Tensor take_along(const Tensor& x, int dim, const Tensor& indices, const Dims& shape) {
  return take(x, Elements{x.shape, dim, Saved(indices), shape});
}

Object read_rows(Call& call, const Tensor& x) {
  Rows rows;
  return read_subscript(call, x, &rows) ? call.result(take(x, rows)) : Object();
}

bool write_rows(Call& call, const Tensor& x, const Array& value) {
  Rows rows;
  Dims shape;
  if (!x.is_contiguous() || !read_subscript(call, x, &rows)) return false;
  Tensor indices = rows.indices.get();
  if (indices.storage() == x.storage() || !broadcast_shapes(rows.picked(), value.shape, &shape) ||
      shape != rows.picked())
    return false;
  ScratchArray values(x.dtype, shape);
  kernels::copy(values, value);
  kernels::scatter(x.data, values.data, item_size(x.dtype), rows.lines(), indices.as<int64_t>(), indices.numel());
  return true;
}

}  // namespace flowshim
