// Strided copies and transposes.
#include "kernels.h"
#include "lines.h"
#include "strided.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// out[r, c] = in[c, r] for a block of at most a vector's length each way.
template <class T>
FLOWSHIM_INLINE void transpose_block(T* out, int64_t out_step, const T* in, int64_t in_step, int rows, int columns) {
  VecOf<T> block[kLanesOf<T>];
#pragma GCC unroll 16
  for (int c = 0; c < kLanesOf<T>; ++c) block[c] = c < columns ? load(in + c * in_step, rows) : VecOf<T>{};
  transpose(block);
#pragma GCC unroll 16
  for (int r = 0; r < kLanesOf<T>; ++r) {
    if (r < rows) store(out + r * out_step, block[r], columns);
  }
}

template <class T>
void transpose(T* out, int64_t out_step, const T* in, int64_t in_step, int64_t rows, int64_t columns) {
  constexpr int64_t kPanel = 256, kSide = kLanesOf<T>;
  for (int64_t panel = 0; panel < columns; panel += kPanel) {
    for (int64_t r = 0; r < rows; r += kSide) {
      for (int64_t c = panel; c < std::min(columns, panel + kPanel); c += kSide) {
        T* to = out + r * out_step + c;
        const T* from = in + c * in_step + r;
        if (r + kSide <= rows && c + kSide <= columns) {
          transpose_block(to, out_step, from, in_step, kSide, kSide);
        } else {
          transpose_block(to, out_step, from, in_step, std::min(kSide, rows - r), std::min(kSide, columns - c));
        }
      }
    }
  }
}

template <class T>
FLOWSHIM_INLINE void copy_row(T* to, const T* from, int64_t count) {
  if constexpr (sizeof(T) >= 4) {
    // For a short row, a call of memmove costs more than the copy.
    if (count <= 8 * kLanesOf<T>) {
      return for_vectors<T>(count, [=](int64_t i, int lanes) INLINED { store(to + i, load(from + i, lanes), lanes); });
    }
  }
  std::memmove(to, from, count * sizeof(T));
}

template <class T>
void copy_as(T* out, const T* in, Walk& walk) {
  int row_dim = walk.shape.size() - 2;
  int64_t out_step = walk.column_step(0), in_step = walk.column_step(1);
  for (int d = 0; d < row_dim && in_step > 1; ++d) {
    if (walk.strides[1][d] == 1) walk.swap_dims(d, row_dim);  // so that a tile is dense on both sides
  }
  if (walk.shape.back() <= 3 && walk.shape[row_dim] > 3) {  // the longer way round takes fewer turns
    walk.swap_dims(row_dim, row_dim + 1), out_step = walk.column_step(0), in_step = walk.column_step(1);
  }
  int64_t out_row = walk.row_step(0), in_row = walk.row_step(1);
  walk.for_tiles(1, [=](const int64_t* offsets, int64_t rows, int64_t columns) {
    T* to = out + offsets[0];
    const T* from = in + offsets[1];
    if constexpr (sizeof(T) >= 4) {
      if (out_step == 1 && in_row == 1 && in_step > 1 && rows > 2) {
        return transpose(to, out_row, from, in_step, rows, columns);
      }
    }
    for (int64_t r = 0; r < rows; ++r, to += out_row, from += in_row) {
      if (out_step == 1 && in_step == 1) {
        copy_row(to, from, columns);
      } else if (out_step == 1 && in_step == 0) {
        T value = *from;
#pragma omp simd
        for (int64_t c = 0; c < columns; ++c) to[c] = value;
      } else if (out_step == 1 && in_step == 2) {
#pragma omp simd
        for (int64_t c = 0; c < columns; ++c) to[c] = from[2 * c];
      } else if (out_step == 1 && in_step == -1) {
#pragma omp simd
        for (int64_t c = 0; c < columns; ++c) to[c] = from[-c];
      } else {
        for (int64_t c = 0; c < columns; ++c) to[c * out_step] = from[c * in_step];
      }
    }
  });
}

}  // namespace

void copy(const Array& out, const Array& in) {
  int64_t count = out.numel();
  if (count == 0) return;
  if (count <= 4096 && in.numel() == count && out.is_contiguous() && in.is_contiguous()) {
    return void(std::memmove(out.data, in.data, count * item_size(out.dtype)));
  }
  const Array* operands[] = {&out, &in};
  Walk walk(operands, 2);
  switch (item_size(out.dtype)) {
    case 1:
      return copy_as(out.as<uint8_t>(), in.as<uint8_t>(), walk);
    case 2:
      return copy_as(out.as<uint16_t>(), in.as<uint16_t>(), walk);
    case 4:
      return copy_as(out.floats(), in.floats(), walk);
    case 8:
      return copy_as(out.as<int64_t>(), in.as<int64_t>(), walk);
  }
}

void zero(void* out, int64_t bytes) {
  constexpr int64_t kLine = 64;
  parallel_for(divide_up(bytes, kLine), kLine / 8, [=](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(out) + begin * kLine, 0, std::min(bytes, end * kLine) - begin * kLine);
  });
}

}  // namespace flowshim::kernels
