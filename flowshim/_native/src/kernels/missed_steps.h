// The kernels of flowshim/_ops/missed_steps.py, which explains their arguments.
#pragma once

#include <cstdint>

namespace flowshim::kernels {

struct TableRows {
  float *weight, *mean, *second, *third;  // null where there is no such state
  int64_t count, width;
};

constexpr int kSkipFactors = 6, kStepFields = 7;

// `drift` may be null. It has a scale and `terms` numbers for each row.
void skip_steps(const TableRows& rows, const float* factors, const float* drift, int terms);

// `order` is 1 or 2.
void replay_steps(const TableRows& rows, const float* steps, const int64_t* first, const int64_t* counts, int order);

}  // namespace flowshim::kernels
