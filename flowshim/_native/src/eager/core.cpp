#include "core.h"

#include <structmember.h>

#include <algorithm>

namespace flowshim::core {

Objects objects;

namespace {

// One of a Python class's __slots__. Unset and None both read as null.
class Slot {
 public:
  Slot() {}
  Slot(PyObject* owner, const char* name)
      : offset_(reinterpret_cast<PyMemberDescrObject*>(Object(PyObject_GetAttrString(owner, name)).get())
                    ->d_member->offset) {}
  PyObject* operator()(PyObject* object) const {
    PyObject* value = object ? place(object) : nullptr;
    return value == Py_None ? nullptr : value;
  }
  void set(PyObject* object, PyObject* value) const { Py_XSETREF(place(object), Py_XNewRef(value)); }

 private:
  PyObject*& place(PyObject* object) const {
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset_);
  }
  Py_ssize_t offset_ = 0;
};

PyObject *tensor_class, *parameter_class, *state_class, *memory_class, *dtypes, *context;
PyObject *python_before_write, *made_without_grad, *one_of_several;
Slot state, memory, counter, base, seen, sealed, is_saved_input, is_view_in_torch;  // of a tensor, and of its state
Slot route, rebinding, grad, gradient_of, retains_grad, frozen;
Slot version, earlier, readers, shared, extent, read_only, exact_layout;  // of a memory

Object blank(PyObject* kind) {
  auto* type = reinterpret_cast<PyTypeObject*>(kind);
  return Object(type->tp_alloc(type, 0));
}

PyObject* new_state(PyObject* tensor, PyObject* its_memory, PyObject* its_counter) {
  Object made = blank(state_class);
  memory.set(made, its_memory), counter.set(made, its_counter);
  state.set(tensor, made);
  return made;
}

PyObject* state_of(PyObject* tensor) {
  if (PyObject* found = state(tensor)) return found;
  Object fresh = blank(memory_class);
  return new_state(tensor, fresh, fresh);
}

PyObject* base_of(PyObject* tensor) {
  PyObject* found = base(state(tensor));
  return found && counter(state(found)) == counter(state(tensor)) ? found : tensor;
}

struct Settings {
  Held dictionary;
  uint64_t version = 0;
  bool has_function_modes, has_autocast, has_default_device, is_inside_op, is_repeatable, has_saved_tensor_hooks;
};

// The calling thread's. They are read anew only when the dictionary has changed.
const Settings& settings() {
  thread_local Settings known;
  Settings& own = known;
  if (!own.dictionary) own.dictionary = Object(PyObject_GetAttrString(context, "__dict__"));
  uint64_t now = reinterpret_cast<PyDictObject*>(own.dictionary.get())->ma_version_tag;
  if (now == own.version) return own;
  auto get = [&](PyObject* name) { return PyDict_GetItem(own.dictionary, name); };
  own.version = now;
  own.has_function_modes = PyTuple_GET_SIZE(get(NAME("function_modes"))) > 0;
  own.has_autocast = PyDict_GET_SIZE(get(NAME("autocast"))) > 0;
  own.has_default_device = get(NAME("default_device")) != Py_None;
  own.is_inside_op = get(NAME("saves")) != Py_None;
  own.is_repeatable = get(NAME("is_repeatable")) == Py_True;
  own.has_saved_tensor_hooks = get(NAME("saved_tensor_hooks")) != Py_None;
  return own;
}

}  // namespace

void connect(PyObject* named) {
  auto get = [named](const char* name) { return Object(PyMapping_GetItemString(named, name)).release(); };
  objects = {get("generator"),
             get("sequence"),
             get("accumulating"),
             get("save_for_kernel"),
             get("raise_modified"),
             get("guard_for_kernel"),
             get("guard_recorded"),
             get("raise_freed"),
             get("replay"),
             get("arranged"),
             get("finish"),
             get("NeedsEmulation"),
             get("answer_emulated"),
             get("Pass"),
             get("Edge"),
             get("watching"),
             get("own_copy"),
             get("raise_unused"),
             get("Size"),
             get("device"),
             get("cpu"),
             get("Generator"),
             get("state")};
  tensor_class = get("Tensor"), parameter_class = get("Parameter");
  state_class = get("TensorState"), memory_class = get("Memory");
  dtypes = get("dtypes"), context = get("context");
  python_before_write = get("before_write");
  made_without_grad = get("made_without_grad"), one_of_several = get("one_of_several");
  state = {tensor_class, "_state"};
  memory = {state_class, "memory"}, counter = {state_class, "counter"}, base = {state_class, "base"};
  seen = {state_class, "seen"}, sealed = {state_class, "sealed"};
  is_saved_input = {state_class, "is_saved_input"}, is_view_in_torch = {state_class, "is_view_in_torch"};
  route = {state_class, "route"}, rebinding = {state_class, "rebinding"}, frozen = {state_class, "frozen"};
  grad = {state_class, "grad"}, gradient_of = {state_class, "gradient_of"},
  retains_grad = {state_class, "retains_grad"};
  earlier = {memory_class, "earlier"}, exact_layout = {memory_class, "exact_layout"};
  version = {memory_class, "version"}, readers = {memory_class, "readers"};
  shared = {memory_class, "shared"}, extent = {memory_class, "extent"}, read_only = {memory_class, "read_only"};
}

bool is_plain_tensor(PyObject* object) {
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  return type == tensor_class || type == parameter_class;
}

DType dtype_named(PyObject* dtype) {
  PyObject** known = PySequence_Fast_ITEMS(dtypes);  // in the order of DType
  return static_cast<DType>(std::find(known, known + static_cast<int>(DType::kOther), dtype) - known);
}

PyObject* dtype_object(DType dtype) { return PyTuple_GET_ITEM(dtypes, static_cast<int>(dtype)); }
DType default_dtype() { return dtype_named(Object(PyObject_GetAttr(objects.state, NAME("default_dtype")))); }

PyObject* context_dictionary() { return settings().dictionary; }
bool has_function_modes() { return settings().has_function_modes; }
bool has_autocast() { return settings().has_autocast; }
bool has_default_device() { return settings().has_default_device; }
bool is_inside_op() { return settings().is_inside_op; }
bool is_repeatable() { return settings().is_repeatable; }
bool has_saved_tensor_hooks() { return settings().has_saved_tensor_hooks; }

Sharing sharing_of(PyObject* tensor) {
  PyObject* own = state_of(tensor);
  return {Object::borrow(memory(own)), Object::borrow(counter(own))};
}

int64_t version_of(PyObject* its_counter) { return version(its_counter) ? PyLong_AsLongLong(version(its_counter)) : 0; }

void share(PyObject* fresh, const Sharing& sharing) { new_state(fresh, sharing.memory, sharing.counter); }

void mark_saved_input(PyObject* tensor) { is_saved_input.set(state_of(tensor), Py_True); }

void mark_view_in_torch(PyObject* result) { is_view_in_torch.set(state_of(result), Py_True); }

void add_alias(PyObject* alias, PyObject* source, bool is_visible) {
  PyObject* theirs = state_of(source);
  new_state(alias, memory(theirs), counter(theirs));
  if (!is_visible || shared(memory(theirs))) return;
  shared.set(memory(theirs), Py_True);
  extent.set(memory(theirs), Object(PyLong_FromLongLong(Tensor::from_python(source).end_in_storage())));
}

void add_view(PyObject* view, PyObject* source, bool is_one_of_several) {
  add_alias(view, source, true);
  PyObject *own = state(view), *its_base = base_of(source);
  PyObject* inherited = its_base == source ? nullptr : sealed(state(source));
  base.set(own, its_base), seen.set(own, version(counter(own)));
  sealed.set(own, !grad_enabled() ? made_without_grad : is_one_of_several ? one_of_several : inherited);
}

bool has_its_node(PyObject* tensor) {
  PyObject *own = state(tensor), *its_base = base(own);
  if (!its_base) return true;
  if (requires_grad(handle_of(tensor))) {
    // `seen` holds the very int that the version was.
    if (seen(own) == version(counter(own))) return true;
    if (!is_leaf(handle_of(tensor))) return false;
  }
  return !requires_grad(handle_of(its_base));
}

bool prepare_overwrite(PyObject* tensor) {
  if (grad_enabled() && requires_grad(handle_of(base_of(tensor)))) return false;
  PyObject* own = memory(state(tensor));
  if (read_only(own)) return false;
  if (readers(own)) invoke(python_before_write, tensor);
  return true;
}

bool can_move(PyObject* target) {
  PyObject* own = state(target);
  const Handle& handle = handle_of(target);
  bool is_leaf_of_a_graph = is_leaf(handle) && (requires_grad(handle) || has_node(handle) || has_gradient(handle));
  if (reinterpret_cast<PyObject*>(Py_TYPE(target)) != tensor_class || is_leaf_of_a_graph) return false;
  return !(shared(memory(own)) || read_only(memory(own)) || grad(own) || gradient_of(own) || retains_grad(own) ||
           frozen(own));
}

void move_in(PyObject* target, PyObject* value) {
  note_write(target);
  PyObject *own = state(target), *theirs = state_of(value), *before = earlier(counter(own));
  int64_t writes = (before ? PyLong_AsLongLong(before) : 0) + version_of(counter(own));
  earlier.set(counter(theirs), Object(PyLong_FromLongLong(writes - version_of(counter(theirs)))));
  exact_layout.set(memory(theirs), exact_layout(memory(own)));
  memory.set(own, memory(theirs)), counter.set(own, counter(theirs)), rebinding.set(own, nullptr);
  exchange_tensors(target, value);
}

void mark_exact_layout(PyObject* fresh) { exact_layout.set(memory(state_of(fresh)), Py_True); }

bool take_as_own(PyObject* result, Span<PyObject*> inputs) {
  PyObject *own = state(result), *its_memory = memory(own);
  for (PyObject* input : inputs) {
    if (input == result || (own && memory(state(input)) == its_memory)) return false;
  }
  if (!own) return true;
  if (shared(its_memory)) {
    if (!has_its_node(result)) return false;
    base.set(own, nullptr), route.set(own, nullptr), sealed.set(own, nullptr);
    shared.set(its_memory, nullptr), extent.set(its_memory, nullptr);
  }
  exact_layout.set(its_memory, nullptr);
  return true;
}

int64_t extent_of(PyObject* tensor) {
  PyObject* noted = extent(memory(state(tensor)));
  return noted ? PyLong_AsLongLong(noted) : 0;
}

bool has_readers(PyObject* tensor) { return readers(memory(state(tensor))); }

void note_write(PyObject* tensor) {
  PyObject* own = counter(state_of(tensor));
  version.set(own, Object(PyLong_FromLongLong(version_of(own) + 1)));
}

}  // namespace flowshim::core
