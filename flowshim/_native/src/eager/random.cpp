// Dropout, and the draws of flowshim's Generator, straight from the state of its NumPy bit generator.
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

kernels::Twister& twister_of(PyObject* generator) {
  Object found = Object::borrow(generator);
  for (PyObject* name : {NAME("_bits"), NAME("ctypes"), NAME("state_address")})
    found = Object(PyObject_GetAttr(found, name));
  return *static_cast<kernels::Twister*>(PyLong_AsVoidPtr(found));
}

template <class T>
Object drawn(Call& call, int64_t count, PyObject* dtype, void (*draw)(T*, int64_t, kernels::Twister&)) {
  static PyObject* empty = Object(PyObject_GetAttrString(Object(PyImport_ImportModule("numpy")), "empty")).release();
  Object array = invoke(empty, Object(PyLong_FromLongLong(count)), dtype);
  kernels::Twister& twister = twister_of(call.object(0));
  Py_buffer memory;
  if (PyObject_GetBuffer(array, &memory, PyBUF_CONTIG) < 0) throw PythonError();
  draw(static_cast<T*>(memory.buf), count, twister);
  PyBuffer_Release(&memory);
  return array;
}

Object uniform(Call& call) {
  int64_t count = call.integer(1);
  return call.require(count > 0 && !call.flag(2)) ? drawn(call, count, NAME("float32"), kernels::uniform) : Object();
}

Object normal(Call& call) {
  int64_t count = call.integer(1);
  if (!call.require(count >= 16 && !call.flag(2) && call.flag(3))) return {};
  return drawn(call, count, NAME("float32"), kernels::normal);
}

Object permutation(Call& call) {
  int64_t count = call.integer(1);
  return call.require(count > 0 && count < INT32_MAX) ? drawn(call, count, NAME("int64"), kernels::permutation)
                                                      : Object();
}

Object dropout(Call& call) {
  Tensor x = call.floats(0);
  double p = call.real(1);
  bool training = call.flag(2), in_place = call.flag(3);
  if (!call.require(p >= 0 && p < 1)) return {};
  if (!training || p == 0) return Object::borrow(call.object(0));
  if (in_place || (!x.is_contiguous() && core::is_inside_op())) return {};
  Tensor mask = empty_like(x);  // PyTorch draws in the order of this memory
  kernels::bernoulli(mask.floats(), mask.numel(), 1 - p, 1 / float(1 - p), twister_of(core::objects.generator));
  return call.result(multiply(x, mask));
}

const Entries entries{
    {"_uniform", "self count double", uniform},
    {"_normal", "self count double in_blocks", normal},
    {"_permutation", "self count", permutation},
    {"F.dropout", "input p training inplace", dropout},
};

}  // namespace
}  // namespace flowshim
