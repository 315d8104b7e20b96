// A front is a C++ function that stands before one of flowshim's Python functions. It takes the calls for which it is
// exactly right, and declines the rest, bad arguments included: the Python function then runs, or raises.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "../adapter/tensor.h"
#include "../kernels/kernels.h"
#include "python.h"

namespace flowshim {

class Call;

struct Front {
  const char* name;
  // Names, separated by spaces. Those after "*" are keyword-only, one that starts with "-" must be absent or None,
  // and one that ends in "..." takes the remaining positional arguments.
  const char* parameters;
  Object (*run)(Call&);  // returns nothing to decline
};

// Each file lists its fronts in one of these.
struct Fronts {
  Fronts(std::initializer_list<Front> fronts);
};

// False if there is no such front. `result_type` is the named tuple that the function returns, or None.
bool attach_front(PyObject* function, const char* name, PyObject* result_type);
int64_t count_calls_taken();

struct Attachment;

// The arguments of one call, by the number of the parameter. A reader that meets anything unexpected marks the call
// as declined, and returns a harmless value.
class Call {
 public:
  static constexpr int kMostParameters = 16;
  Call(const Attachment& attachment, PyObject* const* arguments, int positional, PyObject* keywords);

  bool declined() const { return declined_; }
  // True if the call can go on.
  bool require(bool condition) { return !(declined_ |= !condition); }

  PyObject* object(int i) const { return given_[i]; }  // null if absent
  bool has(int i) const { return given_[i] && given_[i] != Py_None; }
  bool is_number(int i) const { return given_[i] && (PyFloat_CheckExact(given_[i]) || PyLong_CheckExact(given_[i])); }
  bool is_text(int i, const char* text) const;

  Tensor tensor_from(PyObject* object);
  Tensor tensor(int i) { return tensor_from(given_[i]); }
  Tensor tensor(int i, DType dtype);
  Tensor floats(int i) { return tensor(i, DType::kFloat32); }
  Tensor optional_floats(int i, const Dims& shape);
  int64_t integer_from(PyObject* object);
  int64_t integer(int i) { return integer_from(given_[i]); }
  int64_t integer(int i, int64_t otherwise) { return given_[i] ? integer(i) : otherwise; }
  double real(int i);  // within float32's range, or infinite
  double real(int i, double otherwise) { return given_[i] ? real(i) : otherwise; }
  bool flag(int i, bool otherwise = false);
  int dim_from(int64_t value, int ndim);
  int dim(int i, int ndim) { return dim_from(integer(i), ndim); }
  uint32_t dims(int i, int ndim);                      // as bits; all of them if absent
  Dims integers(int i);                                // one, a sequence, or the remaining arguments
  Dims integers(int i, int count, int64_t otherwise);  // one stands for all

  Object result(const Tensor& tensor);
  Object results(std::initializer_list<const Tensor*> tensors);
  Object named(PyObject* results);
  // `view` is part of the first argument. By default it can be taken again by repeating this call.
  Object view(const Tensor& view);
  Object view(const Tensor& view, PyObject* function, PyObject* arguments);
  Object written(int i);

  bool is_tracked() const { return any_requires_grad_ && grad_enabled(); }
  // Records an op whose backward pass is a kernel. Its inputs are numbered as the parameters are. When that pass has to
  // be recorded in turn, the Python function is called again instead, and differentiated.
  void record_kernel(const char* name, Keeps keeps, const List<Tensor*>& outputs,
                     std::function<void(Backward&)> backward);
  void forget(int i) { given_[i] = Py_None; }  // for that second call

 private:
  const Attachment& attachment_;
  PyObject* const* arguments_;
  int positional_;
  PyObject* keywords_;
  PyObject* given_[kMostParameters] = {};
  PyObject* first_tensors_[kMostParameters];
  int tensor_count_ = 0;
  List<PyObject*> more_tensors_;
  bool declined_ = false, any_requires_grad_ = false;

  void add_history(const List<PyObject*>& results);
};

}  // namespace flowshim
