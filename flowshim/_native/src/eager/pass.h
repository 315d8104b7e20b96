// The plugin's part in a backward pass. Each function stands in for one of the same name in flowshim._core.autograd.
#pragma once

#include "../adapter/graph.h"
#include "python.h"

namespace flowshim {

Object run_pass(PyObject* pass, PyObject* roots, PyObject* seeds, PyObject* targets);
Object run_foreign_node(PyObject* node, PyObject* gradients, PyObject* needed);
Object add_python_node(PyObject* derivative, PyObject* outputs, PyObject* inputs);

// For backward.cpp. Gives the gradients of `captured`, whose nodes have no hooks.
Object run_plain_pass(PyObject* pass, PyObject* roots, List<Handle> seeds, PyObject* targets, Span<Edge> captured);

// While one exists on a thread, its kernels keep the GIL.
struct Uninterrupted {
  static thread_local int depth;
  Uninterrupted() { ++depth; }
  ~Uninterrupted() { --depth; }
};

}  // namespace flowshim
