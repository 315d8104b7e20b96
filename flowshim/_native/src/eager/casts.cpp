// Changes of dtype, and the calls that ask for one and need none.
#include "core.h"
#include "ops.h"

namespace flowshim {

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype == dtype) return x;
  return is_float(dtype) ? copy_into(Tensor::empty(x.shape, dtype), x) : converted(x, dtype);
}

bool names_cpu(PyObject* device) {
  if (device == core::objects.cpu) return true;
  if (PyUnicode_CheckExact(device)) return PyUnicode_CompareWithASCIIString(device, "cpu") == 0;
  return reinterpret_cast<PyObject*>(Py_TYPE(device)) == core::objects.device_class &&
         PyObject_RichCompareBool(device, core::objects.cpu, Py_EQ) == 1;
}

namespace {

// Argument 0, in the layout that it has.
Object in_dtype(Call& call, const Tensor& x, DType dtype, bool copies = false) {
  if (call.declined()) return {};
  if (x.dtype == dtype && !copies) return Object::borrow(call.object(0));
  Tensor y = empty_like(x, dtype);
  if (is_float(dtype)) return call.result(copy_into(y, x));
  kernels::convert(y, x);
  return call.result(y);
}

template <DType kDType>
Object to_dtype(Call& call) {
  return in_dtype(call, call.tensor(0), kDType);
}

Object type_as(Call& call) {
  DType dtype = call.is_tensor(1) ? Tensor::from_python(call.object(1)).dtype : DType::kOther;
  return dtype == DType::kOther ? Object() : in_dtype(call, call.tensor(0), dtype);
}

Object to(Call& call) {
  Tensor x = call.tensor(0);
  DType dtype = call.dtype(2, x.dtype);
  call.require(!call.has(3) || names_cpu(call.object(3)));
  for (PyObject* argument : call.rest()) {
    if (argument == Py_None || names_cpu(argument)) continue;
    dtype = core::is_plain_tensor(argument) ? Tensor::from_python(argument).dtype : core::dtype_named(argument);
    if (dtype == DType::kOther) return {};
  }
  return in_dtype(call, x, dtype, call.flag(4));
}

Object as_it_is(Call& call) {
  call.tensor(0);
  return call.declined() ? Object() : Object::borrow(call.object(0));
}

// The primitive of primitives.py, whose results are contiguous.
Object cast_entry(Call& call) {
  Tensor x = call.tensor(0);
  DType dtype = call.dtype(1, DType::kOther);
  if (call.declined()) return {};
  return dtype == x.dtype ? Object::borrow(call.object(0)) : call.result(cast(x, dtype));
}

const Entries entries{
    {"cast", "tensor dtype", cast_entry},
    {"to", "input args dtype device copy non_blocking", to},
    {"type_as", "input other", type_as},
    {"float", "input", to_dtype<DType::kFloat32>},
    {"double", "input", to_dtype<DType::kFloat64>},
    {"half", "input", to_dtype<DType::kFloat16>},
    {"bfloat16", "input", to_dtype<DType::kBFloat16>},
    {"long", "input", to_dtype<DType::kInt64>},
    {"int", "input", to_dtype<DType::kInt32>},
    {"char", "input", to_dtype<DType::kInt8>},
    {"byte", "input", to_dtype<DType::kUInt8>},
    {"bool", "input", to_dtype<DType::kBool>},
    {"cpu", "input", as_it_is},
};

}  // namespace
}  // namespace flowshim
