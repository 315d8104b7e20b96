// OneFlow's eager tensors and autograd, without its headers, which are slow to compile.
// All of it needs the GIL, and OneFlow running its ops on the calling thread, so that no write is still pending.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "../kernels/array.h"

struct _object;  // PyObject
namespace oneflow::one {
class Tensor;
class TensorTuple;
class FunctionNode;
class AutogradMeta;
class EagerLocalTensorImpl;
}  // namespace oneflow::one

namespace flowshim {

bool runs_inline();
bool is_eager_now();  // inline, and neither tracing nor making global tensors
bool grad_enabled();
void set_grad_enabled(bool enabled);
bool layouts_match();  // whether the headers in missing/ describe the OneFlow that is loaded
void install_engine();

using Handle = std::shared_ptr<oneflow::one::Tensor>;

// A OneFlow tensor and its memory. The dtype is kOther unless it is a local, eager CPU tensor with some elements.
class Tensor : public Array {
 public:
  Tensor() {}
  explicit Tensor(Handle handle);
  static Tensor empty(const Dims& shape, DType dtype = DType::kFloat32);
  static Tensor from_python(_object* object);
  _object* to_python() const;

  explicit operator bool() const { return handle != nullptr; }
  Tensor alias(const Array& window) const;  // part of the same memory, outside autograd
  Tensor detached() const { return alias(*this); }
  const void* storage() const;
  // Whether this is dense float32 memory that nobody else can see, and so may be overwritten.
  bool is_disposable() const;
  bool is_tracked() const { return requires_grad && grad_enabled(); }

  Handle handle;
  bool requires_grad = false;

 private:
  friend class Saved;
  oneflow::one::EagerLocalTensorImpl* impl_ = nullptr;
};

// A tensor kept for the backward pass. It holds its place in the graph weakly, so an output can be saved by its own
// node.
class Saved {
 public:
  Saved() {}
  explicit Saved(const Tensor& tensor, bool watched = true);
  Tensor get() const;

  // The storage of the watched tensors that were saved since this was cleared. A later write to them is an error.
  static std::vector<const void*> watched_storage;

 private:
  std::shared_ptr<oneflow::one::EagerLocalTensorImpl> impl_;
  std::weak_ptr<oneflow::one::FunctionNode> node_;
  int output_index_ = 0;
};

// One node's turn in a backward pass. Grad mode is on if the pass itself is being recorded.
class Backward {
 public:
  Tensor grad(int output = 0) const;
  Tensor output() const { return output_.get(); }  // the first, if the node keeps it
  bool needs(int input) const;
  void set(int input, const Tensor& grad);
  // Memory to add this input's gradient into, before set(): what other nodes have sent it so far, or zeros.
  Tensor accumulator(int input, const Dims& shape);

  const oneflow::one::FunctionNode& node_;
  const Saved& output_;
  const oneflow::one::TensorTuple& grads_;
  oneflow::one::TensorTuple& results_;
};

// What a node keeps. One that keeps nothing can be run again without retain_graph, as in PyTorch.
enum class Keeps { kNothing, kInputs, kOutput };

template <class T>
using List = std::vector<T>;

// Joins fresh outputs to the graph. Absent inputs are allowed, and count in the numbering.
void record(const char* name, Keeps keeps, const List<const Tensor*>& inputs, const List<Tensor*>& outputs,
            std::function<void(Backward&)> backward);

// The recorded gradients of compute(inputs), for use in the middle of a pass, whose partial sums it leaves alone.
// An input that requires no gradient, or has no effect, gets an absent one.
List<Tensor> differentiate(const List<Tensor>& inputs, const List<Tensor>& grads,
                           const std::function<List<Tensor>(const List<Tensor>&)>& compute);

}  // namespace flowshim
