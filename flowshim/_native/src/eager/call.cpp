#include "call.h"

#include <cfloat>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <unordered_map>

#include "core.h"
#include "ops.h"

namespace flowshim {

namespace {

List<Entry>& all_entries() {
  static List<Entry> entries;
  return entries;
}

auto& attachments = *new std::unordered_map<PyObject*, Attachment>;
int64_t calls_taken = 0;
thread_local bool has_laid_out = false;

PyObject* enter(PyObject* function, PyObject* const* arguments, size_t count, PyObject* keywords) {
  const Attachment& attachment = attachments.find(function)->second;
  Object result;
  PyObject* went_well = guarded([&] {
    bool is_op = attachment.record != Py_None;
    if (!is_eager_now() || (is_op && core::has_function_modes())) return Object::borrow(Py_None);
    bool has_autocast = is_op && core::has_autocast();
    OutsideBackward outside;
    if (attachment.entry.run && !(has_autocast && attachment.is_autocast)) {
      Call call(attachment, arguments, PyVectorcall_NARGS(count), keywords);
      has_laid_out = false;
      if (!call.declined() && (result = attachment.entry.run(call))) result = call.finished(std::move(result));
      calls_taken += result != nullptr;
    }
    if (!result && attachment.body && !has_autocast) {
      result = attachment.body->run(function, {arguments, size_t(PyVectorcall_NARGS(count))}, keywords);
    }
    return Object::borrow(Py_None);
  });
  if (!went_well) return nullptr;
  Py_DECREF(went_well);
  return result ? result.release() : attachment.original(function, arguments, count, keywords);
}

// Puts the default generator back to an earlier state, for as long as it exists.
class Rewound {
 public:
  explicit Rewound(const kernels::Twister& earlier) : now_(std::exchange(twister_, earlier)) {}
  ~Rewound() { twister_ = now_; }

 private:
  kernels::Twister& twister_ = default_twister();
  kernels::Twister now_;
};

// A call, kept so that it can be made again.
struct Replay {
  struct Argument {
    Held value;  // unless it is a tensor
    Saved tensor;
  };
  const Attachment& attachment;
  std::shared_ptr<kernels::Twister> first_draw;
  List<Argument> arguments;

  void backward(Backward& pass, size_t output_count) const {
    std::optional<Rewound> rewound;
    if (first_draw) rewound.emplace(*first_draw);
    Object values(PyDict_New()), wanted(PyList_New(0)), grads(PyList_New(output_count));
    for (size_t i = 0; i < arguments.size(); ++i) {
      PyObject* name = PyTuple_GET_ITEM(attachment.read, i);
      Object tensor = arguments[i].value ? Object() : Object(arguments[i].tensor.get().to_python());
      PyDict_SetItem(values, name, tensor ? tensor.get() : arguments[i].value.get());
      if (pass.needs(i)) PyList_Append(wanted, name);
    }
    for (size_t i = 0; i < output_count; ++i)
      PyList_SET_ITEM(grads.get(), i, Object(pass.grad(i).to_python()).release());
    Tensor output = pass.output();
    Object found = invoke(core::objects.replay, attachment.record, values, wanted, grads,
                          output ? Object(output.to_python()) : Object::borrow(Py_None));
    for (size_t i = 0, next = 0; i < arguments.size(); ++i) {
      if (pass.needs(i)) pass.set(i, Tensor::from_python(PySequence_Fast_GET_ITEM(found.get(), next++)));
    }
  }
};

// PyTorch's rule, as in layouts.py: the first operand that tells two dimensions apart orders them.
Dims ordered_strides(const Dims& shape, Span<const Array*> operands) {
  int rank = shape.size();
  auto compare = [&](int inner, int outer) {
    for (const Array* operand : operands) {
      auto step = [&](int d) {
        int own = d - (rank - operand->ndim());
        return own < 0 || operand->shape[own] != shape[d] ? 0 : operand->strides[own];
      };
      if (step(inner) == 0 || step(outer) == 0) continue;
      if (step(inner) != step(outer)) return step(inner) < step(outer) ? -1 : 1;
      if (shape[inner] > shape[outer]) return 1;
    }
    return 0;
  };
  Dims order, strides = shape;
  for (int d = rank - 1; d >= 0; --d) order.push_back(d);
  for (int i = 1; i < rank; ++i) {
    for (int moving = i, other = i - 1; other >= 0; --other) {
      int verdict = compare(order[other], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[other], order[moving]), moving = other;
    }
  }
  int64_t step = 1;
  for (int64_t d : order) strides[d] = step, step *= shape[d];
  return strides;
}

bool has_no_gaps(const Array& a) {
  Dims order;
  for (int d = 0; d < a.ndim(); ++d) order.push_back(d);
  std::sort(&order[0], &order[0] + a.ndim(), [&](int64_t i, int64_t j) { return a.strides[i] > a.strides[j]; });
  return a.permuted(order).is_contiguous();
}

Dims pointwise_strides(const Dims& shape, Span<const Array*> operands) {
  auto all = [&](auto holds) { return std::all_of(operands.begin(), operands.end(), holds); };
  if (all([&](const Array* a) { return a->shape == shape; })) {
    const Array& first = **operands.begin();
    if (all([](const Array* a) { return a->is_contiguous(); })) return contiguous_strides(shape);
    if (shape.size() == 4 && all([](const Array* a) { return a->permuted({0, 2, 3, 1}).is_contiguous(); }))
      return {shape.product(1, 4), 1, shape[3] * shape[1], shape[1]};
    if (all([&](const Array* a) { return a->strides == first.strides; }) && has_no_gaps(first)) return first.strides;
  }
  return ordered_strides(shape, operands);
}

bool is_laid_out_later() { return is_in_backward() || core::is_inside_op(); }

}  // namespace

bool has_usual_strides(const Array& a) {
  int64_t step = 1;
  for (int d = a.ndim() - 1; d >= 0; step *= a.shape[d--]) {
    if (a.strides[d] != step) return false;
  }
  return true;
}

bool suggests_channels_last(const Array& a) {
  if (a.ndim() != 4 && a.ndim() != 5) return false;
  int64_t least = a.strides[1] * a.shape[1];
  for (int d = a.ndim() - 1; d > 1; least = a.strides[d] * a.shape[d], --d) {
    if (!least || a.strides[d] < least) return false;
  }
  return a.strides[0] >= least && least != a.strides[1];
}

Tensor empty_like(const Dims& shape, Span<const Array*> operands, DType dtype) {
  has_laid_out = true;
  if (std::all_of(operands.begin(), operands.end(), [](const Array* a) { return has_usual_strides(*a); }) ||
      is_laid_out_later())
    return Tensor::empty(shape, dtype);
  return Tensor::empty(shape, pointwise_strides(shape, operands), dtype);
}

Tensor empty_like(const Array& x, DType dtype) {
  has_laid_out = true;
  if (has_usual_strides(x) || is_laid_out_later()) return Tensor::empty(x.shape, dtype);
  return Tensor::empty(x.shape, has_no_gaps(x) ? x.strides : ordered_strides(x.shape, {&x}), dtype);
}

Tensor laid_out_as(const Dims& shape, const Dims& strides, DType dtype) {
  has_laid_out = true;
  return is_laid_out_later() ? Tensor::empty(shape, dtype) : Tensor::empty(shape, strides, dtype);
}

Entries::Entries(std::initializer_list<Entry> entries) { all_entries().insert(all_entries().end(), entries); }
void Entries::add(Entry entry) { all_entries().push_back(entry); }

int64_t count_calls_taken() { return calls_taken; }

Object entry_parameters() {
  Object table(PyDict_New());
  for (const Entry& entry : all_entries())
    PyDict_SetItemString(table, entry.name, Object(PyUnicode_FromString(entry.parameters)));
  return table;
}

void attach_entry(PyObject* function, PyObject* binding) {
  auto field = [binding](const char* name) { return Object(PyObject_GetAttrString(binding, name)).release(); };
  auto items = [&](const char* name) {
    PyObject* tuple = field(name);
    return List<PyObject*>(PySequence_Fast_ITEMS(tuple), PySequence_Fast_ITEMS(tuple) + PyTuple_GET_SIZE(tuple));
  };
  const char* name = PyUnicode_AsUTF8(field("entry"));
  auto entry = std::find_if(all_entries().begin(), all_entries().end(),
                            [name](const Entry& entry) { return std::strcmp(entry.name, name) == 0; });
  // Python 3.10 calls every function through this field, so each reference to the function gets the entry.
  vectorcallfunc& slot = reinterpret_cast<PyFunctionObject*>(function)->vectorcall;
  bool has_entry = entry != all_entries().end();
  if ((*name && !has_entry) || slot == enter) throw std::runtime_error(std::string("cannot attach ") + name);
  Attachment attachment{has_entry ? *entry : Entry{},
                        slot,
                        field("record"),
                        field("result_type"),
                        field("read"),
                        items("names"),
                        items("defaults")};
  for (PyObject* number : items("numbers")) attachment.numbers.push_back(PyLong_AsLong(number));
  attachment.positional = PyLong_AsLong(field("positional")), attachment.variadic = PyLong_AsLong(field("variadic"));
  attachment.declares_saves = field("saves") != Py_None;
  attachment.saves = attachment.declares_saves ? PyLong_AsLong(field("saves")) : 0;
  attachment.declares_rereads = field("rereads") != Py_None;
  attachment.rereads = attachment.declares_rereads ? PyLong_AsLong(field("rereads")) : 0;
  attachment.has_layout = field("has_layout") == Py_True;
  attachment.is_autocast = field("is_autocast") == Py_True, attachment.writes = field("writes") == Py_True;
  if (field("body") != Py_None) attachment.body.emplace(attachment.record, field("body"));
  attachments.emplace(Py_NewRef(function), std::move(attachment));
  slot = enter;
}

Call::Call(const Attachment& attachment, PyObject* const* arguments, int positional, PyObject* keywords)
    : attachment_(attachment), writes_(attachment.writes) {
  int count = attachment.names.size();
  PyObject* values[2 * kMostParameters] = {};
  std::copy_n(arguments, std::min(positional, attachment.positional), values);
  if (positional > attachment.positional) {
    if (!require(attachment.variadic >= 0)) return;
    rest_ = arguments + attachment.positional, rest_count_ = positional - attachment.positional;
    values[attachment.variadic] = *rest_;
  }
  for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
    auto place_of = [&](PyObject* name) {
      return std::find(attachment.names.begin(), attachment.names.end(), name) - attachment.names.begin();
    };
    PyObject* name = PyTuple_GET_ITEM(keywords, k);
    int i = place_of(name);
    if (i == count && name == NAME("axis")) i = place_of(NAME("dim"));
    if (i == count && name == NAME("keepdims")) i = place_of(NAME("keepdim"));
    if (!require(i < count && i != attachment.variadic && !values[i])) return;
    values[i] = arguments[positional + k];
  }
  for (int i = 0; i < count; ++i) {
    if (attachment.numbers[i] >= 0) {
      given_[attachment.numbers[i]] = values[i] ? values[i] : attachment.defaults[i];
    } else if (values[i] && values[i] != attachment.defaults[i]) {
      require(PyFloat_CheckExact(values[i]) && PyObject_RichCompareBool(values[i], attachment.defaults[i], Py_EQ) == 1);
    }
  }
  if (writes_)
    require(is_tensor(0) && (!grad_enabled() || !requires_grad(handle_of(given_[0])) || core::can_move(given_[0])));
}

const void* Call::entry_data() const { return attachment_.entry.data; }
bool Call::is_tensor(int i) const { return given_[i] && core::is_plain_tensor(given_[i]); }

void Call::write_if(int flag_number) {
  if (flag(flag_number)) writes_ = true, given_[flag_number] = Py_False;  // a second run must not write
}

bool Call::is_text(int i, const char* text) const {
  return given_[i] && PyUnicode_CheckExact(given_[i]) && PyUnicode_CompareWithASCIIString(given_[i], text) == 0;
}

Tensor Call::tensor_from(PyObject* object) {
  if (!require(object && core::is_plain_tensor(object) && (core::has_its_node(object) || !grad_enabled())))
    return Tensor();
  Tensor tensor = Tensor::from_python(object);
  require(tensor.dtype != DType::kOther);
  any_requires_grad_ |= tensor.requires_grad;
  any_strided_ |= attachment_.has_layout && !has_usual_strides(tensor);
  if (tensor_count_ < kMostParameters) {
    first_tensors_[tensor_count_++] = object;
  } else {
    more_tensors_.push_back(object);
  }
  return tensor;
}

Tensor Call::tensor(int i, DType dtype) {
  Tensor found = tensor(i);
  require(found.dtype == dtype);
  return found;
}

Tensor Call::reals(int i) {
  Tensor found = tensor(i);
  require(is_float(found.dtype));
  return found;
}

Tensor Call::indices(int i) {
  Tensor found = tensor(i);
  require(found.dtype == DType::kInt64 || found.dtype == DType::kInt32);
  return found;
}

DType Call::dtype(int i, DType otherwise) {
  DType found = has(i) ? core::dtype_named(given_[i]) : otherwise;
  return require(found != DType::kOther) ? found : DType::kFloat32;
}

Tensor Call::optional(int i, DType dtype, const Dims& shape) {
  if (!has(i)) return Tensor();
  Tensor found = tensor(i, dtype);
  require(found.shape == shape);
  return found;
}

int64_t Call::integer_from(PyObject* object) {
  if (!require(object && PyLong_CheckExact(object))) return 0;
  int overflow;
  int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return require(!overflow) ? value : 0;
}

double Call::real(int i) {
  if (!given_[i] || !PyFloat_Check(given_[i])) return integer(i);
  double value = PyFloat_AS_DOUBLE(given_[i]);
  require(std::abs(value) <= FLT_MAX || std::isinf(value));
  return value;
}

bool Call::flag(int i) {
  if (!has(i)) return false;
  require(PyBool_Check(given_[i]));
  return given_[i] == Py_True;
}

int Call::dim_from(int64_t value, int ndim) {
  if (!require(value >= -ndim && value < ndim)) return 0;
  return value < 0 ? value + ndim : value;
}

uint32_t Call::dims(int i, int ndim) {
  if (!has(i)) return (1u << ndim) - 1;
  uint32_t bits = 0;
  for (int64_t value : integers(i)) {
    uint32_t bit = 1u << dim_from(value, ndim);
    require(!(bits & bit));
    bits |= bit;
  }
  require(bits != 0);
  return bits;
}

Dims Call::integers(int i) {
  if (!require(given_[i])) return {};
  PyObject* const* items = given_ + i;
  Py_ssize_t count = 1;
  if (rest_count_ > 1 && i == attachment_.numbers[attachment_.variadic]) {
    items = rest_, count = rest_count_;
  } else if (PyTuple_Check(given_[i]) || PyList_CheckExact(given_[i])) {
    items = PySequence_Fast_ITEMS(given_[i]), count = PySequence_Fast_GET_SIZE(given_[i]);
  }
  Dims values;
  if (!require(count <= kMaxDims - 2)) return values;
  for (Py_ssize_t k = 0; k < count; ++k) values.push_back(integer_from(items[k]));
  return values;
}

Dims Call::sizes(int i) {
  constexpr int64_t kMostElements = 1 << 28;  // for more, Python checks the machine's memory
  Dims shape = integers(i);
  int64_t count = 1;
  for (int64_t size : shape) count *= require(size > 0 && size <= kMostElements / count) ? size : 1;
  return declined_ ? Dims{} : shape;
}

Dims Call::integers(int i, int count) {
  Dims values = integers(i);
  for (int64_t value : values) require(value >= 0 && value < INT32_MAX);
  if (!require(values.size() == 1 || values.size() == count)) return Dims::filled(count, 1);
  return values.size() == 1 ? Dims::filled(count, values[0]) : values;
}

Object Call::result(const Tensor& tensor) { return Object(tensor.to_python()); }

Object Call::result_seen_as_view(const Tensor& tensor) {
  Object object = result(tensor);
  if (tensor.requires_grad) core::mark_view_in_torch(object);
  return object;
}

Object Call::seen_as_views(Object results) {
  if (results && is_tracked())
    core::mark_view_in_torch(PyTuple_Check(results) ? PyTuple_GET_ITEM(results.get(), 0) : results.get());
  return results;
}

Object Call::results(std::initializer_list<const Tensor*> tensors) {
  Object tuple(PyTuple_New(tensors.size()));
  int i = 0;
  for (const Tensor* tensor : tensors) PyTuple_SET_ITEM(tuple.get(), i++, result(*tensor).release());
  return tuple;
}

Object Call::named(PyObject* results) { return Object(PyObject_CallObject(attachment_.result_type, results)); }

Object Call::view(const Tensor& view, bool is_one_of_several) {
  Object object(view.to_python());
  core::add_view(object, given_[0], is_one_of_several);
  return object;
}

Object Call::written(int i) {
  core::note_write(given_[i]);
  return Object::borrow(given_[i]);
}

List<PyObject*> Call::inputs() const {
  List<PyObject*> tensors(first_tensors_, first_tensors_ + tensor_count_);
  tensors.insert(tensors.end(), more_tensors_.begin(), more_tensors_.end());
  return tensors;
}

// What the op has saved of a tensor that is `overwritten` stays in the old memory, which the program no longer sees.
void Call::settle(PyObject* result, PyObject* overwritten) {
  PyObject** first = PyTuple_Check(result) ? PySequence_Fast_ITEMS(result) : &result;
  PyObject** last = first + (PyTuple_Check(result) ? PyTuple_GET_SIZE(result) : 1);
  auto chosen = [&, count = PyTuple_GET_SIZE(attachment_.read)](uint32_t bits) {
    List<PyObject*> tensors;
    for (int i = 0; i < count; ++i) {
      if (bits >> i & 1 && is_tensor(i) && given_[i] != overwritten) tensors.push_back(given_[i]);
    }
    if (bits >> count & 1) tensors.insert(tensors.end(), first, last);
    return tensors;
  };
  List<PyObject*> visible = inputs(), declared = chosen(attachment_.saves);
  visible.erase(std::remove(visible.begin(), visible.end(), overwritten), visible.end());
  visible.insert(visible.end(), first, last);
  saves_.settle(attachment_.entry.name, visible, attachment_.declares_saves ? &declared : nullptr);
  uint32_t unread = attachment_.saves & ~attachment_.rereads;
  if (unread && !overwritten && (attachment_.declares_rereads || saves_.has_private()) && !core::is_inside_op())
    saves_.guard(attachment_.entry.name, chosen(unread));
}

Object Call::written_back(Object result) {
  PyObject* target = given_[0];
  Tensor old = Tensor::from_python(target), value = Tensor::from_python(result);
  if (value.shape != old.shape || value.dtype != old.dtype || value.storage() == old.storage()) return {};
  if (!is_tracked()) {
    if (!can_write(*this, old)) return {};
    kernels::copy(old, value);
    return written(0);
  }
  List<PyObject*> tensors = inputs();
  auto shares = [&](PyObject* other) {
    return other != target && identity_of(handle_of(other)).storage == old.storage();
  };
  if (!value.requires_grad || value.strides != old.strides || old.end_in_storage() != old.numel() ||
      !core::can_move(target) || core::is_inside_op() || core::has_saved_tensor_hooks() ||
      std::any_of(tensors.begin(), tensors.end(), shares)) {
    return {};
  }
  if (!saves_.empty()) settle(result, target);
  core::move_in(target, result);
  return Object::borrow(target);
}

Object Call::finished(Object result) {
  if (writes_ && result.get() != given_[0]) return written_back(std::move(result));
  if (!saves_.empty() && is_tracked()) settle(result, nullptr);
  if (!any_strided_ || has_laid_out || core::is_inside_op()) return result;
  Object tensors(PyList_New(0));
  for (PyObject* tensor : inputs()) {
    if (tensor == result.get()) return result;  // written in place
    PyList_Append(tensors, tensor);
  }
  return invoke(core::objects.arranged, attachment_.record, result, tensors);
}

void Call::record_kernel(const char* name, Keeps keeps, Span<Tensor*> outputs,
                         std::function<void(Backward&)> backward) {
  int count = PyTuple_GET_SIZE(attachment_.read);
  auto replay = std::make_shared<Replay>(Replay{attachment_, first_draw_});
  replay->arguments.resize(count);
  Tensor tensors[kMostParameters];
  const Tensor* inputs[kMostParameters] = {};
  for (int i = 0; i < count; ++i) {
    if (is_tensor(i)) {
      inputs[i] = &tensors[i];
      replay->arguments[i].tensor = Saved(tensors[i] = Tensor::from_python(given_[i]));
    } else {
      replay->arguments[i].value =
          PyList_Check(given_[i]) ? Object(PyList_AsTuple(given_[i])) : Object::borrow(given_[i]);
    }
  }
  record(name, keeps, {inputs, size_t(count)}, outputs,
         [replay, backward = std::move(backward), count = outputs.size()](Backward& pass) {
           grad_enabled() ? replay->backward(pass, count) : backward(pass);
         });
}

}  // namespace flowshim
