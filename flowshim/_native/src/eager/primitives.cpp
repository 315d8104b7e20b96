// The primitives of flowshim/_core, on which the ops that have no kernel of their own are built.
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

Object constant(Call& call) {
  Tensor like = call.tensor(1);
  Dims shape = call.sizes(2);
  DType dtype = call.dtype(3, like.dtype);
  Operand value(call, 0, dtype);
  return call.require(!value.tensor) ? call.result(filled(shape, value, dtype)) : Object();
}

Object counting(Call& call) {
  call.tensor(1);
  Dims shape = call.sizes(0);
  DType dtype = call.dtype(2, DType::kOther);
  if (!call.require(shape.size() == 1)) return {};
  Tensor y = Tensor::empty(shape, DType::kInt64);
  for (int64_t i = 0; i < shape[0]; ++i) y.as<int64_t>()[i] = i;
  return call.result(converted(y, dtype));
}

Object copy(Call& call) {
  Tensor x = call.tensor(0);
  return call.declined() ? Object() : call.result(clone(x));
}

Object duplicate(Call& call) {
  GradMode outside(false);
  return copy(call);
}

const Entries entries{
    {"bare", "tensor", bare},
    {"constant", "value like shape dtype", constant},
    {"counting", "count like dtype", counting},
    {"copy", "tensor", copy},
    {"duplicate", "tensor", duplicate},
};

}  // namespace
}  // namespace flowshim
