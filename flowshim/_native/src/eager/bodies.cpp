#include "bodies.h"

#include "call.h"
#include "core.h"

namespace flowshim {
namespace {

int64_t bodies_run = 0;

// Notes the tensors in an argument. False if anything in it may have a say in the op.
bool gather(PyObject* value, List<PyObject*>* tensors) {
  if (core::is_plain_tensor(value)) return tensors->push_back(value), true;
  if (value == Py_None || PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value)) return true;
  if (_PyType_Lookup(Py_TYPE(value), NAME("__torch_function__"))) return false;
  if (!PyTuple_Check(value) && !PyList_Check(value)) return true;
  PyObject** items = PySequence_Fast_ITEMS(value);
  if (Py_EnterRecursiveCall("")) throw PythonError();
  bool is_ordinary = std::all_of(items, items + Py_SIZE(value), [=](PyObject* item) { return gather(item, tensors); });
  Py_LeaveRecursiveCall();
  return is_ordinary;
}

bool needs_entry_point(PyObject* name, PyObject* value) {
  if (name == NAME("dtype")) return value != Py_None && core::dtype_named(value) == DType::kOther;
  for (PyObject* special :
       {NAME("out"), NAME("axis"), NAME("keepdims"), NAME("x"), NAME("a"), NAME("x1"), NAME("x2")}) {
    if (name == special) return true;
  }
  return !PyUnicode_CHECK_INTERNED(name);
}

// Collects what the op's parts save, as `context.saves`.
struct InsideOp {
  Object saves{PyList_New(0)};
  InsideOp() { PyDict_SetItem(core::context_dictionary(), NAME("saves"), saves); }
  ~InsideOp() { PyDict_SetItem(core::context_dictionary(), NAME("saves"), Py_None); }
};

Object list_of(Span<PyObject*> items) {
  Object list(PyList_New(items.size()));
  for (size_t i = 0; i < items.size(); ++i) PyList_SET_ITEM(list.get(), i, Py_NewRef(items[i]));
  return list;
}

}  // namespace

bool Body::is_usable = false;
int64_t count_bodies_run() { return bodies_run; }

Body::Body(PyObject* record, PyObject* description) : record_(record) {
  auto field = [description](const char* name) { return Object(PyObject_GetAttrString(description, name)).release(); };
  by_position_ = field("by_position");
  is_view_ = field("is_view") == Py_True, takes_tensor_ = field("takes_tensor") == Py_True;
  ends_in_view_ = field("ends_in_view") == Py_True, has_flats_ = field("has_flats") == Py_True;
  keeps_usual_strides_ = field("keeps_usual_strides") == Py_True, has_layout_ = field("has_layout") == Py_True;
}

Object Body::run(PyObject* function, Span<PyObject*> positional, PyObject* keywords) const {
  if (!is_usable) return {};
  List<PyObject*> arguments(positional.begin(), positional.end()), inputs;
  Object options(PyDict_New());
  for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); ++k) {
    PyObject *name = PyTuple_GET_ITEM(keywords, k), *value = positional.end()[k];
    if (needs_entry_point(name, value)) return {};
    PyDict_SetItem(options, name, value);
  }
  while (keywords && arguments.size() < size_t(PyTuple_GET_SIZE(by_position_))) {
    PyObject *name = PyTuple_GET_ITEM(by_position_, arguments.size()), *value = PyDict_GetItem(options, name);
    if (!value) break;
    arguments.push_back(value);
    PyDict_DelItem(options, name);
  }
  if (takes_tensor_ && !arguments.empty() && !core::is_plain_tensor(arguments[0])) return {};
  for (PyObject* argument : arguments) {
    if (!gather(argument, &inputs)) return {};
  }
  PyObject *name, *value;
  for (Py_ssize_t at = 0; PyDict_Next(options, &at, &name, &value);) {
    if (!gather(value, &inputs)) return {};
  }
  bool is_laid_out = keeps_usual_strides_;
  for (size_t i = 0; i < inputs.size() && !is_view_; ++i) {
    Tensor input = Tensor::from_python(inputs[i]);
    if (input.dtype == DType::kOther || !core::has_its_node(inputs[i])) return {};
    is_laid_out &= !has_layout_ || has_usual_strides(input);
  }

  ++bodies_run;
  Object held = list_of(inputs), saves = Object::borrow(Py_None), result;
  auto as_tuple = [&] { return Object(PyList_AsTuple(list_of(arguments))); };
  try {
    {
      std::optional<InsideOp> inside;
      if (!is_view_ && !core::is_inside_op()) saves = inside.emplace().saves;
      Object body(PyObject_GetAttr(record_, NAME("run")));
      result = Object(PyObject_VectorcallDict(body, arguments.data(), arguments.size(), options));
    }
    auto is_done = [&](PyObject* each) {
      if (!core::is_plain_tensor(each)) return false;
      Tensor tensor = Tensor::from_python(each);
      return tensor.dtype != DType::kOther && tensor.is_contiguous() && !(has_flats_ && tensor.requires_grad) &&
             core::take_as_own(each, inputs);
    };
    bool owes_nothing = saves == Py_None || (is_laid_out && PyList_GET_SIZE(saves.get()) == 0);
    if (!is_view_ && !(owes_nothing && is_done(result))) {
      result = invoke(core::objects.finish, record_, as_tuple(), options, held, saves, result);
    }
  } catch (const PythonError&) {
    if (!PyErr_ExceptionMatches(core::objects.needs_emulation)) throw;
    PyObject *type, *need, *traceback;
    PyErr_Fetch(&type, &need, &traceback);
    PyErr_NormalizeException(&type, &need, &traceback);
    Py_XDECREF(type), Py_XDECREF(traceback);
    return invoke(core::objects.answer_emulated, function, as_tuple(), options, Object(need));
  }
  if (List<PyObject*> results; ends_in_view_ && gather(result, &results)) {
    for (PyObject* tensor : results) core::mark_view_in_torch(tensor);
  }
  return result;
}

}  // namespace flowshim
