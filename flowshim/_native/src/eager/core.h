// The Python objects that flowshim._core hands to the plugin, and quick ways to the state that it keeps in them.
// The rules are Python's (memory.py, saved.py, views.py, writes.py): only their commonest case is carried out here.
#pragma once

#include "../adapter/tensor.h"
#include "python.h"

namespace flowshim::core {

struct Objects {
  PyObject *generator, *sequence, *accumulating;
  PyObject *save_for_kernel, *raise_modified, *guard_for_kernel, *guard_recorded, *raise_freed, *replay, *arranged;
};
extern Objects objects;

void connect(PyObject* named_objects);

bool is_plain_tensor(PyObject* object);
DType dtype_named(PyObject* dtype);

// Of the calling thread.
bool has_modes();  // autocast, or a mode of __torch_function__
bool is_inside_op();
bool is_repeatable();
bool has_saved_tensor_hooks();

// The memory of a tensor, and what counts the writes that autograd is to notice.
struct Sharing {
  Held memory, counter;
};
Sharing sharing_of(PyObject* tensor);
int64_t version_of(PyObject* counter);
void share(PyObject* fresh, const Sharing& sharing);

void mark_saved_input(PyObject* tensor);
void mark_view_in_torch(PyObject* result);  // for a record's `ends_in_view`
void add_alias(PyObject* alias, PyObject* source, bool is_visible);
void add_view(PyObject* view, PyObject* source, bool is_one_of_several = false);
// False for a view that is behind its base, or that requires a gradient only because its base does.
bool has_its_node(PyObject* tensor);
// Whether the bytes may now be overwritten with a value that needs no gradient.
bool prepare_overwrite(PyObject* tensor);
void note_write(PyObject* tensor);
bool has_readers(PyObject* tensor);  // who are to be told before a write

}  // namespace flowshim::core
