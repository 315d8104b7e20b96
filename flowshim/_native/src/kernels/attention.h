// Scaled dot-product attention, a tile of scores at a time, so that its memory is linear in the lengths.
#pragma once

#include <vector>

#include "random.h"

namespace flowshim::kernels {

// The arrays are [batch, heads, length, width], of any floating dtype. The heads of the keys divide the queries'.
struct Attention {
  Array query, key, value;
  Array mask;  // [batch, heads, queries, keys], of bool or floats. Its data may be null
  bool is_causal;
  double scale, dropout;
  const Twister* draws;  // from plan_dropout(), if there is dropout
};

// Where in the generator's sequence each block of queries draws its mask. The generator moves past them all.
std::vector<Twister> plan_dropout(const Attention& attention, Twister& twister);

// The results are in the dtype that is computed in, and their last stride is 1. `totals` has two values for each query.
void attend(const Array& y, void* totals, const Attention& attention);
// The three gradients are contiguous. One that is not wanted has no data.
void attend_backward(const Array& dquery, const Array& dkey, const Array& dvalue, const Array& dy, const Array& y,
                     const void* totals, const Attention& attention);

}  // namespace flowshim::kernels
