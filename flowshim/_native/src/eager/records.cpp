#include "records.h"

#include <algorithm>
#include <unordered_set>

namespace flowshim::records {
namespace {

struct {
  PyObject *Tensor, *Parameter, *Memory, *state, *mark_borrowed, *with_weak, *generator, *dtypes;
} core;

enum { kClock, kName, kParents, kSaved, kReread, kEntrySize };

Object attribute(PyObject* object, PyObject* name) { return Object(PyObject_GetAttr(object, name)); }
long number(PyObject* object, PyObject* name) { return PyLong_AsLong(attribute(object, name)); }
PyObject* clock() { return own_attribute(core.state, NAME("clock")); }

PyObject* base_of(PyObject* tensor) {
  PyObject* base = own_attribute(tensor, NAME("_base"));
  return base ? base : tensor;
}

bool is_trained_leaf(PyObject* tensor) {
  return !own_attribute(tensor, NAME("_history")) && attribute(tensor, NAME("requires_grad")) == Py_True &&
         attribute(tensor, NAME("is_leaf")) == Py_True;
}

Object tuple_from(const List<Object>& items) {
  Object tuple(PyTuple_New(items.size()));
  for (size_t i = 0; i < items.size(); ++i) PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(items[i]));
  return tuple;
}

}  // namespace

void connect(PyObject* objects) {
  auto get = [objects](const char* name) { return Object(PyMapping_GetItemString(objects, name)).release(); };
  core = {get("Tensor"),        get("Parameter"), get("Memory"),    get("state"),
          get("mark_borrowed"), get("with_weak"), get("generator"), get("dtypes")};
}

bool is_plain_tensor(PyObject* object) {
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  return type == core.Tensor || type == core.Parameter;
}

bool autocast_is_on() {
  PyObject* enabled = own_attribute(core.state, NAME("autocast"));
  return !enabled || PyDict_GET_SIZE(enabled) > 0;
}

DType dtype_named(PyObject* dtype) {
  PyObject** known = PySequence_Fast_ITEMS(core.dtypes);  // in the order of DType
  return static_cast<DType>(std::find(known, known + static_cast<int>(DType::kOther), dtype) - known);
}

PyObject* default_generator() { return core.generator; }

Object memory_of(PyObject* tensor) {
  if (PyObject* memory = own_attribute(tensor, NAME("_memory"))) return Object::borrow(memory);
  Object memory = invoke(core.Memory);
  set_attribute(tensor, NAME("_memory"), memory);
  return memory;
}

void add_history(PyObject* name, const List<PyObject*>& inputs, const List<PyObject*>& results) {
  List<Object> parents, saved;
  const auto& watched = Saved::watched_storage;
  auto note_if_saved = [&](PyObject* tensor) {
    if (!watched.empty() && std::count(watched.begin(), watched.end(), Tensor::from_python(tensor).storage())) {
      saved.push_back(memory_of(tensor));
    }
  };
  for (PyObject* input : inputs) {
    if (PyObject* history = own_attribute(input, NAME("_history"))) parents.push_back(Object::borrow(history));
    note_if_saved(input);
  }
  for (PyObject* result : results) note_if_saved(result);
  Object entry(PyList_New(kEntrySize));
  PyList_SET_ITEM(entry.get(), kClock, Py_NewRef(clock()));
  PyList_SET_ITEM(entry.get(), kName, Py_NewRef(name));
  PyList_SET_ITEM(entry.get(), kParents, tuple_from(parents).release());
  PyList_SET_ITEM(entry.get(), kSaved, tuple_from(saved).release());
  PyList_SET_ITEM(entry.get(), kReread, tuple_from({}).release());
  for (PyObject* result : results) set_attribute(result, NAME("_history"), entry);
}

bool history_is_intact(PyObject* outputs) {
  List<PyObject*> pending;
  std::unordered_set<PyObject*> seen;
  auto items = [](PyObject* sequence) {
    PyObject** first = PySequence_Fast_ITEMS(sequence);
    return List<PyObject*>(first, first + PySequence_Fast_GET_SIZE(sequence));
  };
  for (PyObject* output : items(outputs)) {
    if (PyObject* history = own_attribute(output, NAME("_history"))) pending.push_back(history);
  }
  long now = PyLong_AsLong(clock());
  while (!pending.empty()) {
    PyObject* entry = pending.back();
    pending.pop_back();
    if (!seen.insert(entry).second) continue;
    if (long then = PyLong_AsLong(PyList_GET_ITEM(entry, kClock)); then != now) {
      for (PyObject* memory : items(PyList_GET_ITEM(entry, kSaved))) {
        if (number(memory, NAME("written")) > then) return false;
      }
      for (PyObject* memory : items(PyList_GET_ITEM(entry, kReread))) {
        if (number(memory, NAME("overwritten")) > then) return false;
      }
    }
    for (PyObject* parent : items(PyList_GET_ITEM(entry, kParents))) pending.push_back(parent);
  }
  return true;
}

void add_view(PyObject* view, PyObject* source, PyObject* function, PyObject* arguments) {
  PyObject *base = base_of(source), *route = own_attribute(source, NAME("_route"));
  set_attribute(view, NAME("_base"), base);
  set_attribute(view, NAME("_route"), tuple_of(route ? route : Py_None, function, arguments));
  set_attribute(view, NAME("_memory"), memory_of(source));
  if (PyObject* history = own_attribute(source, NAME("_history"))) set_attribute(view, NAME("_history"), history);
  if (is_trained_leaf(base)) return;
  if (PyObject* views = own_attribute(base, NAME("_views"))) {
    invoke(core.with_weak, views, view);
  } else {
    Object first(PyList_New(1));
    PyList_SET_ITEM(first.get(), 0, Object(PyWeakref_NewRef(view, nullptr)).release());
    set_attribute(base, NAME("_views"), first);
  }
}

void add_borrower(PyObject* borrower, PyObject* source) { invoke(core.mark_borrowed, borrower, source); }

bool can_overwrite(PyObject* tensor) {
  if (grad_enabled() && attribute(base_of(tensor), NAME("requires_grad")) == Py_True) return false;
  PyObject* memory = own_attribute(tensor, NAME("_memory"));
  return !memory || attribute(memory, NAME("read_only")) == Py_False;
}

void note_write(PyObject* tensor) {
  if (own_attribute(base_of(tensor), NAME("_unversioned")) == Py_True) return;
  Object memory = memory_of(tensor), now(PyLong_FromLong(PyLong_AsLong(clock()) + 1));
  set_attribute(core.state, NAME("clock"), now);
  set_attribute(memory, NAME("version"), Object(PyLong_FromLong(number(memory, NAME("version")) + 1)));
  set_attribute(memory, NAME("written"), now);
  set_attribute(memory, NAME("overwritten"), now);
}

}  // namespace flowshim::records
