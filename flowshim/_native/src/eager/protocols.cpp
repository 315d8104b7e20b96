// Tensors as Python's numbers and lists, and questions about their shapes.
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

const Entries entries{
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
