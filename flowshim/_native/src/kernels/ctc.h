// Connectionist temporal classification, in float and double.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

// The states of a sample are its labels, with a blank before, between and after them. All is contiguous.
struct Alignment {
  Array scores;  // [steps, batch, classes]
  Array states;  // [batch, most states], of int64
  const int64_t *durations, *lengths;
};

// `paths` is [batch, steps, most states]: the log-probability of all paths that end there.
void ctc(void* losses, void* paths, const Alignment& alignment);
// PyTorch takes the scores for the result of log_softmax, so its gradient has their exponentials added.
void ctc_backward(void* dscores, const void* dlosses, const void* losses, const void* paths, const Alignment& alignment,
                  bool skips_infinite);

}  // namespace flowshim::kernels
