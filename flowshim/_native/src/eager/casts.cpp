// Changes of dtype, and the calls that ask for one and need none.
#include <cstring>

#include "../kernels/convolution.h"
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

Format format_of(Call& call, int i, const Array& x) {
  if (!call.has(i)) return Format::kPreserve;
  if (!call.require(std::strcmp(Py_TYPE(call.object(i))->tp_name, "memory_format") == 0)) return Format::kPreserve;
  Object name(PyObject_GetAttr(call.object(i), NAME("_name")));
  auto is = [&](const char* text) { return PyUnicode_CompareWithASCIIString(name, text) == 0; };
  if (is("preserve_format") || is("contiguous_format"))
    return is("preserve_format") ? Format::kPreserve : Format::kContiguous;
  call.require(x.ndim() == (is("channels_last") ? 4 : 5) && !core::is_inside_op());
  return Format::kChannelsLast;
}

Tensor empty_in_format(const Array& x, DType dtype, Format format) {
  if (format == Format::kPreserve) return empty_like(x, dtype);
  bool is_last = format == Format::kChannelsLast;
  return laid_out_as(x.shape, is_last ? kernels::channels_last_strides(x.shape) : contiguous_strides(x.shape), dtype);
}

namespace {

// Argument 0, in the layout that it has, or in the memory format that is argument `format`.
Object in_dtype(Call& call, const Tensor& x, DType dtype, bool copies = false, int format = -1) {
  Format wanted = format < 0 ? Format::kPreserve : format_of(call, format, x);
  if (call.declined()) return {};
  bool is_in_format = wanted == Format::kPreserve || suggests_channels_last(x) == (wanted == Format::kChannelsLast);
  if (x.dtype == dtype && !copies && is_in_format) return Object::borrow(call.object(0));
  Tensor y = empty_in_format(x, dtype, wanted);
  if (is_float(dtype)) return call.result(copy_into(y, x));
  kernels::convert(y, x);
  return call.result(y);
}

template <DType kDType>
Object to_dtype(Call& call) {
  return in_dtype(call, call.tensor(0), kDType, false, 1);
}

Object type_as(Call& call) {
  DType dtype = call.is_tensor(1) ? Tensor::from_python(call.object(1)).dtype : DType::kOther;
  return dtype == DType::kOther ? Object() : in_dtype(call, call.tensor(0), dtype);
}

Object to(Call& call) {
  Tensor x = call.tensor(0);
  DType dtype = call.dtype(2, x.dtype);
  call.require(!call.has(3) || names_cpu(call.object(3)));
  bool copies = call.flag(4);
  int flags = 0;  // non_blocking, and then copy
  for (PyObject* argument : call.rest()) {
    if (PyBool_Check(argument)) {
      copies |= ++flags == 2 && argument == Py_True;
      call.require(flags <= 2);
      continue;
    }
    if (argument == Py_None || names_cpu(argument)) continue;
    dtype = core::is_plain_tensor(argument) ? Tensor::from_python(argument).dtype : core::dtype_named(argument);
    if (dtype == DType::kOther) return {};
  }
  return in_dtype(call, x, dtype, copies, 6);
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
    {"to", "input args dtype device copy non_blocking memory_format", to},
    {"type_as", "input other", type_as},
    {"float", "input memory_format", to_dtype<DType::kFloat32>},
    {"double", "input memory_format", to_dtype<DType::kFloat64>},
    {"half", "input memory_format", to_dtype<DType::kFloat16>},
    {"bfloat16", "input memory_format", to_dtype<DType::kBFloat16>},
    {"long", "input memory_format", to_dtype<DType::kInt64>},
    {"int", "input memory_format", to_dtype<DType::kInt32>},
    {"char", "input memory_format", to_dtype<DType::kInt8>},
    {"byte", "input memory_format", to_dtype<DType::kUInt8>},
    {"bool", "input memory_format", to_dtype<DType::kBool>},
    {"cpu", "input", as_it_is},
};

}  // namespace
}  // namespace flowshim
