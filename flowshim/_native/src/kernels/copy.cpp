// Strided copies, transposes and casts.
#include "kernels.h"
#include "lines.h"
#include "strided.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// out[r, c] = in[c, r] for a block of at most kLanes by kLanes.
FLOWSHIM_INLINE void transpose_block(float* out, int64_t out_step, const float* in, int64_t in_step, int rows,
                                     int columns) {
  Vec block[kLanes], next[kLanes];
#pragma GCC unroll 16
  for (int c = 0; c < kLanes; ++c) block[c] = c < columns ? load(in + c * in_step, rows) : Vec{};
  Ints low = (lane_numbers() >> 1) + (lane_numbers() & 1) * kLanes, high = low + kLanes / 2;
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = __builtin_shuffle(block[i], block[i + kLanes / 2], low);
      next[2 * i + 1] = __builtin_shuffle(block[i], block[i + kLanes / 2], high);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) block[i] = next[i];
  }
#pragma GCC unroll 16
  for (int r = 0; r < kLanes; ++r) {
    if (r < rows) store(out + r * out_step, block[r], columns);
  }
}

void transpose(float* out, int64_t out_step, const float* in, int64_t in_step, int64_t rows, int64_t columns) {
  constexpr int64_t kPanel = 256;
  for (int64_t panel = 0; panel < columns; panel += kPanel) {
    for (int64_t r = 0; r < rows; r += kLanes) {
      for (int64_t c = panel; c < std::min(columns, panel + kPanel); c += kLanes) {
        float* to = out + r * out_step + c;
        const float* from = in + c * in_step + r;
        if (r + kLanes <= rows && c + kLanes <= columns) {
          transpose_block(to, out_step, from, in_step, kLanes, kLanes);
        } else {
          transpose_block(to, out_step, from, in_step, std::min<int64_t>(kLanes, rows - r),
                          std::min<int64_t>(kLanes, columns - c));
        }
      }
    }
  }
}

template <class T>
void copy_as(T* out, const T* in, Walk& walk) {
  int row_dim = walk.shape.size() - 2;
  int64_t out_step = walk.column_step(0), in_step = walk.column_step(1);
  for (int d = 0; d < row_dim && in_step > 1; ++d) {
    if (walk.strides[1][d] == 1) walk.swap_dims(d, row_dim);  // so that a tile is dense on both sides
  }
  int64_t out_row = walk.row_step(0), in_row = walk.row_step(1);
  walk.for_tiles(1, [=](const int64_t* offsets, int64_t rows, int64_t columns) {
    T* to = out + offsets[0];
    const T* from = in + offsets[1];
    if constexpr (std::is_same_v<T, float>) {
      if (out_step == 1 && in_row == 1 && in_step > 1 && rows > 2) {
        return transpose(to, out_row, from, in_step, rows, columns);
      }
    }
    for (int64_t r = 0; r < rows; ++r, to += out_row, from += in_row) {
      if (out_step == 1 && in_step == 1) {
        std::memmove(to, from, columns * sizeof(T));
      } else if (out_step == 1 && in_step == 0) {
        T value = *from;
#pragma omp simd
        for (int64_t c = 0; c < columns; ++c) to[c] = value;
      } else {
        for (int64_t c = 0; c < columns; ++c) to[c * out_step] = from[c * in_step];
      }
    }
  });
}

template <class To, class From>
void convert(void* out, const void* in, int64_t count) {
  auto* to = static_cast<To*>(out);
  auto* from = static_cast<const From*>(in);
  if constexpr (std::is_same_v<To, Half> || std::is_same_v<From, Half>) {
    for_spots(count, 1, [=](Spot at) INLINED { at.set(to, at(from)); });
  } else {
    parallel_for(count, 1, [=](int64_t begin, int64_t end) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) to[i] = static_cast<To>(from[i]);
    });
  }
}

using Converter = void (*)(void*, const void*, int64_t);

Converter converter(DType to, DType from) {
  if (to == DType::kFloat32) {
    if (from == DType::kFloat16) return convert<float, Half>;
    if (from == DType::kFloat64) return convert<float, double>;
    if (from == DType::kInt64) return convert<float, int64_t>;
    if (from == DType::kBool || from == DType::kUInt8) return convert<float, uint8_t>;
  }
  if (from == DType::kFloat32 && to == DType::kFloat16) return convert<Half, float>;
  if (from == DType::kFloat32 && to == DType::kFloat64) return convert<double, float>;
  if (from == DType::kBool && to == DType::kInt64) return convert<int64_t, uint8_t>;
  if (from == DType::kInt32 && to == DType::kInt64) return convert<int64_t, int32_t>;
  if (from == DType::kInt64 && to == DType::kInt32) return convert<int32_t, int64_t>;
  return nullptr;
}

}  // namespace

void copy(const Array& out, const Array& in) {
  if (out.numel() == 0) return;
  const Array* operands[] = {&out, &in};
  Walk walk(operands, 2);
  switch (item_size(out.dtype)) {
    case 1: return copy_as(out.as<uint8_t>(), in.as<uint8_t>(), walk);
    case 2: return copy_as(out.as<uint16_t>(), in.as<uint16_t>(), walk);
    case 4: return copy_as(out.floats(), in.floats(), walk);
    case 8: return copy_as(out.as<uint64_t>(), in.as<uint64_t>(), walk);
  }
}

void zero(void* out, int64_t bytes) {
  constexpr int64_t kLine = 64;
  parallel_for(divide_up(bytes, kLine), kLine / 8, [=](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(out) + begin * kLine, 0, std::min(bytes, end * kLine) - begin * kLine);
  });
}

bool can_cast(DType to, DType from) { return converter(to, from) != nullptr; }

void cast(void* out, DType to, const void* in, DType from, int64_t count) { converter(to, from)(out, in, count); }

}  // namespace flowshim::kernels
