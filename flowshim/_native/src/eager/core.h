// The Python objects that flowshim._core hands to the plugin, and quick ways to the state that it keeps in them.
// The rules are Python's (memory.py, saved.py, views.py, writes.py): only their commonest case is carried out here.
#pragma once

#include "../adapter/tensor.h"
#include "python.h"

namespace flowshim::core {

struct Objects {
  PyObject *generator, *sequence, *accumulating;
  PyObject *save_for_kernel, *raise_modified, *guard_for_kernel, *guard_recorded, *raise_freed, *replay, *arranged;
  PyObject *finish, *needs_emulation, *answer_emulated;
  PyObject *pass_class, *edge_class, *watching, *own_copy, *raise_unused;
  PyObject *size_class, *device_class, *cpu, *generator_class, *state;
};
extern Objects objects;

void connect(PyObject* named_objects);

bool is_plain_tensor(PyObject* object);
DType dtype_named(PyObject* dtype);
PyObject* dtype_object(DType dtype);  // borrowed
DType default_dtype();

// Of the calling thread.
PyObject* context_dictionary();  // borrowed
bool has_function_modes();
bool has_autocast();
bool has_default_device();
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
// Whether it may take over the memory and the node of a fresh value, as in writes.py.
bool can_move(PyObject* target);
void move_in(PyObject* target, PyObject* value);
void mark_exact_layout(PyObject* fresh);
// As owned() in results.py, for a dense result with some elements. False if there is more to do than is done here.
bool take_as_own(PyObject* result, Span<PyObject*> inputs);
int64_t extent_of(PyObject* tensor);  // as noted for its memory, or 0
bool has_readers(PyObject* tensor);   // who are to be told before a write

}  // namespace flowshim::core
