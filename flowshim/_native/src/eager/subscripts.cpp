// x[...] and x[...] = value.
#include <algorithm>
#include <cstring>

#include "../kernels/scatters.h"
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// A tensor in a subscript, and the first dimension of the box that it indexes.
struct Pick {
  int dim;
  PyObject* tensor;
};

// Whether its dimensions lie in their own order in memory. Otherwise what is picked has another layout.
bool is_in_order(const Array& a) {
  int64_t outer = INT64_MAX;
  for (int d = 0; d < a.ndim(); ++d) {
    if (a.shape[d] < 2 || a.strides[d] == 0) continue;
    if (a.strides[d] > outer) return false;
    outer = a.strides[d];
  }
  return true;
}

// The indexed dimensions, brought together and counted as one, as in subscripts.py.
struct Rows {
  Dims order;           // of the box's dimensions
  int first = 0, last;  // in that order
  Tensor flat;
  bool is_plain = true;  // whether the result is contiguous in PyTorch

  Rows(Call& call, const Tensor& box, Span<Pick> picks) {
    uint32_t indexed = 0;
    for (const Pick& pick : picks) {
      Tensor given = call.tensor_from(pick.tensor), along;
      int width = given.dtype == DType::kBool ? given.ndim() : 1;
      if (!call.require(given.ndim() > 0 && box.ndim() + given.ndim() < kMaxDims)) return;
      int64_t size = box.shape.product(pick.dim, pick.dim + width);
      if (given.dtype == DType::kBool) {
        if (given.shape == box.shape.slice(pick.dim, pick.dim + width)) along = true_positions(given);
      } else if (given.dtype == DType::kInt64 || given.dtype == DType::kInt32) {
        along = wrapped(call, given, size), is_plain &= is_in_order(given);
      }
      Dims shape;
      if (!call.require(along && broadcast_shapes(flat.shape, along.shape, &shape))) return;
      flat = flat ? evaluate(FORMULA("add_scaled"), DType::kInt64, {along, flat, size}) : along;
      indexed |= ((1u << width) - 1) << pick.dim;
    }
    Lines unused;
    if (as_lines(box.shape, indexed, &unused)) first = __builtin_ctz(indexed);
    last = first + __builtin_popcount(indexed);
    for (int d = 0; d < first; ++d) order.push_back(d);
    for (int is_indexed : {1, 0}) {
      for (int d = first; d < box.ndim(); ++d) {
        if ((indexed >> d & 1) == is_indexed) order.push_back(d);
      }
    }
    Array rest = box.permuted(order);
    for (int d = first; d < last; ++d) rest = without(rest, first);
    is_plain &= is_in_order(rest);
  }

  Dims table_shape(const Array& arranged) const {
    return arranged.shape.slice(0, first) + Dims{arranged.shape.product(first, last)} +
           arranged.shape.slice(last, arranged.ndim());
  }
};

Object read_picked(Call& call, const Tensor& box, Span<Pick> picks) {
  Rows rows(call, box, picks);
  if (!call.require(rows.is_plain || core::is_inside_op())) return {};
  Tensor arranged = std::is_sorted(rows.order.begin(), rows.order.end()) ? box : permute(box, rows.order);
  return call.result(take_rows(reshape(arranged, rows.table_shape(arranged)), rows.first, rows.flat));
}

bool write_picked(Call& call, const Tensor& box, Span<Pick> picks, const Operand& value, bool accumulates) {
  if (picks.size() == 1 && value.tensor.ndim() == 0 && !accumulates) {
    Tensor mask = call.tensor_from(picks[0].tensor);
    int first = picks[0].dim, last = first + mask.ndim();
    if (mask.dtype == DType::kBool && mask.shape == box.shape.slice(first, last) && mask.storage() != box.storage()) {
      Dims ones = Dims::filled(box.ndim() - last, 1);
      Array spread(mask.data, mask.dtype, mask.shape + ones, mask.strides + ones);
      return kernels::apply(FORMULA("where"), box, {spread, filled({}, value, box.dtype), box}), true;
    }
  }
  Rows rows(call, box, picks);
  if (call.declined() || (accumulates && !kernels::can_reduce(box.dtype))) return false;
  Array arranged = box.permuted(rows.order);
  Dims table = rows.table_shape(arranged), strides, both;
  Dims picked = table.slice(0, rows.first) + rows.flat.shape + table.slice(rows.first + 1, table.size());
  if (!restride(arranged, table, &strides) || rows.flat.storage() == box.storage() ||
      !broadcast_shapes(picked, value.tensor.shape, &both) || both != picked) {
    return false;
  }
  Tensor values = filled(picked, value, box.dtype);
  Array source = values.seen_as(table.with(rows.first, rows.flat.numel()));
  kernels::scatter_along(accumulates ? kernels::Combine::kAdd : kernels::Combine::kAssign,
                         Array(box.data, box.dtype, table, strides), source, rows.first,
                         kernels::as_rows_of(source, rows.first, rows.flat));
  return true;
}

// An integer of Python's or NumPy's, or a 0-dim tensor of int64.
bool is_position(PyObject* item, int64_t* value) {
  if (core::is_plain_tensor(item)) {
    Tensor tensor = Tensor::from_python(item);
    return tensor.dtype == DType::kInt64 && tensor.ndim() == 0 && (*value = *tensor.as<int64_t>(), true);
  }
  if (!PyLong_CheckExact(item) && std::strcmp(Py_TYPE(item)->tp_name, "numpy.int64") != 0) return false;
  int overflow;
  *value = PyLong_AsLongLongAndOverflow(item, &overflow);
  return !overflow;
}

// Integers, slices with some elements, None and one Ellipsis. False for anything else.
// With `picks`, tensors that have dimensions may be among them. The dimensions that they index stay, and are noted
// there.
bool apply_index(Array& a, PyObject* index, List<Pick>* picks = nullptr) {
  PyObject* const* items = PyTuple_CheckExact(index) ? PySequence_Fast_ITEMS(index) : &index;
  Py_ssize_t count = PyTuple_CheckExact(index) ? PyTuple_GET_SIZE(index) : 1;
  auto width_of = [picks](PyObject* item) {
    if (item == Py_None || item == Py_Ellipsis) return 0;
    Tensor mask = picks && core::is_plain_tensor(item) ? Tensor::from_python(item) : Tensor();
    return mask.dtype == DType::kBool ? mask.ndim() : 1;
  };
  int left = 0;
  for (Py_ssize_t i = 0; i < count; ++i) left += width_of(items[i]);
  if (left > a.ndim() || a.ndim() + count >= kMaxDims || std::count(items, items + count, Py_Ellipsis) > 1)
    return false;
  auto is_bound = [](PyObject* bound) { return bound == Py_None || PyLong_CheckExact(bound); };
  for (int i = 0, dim = 0; i < count; ++i) {
    PyObject* item = items[i];
    if (item == Py_None) {
      a = with_unit(a, dim++);
    } else if (item == Py_Ellipsis) {
      dim = a.ndim() - left;
    } else if (int64_t at; is_position(item, &at)) {
      int64_t size = a.shape[dim];
      if (at < -size || at >= size) return false;
      a = without(a.sliced(dim, at < 0 ? at + size : at, 1), dim);
      --left;
    } else if (picks && core::is_plain_tensor(item)) {
      picks->push_back({dim, item});
      dim += width_of(item), left -= width_of(item);
    } else {
      auto* range = reinterpret_cast<PySliceObject*>(item);
      if (!PySlice_Check(item) || !is_bound(range->start) || !is_bound(range->stop) || !is_bound(range->step))
        return false;
      Py_ssize_t start, stop, step;
      if (PySlice_Unpack(item, &start, &stop, &step) < 0) return PyErr_Clear(), false;
      Py_ssize_t length = PySlice_AdjustIndices(a.shape[dim], &start, &stop, step);
      if (step < 0 || step > INT32_MAX || length == 0) return false;
      a = a.sliced(dim++, start, length, step);
      --left;
    }
  }
  return true;
}

Object getitem(Call& call) {
  Tensor x = call.tensor(0);
  PyObject* index = call.object(1);
  if (call.declined()) return {};
  Array window = x;
  if (!apply_index(window, index)) {
    List<Pick> picks;
    if (!apply_index(window = x, index, &picks)) return {};
    bool is_whole = window.shape == x.shape && window.strides == x.strides;
    auto box = [=](Array a) {
      List<Pick> again;
      return apply_index(a, index, &again), a;
    };
    return read_picked(call, is_whole ? x : slice(x, box), picks);
  }
  if (!call.is_tracked()) return call.view(x.alias(window));
  return call.view(slice(x, [=](Array a) { return apply_index(a, index), a; }));
}

Object setitem(Call& call) {
  Tensor x = call.tensor(0);
  Operand value(call, 2);
  if (!call.object(1) || (!value.tensor && !value.fits(x.dtype)) || !can_write(call, x)) return {};
  if (Array window = x; apply_index(window, call.object(1))) {
    if (!fits(value.tensor, window, x.storage())) return {};
    kernels::fill(window, value);
  } else if (List<Pick> picks; !apply_index(window = x, call.object(1), &picks) ||
                               !write_picked(call, x.alias(window), picks, value, false)) {
    return {};
  }
  call.written(0);
  return Object::borrow(Py_None);
}

Object index_put_in_place(Call& call) {
  Tensor x = call.tensor(0);
  Operand values(call, 2);
  PyObject* indices = call.object(1);
  bool accumulates = call.flag(3);
  if (!call.require(values.tensor && values.tensor.dtype == x.dtype &&
                    (PyTuple_CheckExact(indices) || PyList_CheckExact(indices))))
    return {};
  Object index(PySequence_Tuple(indices));
  PyObject** items = PySequence_Fast_ITEMS(index.get());
  List<Pick> picks;
  Array window = x;
  if (!std::all_of(items, items + Py_SIZE(index.get()), core::is_plain_tensor) || !apply_index(window, index, &picks))
    return {};
  if (picks.empty() || !can_write(call, x) || !write_picked(call, x.alias(window), picks, values, accumulates))
    return {};
  return call.written(0);
}

const Entries entries{
    {"__getitem__", "input index", getitem},
    {"__setitem__", "input index value", setitem},
    {"index_put_", "input indices values accumulate", index_put_in_place},
};

}  // namespace
}  // namespace flowshim
