// OneFlow's descriptions of data, as the kernels' own.
#pragma once

#include "../kernels/array.h"
#include "oneflow/core/common/data_type.pb.h"

namespace flowshim {

namespace of = oneflow;

// In the order of DType.
constexpr of::DataType kOneFlowTypes[] = {of::kFloat, of::kDouble, of::kFloat16, of::kBFloat16, of::kInt64,
                                          of::kInt32, of::kInt8,   of::kUInt8,   of::kBool};

inline DType dtype_of(of::DataType type) {
  int index = 0;
  while (index < static_cast<int>(DType::kOther) && kOneFlowTypes[index] != type) ++index;
  return static_cast<DType>(index);
}

template <class Sequence>
Dims dims_of(const Sequence& values) {
  Dims dims;
  for (int64_t value : values) dims.push_back(value);
  return dims;
}

}  // namespace flowshim
