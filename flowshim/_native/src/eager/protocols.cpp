// Tensors as Python's numbers and lists and as NumPy's arrays, and questions about their shapes.
#include <cstring>

#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// Of a tensor whose values are int64, float64 or bool.
Object nested_values(const Array& x, int dim, int64_t offset) {
  if (dim == x.ndim()) {
    if (x.dtype == DType::kBool) return Object(PyBool_FromLong(x.as<uint8_t>()[offset]));
    return Object(x.dtype == DType::kInt64 ? PyLong_FromLongLong(x.as<int64_t>()[offset])
                                           : PyFloat_FromDouble(x.as<double>()[offset]));
  }
  Object list(PyList_New(x.shape[dim]));
  for (int64_t i = 0; i < x.shape[dim]; ++i)
    PyList_SET_ITEM(list.get(), i, nested_values(x, dim + 1, offset + i * x.strides[dim]).release());
  return list;
}

Object values_of(const Array& x) {
  DType dtype = is_float(x.dtype) ? DType::kFloat64 : kernels::computed_as(x.dtype);
  if (dtype == x.dtype) return nested_values(x, 0, 0);
  if (x.ndim() == 0 && x.dtype == DType::kFloat32) return Object(PyFloat_FromDouble(*x.floats()));
  ScratchArray values(dtype, x.shape);
  kernels::convert(values, x);
  return nested_values(values, 0, 0);
}

Object tolist(Call& call) {
  Tensor x = call.tensor(0);
  return call.declined() ? Object() : values_of(x);
}

Object item(Call& call) {
  Tensor x = call.tensor(0);
  return call.require(x.numel() == 1) ? values_of(x.seen_as({})) : Object();
}

Object is_nonzero(Call& call) {
  Object value = item(call);
  return value ? Object(PyBool_FromLong(PyObject_IsTrue(value))) : value;
}

Object dim(Call& call) {
  Tensor x = call.tensor(0);
  return call.declined() ? Object() : Object(PyLong_FromLong(x.ndim()));
}

Object length(Call& call) {
  Tensor x = call.tensor(0);
  return call.require(x.ndim() > 0) ? Object(PyLong_FromLongLong(x.shape[0])) : Object();
}

Object size(Call& call) {
  if (!call.has(1)) return call.is_tensor(0) ? Object(PyObject_GetAttr(call.object(0), NAME("shape"))) : Object();
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  return call.declined() ? Object() : Object(PyLong_FromLongLong(x.shape[dim]));
}

Object to_array(Call& call) {
  Tensor x = call.tensor(0);
  if (!call.require(x.dtype != DType::kBFloat16)) return {};
  return Object(PyObject_CallMethodNoArgs(call.result(x.detached()), NAME("to_numpy")));
}

DType dtype_of_buffer(const Py_buffer& buffer) {
  constexpr char kCodes[] = "fde libB?";  // in the order of DType
  const char* code = buffer.format[0] && !buffer.format[1] ? std::strchr(kCodes, buffer.format[0]) : nullptr;
  return code ? DType(code - kCodes) : DType::kOther;
}

// Of NumPy's plain arrays, where NumPy's cast and ours are the same.
Object from_array(Call& call) {
  DType dtype = call.dtype(1, DType::kOther);
  PyObject *array = call.object(0), *place = call.object(2);
  PyObject* device = PyDict_Check(place) ? PyDict_GetItem(place, NAME("device")) : nullptr;
  if (!call.require(device && names_cpu(device) && std::strcmp(Py_TYPE(array)->tp_name, "numpy.ndarray") == 0))
    return {};
  Py_buffer buffer;
  if (PyObject_GetBuffer(array, &buffer, PyBUF_RECORDS_RO) < 0) return PyErr_Clear(), Object();
  std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  Array values(buffer.buf, dtype_of_buffer(buffer), {});
  bool is_widened = dtype == DType::kFloat64 || (dtype == DType::kFloat32 && values.dtype != DType::kInt64);
  if (values.dtype == DType::kOther || (values.dtype != dtype && !is_widened)) return {};
  if (buffer.len == 0 || buffer.len > 1 << 28 || buffer.ndim > kMaxDims - 2) return {};
  for (int d = 0; d < buffer.ndim; ++d) {
    if (buffer.strides[d] % buffer.itemsize) return {};
    values.shape.push_back(buffer.shape[d]), values.strides.push_back(buffer.strides[d] / buffer.itemsize);
  }
  Tensor y = Tensor::empty(values.shape, dtype);
  kernels::convert(y, values);
  return call.result(y);
}

const Entries entries{
    {"to_array", "tensor", to_array},
    {"from_array", "array dtype place", from_array},
    {"item", "input", item},
    {"tolist", "input", tolist},
    {"is_nonzero", "input", is_nonzero},
    {"_only_real", "self", item},
    {"dim", "self", dim},
    {"__len__", "self", length},
    {"size", "self dim", size},
};

}  // namespace
}  // namespace flowshim
