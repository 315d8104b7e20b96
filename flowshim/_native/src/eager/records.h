// The records that flowshim._core keeps on tensors: which share memory (memory.py), what the backward pass will read
// (history.py) and what was written (writes.py). These functions keep them just as the Python ones do.
#pragma once

#include "../adapter/tensor.h"
#include "python.h"

namespace flowshim::records {

void connect(PyObject* core);  // takes the Python objects named in records.cpp from this dict

bool is_plain_tensor(PyObject* object);
bool autocast_is_on();
DType dtype_named(PyObject* dtype);
PyObject* default_generator();

Object memory_of(PyObject* tensor);
// Uses Saved::watched_storage to tell which of the inputs and results were saved.
void add_history(PyObject* name, const List<PyObject*>& inputs, const List<PyObject*>& results);
bool history_is_intact(PyObject* outputs);
// function(source, *arguments) takes the view again.
void add_view(PyObject* view, PyObject* source, PyObject* function, PyObject* arguments);
void add_borrower(PyObject* borrower, PyObject* source);
// Whether the bytes may simply be overwritten, provided that the new value needs no gradient.
bool can_overwrite(PyObject* tensor);
void note_write(PyObject* tensor);

}  // namespace flowshim::records
