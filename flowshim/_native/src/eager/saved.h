// What a kernel's node keeps for the backward pass, and how it is run in one.
#pragma once

#include <functional>

#include "../adapter/graph.h"
#include "python.h"

namespace flowshim {

// A tensor kept for the backward pass. Reading it raises if it has been written to since.
class Saved {
 public:
  Saved() {}
  // PyTorch's graph follows an input when its `.data` is assigned. An output, or an input's view, is fixed.
  explicit Saved(const Tensor& tensor, bool is_fixed = false);
  Tensor get() const;

  struct Slot;

 private:
  std::shared_ptr<Slot> slot_;
};

// Collects what is saved while it exists. Only at the end is it known which Python tensors those were.
class Saves {
 public:
  Saves();
  ~Saves();
  bool empty() const;
  // `declared` is what PyTorch saves for the op, or null if its record does not say.
  void settle(const char* op, Span<PyObject*> visible, const List<PyObject*>* declared);
  // After that. Whether a float tensor was kept that the program cannot see.
  bool has_private() const;
  void guard(const char* op, const List<PyObject*>& tensors);  // as in guards.py

 private:
  size_t first_, outer_first_;
};

// One node's turn in a backward pass. Grad mode is on if the pass itself is being recorded.
class Backward {
 public:
  Backward(Turn& turn, const Saved& output) : turn_(turn), output_(output) {}
  Tensor grad(int output = 0) const;
  bool has_grad(int output) const { return turn_.gradients[output] != nullptr; }
  Tensor output() const { return output_.get(); }  // the first, if the node keeps it
  bool needs(int input) const { return size_t(input) < turn_.needed.size() && turn_.needed[input]; }
  void set(int input, const Tensor& grad);
  // Memory to add this input's gradient into, before set(): what other nodes have sent it so far, or zeros.
  Tensor accumulator(int input, const Dims& shape, DType dtype, bool* has_sum = nullptr);

 private:
  Turn& turn_;
  const Saved& output_;
};

bool is_in_backward();

// A node may call Python, as for a checkpoint. The ops that run then are no part of it.
class OutsideBackward {
 public:
  OutsideBackward();
  ~OutsideBackward();

 private:
  void* outer_;
};

int64_t next_sequence_number();

// What a node keeps. One that keeps nothing can be run again without retain_graph, as in PyTorch.
enum class Keeps { kNothing, kInputs, kOutput };

// Joins fresh outputs to the graph. Absent inputs are allowed, and count in the numbering. The gradients of the first
// 16 are brought to their inputs' dtypes.
void record(const char* name, Keeps keeps, Span<const Tensor*> inputs, Span<Tensor*> outputs,
            std::function<void(Backward&)> backward);

}  // namespace flowshim
