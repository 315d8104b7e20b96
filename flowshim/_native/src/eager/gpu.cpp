// adapter/gpu.h, as Python calls it.
#include "gpu.h"

#include <cstring>
#include <string>

#include "../adapter/adapter.h"
#include "../adapter/gpu.h"

namespace flowshim {
namespace {

PyObject* out_of_memory_error;

Object none() { return Object::borrow(Py_None); }

// OneFlow would raise its own class, with its stack in the message.
void raise(PyObject* kind, const char* message) {
  const char* start = std::strstr(message, gpu::kOutOfMemory);
  if (!start) return PyErr_SetString(kind, message);
  PyErr_SetString(out_of_memory_error, std::string(start, std::strcspn(start, "\n")).c_str());
}

}  // namespace

Object watch_gpus(PyObject* error_class) {
  out_of_memory_error = Py_NewRef(error_class);
  intercept("PyErr_SetString", reinterpret_cast<void*>(raise));
  gpu::watch_pools();
  gpu::watch_libraries();
  gpu::watch_ops();
  return none();
}

Object gpu_usage(PyObject* device) {
  gpu::Usage usage = gpu::usage(PyLong_AsLong(device));
  return Object(Py_BuildValue("kkkkk", usage.allocated, usage.most_allocated, usage.reserved, usage.most_reserved,
                              usage.failures));
}

Object reset_gpu_peaks(PyObject* device) { return gpu::reset_peaks(PyLong_AsLong(device)), none(); }

Object limit_gpu_memory(PyObject* device, PyObject* bytes) {
  return gpu::limit_memory(PyLong_AsLong(device), PyLong_AsSize_t(bytes)), none();
}

Object set_gpu_math(PyObject* tf32_in_products, PyObject* tf32_in_convolutions, PyObject* deterministic) {
  gpu::set_math({tf32_in_products == Py_True, tf32_in_convolutions == Py_True, deterministic == Py_True});
  return none();
}

}  // namespace flowshim
