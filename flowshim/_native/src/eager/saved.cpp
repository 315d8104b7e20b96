#include "saved.h"

#include <algorithm>

#include "core.h"
#include "ops.h"

namespace flowshim {

// The tensor is in `twin`, or else Python keeps it: with hooks, and where it has to outlast a write.
struct Saved::Slot {
  Identity identity;
  Place place;
  Handle twin;
  Dims shape;
  DType dtype;
  bool was_contiguous;
  const char* op = nullptr;
  core::Sharing sharing;
  int64_t version = 0;
  Held in_python;
  Held thawed;        // a weak reference to an input that may come to require a gradient
  List<Held> guards;  // each raises when it is called, if it must
};

namespace {

thread_local List<std::weak_ptr<Saved::Slot>> unsettled;
thread_local size_t first_unsettled = 0;  // of the innermost Saves

// What the running node has read through Python. Kernels point into these.
struct Reads {
  List<std::pair<const Saved::Slot*, Object>> tensors;
  Reads* outer;
  static thread_local Reads* current;
  Reads() : outer(std::exchange(current, this)) {}
  ~Reads() { current = outer; }
};
thread_local Reads* Reads::current = nullptr;

Tensor checked(const Saved::Slot& slot, const Tensor& values) {
  if (values.dtype != slot.dtype || values.shape != slot.shape)
    throw std::runtime_error("a tensor that was saved for the backward pass now has another size, dtype or device");
  return slot.was_contiguous ? dense(values) : values;
}

PyObject* source_of(const Saved::Slot& slot, Span<PyObject*> tensors) {
  PyObject* found = nullptr;
  for (PyObject* tensor : tensors) {
    Identity identity = identity_of(handle_of(tensor));
    if (identity.tensor == slot.identity.tensor) return tensor;
    if (!found && identity.storage == slot.identity.storage) found = tensor;
  }
  return found;
}

// After a node's turn in a recorded pass, as in derivatives.py.
void guard_recorded(const Reads& reads, List<Handle>& results) {
  Object read(PyList_New(0)), gradients(PyList_New(0));
  for (const auto& [slot, tensor] : reads.tensors) {
    if (!slot->op && !slot->in_python) continue;
    Object op(slot->op ? PyUnicode_FromString(slot->op) : PyObject_GetAttr(slot->in_python, NAME("op")));
    PyList_Append(read, Object(PyTuple_Pack(2, op.get(), tensor.get())));
  }
  if (!PyList_GET_SIZE(read.get())) return;
  for (const Handle& result : results)
    PyList_Append(gradients, result ? Object(Tensor(result).to_python()) : Object::borrow(Py_None));
  Object guarded = invoke(core::objects.guard_recorded, read, gradients);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]) results[i] = handle_of(PyList_GET_ITEM(guarded.get(), i));
  }
}

struct Kernel final : Derivative {
  std::function<void(Backward&)> backward;
  Saved output;
  static constexpr size_t kMostTyped = 16;
  DType dtypes[kMostTyped];  // of the inputs

  void run(Turn& turn) override {
    Reads reads;
    Saves saves;
    Backward pass(turn, output);
    backward(pass);
    for (size_t i = 0; i < std::min(turn.results.size(), kMostTyped); ++i) {
      if (!turn.results[i]) continue;
      if (Tensor grad(turn.results[i]); grad.dtype != dtypes[i]) turn.results[i] = cast(grad, dtypes[i]).handle;
    }
    if (!reads.tensors.empty() && grad_enabled()) guard_recorded(reads, turn.results);
    if (saves.empty()) return;
    List<PyObject*> visible;
    for (const auto& [slot, tensor] : reads.tensors) visible.push_back(tensor);
    saves.settle("a backward pass", visible, nullptr);
  }

  void run_for_oneflow(Turn& turn) override try { run(turn); } catch (const PythonError&) {
    throw taken_python_error();
  }
};

}  // namespace

Saved::Saved(const Tensor& tensor, bool is_fixed) {
  if (!tensor) return;
  Identity identity = identity_of(tensor.handle);
  for (size_t i = first_unsettled; i < unsettled.size(); ++i) {
    if (!is_fixed && (slot_ = unsettled[i].lock()) && slot_->identity.tensor == identity.tensor) return;
  }
  if (is_fixed) identity.tensor = nullptr;  // its address may be used again
  Handle twin = is_fixed ? tensor.detached().handle : tensor.twin();
  slot_ =
      std::make_shared<Slot>(Slot{identity, Place(tensor), twin, tensor.shape, tensor.dtype, tensor.is_contiguous()});
  unsettled.push_back(slot_);
}

Tensor Saved::get() const {
  if (!slot_) return Tensor();
  const Slot& slot = *slot_;
  if (slot.sharing.counter && core::version_of(slot.sharing.counter) != slot.version)
    invoke(core::objects.raise_modified, Object(PyUnicode_FromString(slot.op)));
  for (const Held& guard : slot.guards) invoke(guard);
  Reads* reads = Reads::current;
  bool is_recorded = reads && grad_enabled();
  if (slot.twin && !is_recorded) {
    Tensor tensor(slot.twin);
    if (!reads || (tensor.is_contiguous() || !slot.was_contiguous)) return checked(slot, tensor);
  }
  for (const auto& [earlier, tensor] : reads->tensors) {
    if (earlier == &slot) return Tensor::from_python(tensor);
  }
  if (PyObject* input = is_recorded && slot.thawed ? PyWeakref_GetObject(slot.thawed) : Py_None;
      input != Py_None && Object(PyObject_GetAttr(input, NAME("requires_grad"))) == Py_True) {
    Object placed(PyObject_CallMethodNoArgs(input, NAME("_in_graph")));
    reads->tensors.emplace_back(&slot, placed);
    return Tensor::from_python(placed);
  }
  Object source = slot.twin ? Object() : Object(PyObject_CallMethodNoArgs(slot.in_python, NAME("read")));
  Tensor values = slot.twin ? Tensor(slot.twin) : Tensor::from_python(source), usable = checked(slot, values);
  bool has_moved = source && values.requires_grad;  // by an in-place op
  Tensor tensor = !is_recorded ? usable.detached() : has_moved ? Place(values).put(usable) : slot.place.put(usable);
  Object object(tensor.to_python());
  if (usable.data == values.data && source) core::add_alias(object, source, false);
  if (usable.data == values.data && slot.sharing.memory) core::share(object, slot.sharing);
  if (is_recorded && slot.twin && slot.identity.tensor) core::mark_saved_input(object);
  reads->tensors.emplace_back(&slot, object);
  return tensor;
}

Saves::Saves() : first_(unsettled.size()), outer_first_(std::exchange(first_unsettled, first_)) {}

Saves::~Saves() {
  unsettled.resize(first_);
  first_unsettled = outer_first_;
}

bool Saves::empty() const { return unsettled.size() == first_; }

void Saves::settle(const char* op, Span<PyObject*> visible, const List<PyObject*>* declared) {
  bool has_hooks = core::has_saved_tensor_hooks(), is_plain = !has_hooks && !core::is_inside_op();
  for (size_t i = first_; i < unsettled.size(); ++i) {
    std::shared_ptr<Saved::Slot> slot = unsettled[i].lock();
    if (!slot) continue;
    PyObject* source = source_of(*slot, visible);
    bool is_declared = source && declared && source_of(*slot, *declared);
    if (is_declared && is_plain) {
      slot->op = op;
      slot->sharing = core::sharing_of(source);
      slot->version = core::version_of(slot->sharing.counter);
      if (slot->identity.tensor == identity_of(handle_of(source)).tensor && !requires_grad(handle_of(source)))
        slot->thawed = Object(PyWeakref_NewRef(source, nullptr));
    } else if (source || has_hooks) {
      Object values(Tensor(slot->twin).detached().to_python());
      slot->in_python =
          invoke(core::objects.save_for_kernel, Object(PyUnicode_FromString(op)), values, source ? source : Py_None,
                 !declared     ? Py_None
                 : is_declared ? Py_True
                               : Py_False);
      slot->twin.reset();
    }
  }
}

bool Saves::has_private() const {
  return std::any_of(unsettled.begin() + first_, unsettled.end(), [](const std::weak_ptr<Saved::Slot>& each) {
    std::shared_ptr<Saved::Slot> slot = each.lock();
    return slot && slot->twin && !slot->sharing.memory && slot->dtype != DType::kInt64 && slot->dtype != DType::kInt32;
  });
}

void Saves::guard(const char* op, const List<PyObject*>& tensors) {
  for (PyObject* tensor : tensors) {
    if (Tensor::from_python(tensor).dtype == DType::kInt64) continue;
    Object guard = invoke(core::objects.guard_for_kernel, Object(PyUnicode_FromString(op)), tensor);
    for (size_t i = first_; i < unsettled.size(); ++i) {
      if (std::shared_ptr<Saved::Slot> slot = unsettled[i].lock()) slot->guards.emplace_back(guard);
    }
  }
}

Tensor Backward::grad(int output) const {
  if (!turn_.gradients[output]) return zeros_for_output(*turn_.node, output);
  Tensor grad(turn_.gradients[output]);
  if (fits_output(*turn_.node, output, grad)) return grad;
  throw std::runtime_error(std::string(name_of(*turn_.node)) +
                           " was given a gradient whose device, dtype or shape is not its output's");
}

void Backward::set(int input, const Tensor& grad) {
  if (needs(input)) turn_.results[input] = grad.handle;
}

Tensor Backward::accumulator(int input, const Dims& shape, DType dtype, bool* has_sum) {
  Tensor earlier = turn_.take_partial_sum(input);
  if (has_sum) *has_sum = bool(earlier);
  return earlier ? cast(earlier, dtype) : filled(shape, 0, dtype);
}

bool is_in_backward() { return Reads::current; }

OutsideBackward::OutsideBackward() : outer_(std::exchange(Reads::current, nullptr)) {}
OutsideBackward::~OutsideBackward() { Reads::current = static_cast<Reads*>(outer_); }

int64_t next_sequence_number() { return PyLong_AsLongLong(Object(PyIter_Next(core::objects.sequence))); }

void record(const char* name, Keeps keeps, Span<const Tensor*> inputs, Span<Tensor*> outputs,
            std::function<void(Backward&)> backward) {
  auto owned = std::make_unique<Kernel>();
  Kernel& kernel = *owned;
  kernel.backward = std::move(backward);
  kernel.sequence = next_sequence_number();
  kernel.is_dropped_after_use = keeps != Keeps::kNothing && !core::is_repeatable();
  for (size_t i = 0; i < std::min(inputs.size(), Kernel::kMostTyped); ++i) {
    if (inputs[i]) kernel.dtypes[i] = inputs[i]->dtype;
  }
  add_node(name, std::move(owned), inputs, outputs);
  if (keeps == Keeps::kOutput) kernel.output = Saved(*outputs[0], true);
}

}  // namespace flowshim
