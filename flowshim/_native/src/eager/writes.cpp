// In-place ops outside autograd, where the bytes are simply overwritten.
#include <cmath>

#include "core.h"
#include "ops.h"

namespace flowshim {

using kernels::Binary;

bool can_write(Call& call, const Tensor& target) {
  if (call.declined() || call.is_tracked()) return false;
  for (int d = 0; d < target.ndim(); ++d) {
    if (target.strides[d] == 0 && target.shape[d] > 1) return false;
  }
  return core::prepare_overwrite(call.object(0));
}

bool fits(const Array& source, const Array& target, bool same_storage) {
  Dims shape;
  if (!broadcast_shapes(target.shape, source.shape, &shape) || shape != target.shape) return false;
  return !same_storage ||
         (source.data == target.data && source.shape == target.shape && source.strides == target.strides);
}

Object unary_in_place(Call& call, kernels::Unary op) {
  Tensor x = call.floats(0);
  if (!can_write(call, x)) return {};
  kernels::unary(op, x, x);
  return call.written(0);
}

namespace {

struct Source : Operand {
  Source(Call& call, int i, const Tensor& target) : Operand(call, i, target.dtype) {
    if (!call.declined()) call.require(fits(*this, target, tensor && tensor.storage() == target.storage()));
  }
};

template <Binary op>
Object update(Call& call) {
  Tensor x = call.tensor(0);
  Source other(call, 1, x);
  float alpha = !call.object(2) ? 1 : x.dtype == DType::kFloat32 ? call.real(2) : call.integer(2);
  if (!kernels::can_binary(op, x.dtype) || (alpha != 1 && x.dtype != DType::kFloat32) || !can_write(call, x)) return {};
  if (alpha == 1) {
    kernels::binary(op, x, x, other);
  } else {
    kernels::add_scaled(x, x, other, op == Binary::kAdd ? alpha : -alpha);
  }
  return call.written(0);
}

template <Binary op>
Object add_combined(Call& call) {
  Tensor x = call.floats(0);
  Source first(call, 1, x), second(call, 2, x);
  float value = call.real(3);
  if (!first.tensor || !second.tensor || !can_write(call, x)) return {};
  ScratchArray term(DType::kFloat32, x.shape);
  kernels::binary(Binary::kMultiply, term, first, number(value));
  kernels::binary(op, term, term, second);
  kernels::binary(Binary::kAdd, x, x, term);
  return call.written(0);
}

Object lerp(Call& call) {
  Tensor x = call.floats(0);
  Source end(call, 1, x);
  float weight = call.real(2);
  if (!end.tensor || !can_write(call, x)) return {};
  kernels::lerp(x, x, end, weight);
  return call.written(0);
}

Object clamp_in_place(Call& call) {
  Tensor x = call.floats(0);
  float low = call.has(1) ? call.real(1) : NAN, high = call.has(2) ? call.real(2) : NAN;
  if (!(call.has(1) || call.has(2)) || !can_write(call, x)) return {};
  kernels::clamp(x, x, low, high);
  return call.written(0);
}

template <bool kFromNumber>
Object overwrite(Call& call) {
  Tensor x = call.tensor(0);
  Source source(call, 1, x);
  if ((kFromNumber && source.tensor) || !can_write(call, x)) return {};
  kernels::copy(x, source);
  return call.written(0);
}

Object zero(Call& call) {
  Tensor x = call.tensor(0);
  if (!can_write(call, x)) return {};
  int64_t zero = 0;
  kernels::copy(x, Array(&zero, x.dtype, {}));
  return call.written(0);
}

Object relu_in_place(Call& call) { return unary_in_place(call, kernels::Unary::kRelu); }

const Entries entries{
    {"add_", "input other alpha", update<Binary::kAdd>},
    {"sub_", "input other alpha", update<Binary::kSubtract>},
    {"mul_", "input other", update<Binary::kMultiply>},
    {"div_", "input other", update<Binary::kDivide>},
    {"addcmul_", "input tensor1 tensor2 value", add_combined<Binary::kMultiply>},
    {"addcdiv_", "input tensor1 tensor2 value", add_combined<Binary::kDivide>},
    {"lerp_", "input end weight", lerp},
    {"clamp_", "input min max", clamp_in_place},
    {"relu_", "input", relu_in_place},
    {"copy_", "self src", overwrite<false>},
    {"fill_", "input value", overwrite<true>},
    {"zero_", "input", zero},
};

}  // namespace
}  // namespace flowshim
