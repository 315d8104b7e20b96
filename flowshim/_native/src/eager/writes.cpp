// In-place ops outside autograd, where the bytes are simply overwritten.
#include "core.h"
#include "ops.h"

namespace flowshim {

bool is_spread_out(const Array& a) {
  if (a.is_contiguous()) return true;
  std::pair<int64_t, int64_t> dims[kMaxDims];
  for (int d = 0; d < a.ndim(); ++d) dims[d] = {a.strides[d], a.shape[d]};
  std::sort(dims, dims + a.ndim());
  int64_t reach = 1;
  for (int d = 0; d < a.ndim(); ++d) {
    auto [step, size] = dims[d];
    if (size > 1 && step < reach) return false;
    reach += step * (size - 1);
  }
  return true;
}

bool can_write(Call& call, const Tensor& target) {
  return !call.declined() && !call.is_tracked() && is_spread_out(target) && core::prepare_overwrite(call.object(0));
}

bool fits(const Tensor& source, const Array& target, const void* targets_storage) {
  if (!source) return true;
  Dims shape;
  if (!broadcast_shapes(target.shape, source.shape, &shape) || shape != target.shape) return false;
  if (source.storage() != targets_storage) return true;
  auto end_of = [](const Array& a) {
    int64_t last = 0;
    for (int d = 0; d < a.ndim(); ++d) last += (a.shape[d] - 1) * a.strides[d];
    return a.as<char>() + (last + 1) * item_size(a.dtype);
  };
  return end_of(source) <= target.data || end_of(target) <= source.data ||
         (source.data == target.data && source.dtype == target.dtype && source.shape == target.shape &&
          source.strides == target.strides);
}

Object written_directly(Call& call, const kernels::Formula& formula, DType dtype, Span<const Tensor*> operands,
                        Span<kernels::Input> inputs) {
  if (!call.writes() || call.is_tracked()) return {};
  Tensor target = Tensor::from_python(call.object(0));
  bool has_its_kind = is_float(target.dtype) ? is_float(dtype) : target.dtype == dtype;
  if (formula.gives_truth ? target.dtype != DType::kBool : !has_its_kind) return {};
  for (const Tensor* operand : operands) {
    if (!fits(*operand, target, target.storage())) return {};
  }
  if (!can_write(call, target)) return {};
  kernels::apply(formula, dtype, target, inputs.begin(), inputs.size());
  return call.written(0);
}

namespace {

template <bool kFromNumber>
Object overwrite(Call& call) {
  Tensor x = call.tensor(0);
  Operand source(call, 1);
  if (call.declined() || (source.tensor ? kFromNumber && source.tensor.ndim() > 0 : !source.fits(x.dtype))) return {};
  if (!fits(source.tensor, x, x.storage()) || !can_write(call, x)) return {};
  kernels::fill(x, source);
  return call.written(0);
}

Object zero(Call& call) {
  Tensor x = call.tensor(0);
  if (!can_write(call, x)) return {};
  kernels::fill(x, 0);
  return call.written(0);
}

const Entries entries{
    {"copy_", "self src non_blocking", overwrite<false>},
    {"fill_", "input value", overwrite<true>},
    {"zero_", "input", zero},
};

}  // namespace
}  // namespace flowshim
