// The options that all factories take.
#pragma once

#include "ops.h"

#define FLOWSHIM_OPTIONS " dtype device requires_grad"

namespace flowshim {

class NewTensor {
  Call& call_;

 public:
  // Reads the options, from argument `first` on. A tensor that is followed gives the device.
  NewTensor(Call& call, int first, DType usual, bool follows_a_tensor = false);
  Object made(const Tensor& y, bool has_exact_layout = true) const;

  const DType dtype;

 private:
  bool requires_grad_;
};

}  // namespace flowshim
