// OneFlow's eager tensors, without its headers, which are slow to compile. All of it needs the GIL.
#pragma once

#include <memory>
#include <vector>

#include "../kernels/array.h"

struct _object;  // PyObject
namespace oneflow::one {
class Tensor;
class EagerLocalTensorImpl;
}  // namespace oneflow::one

namespace flowshim {

bool is_eager_now();  // neither tracing nor making global tensors
bool grad_enabled();
void set_grad_enabled(bool enabled);
bool layouts_match();  // whether the headers in missing/ describe the OneFlow that is loaded

template <class T>
using List = std::vector<T>;

// Borrows a list, or a braced one that lives as long as the call.
template <class T>
class Span {
 public:
  Span(const T* first, size_t count) : first_(first), count_(count) {}
  Span(const std::initializer_list<T>& items) : Span(items.begin(), items.size()) {}
  Span(const List<T>& items) : Span(items.data(), items.size()) {}
  const T* begin() const { return first_; }
  const T* end() const { return first_ + count_; }
  size_t size() const { return count_; }
  const T& operator[](size_t i) const { return first_[i]; }

 private:
  const T* first_;
  size_t count_;
};

using Handle = std::shared_ptr<oneflow::one::Tensor>;

struct GradMode {
  explicit GradMode(bool enabled) { set_grad_enabled(enabled); }
  ~GradMode() { set_grad_enabled(previous); }
  bool previous = grad_enabled();
};

// Tells tensors apart without reading them. Two with one `storage` may share memory.
struct Identity {
  const void *tensor = nullptr, *storage = nullptr;
};
Identity identity_of(const Handle& handle);
const Handle& handle_of(_object* object);
_object* python_object_of(const Handle& handle);  // borrowed; null unless Python holds the tensor now
bool requires_grad(const Handle& handle);
bool is_leaf(const Handle& handle);
bool has_node(const Handle& handle);
bool has_gradient(const Handle& handle);
void exchange_tensors(_object* first, _object* second);  // as exchange() in objects.py

// A OneFlow tensor and its memory. The dtype is kOther unless it is a local, eager CPU tensor with some elements.
// Making one waits for whatever OneFlow's scheduler still has to do with that memory.
class Tensor : public Array {
 public:
  Tensor() {}
  explicit Tensor(Handle handle);
  static Tensor empty(const Dims& shape, DType dtype = DType::kFloat32);
  static Tensor empty(const Dims& shape, const Dims& dense_strides, DType dtype);
  static Tensor from_python(_object* object) { return Tensor(handle_of(object)); }
  _object* to_python() const;

  explicit operator bool() const { return handle != nullptr; }
  Tensor alias(const Array& window) const;  // part of the same memory, outside autograd
  Tensor detached() const { return alias(*this); }
  Handle twin() const;  // follows this tensor when `.data` is assigned, but does not keep its graph alive
  const void* storage() const;
  int64_t end_in_storage() const;  // in elements
  // Whether this is dense memory that nobody else can see, and so may be overwritten.
  bool is_disposable() const;
  bool is_disposable_on_gpu() const;
  bool is_tracked() const { return requires_grad && grad_enabled(); }

  Handle handle;
  bool requires_grad = false;

 private:
  oneflow::one::EagerLocalTensorImpl* impl_ = nullptr;
};

}  // namespace flowshim
