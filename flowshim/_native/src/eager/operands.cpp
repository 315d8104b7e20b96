#include "operands.h"

#include <cfloat>
#include <cmath>

#include "core.h"

namespace flowshim {
namespace {

int category(DType dtype) { return is_float(dtype) ? 2 : dtype != DType::kBool; }

bool holds(DType dtype, int64_t value) {
  switch (dtype) {
    case DType::kInt32:
      return value == int32_t(value);
    case DType::kInt8:
      return value == int8_t(value);
    case DType::kUInt8:
      return value == uint8_t(value);
    case DType::kBool:
      return value == (value & 1);
    default:
      return true;
  }
}

}  // namespace

DType promoted(DType a, DType b) {
  if (a == b || a == DType::kOther || b == DType::kOther) return a == b ? a : DType::kOther;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (item_size(a) != item_size(b)) return item_size(a) > item_size(b) ? a : b;
  return is_float(a) ? DType::kFloat32 : DType::kOther;
}

DType result_type(const Array& a, const Array& b) {
  if ((a.ndim() == 0) == (b.ndim() == 0)) return promoted(a.dtype, b.dtype);
  const Array &kept = a.ndim() ? a : b, &lower = a.ndim() ? b : a;
  return category(lower.dtype) > category(kept.dtype) ? lower.dtype : kept.dtype;
}

Operand::Operand(Call& call, PyObject* object) {
  if (object && PyFloat_Check(object)) {
    number_ = PyFloat_AS_DOUBLE(object), tensor.dtype = DType::kFloat64;
  } else if (object && PyBool_Check(object)) {
    number_ = int64_t{object == Py_True}, tensor.dtype = DType::kBool;
  } else if (object && PyLong_CheckExact(object)) {
    number_ = call.integer_from(object), tensor.dtype = DType::kInt64;
  } else {
    tensor = call.tensor_from(object);
  }
}

bool Operand::fits(DType dtype) const {
  if (dtype == DType::kOther || tensor.dtype == DType::kOther) return false;
  if (!is_float(dtype)) {
    if (!is_whole()) return false;
    if (!tensor) return holds(dtype, number_.whole);
    if (tensor.ndim() > 0 || tensor.dtype == dtype) return true;
    int64_t value;
    kernels::convert(Array(&value, DType::kInt64, {}), tensor);
    return holds(dtype, value);
  }
  double most = dtype == DType::kFloat64    ? DBL_MAX
                : dtype == DType::kFloat16  ? 65504
                : dtype == DType::kBFloat16 ? 0x1.fep127
                                            : FLT_MAX;
  return tensor || !(std::abs(real()) > most) || std::isinf(real());
}

DType result_type(Span<const Operand*> operands) {
  std::optional<DType> tiers[3];  // numbers, 0-dim tensors, and the others
  for (const Operand* operand : operands) {
    const Tensor& x = operand->tensor;
    auto& tier = tiers[!x ? 0 : x.ndim() ? 2 : 1];
    tier = tier ? promoted(*tier, x.dtype) : x.dtype;
    if (tier == DType::kOther) return DType::kOther;
  }
  int chosen = -1;
  for (int i = 2; i >= 0; --i) {
    if (tiers[i] && (chosen < 0 || category(*tiers[i]) > category(*tiers[chosen]))) chosen = i;
  }
  return chosen == 0 && is_float(*tiers[0]) ? core::default_dtype() : *tiers[chosen];
}

}  // namespace flowshim
