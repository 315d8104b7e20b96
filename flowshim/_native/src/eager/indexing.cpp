// Embeddings and other picks of whole rows.
#include "ops.h"

namespace flowshim {
namespace {

Object pick(Call& call, const Tensor& table, int dim, const Tensor& given, int64_t padding_index = -1) {
  if (!call.require(table.is_contiguous() && table.ndim() + given.ndim() < kMaxDims)) return {};
  if (!call.require(table.dtype == DType::kFloat32 || !call.is_tracked())) return {};
  Tensor indices = dense(given);
  if (!kernels::all_within(indices.as<int64_t>(), indices.numel(), 0, table.shape[dim])) return {};
  Lines lines = Lines::along(table.shape, dim, dim + 1);
  Tensor y =
      Tensor::empty(table.shape.slice(0, dim) + indices.shape + table.shape.slice(dim + 1, table.ndim()), table.dtype);
  kernels::gather(y.data, table.data, item_size(table.dtype), lines, indices.as<int64_t>(), indices.numel());
  if (call.is_tracked()) {
    call.record_kernel("IndexBackward", Keeps::kInputs, {&y},
                       [saved = Saved(indices), shape = table.shape, lines, padding_index](Backward& pass) {
                         // Every lookup adds its rows into one gradient, instead of making a dense one of its own.
                         int input = pass.needs(0) ? 0 : 1;
                         Tensor grad = dense(pass.grad()), indices = saved.get(),
                                total = pass.accumulator(input, shape);
                         kernels::scatter_add(total.floats(), grad.floats(), lines, indices.as<int64_t>(),
                                              indices.numel(), padding_index);
                         pass.set(input, total);
                       });
  }
  return call.result(y);
}

Object embedding(Call& call) {
  Tensor indices = call.tensor(0, DType::kInt64), weight = call.floats(1);
  bool by_frequency = call.flag(5), sparse = call.flag(6);
  if (!call.require(weight.ndim() == 2 && !((by_frequency || sparse) && call.is_tracked()))) return {};
  int64_t rows = weight.shape[0], padding = call.has(2) ? call.integer(2) : 0;
  if (!call.require(padding >= -rows && padding < rows)) return {};
  return pick(call, weight, 0, indices, !call.has(2) ? -1 : padding < 0 ? padding + rows : padding);
}

Object index_select(Call& call) {
  Tensor x = call.tensor(0), indices = call.tensor(2, DType::kInt64);
  int dim = call.dim(1, x.ndim());
  return call.require(indices.ndim() == 1) ? pick(call, x, dim, indices) : Object();
}

const Fronts fronts{
    {"F.embedding", "input weight padding_idx -max_norm norm_type scale_grad_by_freq sparse", embedding},
    {"index_select", "input dim index", index_select},
};

}  // namespace

Object pick_rows(Call& call) {
  Tensor x = call.tensor(0), indices = call.tensor(1, DType::kInt64);
  // A 0-dim index gives a view.
  return call.require(x.ndim() > 0 && indices.ndim() > 0) ? pick(call, x, 0, indices) : Object();
}

}  // namespace flowshim
