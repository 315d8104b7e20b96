// OneFlow's autograd graph, without its headers. All of it needs the GIL.
#pragma once

#include "tensor.h"

namespace oneflow::one {
class FunctionNode;
}

namespace flowshim {

using Node = oneflow::one::FunctionNode;

// Where a gradient goes. An input that requires none has no node.
struct Edge {
  Node* node = nullptr;
  int output = 0;
};

// What one node is given in a backward pass, and what it gives. An absent gradient is null.
struct Turn {
  Node* node;
  List<Handle> gradients, results;
  List<char> needed;
  // Takes what other nodes have sent to an input so far, if it may be added to. A pass need not offer that.
  virtual Tensor take_partial_sum(int input) { return Tensor(); }
};

// The part of a node that is ours.
struct Derivative {
  virtual ~Derivative() = default;
  virtual void run(Turn& turn) = 0;
  virtual void run_for_oneflow(Turn& turn) = 0;  // whose engine passes on only C++ exceptions

  int64_t sequence = 0;  // later nodes run first
  bool is_dropped_after_use = false, is_in_python = false;
};

// Joins fresh outputs to the graph. Null inputs are allowed, and count in the numbering.
void add_node(const char* name, std::unique_ptr<Derivative> derivative, Span<const Tensor*> inputs,
              Span<Tensor*> outputs);
std::shared_ptr<Node> node_of(const Handle& handle, int* output);  // null if it has none
Derivative* derivative_of(const Node& node);  // null for OneFlow's own nodes, and for ours once dropped
void append_edges(const Node& node, List<Edge>* edges);
int output_count(const Node& node);
const char* name_of(const Node& node);
bool has_hooks(const Node& node);
bool was_dropped(const Node& node);
void drop_after_use(Node& node);
void run_stock_node(Turn& turn);
Tensor zeros_for_output(const Node& node, int output);
DType dtype_of_output(const Node& node, int output);
bool fits_output(const Node& node, int output, const Tensor& gradient);

Handle* gradient_of_leaf(Node& node);  // null unless this is the node of a leaf
bool leaf_is_frozen(const Node& node);

// A tensor's place in the graph, held weakly, so that a node can keep that of its own output.
class Place {
 public:
  Place() {}
  explicit Place(const Tensor& tensor);
  Tensor put(const Tensor& values) const;  // an alias of the values, at this place if it still exists

 private:
  std::weak_ptr<Node> node_;
  int output_ = 0;
};

}  // namespace flowshim
