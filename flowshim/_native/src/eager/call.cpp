#include "call.h"

#include <cfloat>
#include <cmath>
#include <cstring>
#include <sstream>
#include <stdexcept>
#include <unordered_map>

#include "records.h"

namespace flowshim {

struct Attachment {
  Front front;
  PyObject* function;
  PyObject* result_type;
  vectorcallfunc original;
  List<PyObject*> names;
  int positional = -1, variadic = -1;
  uint32_t refused = 0;
};

namespace {

List<Front>& all_fronts() {
  static List<Front> fronts;
  return fronts;
}

auto& attachments = *new std::unordered_map<PyObject*, Attachment>;
int replays_under_way = 0;
int64_t calls_taken = 0;

PyObject* enter(PyObject* function, PyObject* const* arguments, size_t count, PyObject* keywords) {
  const Attachment& attachment = attachments.find(function)->second;
  if (replays_under_way == 0 && is_eager_now() && !records::autocast_is_on()) {
    try {
      Call call(attachment, arguments, PyVectorcall_NARGS(count), keywords);
      Saved::watched_storage.clear();
      if (!call.declined()) {
        if (Object result = attachment.front.run(call)) return ++calls_taken, result.release();
      }
    } catch (const PythonError&) {
      return nullptr;
    } catch (const std::bad_alloc&) {
      return PyErr_Format(PyExc_RuntimeError, "%s: not enough memory for the result", attachment.front.name);
    } catch (const std::exception& error) {
      return PyErr_Format(PyExc_RuntimeError, "%s: %s", attachment.front.name, error.what());
    }
  }
  return attachment.original(function, arguments, count, keywords);
}

std::runtime_error taken_python_error() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  Object text(PyObject_Str(value ? value : type));
  Py_XDECREF(type), Py_XDECREF(value), Py_XDECREF(traceback);
  return std::runtime_error(PyUnicode_AsUTF8(text));
}

// A call, kept so that it can be made again.
class Replay {
 public:
  Replay(const Attachment& attachment, int positional) : attachment_(attachment), positional_(positional) {}
  Replay(const Replay&) = delete;
  ~Replay() {
    if (!Py_IsInitialized()) {
      for (Argument& argument : arguments) argument.value.release();
      return;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    arguments.clear();
    PyGILState_Release(state);
  }

  struct Argument {
    Object value;  // unless it is a tensor, or absent
    Saved tensor;
  };
  List<Argument> arguments;

  void backward(Backward& pass, size_t output_count) const {
    List<Tensor> inputs, grads;
    for (size_t i = 0; i < arguments.size(); ++i) {
      Tensor input = arguments[i].tensor.get();
      inputs.push_back(input && !pass.needs(i) ? input.detached() : input);
    }
    for (size_t i = 0; i < output_count; ++i) grads.push_back(pass.grad(i));
    List<Tensor> found = differentiate(inputs, grads, [this](const List<Tensor>& tensors) { return call(tensors); });
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!pass.needs(i)) continue;
      if (!found[i]) {
        found[i] = Tensor::empty(inputs[i].shape, inputs[i].dtype);
        kernels::zero(found[i].data, found[i].numel() * item_size(found[i].dtype));
      }
      pass.set(i, found[i]);
    }
  }

 private:
  List<Tensor> call(const List<Tensor>& tensors) const try {
    Object values(PyList_New(0)), names(PyList_New(0));
    for (size_t i = 0; i < arguments.size(); ++i) {
      Object value = tensors[i] ? Object(tensors[i].to_python()) : arguments[i].value;
      if (!value) continue;
      PyList_Append(values, value);
      if (int(i) >= positional_) PyList_Append(names, attachment_.names[i]);
    }
    Object keywords(PyList_AsTuple(names));
    ++replays_under_way;  // so that the Python function is built of differentiable parts all the way down
    PyObject* returned =
        attachment_.original(attachment_.function, PySequence_Fast_ITEMS(values.get()), positional_, keywords);
    --replays_under_way;
    Object result(returned);
    if (!PyTuple_Check(result)) result = tuple_of(result);
    List<Tensor> outputs;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(result.get()); ++i) {
      outputs.push_back(Tensor::from_python(PyTuple_GET_ITEM(result.get(), i)));
    }
    return outputs;
  } catch (const PythonError&) {
    throw taken_python_error();  // it has OneFlow's engine to pass through
  }

  const Attachment& attachment_;
  int positional_;
};

}  // namespace

Fronts::Fronts(std::initializer_list<Front> fronts) { all_fronts().insert(all_fronts().end(), fronts); }

int64_t count_calls_taken() { return calls_taken; }

bool attach_front(PyObject* function, const char* name, PyObject* result_type) {
  for (const Front& front : all_fronts()) {
    if (std::strcmp(front.name, name) != 0) continue;
    // Python 3.10 calls every function through this field, so each reference to the function gets the front.
    vectorcallfunc& slot = reinterpret_cast<PyFunctionObject*>(function)->vectorcall;
    if (slot == enter) return true;
    Attachment attachment{front, Py_NewRef(function), Py_NewRef(result_type), slot, {}};
    std::istringstream words(front.parameters);
    for (std::string word; words >> word;) {
      int number = attachment.names.size();
      if (word == "*") {
        attachment.positional = number;
        continue;
      }
      if (word[0] == '-') attachment.refused |= 1u << number, word.erase(0, 1);
      if (word.back() == '.') attachment.variadic = number;  // its name, with the dots, matches no keyword
      attachment.names.push_back(PyUnicode_InternFromString(word.c_str()));
    }
    if (attachment.positional < 0) attachment.positional = attachment.names.size();
    attachments.emplace(function, std::move(attachment));
    slot = enter;
    return true;
  }
  return false;
}

Call::Call(const Attachment& attachment, PyObject* const* arguments, int positional, PyObject* keywords)
    : attachment_(attachment), arguments_(arguments), positional_(positional), keywords_(keywords) {
  if (!require(positional <= attachment.positional || attachment.variadic >= 0)) return;
  std::copy_n(arguments, std::min(positional, attachment.positional), given_);
  int count = attachment.names.size();
  for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
    int i = 0;
    while (i < count && attachment.names[i] != PyTuple_GET_ITEM(keywords, k)) ++i;
    if (!require(i < count && !given_[i])) return;
    given_[i] = arguments[positional + k];
  }
  for (int i = 0; attachment.refused >> i; ++i) require(!(attachment.refused >> i & 1) || !has(i));
}

bool Call::is_text(int i, const char* text) const {
  return given_[i] && PyUnicode_CheckExact(given_[i]) && PyUnicode_CompareWithASCIIString(given_[i], text) == 0;
}

Tensor Call::tensor_from(PyObject* object) {
  if (!require(object && records::is_plain_tensor(object))) return Tensor();
  Tensor tensor = Tensor::from_python(object);
  require(tensor.dtype != DType::kOther);
  any_requires_grad_ |= tensor.requires_grad;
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

Tensor Call::optional_floats(int i, const Dims& shape) {
  if (!has(i)) return Tensor();
  Tensor found = floats(i);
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

bool Call::flag(int i, bool otherwise) {
  if (!given_[i]) return otherwise;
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
  if (i == attachment_.variadic && positional_ > i + 1) {
    items = arguments_ + i, count = positional_ - i;
  } else if (PyTuple_Check(given_[i]) || PyList_CheckExact(given_[i])) {
    items = PySequence_Fast_ITEMS(given_[i]), count = PySequence_Fast_GET_SIZE(given_[i]);
  }
  Dims values;
  if (!require(count <= kMaxDims - 2)) return values;
  for (Py_ssize_t k = 0; k < count; ++k) values.push_back(integer_from(items[k]));
  return values;
}

Dims Call::integers(int i, int count, int64_t otherwise) {
  if (!given_[i]) return Dims::filled(count, otherwise);
  Dims values = integers(i);
  for (int64_t value : values) require(value >= 0 && value < INT32_MAX);
  if (!require(values.size() == 1 || values.size() == count)) return Dims::filled(count, 1);
  return values.size() == 1 ? Dims::filled(count, values[0]) : values;
}

void Call::add_history(const List<PyObject*>& results) {
  more_tensors_.insert(more_tensors_.end(), first_tensors_, first_tensors_ + tensor_count_);
  records::add_history(reinterpret_cast<PyFunctionObject*>(attachment_.function)->func_name, more_tensors_, results);
}

Object Call::result(const Tensor& tensor) {
  Object object(tensor.to_python());
  if (tensor.requires_grad) add_history({object});
  return object;
}

Object Call::results(std::initializer_list<const Tensor*> tensors) {
  Object tuple(PyTuple_New(tensors.size()));
  List<PyObject*> tracked;
  int i = 0;
  for (const Tensor* tensor : tensors) {
    PyObject* object = Object(tensor->to_python()).release();
    PyTuple_SET_ITEM(tuple.get(), i++, object);
    (tensor->requires_grad ? tracked : more_tensors_).push_back(object);  // indices may be saved too
  }
  if (!tracked.empty()) add_history(tracked);
  return tuple;
}

Object Call::named(PyObject* results) { return Object(PyObject_CallObject(attachment_.result_type, results)); }

Object Call::view(const Tensor& view) {
  int count = positional_;
  while (count < attachment_.positional && given_[count]) ++count;
  // Keywords must close up behind the positional arguments.
  if (!require(count == positional_ + (keywords_ ? PyTuple_GET_SIZE(keywords_) : 0))) return {};
  Object arguments(PyTuple_New(count - 1));
  for (int i = 1; i < count; ++i) {
    PyObject* value = i < positional_ ? arguments_[i] : given_[i];
    PyTuple_SET_ITEM(arguments.get(), i - 1,
                     PyList_Check(value) ? Object(PyList_AsTuple(value)).release() : Py_NewRef(value));
  }
  return this->view(view, attachment_.function, arguments);
}

Object Call::view(const Tensor& view, PyObject* function, PyObject* arguments) {
  Object object(view.to_python());
  if (any_requires_grad_ && !view.requires_grad) {
    records::add_borrower(object, given_[0]);
  } else {
    records::add_view(object, given_[0], function, arguments);
  }
  return object;
}

Object Call::written(int i) {
  records::note_write(given_[i]);
  return Object::borrow(given_[i]);
}

void Call::record_kernel(const char* name, Keeps keeps, const List<Tensor*>& outputs,
                         std::function<void(Backward&)> backward) {
  int count = attachment_.names.size();
  while (!given_[count - 1]) --count;
  auto replay = std::make_shared<Replay>(attachment_, positional_);
  replay->arguments.resize(count);
  Tensor tensors[kMostParameters];
  List<const Tensor*> inputs(count);
  for (int i = 0; i < count; ++i) {
    inputs[i] = &tensors[i];
    if (!given_[i]) continue;
    if (records::is_plain_tensor(given_[i])) {
      tensors[i] = Tensor::from_python(given_[i]);
      replay->arguments[i].tensor = Saved(tensors[i], false);
    } else {
      replay->arguments[i].value =
          PyList_Check(given_[i]) ? Object(PyList_AsTuple(given_[i])) : Object::borrow(given_[i]);
    }
  }
  record(name, keeps, inputs, outputs,
         [replay, backward = std::move(backward), count = outputs.size()](Backward& pass) {
           grad_enabled() ? replay->backward(pass, count) : backward(pass);
         });
}

}  // namespace flowshim
