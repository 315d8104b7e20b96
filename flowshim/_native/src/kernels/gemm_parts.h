// What the two ways to multiply share.
#pragma once

#include <optional>

#include "gemm.h"
#include "simd.h"

namespace flowshim::kernels {

// A part of a factor, as T. One of its steps is 1.
template <class T>
struct Block {
  const T* data;
  int64_t row_step, column_step;

  Block transposed() const { return {data, column_step, row_step}; }
};

// `room` is filled only if the part cannot be read as it lies.
template <class T>
Block<T> block_of(const Matrix& matrix, Range rows, Range columns, std::optional<Scratch<T>>& room);

// Adds the part of the sum that `depths` covers to a part of the result. The first part applies beta and the biases.
template <class T>
void multiply_by_vectors(const Product& product, Range rows, Range columns, Range depths);
void multiply_by_tiles(const Product& product, Range rows, Range columns);

// Puts finished sums into the result.
template <class T>
class Finish {
 public:
  // The last part of the sums goes to `brain_out`, if there is one.
  Finish(const Product& product, bool is_first, bool is_last)
      : out_(static_cast<T*>(product.out)),
        brain_out_(is_last ? static_cast<simd::Brain*>(product.brain_out) : nullptr),
        step_(product.out_step),
        alpha_(product.alpha),
        beta_(is_first ? product.beta : 1),
        column_bias_(is_first ? static_cast<const T*>(product.column_bias) : nullptr),
        row_bias_(is_first ? static_cast<const T*>(product.row_bias) : nullptr) {}

  FLOWSHIM_INLINE void prefetch(int64_t row, int64_t column) const {
    __builtin_prefetch(brain_out_ ? static_cast<void*>(brain_out_ + row * step_ + column) : out_ + row * step_ + column,
                       1);
  }

  // `sums` has `kWidth` items in a row, and is padded to whole vectors.
  template <int kWidth>
  FLOWSHIM_INLINE void put(const T* sums, Range rows, Range columns) const {
    simd::for_vectors<T>(columns.count, [&, *this](int64_t j, int lanes) INLINED {
      T* to = out_ + rows.first * step_ + columns.first + j;
      auto bias = column_bias_ ? simd::load(column_bias_ + columns.first + j, lanes) : simd::VecOf<T>{};
      for (int64_t i = 0; i < rows.count; ++i, to += step_) {
        auto value = alpha_ * simd::load(sums + i * kWidth + j) + bias;
        if (row_bias_) value += row_bias_[rows.first + i];
        if (beta_ != 0) value += beta_ * simd::load(to, lanes);
        if constexpr (std::is_same_v<T, float>) {
          if (brain_out_) {
            simd::store(brain_out_ + (to - out_), value, lanes);
            continue;
          }
        }
        simd::store(to, value, lanes);
      }
    });
  }

 private:
  T* out_;
  simd::Brain* brain_out_;
  int64_t step_;
  T alpha_, beta_;
  const T *column_bias_, *row_bias_;
};

}  // namespace flowshim::kernels
