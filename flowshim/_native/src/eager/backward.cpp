// backward() and grad(), for plain tensors on the CPU at whose ends nothing waits. backward.py has the whole rules.
#include "core.h"
#include "ops.h"
#include "pass.h"

namespace flowshim {
namespace {

// A tensor, or a list or tuple of them.
Span<PyObject*> listed(PyObject* const& value) {
  if (!PyList_CheckExact(value) && !PyTuple_CheckExact(value)) return {&value, 1};
  return {PySequence_Fast_ITEMS(value), size_t(Py_SIZE(value))};
}

// Where tensors are in the graph. Their nodes are held, since a hook may give a tensor another.
struct Ends {
  List<Tensor> tensors;
  List<std::shared_ptr<Node>> nodes;
  List<Edge> edges;

  Ends(Call& call, PyObject* given) {
    for (PyObject* object : listed(given)) {
      Tensor& tensor = tensors.emplace_back(call.tensor_from(object));
      if (!call.require(tensor.requires_grad && core::has_its_node(object))) return;
      Edge& edge = edges.emplace_back();
      edge.node = nodes.emplace_back(node_of(tensor.handle, &edge.output)).get();
      if (!call.require(edge.node && !has_hooks(*edge.node))) return;
    }
    call.require(!edges.empty());
  }

  Object as_python() const {
    auto* type = reinterpret_cast<PyTypeObject*>(core::objects.edge_class);
    Object list(PyList_New(edges.size()));
    for (size_t i = 0; i < edges.size(); ++i) {
      Object edge(type->tp_alloc(type, 3));
      PyTuple_SET_ITEM(edge.get(), 0, PyLong_FromVoidPtr(edges[i].node));
      PyTuple_SET_ITEM(edge.get(), 1, PyLong_FromLong(edges[i].output));
      PyTuple_SET_ITEM(edge.get(), 2, PyLong_FromVoidPtr(reinterpret_cast<void* const*>(&nodes[i])[1]));
      PyList_SET_ITEM(list.get(), i, edge.release());
    }
    return list;
  }
};

List<Handle> seeds_for(Call& call, const Ends& outputs, PyObject* given, bool create_graph) {
  List<Handle> seeds;
  if (!call.require(given == Py_None || listed(given).size() == outputs.tensors.size())) return seeds;
  GradMode recording(create_graph);
  for (size_t i = 0; i < outputs.tensors.size(); ++i) {
    const Tensor& output = outputs.tensors[i];
    PyObject* object = given == Py_None ? given : listed(given)[i];
    if (object == Py_None) {
      if (!call.require(output.numel() == 1)) break;
      seeds.push_back(filled(output.shape, 1, output.dtype).handle);
      continue;
    }
    Tensor seed = call.tensor_from(object);
    if (!call.require(seed.shape == output.shape && seed.dtype == output.dtype)) break;
    seeds.push_back(create_graph ? clone(seed).handle : seed.handle);
  }
  return seeds;
}

// Makes a pass the innermost of `context.passes`.
class UnderWay {
 public:
  explicit UnderWay(PyObject* pass)
      : outer_(Object::borrow(PyDict_GetItem(core::context_dictionary(), NAME("passes")))) {
    PyDict_SetItem(core::context_dictionary(), NAME("passes"), Object(PySequence_Concat(outer_, tuple_of(pass))));
  }
  ~UnderWay() { PyDict_SetItem(core::context_dictionary(), NAME("passes"), outer_); }

 private:
  Object outer_;
};

// Arguments 0 to 3 are the outputs, their gradients, retain_graph and create_graph. Null `inputs` mean all leaves.
Object differentiate(Call& call, PyObject* inputs) {
  if (core::has_function_modes() || core::has_autocast() || core::is_inside_op() ||
      Py_SIZE(Object(PyObject_GetAttr(core::objects.watching, NAME("observers"))).get()) > 0 ||
      Object(PyObject_GetAttr(core::objects.state, NAME("finds_anomalies"))) != Py_False) {
    return {};
  }
  bool create_graph = call.flag(3), keeps = call.has(2) ? call.flag(2) : create_graph;
  Ends outputs(call, call.object(0));
  std::optional<Ends> ends;
  if (inputs) ends.emplace(call, inputs);
  if (call.declined()) return {};
  List<Handle> seeds = seeds_for(call, outputs, call.object(1), create_graph);
  if (call.declined()) return {};

  auto truth = [](bool value) { return value ? Py_True : Py_False; };
  Object pass = invoke(core::objects.pass_class, truth(keeps), truth(create_graph), truth(!inputs));
  Object roots = outputs.as_python(), targets = ends ? Object(PySet_New(nullptr)) : Object::borrow(Py_None);
  Span<Edge> captured = ends ? Span<Edge>(ends->edges) : Span<Edge>(nullptr, 0);
  for (const Edge& edge : captured) PySet_Add(targets, Object(PyLong_FromVoidPtr(edge.node)));
  PyObject_SetAttr(pass, NAME("roots"), roots), PyObject_SetAttr(pass, NAME("targets"), targets);
  UnderWay under_way(pass);
  GradMode recording(create_graph);
  Object found = run_plain_pass(pass, roots, std::move(seeds), targets, captured);
  Object afterwards(PyObject_GetAttr(pass, NAME("afterwards")));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(afterwards.get()); ++i)
    invoke(Object::borrow(PyList_GET_ITEM(afterwards.get(), i)));
  PyObject_SetAttr(pass, NAME("afterwards"), Object(PyList_New(0)));
  return found;
}

Object backward(Call& call) { return differentiate(call, nullptr) ? Object::borrow(Py_None) : Object(); }

Object grad(Call& call) {
  bool allows_unused = call.flag(5);
  Object found = differentiate(call, call.object(4));
  if (!found || allows_unused) return found;
  for (PyObject* gradient : listed(found.get())) {
    if (gradient == Py_None) invoke(core::objects.raise_unused);
  }
  return found;
}

const Entries entries{
    {"backward", "tensors grad_tensors retain_graph create_graph", backward},
    {"backward_op", "self gradient retain_graph create_graph", backward},
    {"grad", "outputs grad_outputs retain_graph create_graph inputs allow_unused", grad},
};

}  // namespace
}  // namespace flowshim
