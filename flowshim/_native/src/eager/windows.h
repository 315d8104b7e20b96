// Windows on a tensor, and their gradients.
#pragma once

#include "ops.h"

namespace flowshim {

// A window, as it lies in a contiguous array of the whole's shape.
struct Part {
  Dims whole;
  int64_t offset;
  Dims shape, strides;

  Array of(const Array& contiguous) const {
    return Array(contiguous.data, contiguous.dtype, shape, strides).moved(offset);
  }
};

template <class F>
Part part_of(const Dims& whole, const F& cut) {
  Array window = cut(Array(nullptr, DType::kUInt8, whole));
  return {whole, reinterpret_cast<intptr_t>(window.data), window.shape, window.strides};
}

Array diagonal_of(Array a, int64_t offset, int first, int second);
void add_into(const Array& window, const Array& values);  // whose elements may overlap
Tensor take_out(const Tensor& whole, const Part& part);   // it may share the whole's memory
Tensor put_back(const Tensor& values, const Part& part);  // into zeros

}  // namespace flowshim
