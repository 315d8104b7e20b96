// Sums of a table's rows: bags of embeddings, and products with a sparse matrix.
#include <algorithm>
#include <array>

#include "../kernels/scatters.h"
#include "ops.h"

namespace flowshim {
namespace {

enum { kIds, kOffsets, kHasLastOffset, kTable, kMode, kIsSparse, kWeights, kPadding };

// Where each bag ends among the ids. Absent if the offsets are wrong.
Tensor ends_of(Call& call, const Tensor& ids) {
  if (ids.ndim() == 2) {
    Tensor ends = Tensor::empty({ids.shape[0]}, DType::kInt64);
    for (int64_t i = 0; i < ids.shape[0]; ++i) ends.as<int64_t>()[i] = (i + 1) * ids.shape[1];
    return call.require(!call.has(kOffsets)) ? ends : Tensor();
  }
  Tensor given = call.indices(kOffsets);
  bool has_last = call.flag(kHasLastOffset);
  if (!call.require(ids.ndim() == 1 && given.ndim() == 1 && given.numel() > has_last)) return {};
  Tensor offsets = converted(given, DType::kInt64), ends = Tensor::empty({given.numel() - has_last}, DType::kInt64);
  const int64_t *first = offsets.as<int64_t>(), *last = first + offsets.numel();
  if (*first != 0 || !std::is_sorted(first, last) || last[-1] > ids.numel()) return {};
  std::copy(first + 1, last, ends.as<int64_t>());
  if (!has_last) ends.as<int64_t>()[ends.numel() - 1] = ids.numel();
  return ends;
}

Object embedding_bag(Call& call) {
  Tensor given = call.indices(kIds), table = call.reals(kTable),
         weights = call.optional(kWeights, table.dtype, given.shape);
  bool averages = call.is_text(kMode, "mean");
  call.require(averages ? !weights : call.is_text(kMode, "sum"));
  call.require(table.ndim() == 2 && table.is_contiguous() && !is_half(table.dtype) && !weights.is_tracked());
  if (!call.require(!(call.flag(kIsSparse) && call.is_tracked()))) return {};
  int64_t rows = table.shape[0], padding = call.has(kPadding) ? call.integer(kPadding) : 0;
  Tensor ends = ends_of(call, given), ids = dense(checked(call, given, rows));
  if (!call.require(ends && padding >= -rows && padding < rows)) return {};
  padding = !call.has(kPadding) ? -1 : padding < 0 ? padding + rows : padding;
  auto bags = [width = table.shape[1], padding, averages](const Tensor& ids, const Tensor& ends,
                                                          const Tensor& weights) {
    return kernels::Bags{ids.as<int64_t>(), ends.as<int64_t>(), ends.numel(), width, padding, averages, weights.data};
  };
  Tensor y = Tensor::empty({ends.numel(), table.shape[1]}, table.dtype);
  kernels::sum_bags(y, table.data, bags(ids, ends, dense(weights)));
  if (call.is_tracked()) {
    call.record_kernel("EmbeddingBagBackward", Keeps::kInputs, {&y},
                       [bags, ids = clone(ids), ends, weights = Saved(weights), shape = table.shape](Backward& pass) {
                         Tensor grad = dense(pass.grad()), total = pass.accumulator(kTable, shape, grad.dtype);
                         kernels::spread_bags(total.data, grad, bags(ids, ends, dense(weights.get())));
                         pass.set(kTable, total);
                       });
  }
  return call.result(y);
}

Object bag_numbers(Call& call) {
  Tensor ids = call.indices(kIds);
  Tensor ends = call.declined() ? Tensor() : ends_of(call, ids);
  if (!ends || ends.as<int64_t>()[ends.numel() - 1] == 0) return {};
  Tensor numbers = Tensor::empty({ends.as<int64_t>()[ends.numel() - 1]}, DType::kInt64);
  for (int64_t bag = 0, i = 0; bag < ends.numel(); ++bag) {
    while (i < ends.as<int64_t>()[bag]) numbers.as<int64_t>()[i++] = bag;
  }
  return tuple_of(call.result(numbers), Object(PyLong_FromLongLong(ends.numel())));
}

Object linked_sums(Call& call) {
  Tensor values = call.reals(0), table = call.tensor(1, values.dtype), rows = call.indices(2),
         columns = call.indices(3);
  Dims count = call.sizes(4);
  call.require(values.ndim() == 1 && table.ndim() == 2 && rows.shape == values.shape && columns.shape == values.shape &&
               !is_half(values.dtype));
  if (call.declined()) return {};
  rows = dense(checked(call, rows, count[0])), columns = dense(checked(call, columns, table.shape[0]));
  if (call.declined()) return {};
  int64_t width = table.shape[1];
  Tensor y = filled({count[0], width}, 0, values.dtype);
  kernels::add_products(y.data, dense(table).data, {rows.as<int64_t>(), columns.as<int64_t>(), dense(values), width});
  if (call.is_tracked()) {
    call.record_kernel(
        "SparseMmBackward", Keeps::kInputs, {&y},
        [saved = std::array{Saved(values), Saved(table), Saved(rows), Saved(columns)},
         shape = table.shape](Backward& pass) {
          Tensor grad = dense(pass.grad()), rows = dense(saved[2].get()), columns = dense(saved[3].get());
          if (Tensor slopes = gradient_for(pass, 0, rows.shape, grad.dtype))
            kernels::dot_rows({rows.as<int64_t>(), columns.as<int64_t>(), slopes, shape[1]}, grad.data,
                              dense(saved[1].get()).data);
          if (!pass.needs(1)) return;
          Tensor total = pass.accumulator(1, shape, grad.dtype);
          kernels::add_products(total.data, grad.data,
                                {columns.as<int64_t>(), rows.as<int64_t>(), dense(saved[0].get()), shape[1]});
          pass.set(1, total);
        });
  }
  return call.result(y);
}

const Entries entries{
    {"linked_sums", "values table rows columns count", linked_sums},
    {"F.embedding_bag", "input offsets include_last_offset weight mode sparse per_sample_weights padding_idx",
     embedding_bag},
    {"_bags", "input offsets include_last_offset", bag_numbers},
};

}  // namespace
}  // namespace flowshim
