// Reductions over lists of tensors. The CPU's kernels add in sequence, which loses far more than the GPU's tree does.
#include <cfloat>

#include "../twin.h"

namespace simulator {
namespace {

// The whole list is read in the dtype of its first tensor.
template <class Combine>
void reduce(Call& call, double result, Combine combine) {
  for (int tensor = 0; tensor < call.list_size("x"); ++tensor) {
    Array x = call.array("x", tensor);
    ABORT_UNLESS(x.dtype == call.array("x").dtype);
    for (int64_t i = 0; i < x.size; ++i) result = combine(result, std::abs(x.get(i)));
  }
  call.array("y").set(0, result);
}

void sum_of_powers(Call& call) {
  double p = call.real("p");
  reduce(call, 0, [&](double sum, double x) { return sum + (p == 0 ? x != 0 : p == 2 ? x * x : std::pow(x, p)); });
}

// These compare with > and <, so whether a NaN survives depends on where it lies. Here it never does.
void largest(Call& call) { reduce(call, 0, ::fmax); }
void smallest(Call& call) { reduce(call, call.array("y").dtype == Dtype::kDouble ? DBL_MAX : FLT_MAX, ::fmin); }

void count_not_finite(Call& call) {
  reduce(call, 0, [](double found, double x) { return found + !std::isfinite(x); });
}

const Twin twins[] = {
    {"multi_reduce_sum_pow_abs", sum_of_powers}, {"multi_reduce_max_abs", largest},
    {"local_multi_reduce_max_abs", largest},     {"multi_reduce_min_abs", smallest},
    {"local_multi_reduce_min_abs", smallest},    {"multi_count_not_finite", count_not_finite},
};

}  // namespace
}  // namespace simulator
