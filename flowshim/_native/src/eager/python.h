// Small helpers around Python's C interface.
#pragma once

#include <Python.h>

#include <new>
#include <stdexcept>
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

// A reference that may be let go of without the GIL, or after Python has ended.
class Held {
 public:
  Held() = default;
  Held(Object object) : object_(std::move(object)) {}
  Held(Held&&) = default;
  Held& operator=(Held&&) = default;
  ~Held() {
    if (!object_ || !Py_IsInitialized()) {
      object_.release();
    } else if (!PyGILState_Check()) {
      Py_AddPendingCall([](void* object) { return Py_DecRef(static_cast<PyObject*>(object)), 0; }, object_.release());
    }
  }

  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }

 private:
  Object object_;
};

// Turns C++ exceptions into Python's, where Python has called us.
template <class F>
PyObject* guarded(F&& run) {
  try {
    return run().release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_Format(PyExc_RuntimeError, "not enough memory for the result");
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

// The other way round, where OneFlow has.
inline std::runtime_error taken_python_error() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  Object text(PyObject_Str(value ? value : type));
  Py_XDECREF(type), Py_XDECREF(value), Py_XDECREF(traceback);
  return std::runtime_error(PyUnicode_AsUTF8(text));
}

}  // namespace flowshim
