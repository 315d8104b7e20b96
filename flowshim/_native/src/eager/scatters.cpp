// scatter, index_add and their kin: a source's elements go to the places in a table that indices name.
#include "../kernels/scatters.h"

#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

using kernels::Combine;

// The arguments input, dim, index and source. The indices and the source are brought to one shape.
struct Scatter {
  Tensor table, indices, source;
  int dim = 0;

  Scatter(Call& call, bool by_rows, int source_number = 3) : table(call.tensor(0)), indices(call.indices(2)) {
    dim = call.dim(1, table.ndim());
    Operand given(call, source_number);
    call.require(given.tensor ? given.tensor.dtype == table.dtype : given.fits(table.dtype));
    if (!call.require(indices.ndim() == (by_rows ? 1 : table.ndim()))) return;
    Dims shape = by_rows ? table.shape.with(dim, indices.numel()) : indices.shape;
    source = given.tensor ? given.tensor : expand(filled({}, given, table.dtype), shape);
    if (!call.require(by_rows ? source.shape == shape : source.ndim() == table.ndim())) return;
    for (int d = 0; d < table.ndim(); ++d)
      call.require(shape[d] <= source.shape[d] && (d == dim || shape[d] <= table.shape[d]));
    indices = checked(call, indices, table.shape[dim]);
    if (!call.require(source.shape == shape || !source.is_tracked())) return;
    if (source.shape != shape) source = source.alias(Array(source.data, source.dtype, shape, source.strides));
    if (by_rows)
      indices = indices.alias(
          Array(indices.data, indices.dtype, shape, Dims::filled(shape.size(), 0).with(dim, indices.strides[0])));
  }
};

// A kernel follows the source's memory, so with it in order, the last of several writes to one place stays.
void combine_into(const Array& table, Combine combine, int dim, const Tensor& indices, const Tensor& source) {
  Dims order = source.memory_order();
  bool is_usable = source.dtype == table.dtype && std::is_sorted(order.begin(), order.end());
  kernels::scatter_along(combine, table, is_usable ? source : converted(source, table.dtype), dim, indices);
}

DType dtype_for(Combine combine, DType dtype) {
  return combine == Combine::kAssign ? dtype : is_float(dtype) ? kernels::computed_as(dtype) : DType::kInt64;
}

// Differentiable for assignment and addition.
Tensor scattered(Combine combine, const Tensor& table, int dim, const Tensor& indices, const Tensor& source) {
  Tensor y = filled(table.shape, table, dtype_for(combine, table.dtype));
  combine_into(y, combine, dim, indices, source);
  y = converted(y, table.dtype);
  if (!table.is_tracked() && !source.is_tracked()) return y;
  record("ScatterBackward", Keeps::kInputs, {&table, &source}, {&y}, [=, at = Saved(indices)](Backward& pass) {
    Tensor grad = pass.grad(), indices = at.get();
    if (pass.needs(0) && combine == Combine::kAdd) pass.set(0, grad);
    if (pass.needs(0) && combine == Combine::kAssign) {
      pass.set(0, scattered(combine, grad, dim, indices, expand(filled({}, 0, grad.dtype), indices.shape)));
    }
    if (pass.needs(1)) pass.set(1, take_along(grad, dim, indices, indices.shape));
  });
  return y;
}

Object answer(Call& call, Combine combine, const Scatter& given) {
  const auto& [table, indices, source, dim] = given;
  if (call.declined()) return {};
  if (call.writes() && !call.is_tracked() && dtype_for(combine, table.dtype) == table.dtype &&
      source.storage() != table.storage() && indices.storage() != table.storage() && can_write(call, table)) {
    combine_into(table, combine, dim, indices, source);
    return call.written(0);
  }
  return call.result(scattered(combine, table, dim, indices, source));
}

Object scatter(Call& call) {
  if (call.has(3) == call.has(4) || (call.has(5) && !call.is_text(5, "add"))) return {};
  return answer(call, call.has(5) ? Combine::kAdd : Combine::kAssign, Scatter(call, false, call.has(3) ? 3 : 4));
}

Object scatter_add(Call& call) {
  return call.is_tensor(3) ? answer(call, Combine::kAdd, Scatter(call, false)) : Object();
}

template <Combine kCombine, bool kInPlace>
Object by_rows(Call& call) {
  if (!call.is_tensor(3)) return {};
  if (kInPlace) call.write();
  Scatter given(call, true);
  if (double alpha = call.object(4) ? call.real(4) : 1; alpha != 1 && call.require(is_float(given.table.dtype))) {
    given.source = scale(given.source, alpha);
  }
  return answer(call, kCombine, given);
}

Object index_fill(Call& call) {
  return call.is_tensor(3) ? Object() : answer(call, Combine::kAssign, Scatter(call, true));
}

// Those that reach an extreme share its gradient, and so does what the table held, whether it took part or not.
void extreme_backward(Backward& pass, const Tensor& table, int dim, const Tensor& indices, const Tensor& source,
                      bool includes_self) {
  Tensor y = pass.output(), won = Tensor::empty(indices.shape, y.dtype);
  Tensor shares = evaluate(FORMULA("times_equal"), y.dtype, {1, table, y});
  kernels::count_winners(shares, y, source, dim, indices);
  kernels::apply(FORMULA("div"), shares, {pass.grad(), shares});
  if (pass.needs(3)) kernels::share_among_winners(won, shares, y, source, dim, indices), pass.set(3, won);
  if (!pass.needs(0)) return;
  kernels::apply(FORMULA("times_equal"), shares, {shares, table, y});
  if (!includes_self)
    combine_into(shares, Combine::kAssign, dim, indices, expand(filled({}, 0, y.dtype), indices.shape));
  pass.set(0, shares);
}

template <bool kByRows>
Object reduce(Call& call) {
  if (!call.is_tensor(3)) return {};
  Scatter given(call, kByRows);
  const auto& [table, indices, source, dim] = given;
  bool includes_self = call.flag(5), averages = call.is_text(4, "mean");
  Combine combine = call.is_text(4, "amax")   ? Combine::kMax
                    : call.is_text(4, "amin") ? Combine::kMin
                    : call.is_text(4, "prod") ? Combine::kMultiply
                                              : Combine::kAdd;
  call.require(combine != Combine::kAdd || (averages ? is_float(table.dtype) : call.is_text(4, "sum")));
  if (!call.require(kernels::can_reduce(table.dtype) && (combine != Combine::kMultiply || !call.is_tracked())))
    return {};
  auto everywhere = [&](int value) { return expand(filled({}, value, given.table.dtype), given.indices.shape); };
  if (combine == Combine::kAdd) {
    Tensor start = includes_self ? table : scattered(Combine::kAssign, table, dim, indices, everywhere(0));
    Tensor y = scattered(combine, start, dim, indices, source);
    if (!averages) return call.result(y);
    // Where the indices repeat along a dimension that they cover, so do the counts.
    Array distinct = indices;
    Dims shape = table.shape;
    for (int d = 0; d < table.ndim(); ++d) {
      if (d != dim && indices.strides[d] == 0 && indices.shape[d] == shape[d]) distinct.shape[d] = shape[d] = 1;
    }
    Tensor counts = filled(shape, int(includes_self), DType::kInt64);
    kernels::scatter_along(combine, counts, expand(filled({}, 1, counts.dtype), distinct.shape), dim, distinct);
    return call.result(divide(y, converted(evaluate(FORMULA("maximum"), counts.dtype, {counts, 1}), y.dtype)));
  }
  Tensor y = filled(table.shape, table, table.dtype);
  // Any one of the new values is a neutral start for an extreme.
  if (!includes_self)
    combine_into(y, Combine::kAssign, dim, indices, combine == Combine::kMultiply ? everywhere(1) : source);
  combine_into(y, combine, dim, indices, source);
  if (call.is_tracked()) {
    call.record_kernel(
        "ScatterReduceBackward", Keeps::kOutput, {&y},
        [table = Saved(table), at = Saved(indices), source = Saved(source), dim = dim, includes_self](Backward& pass) {
          extreme_backward(pass, table.get(), dim, at.get(), dense(source.get()), includes_self);
        });
  }
  return call.result(y);
}

// The primitive of indexing.py.
Object put_rows(Call& call) {
  Combine combine = call.flag(4) ? Combine::kAdd : Combine::kAssign;
  return call.is_tensor(3) ? answer(call, combine, Scatter(call, true)) : Object();
}

Object bincount(Call& call) {
  Tensor given = call.tensor(0), weights = call.has(1) ? call.tensor(1) : Tensor();
  int64_t least = call.integer(2);
  call.require(!is_float(given.dtype) && given.dtype != DType::kBool && given.ndim() == 1 && least >= 0 &&
               least < 1 << 28);
  if (!call.require(!weights || weights.shape == given.shape)) return {};
  Tensor indices = checked(call, converted(given, DType::kInt64), 1 << 28);
  if (call.declined()) return {};
  int64_t most;
  kernels::reduce(kernels::Reduction::kMax, &most, indices, 1);
  DType dtype = !weights ? DType::kInt64 : weights.dtype == DType::kFloat32 ? weights.dtype : DType::kFloat64;
  Tensor y = filled({std::max(most + 1, least)}, 0, dtype);
  combine_into(y, Combine::kAdd, 0, indices, weights ? weights : expand(filled({}, 1, dtype), given.shape));
  return call.result(y);
}

const Entries entries{
    {"scatter", "input dim index src value reduce", scatter},
    {"scatter_add", "input dim index src", scatter_add},
    {"scatter_reduce", "input dim index src reduce include_self", reduce<false>},
    {"index_reduce", "input dim index source reduce include_self", reduce<true>},
    {"index_add", "input dim index source alpha", by_rows<Combine::kAdd, false>},
    {"index_add_", "self dim index source alpha", by_rows<Combine::kAdd, true>},
    {"index_copy", "input dim index source", by_rows<Combine::kAssign, false>},
    {"index_copy_", "self dim index source", by_rows<Combine::kAssign, true>},
    {"index_fill", "input dim index value", index_fill},
    {"_put_rows", "self dim index rows accumulate", put_rows},
    {"bincount", "input weights minlength", bincount},
};

}  // namespace
}  // namespace flowshim
