// The Python module.
#include <cxxabi.h>
#include <oneapi/dnnl/dnnl.h>
#include <unistd.h>

#include "../adapter/adapter.h"
#include "call.h"
#include "core.h"
#include "gpu.h"
#include "pass.h"

namespace flowshim {
namespace {

Object none() { return Object::borrow(Py_None); }

void* let_go_of_gil() { return !Uninterrupted::depth && PyGILState_Check() ? PyEval_SaveThread() : nullptr; }

void take_gil_back(void* thread) try {
  PyEval_RestoreThread(static_cast<PyThreadState*>(thread));
} catch (abi::__forced_unwind&) {
  for (;;) pause();  // Python is ending this daemon thread, and unwinding through a kernel would abort
}

Object install(PyObject* runs_inline) {
  // OneFlow has an older oneDNN of its own, under the same symbols.
  if (dnnl_version()->major != DNNL_VERSION_MAJOR)
    return Object(PyErr_Format(PyExc_ImportError, "another oneDNN is in the way"));
  if (!layouts_match())
    return Object(PyErr_Format(PyExc_ImportError, "OneFlow's tensors are not laid out as expected"));
  LongWork::let_go = let_go_of_gil, LongWork::take_back = take_gil_back;
  intern_layouts_on_demand();
  take_over_host_stream(runs_inline == Py_True);
  Body::is_usable = runs_inline == Py_True;
  order_graph_jobs();
  register_primitives();
  register_kernels();
  return none();
}

Object connect(PyObject* objects) { return core::connect(objects), none(); }
Object attach(PyObject* function, PyObject* binding) { return attach_entry(function, binding), none(); }
Object calls_taken() { return Object(PyLong_FromLongLong(count_calls_taken())); }
Object bodies_run() { return Object(PyLong_FromLongLong(count_bodies_run())); }
Object set_threads(PyObject* count) { return set_thread_count(PyLong_AsLong(count)), none(); }
Object wait_for(PyObject* tensor) { return Tensor::from_python(tensor), none(); }

template <class... Arguments, size_t... kPlaces>
Object spread(Object (*function)(Arguments...), PyObject* const* given, std::index_sequence<kPlaces...>) {
  return function(given[kPlaces]...);
}

template <class... Arguments>
constexpr size_t arity(Object (*)(Arguments...)) {
  return sizeof...(Arguments);
}

template <auto kFunction>
PyMethodDef method(const char* name) {
  _PyCFunctionFast call = [](PyObject*, PyObject* const* given, Py_ssize_t count) {
    if (count != arity(kFunction)) return PyErr_Format(PyExc_TypeError, "expected %zu arguments", arity(kFunction));
    return guarded([given] { return spread(kFunction, given, std::make_index_sequence<arity(kFunction)>()); });
  };
  return {name, reinterpret_cast<PyCFunction>(call), METH_FASTCALL, nullptr};
}

PyMethodDef methods[] = {
    method<install>("install"),
    method<connect>("connect"),
    method<entry_parameters>("entry_parameters"),
    method<attach>("attach"),
    method<calls_taken>("calls_taken"),
    method<bodies_run>("bodies_run"),
    method<set_threads>("set_threads"),
    method<wait_for>("wait_for"),
    method<run_pass>("run_pass"),
    method<run_foreign_node>("run_foreign_node"),
    method<add_python_node>("add_python_node"),
    method<watch_gpus>("watch_gpus"),
    method<gpu_usage>("gpu_usage"),
    method<reset_gpu_peaks>("reset_gpu_peaks"),
    method<limit_gpu_memory>("limit_gpu_memory"),
    method<set_gpu_math>("set_gpu_math"),
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "flowshim_plugin", nullptr, -1, methods};

}  // namespace
}  // namespace flowshim

PyMODINIT_FUNC PyInit_flowshim_plugin() { return PyModule_Create(&flowshim::definition); }
