// The short way to an op's Python body. It stands in for the entry point in dispatch.py where that has nothing to do.
#pragma once

#include "../adapter/tensor.h"
#include "python.h"

namespace flowshim {

class Body {
 public:
  static bool is_usable;  // ops on the CPU run on the calling thread

  Body(PyObject* record, PyObject* description);  // a Body of binding.py
  // Returns nothing, before anything has run, to leave the call to the entry point.
  Object run(PyObject* function, Span<PyObject*> positional, PyObject* keywords) const;

 private:
  PyObject *record_, *by_position_;
  bool is_view_, takes_tensor_, ends_in_view_, has_flats_, keeps_usual_strides_, has_layout_;
};

int64_t count_bodies_run();

}  // namespace flowshim
