// Views and copies of a whole tensor.
#include "core.h"
#include "ops.h"

namespace flowshim {

bool restride(const Array& x, const Dims& shape, Dims* strides) {
  *strides = Dims::filled(shape.size(), 1);
  int next = shape.size() - 1;
  int64_t innermost = x.ndim() ? x.strides[x.ndim() - 1] : 1, run = 1, used = 1;
  for (int d = x.ndim() - 1; d >= 0; --d) {
    run *= x.shape[d];
    if (d > 0 && (x.shape[d - 1] == 1 || x.strides[d - 1] == run * innermost)) continue;
    for (; next >= 0 && (used < run || shape[next] == 1); used *= shape[next--]) (*strides)[next] = used * innermost;
    if (used != run) return false;
    if (d > 0) innermost = x.strides[d - 1];
    run = used = 1;
  }
  return true;
}

namespace {

Dims expanded_strides(const Array& x, const Dims& shape) {
  Dims strides = Dims::filled(shape.size(), 0);
  for (int d = shape.size() - 1, own = x.ndim() - 1; d >= 0 && x.ndim(); --d, --own) {
    if ((own < 0 ? 1 : x.shape[own]) == shape[d]) strides[d] = own < 0 ? shape[d + 1] * strides[d + 1] : x.strides[own];
  }
  return strides;
}

Tensor reshaped_view(const Tensor& x, const Dims& shape, const Dims& strides) {
  Tensor y = x.alias(Array(x.data, x.dtype, shape, strides));
  if (x.is_tracked()) {
    record("ViewBackward", Keeps::kNothing, {&x}, {&y},
           [shape = x.shape](Backward& pass) { pass.set(0, reshape(pass.grad(), shape)); });
  }
  return y;
}

}  // namespace

Tensor permute(const Tensor& x, const Dims& order) {
  Tensor y = x.alias(x.permuted(order));
  if (x.is_tracked()) {
    Dims inverse = order;
    for (int d = 0; d < order.size(); ++d) inverse[order[d]] = d;
    record("PermuteBackward", Keeps::kNothing, {&x}, {&y},
           [inverse](Backward& pass) { pass.set(0, permute(pass.grad(), inverse)); });
  }
  return y;
}

Tensor clone(const Tensor& x) { return copy_into(Tensor::empty(x.shape, x.dtype), x); }

Tensor copy_into(Tensor y, const Tensor& x) {
  kernels::convert(y, x);
  if (x.is_tracked())
    record("CloneBackward", Keeps::kNothing, {&x}, {&y}, [](Backward& pass) { pass.set(0, pass.grad()); });
  return y;
}

Tensor reshape(const Tensor& x, const Dims& shape) {
  if (shape == x.shape) return x;
  Dims strides;
  if (restride(x, shape, &strides)) return reshaped_view(x, shape, strides);
  Tensor y = Tensor::empty(shape, x.dtype);
  kernels::copy(Array(y.data, y.dtype, x.shape), x);
  if (x.is_tracked()) {
    record("ViewBackward", Keeps::kNothing, {&x}, {&y},
           [shape = x.shape](Backward& pass) { pass.set(0, reshape(pass.grad(), shape)); });
  }
  return y;
}

Tensor transpose(const Tensor& x, int a, int b) {
  Dims order;
  for (int d = 0; d < x.ndim(); ++d) order.push_back(d == a ? b : d == b ? a : d);
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Dims& shape) {
  if (shape == x.shape) return x;
  Tensor y = x.alias(Array(x.data, x.dtype, shape, expanded_strides(x, shape)));
  if (x.is_tracked()) {
    record("ExpandBackward", Keeps::kNothing, {&x}, {&y},
           [shape = x.shape](Backward& pass) { pass.set(0, sum_to(pass.grad(), shape)); });
  }
  return y;
}

namespace {

Object reshaped(Call& call, const Tensor& x, const Dims& shape, bool may_copy) {
  Dims strides;
  if (restride(x, shape, &strides)) return call.view(reshaped_view(x, shape, strides));
  return may_copy ? call.result(reshape(x, shape)) : Object();
}

// With its -1 filled in.
Dims inferred(Call& call, Dims shape, int64_t count) {
  int64_t known = 1, unknown = -1;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == -1 && unknown < 0) {
      unknown = d;
    } else if (call.require(shape[d] > 0 && shape[d] <= count / known)) {
      known *= shape[d];
    }
  }
  if (unknown >= 0) shape[unknown] = count / known;
  call.require(!call.declined() && shape.product() == count);
  return shape;
}

// Argument 1: sizes, or else a tensor whose shape it is.
template <bool kOfTensor>
Dims wanted_shape(Call& call) {
  if (!kOfTensor) return call.integers(1);
  Tensor other = call.is_tensor(1) ? Tensor::from_python(call.object(1)) : Tensor();
  call.require(other.dtype != DType::kOther);
  return other.shape;
}

template <bool kMayCopy, bool kAsOther = false>
Object reshape_entry(Call& call) {
  Tensor x = call.tensor(0);
  Dims shape = inferred(call, wanted_shape<kAsOther>(call), x.numel());
  return call.declined() ? Object() : reshaped(call, x, shape, kMayCopy);
}

Object unflatten(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  Dims sizes = call.integers(2);
  if (!call.require(!call.is_number(2) && sizes.size() > 0 && x.ndim() + sizes.size() < kMaxDims)) return {};
  sizes = inferred(call, sizes, x.shape[dim]);
  return call.declined() ? Object()
                         : reshaped(call, x, x.shape.slice(0, dim) + sizes + x.shape.slice(dim + 1, x.ndim()), false);
}

Object flatten(Call& call) {
  Tensor x = call.tensor(0);
  int first = call.dim_from(call.integer(1), x.ndim()), last = call.dim_from(call.integer(2), x.ndim());
  if (!call.require(first <= last)) return {};
  if (first == last) return Object::borrow(call.object(0));
  return reshaped(call, x,
                  x.shape.slice(0, first) + Dims{x.shape.product(first, last + 1)} + x.shape.slice(last + 1, x.ndim()),
                  true);
}

Object unsqueeze(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim() + 1);
  if (call.declined()) return {};
  Array window = with_unit(x, dim);
  return call.view(reshaped_view(x, window.shape, window.strides));
}

Object squeeze(Call& call) {
  Tensor x = call.tensor(0);
  uint32_t dims = call.dims(1, x.ndim());
  if (call.declined()) return {};
  Array window = x;
  for (int d = x.ndim() - 1; d >= 0; --d) {
    if ((dims >> d & 1) && x.shape[d] == 1) window = without(window, d);
  }
  return call.view(reshaped_view(x, window.shape, window.strides));
}

Object t(Call& call) {
  Tensor x = call.tensor(0);
  return call.require(x.ndim() == 2) ? call.view(transpose(x, 0, 1)) : Object();
}

Object transpose_entry(Call& call) {
  Tensor x = call.tensor(0);
  int a = call.dim(1, x.ndim()), b = call.dim(2, x.ndim());
  return call.declined() ? Object() : call.view(transpose(x, a, b));
}

Object permute_entry(Call& call) {
  Tensor x = call.tensor(0);
  Dims order = call.integers(1);
  if (!call.require(order.size() == x.ndim() && call.dims(1, x.ndim()))) return {};
  for (int d = 0; d < order.size(); ++d) order[d] = call.dim_from(order[d], x.ndim());
  return call.view(permute(x, order));
}

Object movedim(Call& call) {
  Tensor x = call.tensor(0);
  Dims sources = call.integers(1), targets = call.integers(2), order = Dims::filled(x.ndim(), -1);
  uint32_t moved = call.dims(1, x.ndim());
  if (!call.require(sources.size() == targets.size() && call.dims(2, x.ndim()))) return {};
  for (int i = 0; i < sources.size(); ++i)
    order[call.dim_from(targets[i], x.ndim())] = call.dim_from(sources[i], x.ndim());
  for (int d = 0, next = 0; d < x.ndim(); ++d) {
    while (moved >> next & 1) ++next;
    if (order[d] < 0) order[d] = next++;
  }
  return call.view(permute(x, order));
}

Tensor expanded_view(const Tensor& x, const Dims& shape) {
  return shape.product() > x.numel() ? expand(x, shape) : reshaped_view(x, shape, expanded_strides(x, shape));
}

template <bool kAsOther>
Object expand_entry(Call& call) {
  Tensor x = call.tensor(0);
  Dims shape = wanted_shape<kAsOther>(call);
  int64_t count = 1;
  if (!call.require(shape.size() >= x.ndim())) return {};
  for (int d = 0, own = x.ndim() - shape.size(); d < shape.size(); ++d, ++own) {
    if (own >= 0 && shape[d] == -1) shape[d] = x.shape[own];
    if (shape[d] <= 0 || shape[d] > INT64_MAX / 8 / count ||
        (own >= 0 && x.shape[own] != 1 && x.shape[own] != shape[d]))
      return {};
    count *= shape[d];
  }
  return call.view(expanded_view(x, shape));
}

Object broadcast_tensors(Call& call) {
  List<Tensor> tensors;
  Dims shape;
  for (PyObject* object : call.rest())
    call.require(broadcast_shapes(shape, tensors.emplace_back(call.tensor_from(object)).shape, &shape));
  if (call.declined()) return {};
  Object views(PyTuple_New(tensors.size()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    bool is_itself = tensors[i].shape == shape;
    Object view = is_itself ? Object::borrow(call.rest()[i]) : call.result(expanded_view(tensors[i], shape));
    if (!is_itself) core::add_view(view, call.rest()[i]);
    PyTuple_SET_ITEM(views.get(), i, view.release());
  }
  return views;
}

Object detach(Call& call) {
  Tensor x = call.tensor(0);
  if (call.declined()) return {};
  Object result = call.result(x.detached());
  core::add_alias(result, call.object(0), true);
  return result;
}

Object clone_entry(Call& call) {
  Tensor x = call.tensor(0);
  Format format = format_of(call, 1, x);
  return call.declined() ? Object() : call.result(copy_into(empty_in_format(x, x.dtype, format), x));
}

Object contiguous(Call& call) {
  Tensor x = call.tensor(0);
  if (call.declined()) return {};
  return x.is_contiguous() ? Object::borrow(call.object(0)) : call.result(clone(x));
}

const Entries entries{
    {"reshape", "input sizes", reshape_entry<true>},
    {"view", "input sizes", reshape_entry<false>},
    {"_reshaped", "input shape", reshape_entry<false>},
    {"reshape_as", "input other", reshape_entry<true, true>},
    {"view_as", "input other", reshape_entry<false, true>},
    {"flatten", "input start_dim end_dim", flatten},
    {"unflatten", "input dim sizes", unflatten},
    {"unsqueeze", "input dim", unsqueeze},
    {"squeeze", "input dim", squeeze},
    {"t", "input", t},
    {"transpose", "input dim0 dim1", transpose_entry},
    {"permute", "input order", permute_entry},
    {"movedim", "input source destination", movedim},
    {"expand", "input sizes", expand_entry<false>},
    {"broadcast_to", "input sizes", expand_entry<false>},
    {"expand_as", "input other", expand_entry<true>},
    {"broadcast_tensors", "tensors", broadcast_tensors},
    {"detach", "input", detach},
    {"clone", "input memory_format", clone_entry},
    {"contiguous", "input", contiguous},
};

}  // namespace
}  // namespace flowshim
