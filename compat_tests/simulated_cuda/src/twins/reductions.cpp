// Where the CUDA kernels that reduce a tensor or normalize its rows differ from the CPU's.
#include "../twin.h"

namespace simulator {
namespace {

// ndarray_reduce_impl.cu: sums are formed as trees, so a long one loses little. The CPU's kernel adds one by one.
void sum(Call& call) {
  Array in = call.array("input_tensor"), out = call.array("output_tensor");
  if (in.dtype == Dtype::kDouble || !is_floating(in.dtype) || in.size <= 256 * out.size) return call.run_cpu_kernel();
  std::vector<int64_t> steps(in.shape.size(), 1), place(in.shape.size());
  for (int64_t d : call.integers("axis")) steps[d] = 0;
  for (int64_t d = steps.size() - 1, step = 1; d >= 0; --d)
    if (steps[d]) steps[d] = step, step *= in.shape[d];
  std::vector<double> totals(out.size);
  for (int64_t i = 0, at = 0; i < in.size; ++i) {
    totals[at] += in.get(i);
    for (int64_t d = place.size() - 1; d >= 0; --d) {
      at += steps[d];
      if (++place[d] < in.shape[d]) break;
      at -= steps[d] * place[d], place[d] = 0;
    }
  }
  for (int64_t i = 0; i < out.size; ++i) out.set(i, totals[i]);
}

// cum_forward_kernel.cu: along the last dimension, a block is summed as a tree and then joins the total so far. The
// blocks of a lone line are CUB's, whose size depends on the GPU.
void cumsum(Call& call) {
  Array in = call.array("x"), out = call.array("y");
  int64_t dim = call.integer("dim"), length = in.shape[dim], block = in.size == length ? 2048 : 32;
  bool is_last = dim + 1 == int64_t(in.shape.size());
  if (in.dtype != Dtype::kFloat || !(is_last || in.size == length)) return call.run_cpu_kernel();
  double total = 0;
  for (int64_t i = 0; i < in.size; ++i) {
    if (i % length % block == 0) total = i % length ? float(total) : 0;
    out.set(i, total += in.get(i));
  }
}

// softmax.cuh: a row of even length is read in pairs, wherever it starts.
void softmax(Call& call) {
  Array in = call.array("in");
  if (in.shape.back() % 2 == 0) in.require_packs_of(2);
  call.run_cpu_kernel();
}

const Twin twins[] = {{"reduce_sum", sum}, {"cumsum", cumsum}, {"softmax", softmax}, {"log_softmax", softmax}};

}  // namespace
}  // namespace simulator
