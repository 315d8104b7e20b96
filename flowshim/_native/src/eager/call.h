// A kernel's entry answers calls to one of flowshim's Python functions. It takes the calls for which it is exactly
// right, and declines the rest, bad arguments included: the Python body then runs, or raises.
// The signature, the defaults, what is saved and the result's layout all come from the op's record.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "../kernels/kernels.h"
#include "../kernels/pointwise.h"
#include "../kernels/random.h"
#include "bodies.h"
#include "saved.h"

namespace flowshim {

class Call;

struct Entry {
  const char* name;
  // The parameters that it reads, in the order in which it numbers them. The others must have their defaults.
  const char* parameters;
  Object (*run)(Call&);        // returns nothing to decline
  const void* data = nullptr;  // for a function that serves several
};

// Each file lists its entries in one of these.
struct Entries {
  Entries(std::initializer_list<Entry> entries);
  static void add(Entry entry);
};

Object entry_parameters();  // a dict from each entry's name to the parameters that it reads
void attach_entry(PyObject* function, PyObject* binding);
int64_t count_calls_taken();

// Filled in from a Binding, which binding.py explains.
struct Attachment {
  Entry entry;  // without a `run`, only the Python body is reached sooner
  vectorcallfunc original;
  PyObject *record, *result_type, *read;
  List<PyObject*> names, defaults;
  List<int> numbers;  // the entry's, for each parameter; -1 if it does not read it
  int positional, variadic;
  bool declares_saves, declares_rereads, has_layout, is_autocast, writes;
  uint32_t saves, rereads;  // by the entry's numbers; the bit after them is the result
  std::optional<Body> body;
};

// The arguments of one call, by the entry's numbers. A reader that meets anything unexpected marks the call as
// declined, and returns a harmless value.
class Call {
 public:
  static constexpr int kMostParameters = 16;
  Call(const Attachment& attachment, PyObject* const* arguments, int positional, PyObject* keywords);

  bool declined() const { return declined_; }
  // True if the call can go on.
  bool require(bool condition) { return !(declined_ |= !condition); }

  PyObject* object(int i) const { return given_[i]; }  // null beyond the entry's parameters
  bool has(int i) const { return given_[i] && given_[i] != Py_None; }
  bool is_number(int i) const { return given_[i] && (PyFloat_Check(given_[i]) || PyLong_CheckExact(given_[i])); }
  bool is_tensor(int i) const;
  template <class T>
  const T& data() const {
    return *static_cast<const T*>(entry_data());
  }
  bool is_text(int i, const char* text) const;

  Tensor tensor_from(PyObject* object);
  Tensor tensor(int i) { return tensor_from(given_[i]); }
  Tensor tensor(int i, DType dtype);
  Tensor floats(int i) { return tensor(i, DType::kFloat32); }
  Tensor reals(int i);                                     // of any floating dtype
  Tensor optional(int i, DType dtype, const Dims& shape);  // absent for None
  Tensor indices(int i);                                   // int64 or int32
  DType dtype(int i, DType otherwise);                     // `otherwise` for None
  int64_t integer_from(PyObject* object);
  int64_t integer(int i) { return integer_from(given_[i]); }
  double real(int i);  // within float32's range, or infinite
  bool flag(int i);    // false for None
  int dim_from(int64_t value, int ndim);
  int dim(int i, int ndim) { return dim_from(integer(i), ndim); }
  uint32_t dims(int i, int ndim);  // as bits; all of them for None
  Dims integers(int i);            // one, a sequence, or the remaining arguments
  Dims sizes(int i);               // of a new tensor that has some elements, and is not huge
  Span<PyObject*> rest() const { return {rest_, size_t(rest_count_)}; }  // the remaining arguments
  Dims integers(int i, int count);                                       // one stands for all

  Object result(const Tensor& tensor);
  Object result_seen_as_view(const Tensor& tensor);  // for a record's `ends_in_view`
  Object seen_as_views(Object results);              // likewise, unless they are absent
  Object results(std::initializer_list<const Tensor*> tensors);
  Object named(PyObject* results);
  Object view(const Tensor& view, bool is_one_of_several = false);  // of the first argument
  Object written(int i);
  // Whether the result is to become the first argument's value. Unless the entry writes there itself, that is done for
  // it.
  bool writes() const { return writes_; }
  void write() { writes_ = true; }
  void write_if(int flag);  // for a parameter `inplace`

  bool is_tracked() const { return any_requires_grad_ && grad_enabled(); }
  // Records an op whose backward pass is a kernel. Its inputs are numbered as the parameters are. When that pass has to
  // be recorded in turn, the op's Python body is run instead, and differentiated.
  void record_kernel(const char* name, Keeps keeps, Span<Tensor*> outputs, std::function<void(Backward&)> backward);
  // Before that, for an op that has drawn random numbers: its body is to draw the same.
  void replay_draws_from(const kernels::Twister& start) { first_draw_ = std::make_shared<kernels::Twister>(start); }
  void replace(int i, PyObject* value) { given_[i] = value; }
  void forget(int i) { given_[i] = Py_None; }  // for that second run, or as a tensor that PyTorch saves

  Object finished(Object result);

 private:
  const Attachment& attachment_;
  Saves saves_;
  PyObject* given_[kMostParameters] = {};
  PyObject* const* rest_ = nullptr;
  int rest_count_ = 0;
  PyObject* first_tensors_[kMostParameters];
  int tensor_count_ = 0;
  List<PyObject*> more_tensors_;
  std::shared_ptr<kernels::Twister> first_draw_;
  bool declined_ = false, any_requires_grad_ = false, any_strided_ = false, writes_;

  const void* entry_data() const;
  List<PyObject*> inputs() const;
  void settle(PyObject* result, PyObject* overwritten);
  Object written_back(Object result);
};

// For the result of an elementwise op: in the order in which PyTorch would lay it out, given these operands.
Tensor empty_like(const Dims& shape, Span<const Array*> operands, DType dtype);
Tensor empty_like(const Array& x, DType dtype);                           // preserve_format
Tensor laid_out_as(const Dims& shape, const Dims& strides, DType dtype);  // by the entry, and not by the record's rule
bool has_usual_strides(const Array& a);
bool suggests_channels_last(const Array& a);  // as in layouts.py

}  // namespace flowshim
