// What a twin is written against. It needs none of OneFlow's headers, so a file of twins compiles in a moment.
#pragma once

#include <cmath>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "simulator.h"

namespace oneflow::user_op {
class KernelComputeContext;
class OpKernelState;
}  // namespace oneflow::user_op

// A condition on which the CUDA kernel, or the library that it calls, ends the process.
#define ABORT_UNLESS(condition) ((condition) ? void() : ::simulator::fail("check failed: " #condition))

namespace simulator {

// The values are those of OneFlow's DataType.
enum class Dtype {
  kChar = 1,
  kFloat = 2,
  kDouble = 3,
  kInt8 = 4,
  kInt32 = 5,
  kInt64 = 6,
  kUInt8 = 7,
  kFloat16 = 9,
  kBFloat16 = 11,
  kBool = 12,
  kUInt32 = 14,
  kUInt64 = 15,
};

inline bool is_half(Dtype dtype) { return dtype == Dtype::kFloat16 || dtype == Dtype::kBFloat16; }
inline bool is_floating(Dtype dtype) { return is_half(dtype) || dtype == Dtype::kFloat || dtype == Dtype::kDouble; }

struct BFloat16 {
  BFloat16(float value) {
    uint32_t word;
    std::memcpy(&word, &value, 4);
    bits = std::isnan(value) ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  operator float() const {
    uint32_t word = uint32_t(bits) << 16;
    float value;
    return std::memcpy(&value, &word, 4), value;
  }
  uint16_t bits;
};

// Calls `body` with `data` as a pointer to the type that `dtype` names.
template <class Body>
auto typed(Dtype dtype, void* data, Body body) {
  switch (dtype) {
    case Dtype::kFloat: return body((float*)data);
    case Dtype::kDouble: return body((double*)data);
    case Dtype::kFloat16: return body((_Float16*)data);
    case Dtype::kBFloat16: return body((BFloat16*)data);
    case Dtype::kChar:
    case Dtype::kInt8: return body((int8_t*)data);
    case Dtype::kUInt8: return body((uint8_t*)data);
    case Dtype::kBool: return body((bool*)data);
    case Dtype::kInt32: return body((int32_t*)data);
    case Dtype::kUInt32: return body((uint32_t*)data);
    case Dtype::kInt64: return body((int64_t*)data);
    case Dtype::kUInt64: return body((uint64_t*)data);
  }
  fail("not simulated: dtype " + std::to_string(int(dtype)));
}

// Calls `body` with a zero of the type in which CUDA kernels compute on `dtype`: double, or else float.
template <class Body>
void in_compute_type(Dtype dtype, Body body) {
  dtype == Dtype::kDouble ? body(0.0) : body(0.0f);
}

// A value after it has been stored as `dtype`.
template <class T>
T rounded(T value, Dtype dtype) {
  return dtype == Dtype::kFloat16 ? T(_Float16(value)) : dtype == Dtype::kBFloat16 ? T(BFloat16(value)) : value;
}

// An argument of an op, in its real dtype. As in a kernel, an index is an offset in memory and takes no notice of
// strides. An optional argument that is absent is false.
struct Array {
  void* data = nullptr;  // readable by the host
  Dtype dtype{};
  std::vector<int64_t> shape, strides;
  int64_t size = 0;  // the number of elements
  int64_t span = 0;  // from the first element to the last, which is `size` if they are contiguous

  explicit operator bool() const { return dtype != Dtype{}; }
  size_t item_size() const {
    return typed(dtype, data, [](auto* values) { return sizeof *values; });
  }
  // The product of the dimensions from `first` on.
  int64_t size_from(size_t first) const {
    int64_t product = 1;
    for (size_t d = first; d < shape.size(); ++d) product *= shape[d];
    return product;
  }
  template <class T = double>
  T get(int64_t index) const {
    return typed(dtype, data, [&](auto* values) { return T(values[checked(index)]); });
  }
  template <class T>
  void set(int64_t index, T value) const {
    typed(dtype, data, [&](auto* values) { values[checked(index)] = value; });
  }
  // A kernel that moves `pack` elements at a time faults on a view that does not start at a multiple of that.
  void require_packs_of(int64_t pack) const {
    if (!*this || uintptr_t(data) % (pack * item_size()) == 0) return;
    fail("misaligned address: a kernel reads or writes in packs of " + std::to_string(pack));
  }

 private:
  int64_t checked(int64_t index) const {
    if (index < 0 || index >= span) fail("illegal address: a kernel goes outside its argument");
    return index;
  }
};

// One run of an op on a GPU.
class Call {
 public:
  virtual const std::string& op() const = 0;
  virtual int device() const = 0;
  // An input or output, by its name in OneFlow's definition of the op.
  virtual Array array(const std::string& name, int index = 0) = 0;
  // How many tensors an argument that is a list has.
  virtual int list_size(const std::string& name) const = 0;

  // Attributes. `integer` also reads a bool or a dtype, and `integers` a shape.
  virtual int64_t integer(const std::string& name) const = 0;
  virtual double real(const std::string& name) const = 0;
  virtual std::string text(const std::string& name) const = 0;
  virtual std::vector<int64_t> integers(const std::string& name) const = 0;

  // What happens for an op without a twin: OneFlow's CPU kernel, in float32 for half types.
  virtual void run_cpu_kernel() = 0;
  // For a random op: advances its generator as the CUDA kernel would, and gives a seed for this draw.
  virtual uint64_t draw_seed() = 0;

  // For twins that include OneFlow's headers. Pointers that come from these are the device's.
  virtual oneflow::user_op::KernelComputeContext& context() = 0;
  virtual oneflow::user_op::OpKernelState* state() = 0;
};

enum class HostCode {
  kRun,    // the CUDA kernel's own Compute runs first, so that its checks hold and its launches count
  kSkip,   // it cannot run here, and the op counts as one library call
  kAlone,  // it does the work, with a twin for each kernel that it launches: see kernel_twin.h
};

// Computes an op's results on a GPU. Declare these at file level, in any file, one for an op at most:
//
//   const Twin twins[] = {{"layer_norm", layer_norm}};
//
// For a quirk of an ordinary kernel, call `run_cpu_kernel` and change what differs.
struct Twin {
  Twin(const std::string& op, std::function<void(Call&)> compute, HostCode host_code = HostCode::kRun);
  static const Twin* find(const std::string& op);

  std::function<void(Call&)> compute;
  HostCode host_code;
};

}  // namespace simulator
