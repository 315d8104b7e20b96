// For flowshim/embedding/_lines.py.
#include <cstring>

#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// A contiguous NumPy array.
template <class T>
class Array {
 public:
  Array(PyObject* object, int flags) {
    is_held_ = PyObject_GetBuffer(object, &view_, flags | PyBUF_C_CONTIGUOUS) == 0;
    if (!is_held_) PyErr_Clear();
  }
  Array(const Array&) = delete;
  ~Array() {
    if (is_held_) PyBuffer_Release(&view_);
  }

  explicit operator bool() const { return is_held_ && view_.itemsize == sizeof(T); }
  int64_t size() const { return view_.len / sizeof(T); }
  T& operator[](int64_t i) const { return static_cast<T*>(view_.buf)[i]; }

 private:
  Py_buffer view_;
  bool is_held_;
};

Object copy_runs(Call& call) {
  Array<float> target(call.object(0), PyBUF_WRITABLE), source(call.object(2), 0);
  Array<int64_t> to(call.object(1), 0), from(call.object(3), 0);
  int64_t length = call.integer(4);
  if (!call.require(target && source && to && from && to.size() == from.size())) return {};
  for (int64_t i = 0; i < to.size(); ++i) {
    if (!call.require(to[i] >= 0 && from[i] >= 0 && to[i] + length <= target.size() && from[i] + length <= source.size()))
      return {};
  }
  constexpr int kAhead = 8, kLine = 16, kMostFetched = 128;
  for (int64_t i = 0; i < to.size(); ++i) {
    if (i + kAhead < to.size()) {
      for (int64_t at = 0; at < std::min<int64_t>(length + kLine, kMostFetched); at += kLine) {
        __builtin_prefetch(&source[from[i + kAhead]] + at);
        __builtin_prefetch(&target[to[i + kAhead]] + at, 1);
      }
    }
    std::memcpy(&target[to[i]], &source[from[i]], length * sizeof(float));
  }
  return Object::borrow(Py_None);
}

const Entries entries{
    {"copy_runs", "target target_starts source source_starts length", copy_runs},
};

}  // namespace
}  // namespace flowshim
