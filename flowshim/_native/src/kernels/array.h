// A strided view of memory: all that a kernel knows about a tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>

namespace flowshim {

constexpr int kMaxDims = 20;  // OneFlow's own limit

enum class DType : uint8_t { kFloat32, kFloat64, kFloat16, kBFloat16, kInt64, kInt32, kInt8, kUInt8, kBool, kOther };

constexpr int64_t item_size(DType dtype) {
  constexpr int64_t sizes[] = {4, 8, 2, 2, 8, 4, 1, 1, 1, 0};
  return sizes[static_cast<int>(dtype)];
}

constexpr bool is_float(DType dtype) { return dtype <= DType::kBFloat16; }
constexpr bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

// Calls f with a zero of the C++ type, for float32 or float64.
template <class F>
decltype(auto) with_real_type(DType dtype, F&& f) {
  return dtype == DType::kFloat32 ? f(float{}) : f(double{});
}

// Or for int64.
template <class F>
decltype(auto) with_computed_type(DType dtype, F&& f) {
  return dtype == DType::kInt64 ? f(int64_t{}) : with_real_type(dtype, f);
}

// Sizes or strides, kept inline because a call on small tensors cannot afford the heap.
class Dims {
 public:
  Dims() {}
  Dims(const int64_t* first, int count) : size_(count) {
    for (int i = 0; i < count; ++i) values_[i] = first[i];
  }
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.size()) {}
  Dims(const Dims& other) { *this = other; }
  Dims& operator=(const Dims& other) {
    size_ = other.size_;
    // Copies of a fixed size are inlined, and one of a few elements is not.
    __builtin_memmove(values_, other.values_, 4 * sizeof(int64_t));
    if (size_ > 4) __builtin_memmove(values_, other.values_, sizeof values_);
    return *this;
  }
  static Dims filled(int count, int64_t value) {
    Dims dims;
    while (dims.size_ < count) dims.push_back(value);
    return dims;
  }

  int size() const { return size_; }
  int64_t& operator[](int i) { return values_[i]; }
  int64_t operator[](int i) const { return values_[i]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }
  void push_back(int64_t value) { values_[size_++] = value; }
  void pop_back() { --size_; }
  Dims slice(int first, int last) const { return Dims(values_ + first, last - first); }
  Dims operator+(const Dims& tail) const {
    Dims joined = *this;
    for (int64_t value : tail) joined.push_back(value);
    return joined;
  }
  Dims with(int i, int64_t value) const {
    Dims changed = *this;
    changed[i] = value;
    return changed;
  }
  Dims without(int i) const { return slice(0, i) + slice(i + 1, size_); }
  int64_t product(int first, int last) const {
    int64_t result = 1;
    for (int i = first; i < last; ++i) result *= values_[i];
    return result;
  }
  int64_t product() const { return product(0, size_); }
  bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (values_[i] != other.values_[i]) return false;
    }
    return true;
  }
  bool operator!=(const Dims& other) const { return !(*this == other); }

 private:
  int size_ = 0;
  int64_t values_[kMaxDims];
};

inline Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t step = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[i] = step;
    step *= shape[i] > 0 ? shape[i] : 1;
  }
  return strides;
}

// False where the shapes do not broadcast.
inline bool broadcast_shapes(const Dims& a, const Dims& b, Dims* result) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims shape = a.size() < b.size() ? b : a;
  for (int i = 0, j = shape.size() - shorter.size(); i < shorter.size(); ++i, ++j) {
    if (shape[j] == 1) shape[j] = shorter[i];
    if (shorter[i] != 1 && shorter[i] != shape[j]) return false;
  }
  *result = shape;
  return true;
}

struct Array {
  void* data = nullptr;
  DType dtype = DType::kOther;
  Dims shape;
  Dims strides;  // in elements

  Array() {}
  Array(const void* data, DType dtype, const Dims& shape, const Dims& strides)
      : data(const_cast<void*>(data)), dtype(dtype), shape(shape), strides(strides) {}
  Array(const void* data, DType dtype, const Dims& shape) : Array(data, dtype, shape, contiguous_strides(shape)) {}
  Array(const float* data, const Dims& shape) : Array(data, DType::kFloat32, shape) {}
  Array(const double* data, const Dims& shape) : Array(data, DType::kFloat64, shape) {}

  int ndim() const { return shape.size(); }
  int64_t numel() const { return shape.product(); }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  float* floats() const { return as<float>(); }

  bool is_contiguous() const {
    int64_t step = 1;
    for (int i = ndim() - 1; i >= 0; --i) {
      if (shape[i] != 1 && strides[i] != step) return false;
      step *= shape[i];
    }
    return true;
  }
  Array transposed(int a, int b) const {
    Array view = *this;
    view.shape[a] = shape[b], view.shape[b] = shape[a];
    view.strides[a] = strides[b], view.strides[b] = strides[a];
    return view;
  }
  Array permuted(const Dims& order) const {
    Array view = *this;
    for (int d = 0; d < order.size(); ++d) view.shape[d] = shape[order[d]], view.strides[d] = strides[order[d]];
    return view;
  }
  Array seen_as(const Dims& other_shape) const { return Array(data, dtype, other_shape); }  // if it is contiguous
  Array moved(int64_t elements) const { return Array(as<char>() + elements * item_size(dtype), dtype, shape, strides); }
  Array with_rank(int rank) const {
    return Array(data, dtype, Dims::filled(rank - ndim(), 1) + shape, Dims::filled(rank - ndim(), 0) + strides);
  }
  // The dimensions by falling stride. Those of one element stay where they are.
  Dims memory_order() const {
    Dims order;
    for (int d = 0; d < ndim(); ++d) order.push_back(d);
    for (int i = 0; i < ndim(); ++i) {
      for (int j = i + 1; j < ndim() && shape[i] > 1; ++j) {
        if (shape[j] > 1 && strides[order[j]] > strides[order[i]]) std::swap(order[i], order[j]);
      }
    }
    return order;
  }
  Array sliced(int dim, int64_t start, int64_t length, int64_t step = 1) const {
    Array view = *this;
    view.data = as<char>() + start * strides[dim] * item_size(dtype);
    view.shape[dim] = length;
    view.strides[dim] *= step;
    return view;
  }
  // The strides that read this array as if it were broadcast to `target`.
  Dims strides_for(const Dims& target) const {
    Dims result = Dims::filled(target.size(), 0);
    for (int i = ndim() - 1, j = target.size() - 1; i >= 0 && j >= 0; --i, --j) {
      if (shape[i] != 1) result[j] = strides[i];
    }
    return result;
  }
};

// A contiguous array seen as [outer, length, inner], to be worked on along `length`.
struct Lines {
  int64_t outer, length, inner;

  static Lines along(const Dims& shape, int first, int last) {
    return {shape.product(0, first), shape.product(first, last), shape.product(last, shape.size())};
  }
  int64_t count() const { return outer * inner; }
};

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

}  // namespace flowshim
