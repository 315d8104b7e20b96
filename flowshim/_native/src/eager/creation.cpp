// New tensors on the CPU, from sizes, ranges and Python's numbers.
#include "creation.h"

#include <cmath>

#include "core.h"

namespace flowshim {

NewTensor::NewTensor(Call& call, int first, DType usual, bool follows_a_tensor)
    : call_(call), dtype(call.dtype(first, usual)), requires_grad_(call.flag(first + 2)) {
  call.require(call.has(first + 1) ? names_cpu(call.object(first + 1))
                                   : follows_a_tensor || !core::has_default_device());
  call.require(is_float(dtype) || !requires_grad_);
}

Object NewTensor::made(const Tensor& y, bool has_exact_layout) const {
  Object result = call_.result(y);
  if (has_exact_layout) core::mark_exact_layout(result);
  return requires_grad_ ? Object(PyObject_CallMethodNoArgs(result, NAME("requires_grad_"))) : result;
}

namespace {

// kValue, or argument 1 if that is -1.
template <int kValue>
kernels::Input fill_value(Call& call, int i, DType dtype) {
  if (kValue >= 0) return kValue;
  Operand value(call, i, dtype);
  return call.require(!value.tensor) ? value : kernels::Input(0);
}

DType dtype_of_number(Call& call, int i) {
  Operand value(call, i);
  return call.declined() ? DType::kOther : result_type({&value});
}

template <int kValue>
Object of_size(Call& call) {
  Dims shape = call.sizes(0);
  NewTensor fresh(call, kValue < 0 ? 2 : 1, kValue < 0 ? dtype_of_number(call, 1) : core::default_dtype());
  auto value = fill_value<kValue>(call, 1, fresh.dtype);
  return call.declined() ? Object() : fresh.made(filled(shape, value, fresh.dtype));
}

template <int kValue>
Object like(Call& call) {
  Tensor x = call.tensor(0);
  NewTensor fresh(call, kValue < 0 ? 2 : 1, x.dtype, true);
  auto value = fill_value<kValue>(call, 1, fresh.dtype);
  if (call.declined()) return {};
  Tensor y = empty_like(x, fresh.dtype);
  kernels::fill(y, value);
  return fresh.made(y, false);
}

template <int kValue>
Object beside(Call& call) {
  Tensor x = call.tensor(0);
  Dims shape = call.sizes(1);
  NewTensor fresh(call, kValue < 0 ? 3 : 2, x.dtype, true);
  auto value = fill_value<kValue>(call, 2, fresh.dtype);
  return call.declined() ? Object() : fresh.made(filled(shape, value, fresh.dtype));
}

Object scalar_tensor(Call& call) {
  NewTensor fresh(call, 1, core::default_dtype());
  auto value = fill_value<-1>(call, 0, fresh.dtype);
  return call.declined() ? Object() : fresh.made(filled({}, value, fresh.dtype));
}

// value(i) for each of `count` places, computed as T.
template <class T, class F>
Tensor sequence(int64_t count, DType dtype, F value) {
  Tensor y = Tensor::empty({count}, std::is_integral_v<T> ? DType::kInt64 : DType::kFloat64);
  for (int64_t i = 0; i < count; ++i) y.as<T>()[i] = value(i);
  return converted(y, dtype);
}

constexpr int64_t kLongestSequence = 1 << 26;

Object arange(Call& call) {
  Operand start = call.has(0) && call.has(1) ? Operand(call, 0) : Operand(), end(call, call.has(1)), step(call, 2);
  bool is_whole = (!call.has(0) || !call.has(1) || start.is_whole()) && end.is_whole() && step.is_whole();
  NewTensor fresh(call, 3, is_whole ? DType::kInt64 : core::default_dtype());
  double first = start.real(), gap = step.real(), span = end.real() - first;
  call.require(std::abs(first) < 0x1p52 && std::abs(end.real()) < 0x1p52 && std::abs(gap) < 0x1p52 &&
               (is_whole || is_float(fresh.dtype)));
  if (!call.require(!start.tensor && !end.tensor && !step.tensor && span / gap > 0 && span / gap < kLongestSequence))
    return {};
  if (!is_whole)
    return fresh.made(sequence<double>(std::ceil(span / gap), fresh.dtype, [=](int64_t i) { return first + i * gap; }));
  int64_t count = divide_up(std::abs(span), std::abs(gap));
  return fresh.made(sequence<int64_t>(count, fresh.dtype,
                                      [from = int64_t(first), by = int64_t(gap)](int64_t i) { return from + i * by; }));
}

// Counted from the nearer end, as in creation.py.
template <bool kIsLogarithmic>
Object linspace(Call& call) {
  double start = call.real(0), end = call.real(1);
  int64_t count = call.integer(2);
  NewTensor fresh(call, 3, core::default_dtype());
  double base = kIsLogarithmic ? call.real(6) : 0;
  if (!call.require(count > 0 && count < kLongestSequence && is_float(fresh.dtype))) return {};
  if (count == 1) return fresh.made(filled({1}, kIsLogarithmic ? std::pow(base, start) : start, fresh.dtype));
  double step = (end - start) / (count - 1);
  if (fresh.dtype == DType::kFloat32 && !kIsLogarithmic)
    start = float(start), end = float(end), step = float(end - start) / float(count - 1);
  return fresh.made(sequence<double>(count, fresh.dtype, [=](int64_t i) {
    double value = i < count / 2 ? start + step * i : end - step * (count - 1 - i);
    return kIsLogarithmic ? std::pow(base, value) : value;
  }));
}

Object eye(Call& call) {
  Dims rows = call.sizes(0), columns = call.sizes(call.has(1));
  NewTensor fresh(call, 2, core::default_dtype());
  if (!call.require(call.is_number(0) && call.is_number(call.has(1)) && (rows + columns).product() < kLongestSequence))
    return {};
  Tensor y = filled(rows + columns, 0, fresh.dtype);
  kernels::fill(Array(y.data, y.dtype, {std::min(rows[0], columns[0])}, {columns[0] + 1}), 1);
  return fresh.made(y);
}

template <bool kIsUpper>
Object triangle_indices(Call& call) {
  int64_t rows = call.integer(0), columns = call.integer(1), offset = call.integer(2), count = 0;
  NewTensor fresh(call, 3, DType::kInt64);
  if (!call.require(fresh.dtype == DType::kInt64 && std::min(rows, columns) > 0 &&
                    std::max({rows, columns, offset, -offset}) < 1 << 13))
    return {};
  auto first = [=](int64_t i) { return kIsUpper ? std::clamp<int64_t>(i + offset, 0, columns) : 0; };
  auto end = [=](int64_t i) { return kIsUpper ? columns : std::clamp<int64_t>(i + offset + 1, 0, columns); };
  for (int64_t i = 0; i < rows; ++i) count += end(i) - first(i);
  if (count == 0) return {};
  Tensor y = Tensor::empty({2, count}, DType::kInt64);
  int64_t* next = y.as<int64_t>();
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = first(i); j < end(i); ++j, ++next) next[0] = i, next[count] = j;
  }
  return fresh.made(y);
}

bool is_sequence(PyObject* data) { return PyList_CheckExact(data) || PyTuple_CheckExact(data); }

// Nested lists of Python's own numbers.
struct Numbers {
  Dims shape;
  List<PyObject*> leaves;
  bool has_floats = false, has_wholes = false;

  bool gather(PyObject* data, int depth) {
    if (!is_sequence(data)) {
      has_floats |= PyFloat_CheckExact(data), has_wholes |= PyLong_CheckExact(data);
      leaves.push_back(data);
      return depth == shape.size() && (PyFloat_CheckExact(data) || PyLong_CheckExact(data) || PyBool_Check(data));
    }
    if (depth == shape.size() && leaves.empty() && depth < kMaxDims - 2) shape.push_back(Py_SIZE(data));
    if (depth >= shape.size() || Py_SIZE(data) != shape[depth] || Py_SIZE(data) == 0) return false;
    PyObject** items = PySequence_Fast_ITEMS(data);
    return std::all_of(items, items + Py_SIZE(data), [&](PyObject* item) { return gather(item, depth + 1); });
  }
};

Object from_data(Call& call) {
  Numbers numbers;
  if (!call.object(0) || !numbers.gather(call.object(0), 0)) return {};
  NewTensor fresh(call, 1,
                  numbers.has_floats   ? core::default_dtype()
                  : numbers.has_wholes ? DType::kInt64
                                       : DType::kBool);
  if (!call.require(!numbers.has_floats || is_float(fresh.dtype))) return {};
  Tensor y = Tensor::empty(numbers.shape, numbers.has_floats ? DType::kFloat64 : DType::kInt64);
  for (size_t i = 0; i < numbers.leaves.size(); ++i) {
    PyObject* leaf = numbers.leaves[i];
    if (PyLong_CheckExact(leaf)) call.require(Operand(call, leaf).fits(fresh.dtype));
    int64_t whole = PyFloat_CheckExact(leaf) ? 0 : PyBool_Check(leaf) ? leaf == Py_True : call.integer_from(leaf);
    if (numbers.has_floats) y.as<double>()[i] = PyFloat_CheckExact(leaf) ? PyFloat_AS_DOUBLE(leaf) : whole;
    if (!numbers.has_floats) y.as<int64_t>()[i] = whole;
  }
  return call.declined() ? Object() : fresh.made(converted(y, fresh.dtype));
}

const Entries entries{
    {"zeros", "size" FLOWSHIM_OPTIONS, of_size<0>},
    {"ones", "size" FLOWSHIM_OPTIONS, of_size<1>},
    {"empty", "size" FLOWSHIM_OPTIONS, of_size<0>},
    {"full", "size fill_value" FLOWSHIM_OPTIONS, of_size<-1>},
    {"zeros_like", "input" FLOWSHIM_OPTIONS, like<0>},
    {"ones_like", "input" FLOWSHIM_OPTIONS, like<1>},
    {"empty_like", "input" FLOWSHIM_OPTIONS, like<0>},
    {"full_like", "input fill_value" FLOWSHIM_OPTIONS, like<-1>},
    {"new_zeros", "self size" FLOWSHIM_OPTIONS, beside<0>},
    {"new_ones", "self size" FLOWSHIM_OPTIONS, beside<1>},
    {"new_empty", "self size" FLOWSHIM_OPTIONS, beside<0>},
    {"new_full", "self size fill_value" FLOWSHIM_OPTIONS, beside<-1>},
    {"scalar_tensor", "s" FLOWSHIM_OPTIONS, scalar_tensor},
    {"arange", "start end step" FLOWSHIM_OPTIONS, arange},
    {"linspace", "start end steps" FLOWSHIM_OPTIONS, linspace<false>},
    {"logspace", "start end steps" FLOWSHIM_OPTIONS " base", linspace<true>},
    {"tril_indices", "row col offset" FLOWSHIM_OPTIONS, triangle_indices<false>},
    {"triu_indices", "row col offset" FLOWSHIM_OPTIONS, triangle_indices<true>},
    {"eye", "n m" FLOWSHIM_OPTIONS, eye},
    {"tensor", "data" FLOWSHIM_OPTIONS, from_data},
    {"as_tensor", "data dtype device", from_data},
};

}  // namespace
}  // namespace flowshim
