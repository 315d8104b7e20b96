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

// softmax.cuh: a row of even length is read in pairs, wherever it starts.
void softmax(Call& call) {
  Array in = call.array("in");
  if (in.shape.back() % 2 == 0) in.require_packs_of(2);
  call.run_cpu_kernel();
}

const Twin twins[] = {{"reduce_sum", sum}, {"softmax", softmax}, {"log_softmax", softmax}};

}  // namespace
}  // namespace simulator
