// The Python module.
#include <oneapi/dnnl/dnnl.h>

#include "../adapter/adapter.h"
#include "call.h"
#include "records.h"

namespace flowshim {
namespace {

PyObject* install(PyObject*, PyObject* core) try {
  // OneFlow has an older oneDNN of its own, under the same symbols.
  if (dnnl_version()->major != DNNL_VERSION_MAJOR)
    return PyErr_Format(PyExc_ImportError, "another oneDNN is in the way");
  if (!layouts_match()) return PyErr_Format(PyExc_ImportError, "OneFlow's tensors are not laid out as expected");
  records::connect(core);
  register_primitives();
  register_kernels();
  install_engine();
  Py_RETURN_NONE;
} catch (const PythonError&) {
  return nullptr;
}

PyObject* attach(PyObject*, PyObject* arguments) {
  PyObject *function, *result_type = Py_None;
  const char* name;
  if (!PyArg_ParseTuple(arguments, "O!s|O", &PyFunction_Type, &function, &name, &result_type)) return nullptr;
  if (!attach_front(function, name, result_type)) return PyErr_Format(PyExc_KeyError, "%s", name);
  Py_RETURN_NONE;
}

PyObject* calls_taken(PyObject*, PyObject*) { return PyLong_FromLongLong(count_calls_taken()); }

PyObject* set_threads(PyObject*, PyObject* arguments) {
  int count;
  if (!PyArg_ParseTuple(arguments, "i", &count)) return nullptr;
  set_thread_count(count);
  Py_RETURN_NONE;
}

// Declining leaves it to the Python function to say what was changed.
Object check_history(Call& call) {
  PyObject* outputs = call.object(0);
  return outputs && PyList_CheckExact(outputs) && records::history_is_intact(outputs) ? Object::borrow(Py_None)
                                                                                      : Object();
}

const Fronts fronts{{"history.check", "outputs inputs", check_history}};

PyMethodDef methods[] = {
    {"install", install, METH_O, "Registers the kernels with OneFlow. Takes a dict of objects from flowshim._core."},
    {"attach", attach, METH_VARARGS,
     "attach(function, front, result_type=None) puts a front before a Python function."},
    {"calls_taken", calls_taken, METH_NOARGS, "How many calls the fronts have answered."},
    {"set_threads", set_threads, METH_VARARGS, "Sets how many threads the kernels may use."},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "flowshim_plugin", nullptr, -1, methods};

}  // namespace
}  // namespace flowshim

PyMODINIT_FUNC PyInit_flowshim_plugin() { return PyModule_Create(&flowshim::definition); }
