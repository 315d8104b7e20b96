// The primitives of flowshim/_core/primitives.py, on which the ops that have no kernel of their own are built.
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

Object bare(Call& call) {
  Tensor x = call.tensor(0);
  if (call.declined()) return {};
  Object result = call.result(x.detached());
  core::add_alias(result, call.object(0), false);
  return result;
}

Object cast(Call& call) {
  Tensor x = call.tensor(0);
  DType dtype = core::dtype_named(call.object(1));
  if (call.declined()) return {};
  if (dtype == x.dtype) return Object::borrow(call.object(0));
  if (call.is_tracked() || !kernels::can_cast(dtype, x.dtype)) return {};
  Tensor y = Tensor::empty(x.shape, dtype);
  kernels::cast(y.data, dtype, dense(x).data, x.dtype, x.numel());
  return call.result(y);
}

Object constant(Call& call) {
  Tensor like = call.tensor(1);
  Dims shape = call.integers(2);
  Operand value(call, 0, call.has(3) ? core::dtype_named(call.object(3)) : like.dtype);
  int64_t count = 1;
  for (int64_t size : shape) count *= call.require(size > 0 && size <= (1 << 26) / count) ? size : 1;
  if (!call.require(!value.tensor)) return {};
  Tensor y = Tensor::empty(shape, value.dtype);
  kernels::copy(y, value);
  return call.result(y);
}

const Entries entries{
    {"bare", "tensor", bare},
    {"cast", "tensor dtype", cast},
    {"constant", "value like shape dtype", constant},
};

}  // namespace
}  // namespace flowshim
