// Parts of a tensor: slices, pieces and joins.
#include <algorithm>
#include <numeric>

#include "core.h"
#include "windows.h"

namespace flowshim {
namespace {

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
Tensor from_pieces(Backward& pass, const List<Part>& parts, DType dtype) {
  Tensor total = grad_enabled() ? filled(parts[0].whole, 0, dtype) : pass.accumulator(0, parts[0].whole, dtype);
  List<Tensor> grads(parts.size());
  bool is_tracked = false;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!pass.has_grad(i)) continue;
    grads[i] = pass.grad(i), is_tracked |= grads[i].is_tracked();
    add_into(parts[i].of(total), grads[i]);
  }
  if (is_tracked) record_join(grads, total, parts);
  return total;
}

Object narrow(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  int64_t start = call.integer(2), length = call.integer(3);
  if (call.declined()) return {};
  if (start < 0) start += x.shape[dim];
  if (start < 0 || length <= 0 || length > x.shape[dim] - start) return {};
  return call.view(slice(x, [=](const Array& a) { return a.sliced(dim, start, length); }));
}

Object slice_dim(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  Py_ssize_t start = call.has(2) ? call.integer(2) : 0, end = call.has(3) ? call.integer(3) : PY_SSIZE_T_MAX;
  int64_t step = call.integer(4);
  if (!call.require(step > 0 && step < INT32_MAX)) return {};
  int64_t length = PySlice_AdjustIndices(x.shape[dim], &start, &end, step);
  return length == 0 ? Object()
                     : call.view(slice(x, [=](const Array& a) { return a.sliced(dim, start, length, step); }));
}

Object select(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  int64_t index = call.integer(2);
  if (call.declined() || index < -x.shape[dim] || index >= x.shape[dim]) return {};
  if (index < 0) index += x.shape[dim];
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
      parts.push_back(part_of(x.shape, [&](const Array& a) { return cut(a, i); }));
      outputs.push_back(&views[i]);
    }
    record(name, Keeps::kNothing, {&x}, outputs, [parts = std::move(parts), dtype = x.dtype](Backward& pass) {
      pass.set(0, from_pieces(pass, parts, dtype));
    });
  }
  Object result(PyTuple_New(count));
  for (size_t i = 0; i < count; ++i) PyTuple_SET_ITEM(result.get(), i, call.view(views[i], true).release());
  return result;
}

template <bool kByCount, bool kBySizes = false>
Object split(Call& call) {
  Tensor x = call.tensor(0);
  Dims given = call.integers(1);
  int dim = call.dim_from(call.integer(2), x.ndim());
  for (int64_t amount : given) call.require(amount > 0 && amount < INT32_MAX);
  if (!call.require(call.is_number(1) ? !kBySizes : !kByCount)) return {};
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
  Tensor x = call.tensor(0);
  int dim = call.dim_from(call.integer(1), x.ndim());
  if (call.declined()) return {};
  return pieces(call, "UnbindBackward", x, x.shape[dim],
                [&](const Array& a, size_t i) { return without(a.sliced(dim, i, 1), dim); });
}

// With `kDim`, the tensors are joined there, and must have at least `kRank` dimensions.
template <bool kStacks, int kDim = -1, int kRank = 0>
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
  DType dtype = tensors[0].dtype;
  for (const Tensor& x : tensors) dtype = promoted(dtype, x.dtype);
  if (dtype == DType::kOther) return {};
  for (Tensor& x : tensors) x = cast(x, dtype);
  const Tensor& first = tensors[0];
  int dim = kDim < 0 ? call.dim_from(call.integer(1), first.ndim() + kStacks) : std::min(kDim, first.ndim() - 1);
  if (!call.require(first.ndim() >= kRank)) return {};
  Dims shape = kStacks ? with_unit(first, dim).shape : first.shape;
  shape[dim] = 0;
  for (const Tensor& x : tensors) {
    if (!call.require(x.ndim() == first.ndim())) return {};
    if (!call.require(kStacks ? x.shape == first.shape : without(x, dim).shape == without(first, dim).shape)) return {};
    // The rule for the layout could not tell `dim` from the shapes.
    bool is_ambiguous = kStacks && dim > 0 && x.shape[dim - 1] == int64_t(tensors.size());
    if (is_ambiguous && x.ndim() > 2 && x.strides != contiguous_strides(x.shape)) return {};
    shape[dim] += kStacks ? 1 : x.shape[dim];
  }
  bool may_be_last = (shape.size() == 4 || shape.size() == 5) &&
                     (kStacks || std::all_of(tensors.begin(), tensors.end(), suggests_channels_last));
  Tensor y = may_be_last ? Tensor::empty(shape, dtype) : laid_out_as(shape, contiguous_strides(shape), dtype);
  List<Part> parts;
  int64_t start = 0;
  for (const Tensor& x : tensors) {
    int64_t length = kStacks ? 1 : x.shape[dim];
    auto cut = [=](const Array& a) {
      return kStacks ? without(a.sliced(dim, start, 1), dim) : a.sliced(dim, start, length);
    };
    kernels::copy(cut(y), x);
    if (call.is_tracked()) parts.push_back(part_of(y.shape, cut));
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
    {"split_with_sizes", "input split_sizes dim", split<false, true>},
    {"slice_dim", "input dim start end step", slice_dim},
    {"unbind", "input dim", unbind},
    {"cat", "tensors dim", join<false>},
    {"stack", "tensors dim", join<true>},
    {"hstack", "tensors", join<false, 1, 1>},
    {"vstack", "tensors", join<false, 0, 2>},
    {"dstack", "tensors", join<false, 2, 3>},
};

}  // namespace
}  // namespace flowshim
