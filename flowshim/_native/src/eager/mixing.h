// Ops that mix an image's pixels along each of its last dimensions in turn.
#pragma once

#include "../kernels/mixing.h"
#include "ops.h"

namespace flowshim {

// The result of the call, whose first argument is `x`. There is a mixture for each of its last dimensions.
// A channels-last input gives such a result if the op `keeps_format`.
Object mixed_result(Call& call, const char* name, Keeps keeps, const Tensor& x, List<kernels::Mixture> mixtures,
                    bool keeps_format);

// Of adaptive pooling. `sizes` are those of the last dimensions of the result.
List<kernels::Mixture> averages_in_bins(const Dims& shape, const Dims& sizes);

}  // namespace flowshim
