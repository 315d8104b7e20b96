// PyTorch's CPU random numbers. They are one sequence, so these run on one thread.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

// The Mersenne Twister's state, as NumPy keeps it.
struct Twister {
  static constexpr int kWords = 624;
  uint32_t key[kWords];
  int position;
};

void uniform(float* out, int64_t count, Twister& twister);
void uniform(double* out, int64_t count, Twister& twister);
template <class T>
void normal(T* out, int64_t count, Twister& twister);  // at least 16 floats or doubles
void below(int64_t* out, int64_t count, uint64_t span, Twister& twister);
void bernoulli(uint8_t* out, int64_t count, double probability, Twister& twister);
void skip_bernoulli(int64_t count, Twister& twister);
void permutation(int64_t* out, int64_t count, Twister& twister);

}  // namespace flowshim::kernels
