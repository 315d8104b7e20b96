// Small helpers around Python's C interface.
#pragma once

#include <Python.h>

#include <exception>
#include <utility>

namespace flowshim {

// Python's error indicator is set.
struct PythonError : std::exception {};

// Owns a reference. Making one from a failed call throws.
class Object {
 public:
  Object() = default;
  explicit Object(PyObject* owned) : object_(owned) {
    if (!owned) throw PythonError();
  }
  static Object borrow(PyObject* object) { return Object(Py_NewRef(object)); }
  Object(const Object& other) : object_(Py_XNewRef(other.object_)) {}
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_XDECREF(object_); }

  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

template <class... Items>
Object tuple_of(const Items&... items) {
  return Object(PyTuple_Pack(sizeof...(items), static_cast<PyObject*>(items)...));
}

template <class... Arguments>
Object invoke(PyObject* function, const Arguments&... arguments) {
  PyObject* stack[] = {nullptr, static_cast<PyObject*>(arguments)...};
  return Object(PyObject_Vectorcall(function, stack + 1, sizeof...(arguments), nullptr));
}

// An interned string, made once for each place that names it.
#define NAME(text)                                                  \
  ([] {                                                             \
    static PyObject* const name = PyUnicode_InternFromString(text); \
    return name;                                                    \
  }())

// An attribute that was set on this very object, or null if it has only its class's default, or None.
inline PyObject* own_attribute(PyObject* object, PyObject* name) {
  PyObject** attributes = _PyObject_GetDictPtr(object);
  PyObject* value = attributes && *attributes ? PyDict_GetItem(*attributes, name) : nullptr;
  return value == Py_None ? nullptr : value;
}

inline void set_attribute(PyObject* object, PyObject* name, PyObject* value) {
  if (PyObject_GenericSetAttr(object, name, value ? value : Py_None) < 0) throw PythonError();
}

}  // namespace flowshim
