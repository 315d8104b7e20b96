#include "graph.h"

#include "convert.h"
#include "oneflow/core/framework/tensor.h"

namespace flowshim {
namespace {

using of::Maybe;
using of::one::TensorTuple;

// Tells our nodes from OneFlow's, and owns our part.
struct Status {
  std::shared_ptr<Derivative> derivative;
  bool operator()() const { return derivative->is_dropped_after_use; }
};

Handle allocated(Handle gradient) {
  auto zeros = std::dynamic_pointer_cast<of::one::StaticZerosTensor>(gradient);
  return zeros ? zeros->AsLocalTensor().GetPtrOrThrow() : gradient;
}

// unbind() can have very many, and they are mostly asked for in turn. So the search spreads from the last one found.
int place_among_outputs(const Node& node, const std::shared_ptr<of::one::AutogradMeta>& output) {
  static size_t last = 0;
  size_t count = node.outputs.size();
  for (size_t distance = 0; distance <= count / 2; ++distance) {
    for (size_t place : {(last + distance) % count, (last + count - distance) % count}) {
      if (node.outputs[place] == output) return last = place;
    }
  }
  return 0;
}

}  // namespace

void add_node(const char* name, std::unique_ptr<Derivative> derivative, Span<const Tensor*> inputs,
              Span<Tensor*> outputs) {
  static const Handle& absent = *new Handle(Tensor::empty({}).handle);
  TensorTuple sources, results;
  for (const Tensor* input : inputs) sources.push_back(input && *input ? input->handle : absent);
  for (Tensor* output : outputs) {
    output->requires_grad = true;
    auto meta = output->handle->mut_autograd_meta();
    meta->set_requires_grad(true);
    meta->set_is_leaf(false);
    results.push_back(output->handle);
  }
  Derivative* ours = derivative.get();
  auto function = std::make_shared<of::one::BackwardFunction>();
  function->status = Status{std::move(derivative)};
  Node* node =
      of::one::GetThreadLocalAutogradEngine()->AddNode(name, function, sources, &results).GetPtrOrThrow().get();
  function->body = [ours, node](const TensorTuple& gradients, TensorTuple* results, bool create_graph) {
    GradMode mode(create_graph);
    Turn turn;
    turn.node = node;
    for (const Handle& gradient : gradients) turn.gradients.push_back(allocated(gradient));
    for (const auto& input : node->inputs) turn.needed.push_back(input != nullptr);
    turn.results.resize(node->inputs.size());
    ours->run_for_oneflow(turn);
    std::move(turn.results.begin(), turn.results.end(), results->begin());
    return Maybe<void>::Ok();
  };
}

std::shared_ptr<Node> node_of(const Handle& handle, int* output) {
  *output = handle->get_grad_fn_output_index();
  return handle->mut_grad_fn_node();
}

Derivative* derivative_of(const Node& node) {
  const Status* status = node.function ? node.function->status.target<Status>() : nullptr;
  return status ? status->derivative.get() : nullptr;
}

void append_edges(const Node& node, List<Edge>* edges) {
  auto next = node.next.begin();
  for (const auto& input : node.inputs) {
    Edge& edge = edges->emplace_back();
    if (!input || !(edge.node = next++->get())) continue;
    edge.output = edge.node->outputs.size() > 1 ? place_among_outputs(*edge.node, input) : 0;
  }
}

int output_count(const Node& node) { return node.outputs.size(); }
const char* name_of(const Node& node) { return node.name.c_str(); }
bool was_dropped(const Node& node) { return !node.function; }
void drop_after_use(Node& node) { node.ReleaseData(); }

bool has_hooks(const Node& node) {
  return std::any_of(node.outputs.begin(), node.outputs.end(), [](const auto& output) {
    return !output->hooks().empty() || !output->post_grad_accumulation_hooks().empty();
  });
}

void run_stock_node(Turn& turn) {
  const Node& node = *turn.node;
  TensorTuple gradients(node.outputs.size()), results(node.inputs.size());
  for (size_t i = 0; i < gradients.size(); ++i) {
    gradients[i] = turn.gradients[i];
    if (!gradients[i] && node.outputs[i]->requires_grad()) gradients[i] = node.output_infos[i].zeros().GetPtrOrThrow();
  }
  auto function = node.function;
  function->body(gradients, &results, grad_enabled()).GetOrThrow();
  for (size_t i = 0; i < std::min(results.size(), turn.results.size()); ++i) turn.results[i] = allocated(results[i]);
}

Tensor zeros_for_output(const Node& node, int output) {
  return Tensor(node.output_infos[output].zeros().GetPtrOrThrow());
}

DType dtype_of_output(const Node& node, int output) { return dtype_of(node.output_infos[output].dtype_->data_type()); }

bool fits_output(const Node& node, int output, const Tensor& gradient) {
  const auto& info = node.output_infos[output];
  return gradient.dtype != DType::kOther && gradient.dtype == dtype_of(info.dtype_->data_type()) &&
         std::equal(gradient.shape.begin(), gradient.shape.end(), info.shape_->begin(), info.shape_->end()) &&
         info.device_.has_value() && info.device_.value_or(of::Symbol<of::Device>())->enum_type() == of::kCPU;
}

Handle* gradient_of_leaf(Node& node) { return node.inputs.empty() ? &node.outputs[0]->acc_grad_ : nullptr; }
bool leaf_is_frozen(const Node& node) { return !node.outputs[0]->requires_grad(); }

Place::Place(const Tensor& tensor) {
  if (!tensor.requires_grad) return;
  // A leaf gets its node when it is first used, which is about to happen.
  if (!tensor.handle->grad_fn_node()) of::one::AddAccumulateFunctionNode(tensor.handle).GetOrThrow();
  node_ = tensor.handle->mut_grad_fn_node();
  output_ = tensor.handle->get_grad_fn_output_index();
}

Tensor Place::put(const Tensor& values) const {
  Tensor tensor = values.detached();
  if (auto node = node_.lock()) {
    tensor.handle->set_autograd_meta(node->outputs[output_]);
    tensor.handle->set_grad_fn_node(node);
    tensor.handle->set_grad_fn_output_index(output_);
    tensor.requires_grad = node->outputs[output_]->requires_grad();
  }
  return tensor;
}

}  // namespace flowshim
