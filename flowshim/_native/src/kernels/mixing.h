// Linear maps along one dimension, with few terms for each result. Averaging and resizing are made of them.
#pragma once

#include <vector>

#include "runtime.h"

namespace flowshim::kernels {

struct Mixture {
  struct Term {
    int64_t place;
    double weight;
  };
  int64_t length;  // of the input
  std::vector<Term> terms;
  std::vector<int64_t> ends;  // of each result's terms

  void end_result() { ends.push_back(terms.size()); }
  Mixture transposed() const;
};

// `in` is contiguous float32 or float64, and so is `out`.
void mix(void* out, const Array& in, int dim, const Mixture& mixture);

}  // namespace flowshim::kernels
