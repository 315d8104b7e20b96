// Finds the value of one rank.
#pragma once

#include <cstdint>
#include <utility>

namespace flowshim::kernels {

// Hoare's selection around a median of three. It leaves other ties at `rank` than std::nth_element does.
template <class T, class Before>
void quickselect(T* items, int64_t length, int64_t rank, Before before) {
  auto order = [&](int64_t i, int64_t j) {
    if (before(items[j], items[i])) std::swap(items[i], items[j]);
  };
  int64_t left = 0, right = length - 1;
  while (right > left + 1) {
    int64_t low = left + 1, high = right;
    std::swap(items[(left + right) / 2], items[low]);
    order(low, right), order(left, right), order(low, left);
    for (const T pivot = items[left];;) {
      while (before(items[++low], pivot)) continue;
      while (before(pivot, items[--high])) continue;
      if (high < low) break;
      std::swap(items[low], items[high]);
    }
    std::swap(items[left], items[high]);
    if (high <= rank) left = low;
    if (high >= rank) right = high - 1;
  }
  if (right == left + 1) order(left, right);
}

}  // namespace flowshim::kernels
