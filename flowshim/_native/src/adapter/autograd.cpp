// Nodes in OneFlow's graph, and a backward pass over that graph which reuses gradients' memory.
#include <deque>
#include <unordered_map>

#include "../kernels/kernels.h"
#include "convert.h"
#include "oneflow/core/framework/tensor.h"
#include "oneflow/core/framework/tensor_arg.h"
#include "oneflow/core/vm/vm_sync.h"
#include "tensor.h"

namespace flowshim {
namespace {

using of::Error;  // OneFlow's checking macros name this and the next two
using of::ErrorStackFrame;
using of::Maybe;
using of::SymbolOf;
using of::one::AutogradMeta;
using of::one::FunctionNode;
using of::one::TensorTuple;

struct GradMode {
  explicit GradMode(bool enabled) { set_grad_enabled(enabled); }
  ~GradMode() { set_grad_enabled(previous); }
  bool previous = grad_enabled();
};

Handle& partial_sum(const AutogradMeta& meta) { return meta.current_grad()->acc_tensor_; }

bool can_add(const Tensor& a, const Tensor& b) {
  return a.dtype == DType::kFloat32 && b.dtype == DType::kFloat32 && a.shape == b.shape;
}

Maybe<void> send(const AutogradMeta& meta, Handle grad) {
  Handle& total = partial_sum(meta);
  if (!total) {
    total = std::move(grad);
    return Maybe<void>::Ok();
  }
  Tensor old(std::move(total)), fresh(std::move(grad));
  if (!can_add(old, fresh)) {
    total = old.handle;
    return meta.current_grad()->PushPartialTensor(fresh.handle);
  }
  Tensor sum = old.is_disposable() ? old : fresh.is_disposable() ? fresh : Tensor::empty(old.shape);
  kernels::binary(kernels::Binary::kAdd, sum, fresh, old);
  total = sum.handle;
  return Maybe<void>::Ok();
}

Maybe<void> apply(FunctionNode& node) {
  if (!node.function || node.outputs.size() != 1) {
    JUST(node.Apply(false));
    return Maybe<void>::Ok();
  }
  if (!partial_sum(*node.outputs[0])) return Maybe<void>::Ok();
  TensorTuple grads{JUST(node.outputs[0]->current_grad_value())}, results(node.inputs.size());
  JUST(node.function->body(grads, &results, false));
  JUST(node.AccGrad4RetainGradTensor(false));
  // With these references gone, a gradient that was only passed on has one owner again.
  grads.clear();
  if (!node.outputs[0]->is_leaf()) partial_sum(*node.outputs[0]).reset();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i]) continue;
    CHECK_OR_RETURN(results.at(i)) << node.name << " gave no gradient for its input " << i;
    JUST(send(*node.inputs[i], std::move(results[i])));
  }
  return Maybe<void>::Ok();
}

// OneFlow copies every gradient into its leaf. False if this one has to go that way too.
bool deliver(AutogradMeta& leaf) {
  if (!leaf.hooks().empty() || !leaf.post_grad_accumulation_hooks().empty()) return false;
  Tensor grad(std::move(partial_sum(leaf))), held(leaf.acc_grad());
  if (grad.dtype != DType::kFloat32 || (held && (!can_add(held, grad) || held.requires_grad))) {
    partial_sum(leaf) = grad.handle;
    return false;
  }
  if (held) {
    kernels::binary(kernels::Binary::kAdd, held, held, grad);
  } else if (grad.is_disposable()) {
    leaf.acc_grad_ = grad.handle;
  } else {
    Tensor copy = Tensor::empty(grad.shape);
    kernels::copy(copy, grad);
    leaf.acc_grad_ = copy.handle;
  }
  return true;
}

// Visits the nodes in the order that OneFlow's engine does, so that sums round alike.
Maybe<void> run_backward(const TensorTuple& outputs, const TensorTuple& grads, bool retain_graph) {
  std::unordered_map<FunctionNode*, int> waiting_for;
  std::vector<FunctionNode*> roots, unvisited;
  for (size_t i = 0; i < outputs.size(); ++i) {
    JUST(send(*outputs[i]->mut_autograd_meta(), grads[i]));
    FunctionNode* root = outputs[i]->mut_grad_fn_node().get();
    if (waiting_for.emplace(root, 0).second) roots.push_back(root);
  }
  for (unvisited = roots; !unvisited.empty();) {
    FunctionNode* node = unvisited.back();
    unvisited.pop_back();
    for (const auto& next : node->next) {
      auto [entry, is_new] = waiting_for.try_emplace(next.get(), 0);
      ++entry->second;
      if (is_new) unvisited.push_back(next.get());
    }
  }
  std::deque<FunctionNode*> ready;
  std::copy_if(roots.begin(), roots.end(), std::back_inserter(ready), [&](auto* root) { return !waiting_for[root]; });
  for (; !ready.empty(); ready.pop_front()) {
    FunctionNode& node = *ready.front();
    JUST(apply(node));
    if (node.outputs.size() > 1) JUST(node.AccGrad4RetainGradTensor(false));
    AutogradMeta& first = *node.outputs[0];
    if (first.is_leaf() && first.requires_grad() && partial_sum(first) && !(runs_inline() && deliver(first))) {
      JUST(node.AccGrad4LeafTensor(false));
    }
    node.ReleaseOutTensorArgs();
    if (!retain_graph) node.ReleaseData();
    for (const auto& next : node.next) {
      if (--waiting_for[next.get()] == 0) ready.push_back(next.get());
    }
  }
  return Maybe<void>::Ok();
}

struct Engine final : of::one::GraphAutogradEngine {
  Maybe<void> RunBackwardAndSaveGrads4LeafTensor(const TensorTuple& outputs, const TensorTuple& grads,
                                                 bool retain_graph, bool create_graph) override {
    if (!create_graph && is_eager_now()) return run_backward(outputs, grads, retain_graph);
    return GraphAutogradEngine::RunBackwardAndSaveGrads4LeafTensor(outputs, grads, retain_graph, create_graph);
  }
};

struct Function : of::one::BackwardFunction {
  std::function<void(Backward&)> backward;
  const FunctionNode* node;
  Saved output;
};

}  // namespace

void install_engine() {
  static_assert(sizeof(Engine) == sizeof(void*));
  new (of::one::GetThreadLocalAutogradEngine()) Engine;
}

Tensor Backward::grad(int output) const {
  Tensor grad(grads_[output]);
  if (grad.dtype != DType::kOther && grad.dtype == dtype_of(node_.output_infos[output].dtype_->data_type()) &&
      grad.shape == dims_of(*node_.output_infos[output].shape_)) {
    return grad;
  }
  if (auto zeros = std::dynamic_pointer_cast<of::one::StaticZerosTensor>(grad.handle)) {
    return Tensor(zeros->AsLocalTensor().GetPtrOrThrow());
  }
  throw std::runtime_error(node_.name + " was given a gradient whose device, dtype or shape is not its output's");
}

bool Backward::needs(int input) const { return size_t(input) < node_.inputs.size() && node_.inputs[input]; }

void Backward::set(int input, const Tensor& grad) {
  if (needs(input)) results_[input] = grad.handle;
}

Tensor Backward::accumulator(int input, const Dims& shape) {
  Handle& total = partial_sum(*node_.inputs[input]);
  Tensor earlier(std::move(total));
  if (earlier && earlier.shape == shape && earlier.is_disposable()) return earlier;
  total = earlier.handle;
  Tensor zeros = Tensor::empty(shape);
  kernels::zero(zeros.data, zeros.numel() * sizeof(float));
  return zeros;
}

void record(const char* name, Keeps keeps, const List<const Tensor*>& inputs, const List<Tensor*>& outputs,
            std::function<void(Backward&)> backward) {
  static const Handle& absent = *new Handle(Tensor::empty({}).handle);
  TensorTuple sources, results;
  for (const Tensor* input : inputs) sources.push_back(*input ? input->handle : absent);
  for (Tensor* output : outputs) {
    auto meta = output->handle->mut_autograd_meta();
    meta->set_requires_grad(output->requires_grad = true);
    meta->set_is_leaf(false);
    results.push_back(output->handle);
  }
  auto function = std::make_shared<Function>();
  function->backward = std::move(backward);
  function->status = [keeps] { return keeps != Keeps::kNothing; };
  function->body = [self = function.get()](const TensorTuple& grads, TensorTuple* results, bool create_graph) {
    // The forward pass ran inline, but the program may have left that mode since.
    if (!runs_inline()) of::vm::CurrentRankSync().GetOrThrow();
    GradMode mode(create_graph);
    Backward pass{*self->node, self->output, grads, *results};
    self->backward(pass);
    return Maybe<void>::Ok();
  };
  function->node =
      of::one::GetThreadLocalAutogradEngine()->AddNode(name, function, sources, &results).GetPtrOrThrow().get();
  if (keeps == Keeps::kOutput) function->output = Saved(*outputs[0]);
}

List<Tensor> differentiate(const List<Tensor>& inputs, const List<Tensor>& grads,
                           const std::function<List<Tensor>(const List<Tensor>&)>& compute) {
  // Each input gets a stand-in, whose edge to the rest of the graph is cut while the inner pass runs.
  struct Edge {
    Handle stand_in;
    decltype(FunctionNode::next) next;
    decltype(FunctionNode::inputs) inputs;
    void toggle() {
      next.swap(stand_in->mut_grad_fn_node()->next);
      inputs.swap(stand_in->mut_grad_fn_node()->inputs);
    }
  };
  List<Tensor> stand_ins = inputs;
  List<Edge> edges;
  TensorTuple targets;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad) continue;
    stand_ins[i] = inputs[i].detached();
    record("alias_backward", Keeps::kNothing, {&inputs[i]}, {&stand_ins[i]}, [](Backward& b) { b.set(0, b.grad()); });
    edges.push_back({stand_ins[i].handle});
    edges.back().toggle();
    targets.push_back(stand_ins[i].handle);
  }
  List<Tensor> outputs = compute(stand_ins), result(inputs.size());
  List<const Tensor*> ends;
  for (const Tensor& output : outputs) ends.push_back(&output);
  Tensor root = Tensor::empty({});  // OneFlow would run a node twice if two roots shared it
  record("outputs", Keeps::kNothing, ends, {&root}, [&grads](Backward& b) {
    for (size_t i = 0; i < grads.size(); ++i) b.set(i, grads[i]);
  });
  auto found = of::one::GetThreadLocalAutogradEngine()
                   ->RunBackwardAndReturnInputsTensorGrad({root.handle}, targets, {root.detached().handle}, true, true)
                   .GetPtrOrThrow();
  for (Edge& edge : edges) edge.toggle();
  if (!runs_inline()) of::vm::CurrentRankSync().GetOrThrow();
  for (size_t i = 0, target = 0; i < inputs.size(); ++i) {
    if (inputs[i].requires_grad) result[i] = Tensor(found->at(target++));
  }
  return result;
}

}  // namespace flowshim
