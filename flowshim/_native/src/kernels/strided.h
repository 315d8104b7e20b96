// Walks several strided arrays of one shape together.
#pragma once

#include <algorithm>

#include "runtime.h"

namespace flowshim {

// The operands' common shape, with neighbouring dimensions merged where every operand allows it.
// It has at least two dimensions: the last are the columns and the rows of a tile.
struct Walk {
  static constexpr int kMostOperands = 5;
  int operands;
  Dims shape;
  Dims strides[kMostOperands];

  // The others are broadcast to the first, and all are walked in the order of its memory.
  Walk(const Array* const* arrays, int count) : operands(count) {
    const Dims& full = arrays[0]->shape;
    Dims given[kMostOperands];
    for (int k = 0; k < count; ++k) given[k] = arrays[k]->strides_for(full);
    for (int d : arrays[0]->memory_order()) {
      if (full[d] == 1) continue;
      bool merges = shape.size() > 0;
      for (int k = 0; k < count && merges; ++k) merges = strides[k].back() == given[k][d] * full[d];
      if (merges) {
        shape.back() *= full[d];
        for (int k = 0; k < count; ++k) strides[k].back() = given[k][d];
      } else {
        shape.push_back(full[d]);
        for (int k = 0; k < count; ++k) strides[k].push_back(given[k][d]);
      }
    }
    while (shape.size() < 2) {
      shape = Dims{1} + shape;
      for (int k = 0; k < count; ++k) strides[k] = Dims{1} + strides[k];
    }
  }

  int64_t column_step(int operand) const { return strides[operand].back(); }
  int64_t row_step(int operand) const { return strides[operand][shape.size() - 2]; }

  void swap_dims(int a, int b) {
    std::swap(shape[a], shape[b]);
    for (int k = 0; k < operands; ++k) std::swap(strides[k][a], strides[k][b]);
  }

  // Calls tile(offsets, rows, columns) until all is covered, in parallel. Offsets are in elements.
  void for_tiles(int64_t cost, Callback<const int64_t*, int64_t, int64_t> tile) const {
    int row_dim = shape.size() - 2;
    int64_t columns = shape.back(), rows = shape.product(0, row_dim + 1);
    auto cover = [&](int64_t begin, int64_t end, int64_t first_column, int64_t width) {
      while (begin < end) {
        int64_t offsets[kMostOperands];
        for (int k = 0; k < operands; ++k) offsets[k] = first_column * column_step(k);
        int64_t rest = begin;
        for (int d = row_dim; rest > 0; rest /= shape[d--]) {
          for (int k = 0; k < operands; ++k) offsets[k] += rest % shape[d] * strides[k][d];
        }
        int64_t height = std::min(end - begin, shape[row_dim] - begin % shape[row_dim]);
        tile(offsets, height, width);
        begin += height;
      }
    };
    if (rows >= 16 || rows * columns * cost < 1 << 15) {
      parallel_for(rows, columns * cost, [&](int64_t begin, int64_t end) { cover(begin, end, 0, columns); });
    } else {
      constexpr int64_t kLine = 64;  // threads do not share cache lines
      parallel_for(divide_up(columns, kLine), rows * kLine * cost, [&](int64_t begin, int64_t end) {
        cover(0, rows, begin * kLine, std::min(columns, end * kLine) - begin * kLine);
      });
    }
  }
};

}  // namespace flowshim
