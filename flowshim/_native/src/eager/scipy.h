// The compiled routines that SciPy offers to other extensions. SciPy is slow to import, so that waits for the first
// call.
#pragma once

#include <string>
#include <type_traits>

#include "../kernels/array.h"
#include "python.h"

namespace flowshim {

inline void* scipy_routine(const char* module, const std::string& name) {
  Object table(PyObject_GetAttrString(Object(PyImport_ImportModule(module)), "__pyx_capi__"));
  Object capsule(PyMapping_GetItemString(table, name.c_str()));
  return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
}

// One of BLAS or LAPACK, which take all their arguments by address.
class Routine {
 public:
  Routine(void** known, const char* module, const char* name, DType dtype) {
    void*& own = known[dtype == DType::kFloat64];
    address_ = own ? own : own = scipy_routine(module, (dtype == DType::kFloat64 ? "d" : "s") + std::string(name));
  }

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    call(narrowed(arguments)...);
  }

 private:
  template <class T>
  static auto narrowed(T value) {
    if constexpr (std::is_integral_v<T>)
      return int(value);
    else
      return const_cast<void*>(static_cast<const void*>(value));
  }
  static void* address_of(int& value) { return &value; }
  static void* address_of(void* pointer) { return pointer; }
  template <class... Arguments>
  void call(Arguments... arguments) const {
    reinterpret_cast<void (*)(decltype(address_of(arguments))...)>(address_)(address_of(arguments)...);
  }

  void* address_;
};

#define FLOWSHIM_ROUTINE(module, name, dtype) \
  Routine(                                    \
      [] {                                    \
        static void* known[2];                \
        return known;                         \
      }(),                                    \
      module, name, dtype)
#define LAPACK(name, dtype) FLOWSHIM_ROUTINE("scipy.linalg.cython_lapack", name, dtype)
#define BLAS(name, dtype) FLOWSHIM_ROUTINE("scipy.linalg.cython_blas", name, dtype)

}  // namespace flowshim
