// Orders the nodes and sums their gradients, as schedule.py does. It runs a node itself only if there is nothing more
// to that than the kernel. Any other goes to Pass.visit.
#include "pass.h"

#include <deque>
#include <queue>
#include <unordered_map>

#include "core.h"
#include "ops.h"

namespace flowshim {

thread_local int Uninterrupted::depth = 0;

namespace {

// A sparse gradient is more than its OneFlow tensor, so it stays a Python object.
struct Gradient {
  Handle dense;
  Object other;

  static Gradient from_python(PyObject* object) {
    if (object == Py_None) return {};
    return core::is_plain_tensor(object) ? Gradient{handle_of(object)} : Gradient{nullptr, Object::borrow(object)};
  }
  explicit operator bool() const { return dense || other; }
  Object to_python() const {
    if (!dense) return other ? other : Object::borrow(Py_None);
    Tensor tensor;
    tensor.handle = dense;
    return Object(tensor.to_python());
  }
};

Node* node_at(PyObject* address) { return static_cast<Node*>(PyLong_AsVoidPtr(address)); }

bool can_add(const Tensor& a, const Tensor& b) { return is_float(a.dtype) && b.dtype == a.dtype && a.shape == b.shape; }

// False for a view that has yet to take its place from its base.
bool is_placed(const Tensor& gradient) {
  PyObject* object = python_object_of(gradient.handle);
  return !object || !grad_enabled() || core::has_its_node(object);
}

void run_node(Turn& turn) {
  if (was_dropped(*turn.node)) invoke(core::objects.raise_freed);
  turn.results.resize(turn.needed.size());
  if (std::none_of(turn.gradients.begin(), turn.gradients.end(), [](const Handle& given) { return given; })) return;
  Derivative* ours = derivative_of(*turn.node);
  ours ? ours->run(turn) : run_stock_node(turn);
}

class Pass : Turn {
 public:
  // The gradients of `captured` are kept here, for nodes without hooks. Otherwise that is left to Pass.visit.
  Pass(PyObject* pass, PyObject* targets, Span<Edge> captured = {nullptr, 0})
      : captures(captured.size()),
        captured_(captured),
        pass_(pass),
        targets_(targets == Py_None ? nullptr : targets),
        keeps_graph_(is_set(NAME("retain_graph"))),
        visits_all_(is_set(NAME("finds_anomalies"))) {}

  List<Gradient> captures;

  void run(PyObject* roots, List<Gradient> seeds) {
    List<Task*> first;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(roots); ++i) {
      PyObject* edge = PyList_GET_ITEM(roots, i);
      Task& task = *discover(node_at(PyTuple_GET_ITEM(edge, 0)));
      add(sums_[task.first_sum + PyLong_AsLong(PyTuple_GET_ITEM(edge, 1))], std::move(seeds[i]));
      if (std::find(first.begin(), first.end(), &task) == first.end()) first.push_back(&task);
    }
    for (Task* task : first) {
      if (task->waiting == 0 && task->is_needed) push(*task);
    }
    while (!ready_.empty()) {
      Task& task = *std::get<Task*>(ready_.top());
      ready_.pop();
      step(task);
    }
  }

 private:
  struct Task {
    Node* node;
    size_t first_edge, edge_count, first_sum;
    int waiting = 0;
    bool is_target = false, is_needed = false, leads_on = false;
  };

  bool is_set(PyObject* name) const { return Object(PyObject_GetAttr(pass_, name)) == Py_True; }

  std::pair<Task*, bool> task_for(Node* node) {
    auto [entry, is_new] = tasks_.try_emplace(node);
    Task& task = entry->second;
    if (!is_new) return {&task, false};
    task.node = node, task.first_edge = edges_.size(), task.first_sum = sums_.size();
    append_edges(*node, &edges_);
    task.edge_count = edges_.size() - task.first_edge;
    next_.resize(edges_.size());
    sums_.resize(sums_.size() + output_count(*node));
    task.is_target = targets_ && PySet_Contains(targets_, Object(PyLong_FromVoidPtr(node))) == 1;
    task.is_needed = !targets_ || task.is_target;
    return {&task, true};
  }

  // Depth first, so that a node is judged after all that lie behind it.
  Task* discover(Node* root) {
    auto [start, is_new] = task_for(root);
    List<std::pair<Task*, size_t>> path;
    if (is_new) path.emplace_back(start, 0);
    while (!path.empty()) {
      Task& task = *path.back().first;
      if (size_t i = path.back().second++; i < task.edge_count) {
        if (!edges_[task.first_edge + i].node) continue;
        auto [next, is_unseen] = task_for(edges_[task.first_edge + i].node);
        next_[task.first_edge + i] = next;
        ++next->waiting;
        if (is_unseen) path.emplace_back(next, 0);
        continue;
      }
      for (size_t i = 0; i < task.edge_count; ++i) {
        const Task* next = next_[task.first_edge + i];
        task.leads_on |= next && next->is_needed;
      }
      task.is_needed |= task.leads_on;
      path.pop_back();
    }
    return start;
  }

  void push(Task& task) {
    const Derivative* ours = derivative_of(*task.node);
    ready_.emplace(ours ? ours->sequence : INT64_MAX, -++pushes_, &task);
  }

  void add(Gradient& total, Gradient fresh) {
    if (!fresh) return;
    if (!total) return void(total = std::move(fresh));
    if (total.dense && fresh.dense) {
      Tensor a(std::move(total.dense)), b(std::move(fresh.dense));
      if (can_add(a, b) && !grad_enabled()) {
        Tensor sum = a.is_disposable() ? a : b.is_disposable() ? b : Tensor::empty(a.shape, a.dtype);
        kernels::add(sum, a, b);
        return void(total.dense = sum.handle);
      }
      if (can_add(a, b) && is_placed(a) && is_placed(b)) return void(total.dense = flowshim::add(a, b).handle);
      total.dense = a.handle, fresh.dense = b.handle;
    }
    total = Gradient::from_python(Object(
        PyObject_CallMethodObjArgs(pass_, NAME("add"), total.to_python().get(), fresh.to_python().get(), nullptr)));
  }

  Gradient& sum_for(size_t edge) { return sums_[next_[edge]->first_sum + edges_[edge].output]; }

  Tensor take_partial_sum(int input) override {
    Handle& total = sum_for(running_->first_edge + input).dense;
    Tensor earlier(std::move(total));
    if (is_float(earlier.dtype) && earlier.is_disposable()) return earlier;
    total = earlier.handle;
    return Tensor();
  }

  // False if Python has to do it.
  bool accumulate(Node& leaf, Handle& held, Handle& given) {
    if (!given || leaf_is_frozen(leaf)) return true;
    if (grad_enabled() || PyList_GET_SIZE(core::objects.accumulating) > 0) return false;
    Tensor grad(std::move(given)), total(held);
    PyObject* seen = held ? python_object_of(held) : nullptr;
    if (!fits_output(leaf, 0, grad) ||
        (held && (!can_add(total, grad) || total.requires_grad || (seen && !core::prepare_overwrite(seen))))) {
      given = grad.handle;
      return false;
    }
    Uninterrupted other_threads_wait;  // they may be adding to the same leaf
    if (held) {
      kernels::add(total, total, grad);
      if (seen) core::note_write(seen);
    } else if (grad.is_disposable()) {
      held = grad.handle;
    } else {
      Tensor copy = Tensor::empty(grad.shape, grad.dtype);
      kernels::copy(copy, grad);
      held = copy.handle;
    }
    return true;
  }

  bool run_here(Task& task, Gradient* given, int count) {
    const Derivative* ours = derivative_of(*task.node);
    if (visits_all_ || (task.is_target && !captured_.size()) || (ours && ours->is_in_python) || has_hooks(*task.node))
      return false;
    if (std::any_of(given, given + count, [](const Gradient& gradient) { return gradient.other; })) return false;
    if (Handle* held = gradient_of_leaf(*task.node)) return accumulate(*task.node, *held, given->dense);
    node = task.node, running_ = &task;
    for (int i = 0; i < count; ++i) gradients.push_back(std::move(given[i].dense));
    run_node(*this);
    gradients.clear();  // so that one that was only passed on has one owner again
    for (Handle& result : results) outcome_.push_back({std::move(result)});
    results.clear();
    return true;
  }

  void run_in_python(Task& task, Gradient* given, int count) {
    bool is_owned = count == 1 && given->dense;
    if (is_owned) {
      Tensor only(std::move(given->dense));
      is_owned = only.is_disposable() || only.is_disposable_on_gpu();
      given->dense = only.handle;
    }
    Object incoming(PyList_New(count)), wanted(PyList_New(needed.size()));
    for (int i = 0; i < count; ++i)
      PyList_SET_ITEM(incoming.get(), i, std::exchange(given[i], {}).to_python().release());
    for (size_t i = 0; i < needed.size(); ++i) PyList_SET_ITEM(wanted.get(), i, PyBool_FromLong(needed[i]));
    Object returned(PyObject_CallMethodObjArgs(pass_, NAME("visit"), Object(PyLong_FromVoidPtr(task.node)).get(),
                                               incoming.get(), wanted.get(), is_owned ? Py_True : Py_False, nullptr));
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(returned.get()); ++i)
      outcome_.push_back(Gradient::from_python(PyList_GET_ITEM(returned.get(), i)));
  }

  void capture(const Task& task, Gradient* given) {
    auto is_here = [&](const Edge& edge) { return edge.node == task.node; };
    bool is_last_use = !task.leads_on && std::count_if(captured_.begin(), captured_.end(), is_here) == 1;
    for (size_t i = 0; i < captured_.size(); ++i) {
      if (!is_here(captured_[i])) continue;
      Gradient& found = given[captured_[i].output];
      Tensor grad(is_last_use ? std::move(found.dense) : found.dense);
      if (grad && grad.dtype != DType::kOther && is_placed(grad)) {
        captures[i].dense = is_last_use && grad.is_disposable() ? grad.handle : clone(grad).handle;
      } else if (grad || found.other) {
        captures[i] =
            Gradient::from_python(invoke(core::objects.own_copy, Gradient{grad.handle, found.other}.to_python()));
      }
    }
  }

  void step(Task& task) {
    needed.clear(), outcome_.clear();
    for (size_t i = 0; i < task.edge_count; ++i) {
      const Task* next = next_[task.first_edge + i];
      needed.push_back(next && next->is_needed);
    }
    Gradient* given = &sums_[task.first_sum];
    int count = output_count(*task.node);
    bool is_captured = task.is_target && captured_.size();
    if (is_captured) capture(task, given);
    if ((task.leads_on || !is_captured) && !run_here(task, given, count)) run_in_python(task, given, count);
    std::fill_n(given, count, Gradient{});
    if (task.leads_on && !keeps_graph_) drop_after_use(*task.node);
    outcome_.resize(task.edge_count);
    for (size_t i = 0; i < task.edge_count; ++i) {
      if (!needed[i]) continue;
      add(sum_for(task.first_edge + i), std::move(outcome_[i]));
      if (Task& next = *next_[task.first_edge + i]; --next.waiting == 0) push(next);
    }
    if (PyErr_CheckSignals() < 0) throw PythonError();
  }

  Span<Edge> captured_;
  PyObject *pass_, *targets_;
  bool keeps_graph_, visits_all_;
  std::unordered_map<Node*, Task> tasks_;
  List<Edge> edges_;
  List<Task*> next_;  // for each edge
  List<Gradient> sums_, outcome_;
  std::priority_queue<std::tuple<int64_t, int64_t, Task*>> ready_;
  int64_t pushes_ = 0;
  Task* running_ = nullptr;
};

struct InPython final : Derivative {
  Held derivative;

  void run(Turn& turn) override {
    Object arguments(PyTuple_New(turn.gradients.size() + 1));
    PyTuple_SET_ITEM(arguments.get(), 0, Py_NewRef(Py_None));  // OneFlow's context
    for (size_t i = 0; i < turn.gradients.size(); ++i)
      PyTuple_SET_ITEM(arguments.get(), i + 1, Gradient{turn.gradients[i]}.to_python().release());
    Object returned(PyObject_CallObject(derivative, arguments));
    for (size_t i = 0; i < turn.results.size(); ++i) turn.results[i] = handle_of(PyTuple_GET_ITEM(returned.get(), i));
  }

  void run_for_oneflow(Turn& turn) override try { run(turn); } catch (const PythonError&) {
    throw taken_python_error();
  }
};

// They are not read, so they may be anywhere.
struct Unread {
  List<Tensor> tensors;
  List<Tensor*> pointers;

  explicit Unread(PyObject* sequence) : tensors(PySequence_Fast_GET_SIZE(sequence)) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors[i].handle = handle_of(PySequence_Fast_GET_ITEM(sequence, i));
      pointers.push_back(&tensors[i]);
    }
  }
};

}  // namespace

Object run_pass(PyObject* pass, PyObject* roots, PyObject* seeds, PyObject* targets) {
  List<Gradient> given;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(seeds); ++i)
    given.push_back(Gradient::from_python(PyList_GET_ITEM(seeds, i)));
  Pass(pass, targets).run(roots, std::move(given));
  return Object::borrow(Py_None);
}

Object run_plain_pass(PyObject* pass, PyObject* roots, List<Handle> seeds, PyObject* targets, Span<Edge> captured) {
  List<Gradient> given;
  for (Handle& seed : seeds) given.push_back({std::move(seed)});
  Pass running(pass, targets, captured);
  running.run(roots, std::move(given));
  Object found(PyTuple_New(captured.size()));
  for (size_t i = 0; i < captured.size(); ++i)
    PyTuple_SET_ITEM(found.get(), i, running.captures[i].to_python().release());
  return found;
}

Object run_foreign_node(PyObject* node, PyObject* gradients, PyObject* needed) {
  Turn turn;
  turn.node = node_at(node);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(gradients); ++i) {
    PyObject* gradient = PyList_GET_ITEM(gradients, i);
    turn.gradients.push_back(gradient == Py_None ? nullptr : handle_of(gradient));
  }
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(needed); ++i) turn.needed.push_back(PyList_GET_ITEM(needed, i) == Py_True);
  run_node(turn);
  Object results(PyList_New(turn.results.size()));
  for (size_t i = 0; i < turn.results.size(); ++i)
    PyList_SET_ITEM(results.get(), i, Gradient{turn.results[i]}.to_python().release());
  return results;
}

Object add_python_node(PyObject* derivative, PyObject* outputs, PyObject* inputs) {
  auto ours = std::make_unique<InPython>();
  ours->derivative = Object::borrow(derivative);
  ours->sequence = PyLong_AsLongLong(Object(PyObject_GetAttr(derivative, NAME("sequence"))));
  ours->is_in_python = true;
  Unread sources(inputs), results(outputs);
  add_node("flowshim_backward", std::move(ours), {sources.pointers.data(), sources.pointers.size()}, results.pointers);
  return Object::borrow(Py_None);
}

}  // namespace flowshim
