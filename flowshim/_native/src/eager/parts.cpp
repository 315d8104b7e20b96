// Parts of a tensor: slices, pieces and joins. They take any dtype, but only float32 where a gradient is needed.
#include <algorithm>
#include <numeric>

#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// A slice, as it lies in a contiguous array of the whole's shape.
struct Part {
  Dims whole;
  int64_t offset;
  Dims shape, strides;

  Array of(const Tensor& contiguous) const {
    return Array(contiguous.floats() + offset, DType::kFloat32, shape, strides);
  }
};

Tensor put_back(const Tensor& grad, const Part& part);

Tensor take_out(const Tensor& whole, const Part& part) {
  Tensor y = Tensor::empty(part.shape);
  kernels::copy(y, part.of(dense(whole)));
  if (whole.is_tracked()) {
    record("SliceBackward", Keeps::kNothing, {&whole}, {&y},
           [part](Backward& pass) { pass.set(0, put_back(pass.grad(), part)); });
  }
  return y;
}

Tensor put_back(const Tensor& grad, const Part& part) {
  Tensor y = filled(part.whole, 0);
  kernels::copy(part.of(y), grad);
  if (grad.is_tracked()) {
    record("PadBackward", Keeps::kNothing, {&grad}, {&y},
           [part](Backward& pass) { pass.set(0, take_out(pass.grad(), part)); });
  }
  return y;
}

// `cut` maps an array to a part of it in which no element is repeated.
template <class Cut>
Part part_of(const Tensor& x, const Cut& cut) {
  Array window = cut(Array(x.data, x.dtype, x.shape));
  return {x.shape, window.floats() - x.floats(), window.shape, window.strides};
}

void record_part(const char* name, const Tensor& x, Tensor& y, const Part& part) {
  record(name, Keeps::kNothing, {&x}, {&y}, [part](Backward& pass) {
    if (grad_enabled()) return pass.set(0, put_back(pass.grad(), part));
    Tensor grad = pass.grad(), total = pass.accumulator(0, part.whole);
    kernels::binary(kernels::Binary::kAdd, part.of(total), part.of(total), grad);
    pass.set(0, total);
  });
}

template <class Cut>
Tensor slice(const Tensor& x, const Cut& cut) {
  Tensor y = x.alias(cut(x));
  if (x.is_tracked()) record_part("SliceBackward", x, y, part_of(x, cut));
  return y;
}

void record_join(const List<Tensor>& tensors, Tensor& y, List<Part> parts) {
  List<const Tensor*> inputs;
  for (const Tensor& x : tensors) inputs.push_back(&x);
  record("CatBackward", Keeps::kNothing, inputs, {&y}, [parts = std::move(parts)](Backward& pass) {
    Tensor grad = pass.grad();
    if (!grad.is_contiguous()) grad = clone(grad);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (pass.needs(i)) pass.set(i, take_out(grad, parts[i]));
    }
  });
}

// The gradient of a tensor that was cut into these parts.
Tensor from_pieces(Backward& pass, const List<Part>& parts) {
  Tensor total = grad_enabled() ? filled(parts[0].whole, 0) : pass.accumulator(0, parts[0].whole);
  List<Tensor> grads(parts.size());
  bool is_tracked = false;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!pass.has_grad(i)) continue;
    grads[i] = pass.grad(i), is_tracked |= grads[i].is_tracked();
    kernels::binary(kernels::Binary::kAdd, parts[i].of(total), parts[i].of(total), grads[i]);
  }
  if (is_tracked) record_join(grads, total, parts);
  return total;
}

Object narrow(Call& call) {
  Tensor x = moved_input(call);
  int dim = call.dim(1, x.ndim());
  int64_t start = call.integer(2), length = call.integer(3);
  if (call.declined() || start < 0 || length <= 0 || length > x.shape[dim] - start) return {};
  return call.view(slice(x, [=](const Array& a) { return a.sliced(dim, start, length); }));
}

Object select(Call& call) {
  Tensor x = moved_input(call);
  int dim = call.dim(1, x.ndim());
  int64_t index = call.integer(2);
  if (call.declined() || index < 0 || index >= x.shape[dim]) return {};
  return call.view(slice(x, [=](const Array& a) { return without(a.sliced(dim, index, 1), dim); }));
}

// cut(array, i) gives piece i. As in PyTorch, they have one node.
template <class Cut>
Object pieces(Call& call, const char* name, const Tensor& x, size_t count, const Cut& cut) {
  List<Tensor> views;
  for (size_t i = 0; i < count; ++i) views.push_back(x.alias(cut(x, i)));
  if (x.is_tracked()) {
    List<Part> parts;
    List<Tensor*> outputs;
    for (size_t i = 0; i < count; ++i) {
      parts.push_back(part_of(x, [&](const Array& a) { return cut(a, i); }));
      outputs.push_back(&views[i]);
    }
    record(name, Keeps::kNothing, {&x}, outputs,
           [parts = std::move(parts)](Backward& pass) { pass.set(0, from_pieces(pass, parts)); });
  }
  Object result(PyTuple_New(count));
  for (size_t i = 0; i < count; ++i) PyTuple_SET_ITEM(result.get(), i, call.view(views[i], true).release());
  return result;
}

template <bool kByCount>
Object split(Call& call) {
  Tensor x = moved_input(call);
  Dims given = call.integers(1);
  int dim = call.dim_from(call.integer(2), x.ndim());
  for (int64_t amount : given) call.require(amount > 0 && amount < INT32_MAX);
  if (!call.require(call.is_number(1) || !kByCount)) return {};
  List<int64_t> lengths(given.begin(), given.end());
  if (call.is_number(1)) {
    int64_t length = kByCount ? divide_up(x.shape[dim], given[0]) : given[0];
    lengths.assign(x.shape[dim] / length, length);
    if (x.shape[dim] % length) lengths.push_back(x.shape[dim] % length);
  }
  List<int64_t> ends(lengths.size());
  std::partial_sum(lengths.begin(), lengths.end(), ends.begin());
  if (ends.empty() || ends.back() != x.shape[dim]) return {};
  return pieces(call, call.is_number(1) ? "SplitBackward" : "SplitWithSizesBackward", x, ends.size(),
                [&](const Array& a, size_t i) { return a.sliced(dim, ends[i] - lengths[i], lengths[i]); });
}

Object unbind(Call& call) {
  Tensor x = moved_input(call);
  int dim = call.dim_from(call.integer(1), x.ndim());
  if (call.declined()) return {};
  return pieces(call, "UnbindBackward", x, x.shape[dim],
                [&](const Array& a, size_t i) { return without(a.sliced(dim, i, 1), dim); });
}

// Whether no two elements have one address, by a test that errs toward no.
bool is_spread_out(const Array& a) {
  List<std::pair<int64_t, int64_t>> dims;
  for (int d = 0; d < a.ndim(); ++d) dims.emplace_back(a.strides[d], a.shape[d]);
  std::sort(dims.begin(), dims.end());
  int64_t reach = 1;
  for (auto [step, size] : dims) {
    if (size > 1 && step < reach) return false;
    reach += step * (size - 1);
  }
  return true;
}

// As in windows.py. The view may be behind its base, so it is read past the call's checks.
Object taken_again(Call& call) {
  Tensor base = call.floats(1);
  if (!call.require(base.is_contiguous() && base.is_tracked() && core::is_plain_tensor(call.object(0)))) return {};
  Tensor view = Tensor::from_python(call.object(0));
  if (view.dtype != base.dtype || view.storage() != base.storage() || view.floats() < base.floats() ||
      view.end_in_storage() > base.end_in_storage() || !is_spread_out(view))
    return {};
  Tensor y = view.detached();
  record_part("AsStridedBackward", base, y, {base.shape, view.floats() - base.floats(), view.shape, view.strides});
  Object result = call.result(y);
  core::add_alias(result, call.object(0), false);
  return result;
}

// Integers, slices with some elements, None and one Ellipsis. False for anything else.
bool apply_index(Array& a, PyObject* index) {
  PyObject* const* items = PyTuple_CheckExact(index) ? PySequence_Fast_ITEMS(index) : &index;
  Py_ssize_t count = PyTuple_CheckExact(index) ? PyTuple_GET_SIZE(index) : 1;
  int left = std::count_if(items, items + count, [](PyObject* item) { return item != Py_None && item != Py_Ellipsis; });
  if (left > a.ndim() || a.ndim() + count >= kMaxDims || std::count(items, items + count, Py_Ellipsis) > 1)
    return false;
  auto is_bound = [](PyObject* bound) { return bound == Py_None || PyLong_CheckExact(bound); };
  for (int i = 0, dim = 0; i < count; ++i) {
    PyObject* item = items[i];
    if (item == Py_None) {
      a = with_unit(a, dim++);
    } else if (item == Py_Ellipsis) {
      dim = a.ndim() - left;
    } else if (PyLong_CheckExact(item)) {
      int overflow;
      int64_t at = PyLong_AsLongLongAndOverflow(item, &overflow), size = a.shape[dim];
      if (overflow || at < -size || at >= size) return false;
      a = without(a.sliced(dim, at < 0 ? at + size : at, 1), dim);
      --left;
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
  Tensor x = moved_input(call);
  PyObject* index = call.object(1);
  if (call.declined()) return {};
  Array window = x;
  if (!apply_index(window, index)) {
    bool is_row_major = x.strides == contiguous_strides(x.shape);  // or else the result keeps the layout
    return is_row_major || core::is_inside_op() ? read_rows(call, x) : Object();
  }
  if (!call.is_tracked()) return call.view(x.alias(window));
  return call.view(slice(x, [=](Array a) { return apply_index(a, index), a; }));
}

Object setitem(Call& call) {
  Tensor x = call.tensor(0);
  Operand value(call, 2, x.dtype);
  if (!call.object(1) || !can_write(call, x)) return {};
  if (Array window = x; apply_index(window, call.object(1))) {
    if (!fits(value, window, value.tensor && value.tensor.storage() == x.storage())) return {};
    kernels::copy(window, value);
  } else if (!write_rows(call, x, value)) {
    return {};
  }
  call.written(0);
  return Object::borrow(Py_None);
}

template <bool kStacks>
Object join(Call& call) {
  PyObject* sequence = call.object(0);
  if (!sequence || !(PyList_CheckExact(sequence) || PyTuple_CheckExact(sequence)) ||
      !PySequence_Fast_GET_SIZE(sequence))
    return {};
  List<Tensor> tensors;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence) && !call.declined(); ++i) {
    tensors.push_back(call.tensor_from(PySequence_Fast_GET_ITEM(sequence, i)));
  }
  if (call.declined()) return {};
  const Tensor& first = tensors[0];
  int dim = call.dim_from(call.integer(1), first.ndim() + kStacks);
  if (!call.require(first.dtype == DType::kFloat32 || !call.is_tracked())) return {};
  Dims shape = kStacks ? with_unit(first, dim).shape : first.shape;
  shape[dim] = 0;
  for (const Tensor& x : tensors) {
    if (!call.require(x.dtype == first.dtype && x.ndim() == first.ndim())) return {};
    if (!call.require(kStacks ? x.shape == first.shape : without(x, dim).shape == without(first, dim).shape)) return {};
    // The rule for the layout could not tell `dim` from the shapes.
    bool is_ambiguous = kStacks && dim > 0 && x.shape[dim - 1] == int64_t(tensors.size());
    if (is_ambiguous && x.ndim() > 2 && x.strides != contiguous_strides(x.shape)) return {};
    shape[dim] += kStacks ? 1 : x.shape[dim];
  }
  Tensor y = Tensor::empty(shape, first.dtype);
  List<Part> parts;
  int64_t start = 0;
  for (const Tensor& x : tensors) {
    int64_t length = kStacks ? 1 : x.shape[dim];
    auto cut = [=](const Array& a) {
      return kStacks ? without(a.sliced(dim, start, 1), dim) : a.sliced(dim, start, length);
    };
    kernels::copy(cut(y), x);
    if (call.is_tracked()) parts.push_back(part_of(y, cut));
    start += length;
  }
  if (call.is_tracked()) record_join(tensors, y, std::move(parts));
  return call.result(y);
}

const Entries entries{
    {"narrow", "input dim start length", narrow},
    {"select", "input dim index", select},
    {"chunk", "input chunks dim", split<true>},
    {"split", "tensor split_size_or_sections dim", split<false>},
    {"unbind", "input dim", unbind},
    {"__getitem__", "input index", getitem},
    {"__setitem__", "input index value", setitem},
    {"taken_again", "view base", taken_again},
    {"cat", "tensors dim", join<false>},
    {"stack", "tensors dim", join<true>},
};

}  // namespace
}  // namespace flowshim
