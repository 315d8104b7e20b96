// Arguments that are tensors or numbers, and the dtype in which they meet. dtypes.py has the whole rules.
#pragma once

#include "call.h"

namespace flowshim {

DType promoted(DType a, DType b);  // kOther if OneFlow lacks it
DType result_type(const Array& a, const Array& b);

class Operand {
 public:
  Operand() {}
  Operand(Call& call, PyObject* object);
  Operand(Call& call, int i) : Operand(call, call.object(i)) {}
  // One that is to be a value of this dtype.
  Operand(Call& call, int i, DType dtype) : Operand(call, i) { call.require(fits(dtype)); }

  operator kernels::Input() const { return tensor ? kernels::Input(tensor) : number_; }
  double real() const { return number_.dtype == DType::kInt64 ? number_.whole : number_.real; }  // of a number
  bool is_whole() const { return !is_float(tensor.dtype); }
  // False for a number or a 0-dim integer that the dtype does not hold, and for floats where it is not floating.
  bool fits(DType dtype) const;

  Tensor tensor;  // absent for a number, but with its shape and a dtype of its kind

 private:
  kernels::Input number_{0};
};

DType result_type(Span<const Operand*> operands);

}  // namespace flowshim
