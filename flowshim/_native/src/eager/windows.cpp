#include "windows.h"

#include "core.h"

namespace flowshim {
namespace {

void record_part(const char* name, const Tensor& x, Tensor& y, const Part& part) {
  record(name, Keeps::kNothing, {&x}, {&y}, [part](Backward& pass) {
    Tensor grad = pass.grad();
    if (grad_enabled()) return pass.set(0, put_back(grad, part));
    Tensor total = pass.accumulator(0, part.whole, grad.dtype);
    add_into(part.of(total), grad);
    pass.set(0, total);
  });
}

Object diagonal(Call& call) {
  Tensor x = call.tensor(0);
  int64_t offset = call.integer(1);
  int first = call.dim(2, x.ndim()), second = call.dim(3, x.ndim());
  if (!call.require(first != second) || offset <= -x.shape[first] || offset >= x.shape[second]) return {};
  return call.view(slice(x, [=](const Array& a) { return diagonal_of(a, offset, first, second); }));
}

Object unfold(Call& call) {
  Tensor x = call.tensor(0);
  int dim = call.dim(1, x.ndim());
  int64_t size = call.integer(2), step = call.integer(3);
  if (call.declined() || size <= 0 || size > x.shape[dim] || step <= 0 || step > INT32_MAX) return {};
  return call.view(slice(x, [=](Array a) {
    a.shape.push_back(size), a.strides.push_back(a.strides[dim]);
    return a.sliced(dim, 0, (a.shape[dim] - size) / step + 1, step);
  }));
}

// Of a contiguous tensor, and within it.
Object as_strided(Call& call) {
  Tensor x = call.tensor(0);
  Dims shape = call.sizes(1), strides = call.integers(2);
  if (!call.require(shape.size() == strides.size() && x.is_contiguous())) return {};
  int64_t offset = call.has(3) ? call.integer(3) - (x.end_in_storage() - x.numel()) : 0, last = offset;
  for (int d = 0; d < shape.size(); ++d)
    last += call.require(strides[d] >= 0 && strides[d] < INT32_MAX) * (shape[d] - 1) * strides[d];
  if (!call.require(offset >= 0 && offset <= last && last < x.numel())) return {};
  return call.view(slice(x, [=](const Array& a) { return Array(a.data, a.dtype, shape, strides).moved(offset); }));
}

// As in windows.py. The view may be behind its base, so it is read past the call's checks.
Object taken_again(Call& call) {
  Tensor base = call.reals(1);
  if (!call.require(base.is_contiguous() && base.is_tracked() && call.is_tensor(0))) return {};
  Tensor view = Tensor::from_python(call.object(0));
  if (view.dtype != base.dtype || view.storage() != base.storage() || view.data < base.data ||
      view.end_in_storage() > base.end_in_storage() || !is_spread_out(view))
    return {};
  Tensor y = view.detached();
  int64_t offset = (view.as<char>() - base.as<char>()) / item_size(base.dtype);
  record_part("AsStridedBackward", base, y, {base.shape, offset, view.shape, view.strides});
  Object result = call.result(y);
  core::add_alias(result, call.object(0), false);
  return result;
}

const Entries entries{
    {"diagonal", "input offset dim1 dim2", diagonal},
    {"unfold", "input dimension size step", unfold},
    {"as_strided", "input size stride storage_offset", as_strided},
    {"taken_again", "view base", taken_again},
};

}  // namespace

Array diagonal_of(Array a, int64_t offset, int first, int second) {
  int64_t row = std::max<int64_t>(-offset, 0), column = std::max<int64_t>(offset, 0);
  a = a.moved(row * a.strides[first] + column * a.strides[second]);
  a.shape.push_back(std::min(a.shape[first] - row, a.shape[second] - column));
  a.strides.push_back(a.strides[first] + a.strides[second]);
  return without(without(a, std::max(first, second)), std::min(first, second));
}

void add_into(const Array& window, const Array& values) {
  if (is_spread_out(window)) return kernels::add(window, window, values);
  // The shortest dimension whose slices do not overlap inside, or else the shortest.
  int chosen = -1;
  auto merit = [&](int d) { return std::pair(is_spread_out(window.sliced(d, 0, 1)), -window.shape[d]); };
  for (int d = 0; d < window.ndim(); ++d) {
    if (window.shape[d] > 1 && (chosen < 0 || merit(d) > merit(chosen))) chosen = d;
  }
  for (int64_t i = 0; i < window.shape[chosen]; ++i) add_into(window.sliced(chosen, i, 1), values.sliced(chosen, i, 1));
}

Tensor take_out(const Tensor& whole, const Part& part) {
  Tensor values = dense(whole), y = values.alias(part.of(values));
  if (whole.is_tracked()) record_part("SliceBackward", whole, y, part);
  return y;
}

Tensor put_back(const Tensor& values, const Part& part) {
  Tensor y = filled(part.whole, 0, values.dtype);
  add_into(part.of(y), values);
  if (values.is_tracked()) {
    record("PadBackward", Keeps::kNothing, {&values}, {&y},
           [part](Backward& pass) { pass.set(0, take_out(pass.grad(), part)); });
  }
  return y;
}

Tensor slice(const Tensor& x, const Cut& cut) {
  Tensor y = x.alias(cut(x));
  if (x.is_tracked()) record_part("SliceBackward", x, y, part_of(x.shape, cut));
  return y;
}

}  // namespace flowshim
