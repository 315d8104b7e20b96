// Views, copies and joins. They take any dtype, but only float32 where a gradient is needed.
#include <algorithm>
#include <numeric>

#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// The strides under which `x` has the new shape without moving, if there are any. As in view_strides.py.
bool restride(const Array& x, const Dims& shape, Dims* strides) {
  *strides = Dims::filled(shape.size(), 1);
  int next = shape.size() - 1;
  int64_t innermost = x.ndim() ? x.strides[x.ndim() - 1] : 1, run = 1, used = 1;
  for (int d = x.ndim() - 1; d >= 0; --d) {
    run *= x.shape[d];
    if (d > 0 && (x.shape[d - 1] == 1 || x.strides[d - 1] == run * innermost)) continue;
    for (; next >= 0 && (used < run || shape[next] == 1); used *= shape[next--]) (*strides)[next] = used * innermost;
    if (used != run) return false;
    if (d > 0) innermost = x.strides[d - 1];
    run = used = 1;
  }
  return true;
}

Dims expanded_strides(const Array& x, const Dims& shape) {
  Dims strides = Dims::filled(shape.size(), 0);
  for (int d = shape.size() - 1, own = x.ndim() - 1; d >= 0 && x.ndim(); --d, --own) {
    if ((own < 0 ? 1 : x.shape[own]) == shape[d]) strides[d] = own < 0 ? shape[d + 1] * strides[d + 1] : x.strides[own];
  }
  return strides;
}

Tensor reshaped_view(const Tensor& x, const Dims& shape, const Dims& strides) {
  Tensor y = x.alias(Array(x.data, x.dtype, shape, strides));
  if (x.is_tracked()) {
    record("ViewBackward", Keeps::kNothing, {&x}, {&y},
           [shape = x.shape](Backward& pass) { pass.set(0, reshape(pass.grad(), shape)); });
  }
  return y;
}

Tensor permute(const Tensor& x, const Dims& order) {
  Tensor y = x.alias(x.permuted(order));
  if (x.is_tracked()) {
    Dims inverse = order;
    for (int d = 0; d < order.size(); ++d) inverse[order[d]] = d;
    record("PermuteBackward", Keeps::kNothing, {&x}, {&y},
           [inverse](Backward& pass) { pass.set(0, permute(pass.grad(), inverse)); });
  }
  return y;
}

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

Array without(Array a, int dim) {
  a.shape = a.shape.slice(0, dim) + a.shape.slice(dim + 1, a.shape.size());
  a.strides = a.strides.slice(0, dim) + a.strides.slice(dim + 1, a.strides.size());
  return a;
}

Array with_unit(Array a, int dim) {
  int64_t stride = dim < a.ndim() ? a.shape[dim] * a.strides[dim] : 1;
  a.strides = a.strides.slice(0, dim) + Dims{stride} + a.strides.slice(dim, a.ndim());
  a.shape = a.shape.slice(0, dim) + Dims{1} + a.shape.slice(dim, a.ndim());
  return a;
}

}  // namespace

Tensor clone(const Tensor& x) { return copy_into(Tensor::empty(x.shape, x.dtype), x); }

Tensor copy_into(Tensor y, const Tensor& x) {
  kernels::copy(y, x);
  if (x.is_tracked())
    record("CloneBackward", Keeps::kNothing, {&x}, {&y}, [](Backward& pass) { pass.set(0, pass.grad()); });
  return y;
}

Tensor reshape(const Tensor& x, const Dims& shape) {
  if (shape == x.shape) return x;
  Dims strides;
  if (restride(x, shape, &strides)) return reshaped_view(x, shape, strides);
  Tensor y = Tensor::empty(shape, x.dtype);
  kernels::copy(Array(y.data, y.dtype, x.shape), x);
  if (x.is_tracked()) {
    record("ViewBackward", Keeps::kNothing, {&x}, {&y},
           [shape = x.shape](Backward& pass) { pass.set(0, reshape(pass.grad(), shape)); });
  }
  return y;
}

Tensor transpose(const Tensor& x, int a, int b) {
  Dims order;
  for (int d = 0; d < x.ndim(); ++d) order.push_back(d == a ? b : d == b ? a : d);
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Dims& shape) {
  if (shape == x.shape) return x;
  Tensor y = x.alias(Array(x.data, x.dtype, shape, expanded_strides(x, shape)));
  if (x.is_tracked()) {
    record("ExpandBackward", Keeps::kNothing, {&x}, {&y},
           [shape = x.shape](Backward& pass) { pass.set(0, sum_to(pass.grad(), shape)); });
  }
  return y;
}

namespace {

Tensor source(Call& call) {
  Tensor x = call.tensor(0);
  call.require(x.dtype == DType::kFloat32 || !call.is_tracked());
  return x;
}

Object reshaped(Call& call, const Tensor& x, const Dims& shape, bool may_copy) {
  Dims strides;
  if (restride(x, shape, &strides)) return call.view(reshaped_view(x, shape, strides));
  return may_copy ? call.result(reshape(x, shape)) : Object();
}

template <bool kMayCopy>
Object reshape_entry(Call& call) {
  Tensor x = source(call);
  Dims shape = call.integers(1);
  int64_t known = 1, unknown = -1;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == -1 && unknown < 0) {
      unknown = d;
    } else if (call.require(shape[d] > 0 && shape[d] <= x.numel() / known)) {
      known *= shape[d];
    }
  }
  if (unknown >= 0) shape[unknown] = x.numel() / known;
  return call.require(shape.product() == x.numel()) ? reshaped(call, x, shape, kMayCopy) : Object();
}

Object flatten(Call& call) {
  Tensor x = source(call);
  int first = call.dim_from(call.integer(1), x.ndim()), last = call.dim_from(call.integer(2), x.ndim());
  if (!call.require(first <= last)) return {};
  if (first == last) return Object::borrow(call.object(0));
  return reshaped(call, x,
                  x.shape.slice(0, first) + Dims{x.shape.product(first, last + 1)} + x.shape.slice(last + 1, x.ndim()),
                  true);
}

Object unsqueeze(Call& call) {
  Tensor x = source(call);
  int dim = call.dim(1, x.ndim() + 1);
  if (call.declined()) return {};
  Array window = with_unit(x, dim);
  return call.view(reshaped_view(x, window.shape, window.strides));
}

Object squeeze(Call& call) {
  Tensor x = source(call);
  uint32_t dims = call.dims(1, x.ndim());
  if (call.declined()) return {};
  Array window = x;
  for (int d = x.ndim() - 1; d >= 0; --d) {
    if ((dims >> d & 1) && x.shape[d] == 1) window = without(window, d);
  }
  return call.view(reshaped_view(x, window.shape, window.strides));
}

Object t(Call& call) {
  Tensor x = source(call);
  return call.require(x.ndim() == 2) ? call.view(transpose(x, 0, 1)) : Object();
}

Object transpose_entry(Call& call) {
  Tensor x = source(call);
  int a = call.dim(1, x.ndim()), b = call.dim(2, x.ndim());
  return call.declined() ? Object() : call.view(transpose(x, a, b));
}

Object permute_entry(Call& call) {
  Tensor x = source(call);
  Dims order = call.integers(1);
  if (!call.require(order.size() == x.ndim() && call.dims(1, x.ndim()))) return {};
  for (int d = 0; d < order.size(); ++d) order[d] = call.dim_from(order[d], x.ndim());
  return call.view(permute(x, order));
}

Object narrow(Call& call) {
  Tensor x = source(call);
  int dim = call.dim(1, x.ndim());
  int64_t start = call.integer(2), length = call.integer(3);
  if (call.declined() || start < 0 || length <= 0 || length > x.shape[dim] - start) return {};
  return call.view(slice(x, [=](const Array& a) { return a.sliced(dim, start, length); }));
}

Object select(Call& call) {
  Tensor x = source(call);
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
  Tensor x = source(call);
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
  Tensor x = source(call);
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

Object expand_entry(Call& call) {
  Tensor x = source(call);
  Dims shape = call.integers(1);
  int64_t count = 1;
  if (!call.require(shape.size() >= x.ndim())) return {};
  for (int d = 0, own = x.ndim() - shape.size(); d < shape.size(); ++d, ++own) {
    if (own >= 0 && shape[d] == -1) shape[d] = x.shape[own];
    if (shape[d] <= 0 || shape[d] > INT64_MAX / 8 / count ||
        (own >= 0 && x.shape[own] != 1 && x.shape[own] != shape[d]))
      return {};
    count *= shape[d];
  }
  if (count > x.numel()) return call.view(expand(x, shape));
  return call.view(reshaped_view(x, shape, expanded_strides(x, shape)));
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
  Tensor x = source(call);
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

Object item(Call& call) {
  Tensor x = call.tensor(0);
  if (!call.require(x.numel() == 1)) return {};
  if (x.dtype == DType::kFloat32) return Object(PyFloat_FromDouble(*x.floats()));
  if (x.dtype == DType::kFloat64) return Object(PyFloat_FromDouble(*x.as<double>()));
  if (x.dtype == DType::kInt64) return Object(PyLong_FromLongLong(*x.as<int64_t>()));
  if (x.dtype == DType::kBool) return Object(PyBool_FromLong(*x.as<uint8_t>()));
  return {};
}

Object detach(Call& call) {
  Tensor x = call.tensor(0);
  if (call.declined()) return {};
  Object result = call.result(x.detached());
  core::add_alias(result, call.object(0), true);
  return result;
}

Tensor flipped(const Tensor& x, uint32_t dims) {
  Array backwards = x;
  for (int d = 0; d < x.ndim(); ++d) {
    if (dims >> d & 1) backwards = backwards.sliced(d, x.shape[d] - 1, x.shape[d], -1);
  }
  Tensor y = Tensor::empty(x.shape, x.dtype);
  kernels::copy(y, backwards);
  if (x.is_tracked()) {
    record("FlipBackward", Keeps::kNothing, {&x}, {&y},
           [dims](Backward& pass) { pass.set(0, flipped(pass.grad(), dims)); });
  }
  return y;
}

Object flip(Call& call) {
  Tensor x = source(call);
  uint32_t dims = call.dims(1, x.ndim());
  return call.require(call.has(1)) ? call.result(flipped(x, dims)) : Object();
}

Object clone_entry(Call& call) {
  Tensor x = source(call);
  return call.declined() ? Object() : call.result(copy_into(empty_like(x), x));
}

Object contiguous(Call& call) {
  Tensor x = source(call);
  if (call.declined()) return {};
  return x.is_contiguous() ? Object::borrow(call.object(0)) : call.result(clone(x));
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
    {"reshape", "input sizes", reshape_entry<true>},
    {"view", "input sizes", reshape_entry<false>},
    {"flatten", "input start_dim end_dim", flatten},
    {"unsqueeze", "input dim", unsqueeze},
    {"squeeze", "input dim", squeeze},
    {"t", "input", t},
    {"transpose", "input dim0 dim1", transpose_entry},
    {"permute", "input order", permute_entry},
    {"narrow", "input dim start length", narrow},
    {"select", "input dim index", select},
    {"chunk", "input chunks dim", split<true>},
    {"split", "tensor split_size_or_sections dim", split<false>},
    {"__getitem__", "input index", getitem},
    {"item", "input", item},
    {"__setitem__", "input index value", setitem},
    {"unbind", "input dim", unbind},
    {"taken_again", "view base", taken_again},
    {"expand", "input sizes", expand_entry},
    {"flip", "input along", flip},
    {"detach", "input", detach},
    {"clone", "input", clone_entry},
    {"contiguous", "input", contiguous},
    {"cat", "tensors dim", join<false>},
    {"stack", "tensors dim", join<true>},
};

}  // namespace
}  // namespace flowshim
