// Products on the vector units, and the choice between those and the tiles.
#include <unistd.h>

#include <algorithm>

#include "gemm_parts.h"
#include "kernels.h"
#include "onednn.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

constexpr int kRows = kLanes == 16 ? 12 : 6;  // of a tile in registers, which is two vectors wide
constexpr int64_t kDepth = 256;               // of the sums that are formed in one go
constexpr int64_t kStripStep = kDepth + 16;   // rows a power of two apart would evict each other
constexpr int64_t kStripRows = 48;

template <class T>
constexpr DType kDType = std::is_same_v<T, float> ? DType::kFloat32 : DType::kFloat64;

int64_t cache_bytes() {
  static const int64_t bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

template <class T, int kHeight, int kVectors>
__attribute__((noinline)) void tile(T* sums, const T* a, const T* b, int64_t b_step, int64_t depth) {
  constexpr int kWidth = kLanesOf<T>;
  VecOf<T> totals[kHeight][kVectors] = {};
#pragma GCC unroll 4
  for (const T* end = a + depth; a < end; ++a, b += b_step) {
    VecOf<T> across[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) across[v] = load(b + v * kWidth);
#pragma GCC unroll 12
    for (int i = 0; i < kHeight; ++i) {
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) totals[i][v] += a[i * kStripStep] * across[v];
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < kHeight; ++i) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) store(sums + (2 * i + v) * kWidth, totals[i][v]);
  }
}

// The greatest height with a kernel.
constexpr int tile_height(int64_t rows) {
  return rows >= kRows && rows != kRows + kRows / 3 ? kRows
         : rows >= 8 && kRows > 8                   ? 8
         : rows >= 4                                ? 4
         : rows >= 2                                ? 2
                                                    : 1;
}

template <class T, int kVectors>
auto* tile_kernel(int height) {
  if (height == kRows) return tile<T, kRows, kVectors>;
  if constexpr (kRows > 8) {
    if (height == 8) return tile<T, 8, kVectors>;
  }
  return height == 4 ? tile<T, 4, kVectors> : height == 2 ? tile<T, 2, kVectors> : tile<T, 1, kVectors>;
}

// out[r * out_step + c] = in[r, c]. Rows are filled up with zeros to whole vectors.
template <class T>
void pack(T* out, int64_t out_step, Block<T> in, int64_t rows, int64_t columns) {
  constexpr int kWidth = kLanesOf<T>;
  if (in.column_step == 1) {
    for (int64_t r = 0; r < rows; ++r) {
      for_vectors<T>(columns, [=](int64_t c, int lanes) INLINED {
        store(out + r * out_step + c, load(in.data + r * in.row_step + c, lanes));
      });
    }
    return;
  }
  for (int64_t c = 0; c < columns; c += kWidth) {
    const T* first = in.data + c * in.column_step;
    for_vectors<T>(rows, [=](int64_t r, int lanes) INLINED {
      VecOf<T> square[kWidth];
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) {
        square[i] = c + i < columns ? load(first + i * in.column_step + r, lanes) : VecOf<T>{};
        __builtin_prefetch(first + (i + kWidth) * in.column_step + r, 0, 2);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) {
        if (i < lanes) store(out + (r + i) * out_step + c, square[i]);
      }
    });
  }
}

// For a few rows, whose products with the columns of `b` are dot products of what lies in a line. Nothing is copied.
template <class T, int kHeight>
void dots(T* sums, Block<T> a, Block<T> b, int64_t columns, int64_t depth) {
  constexpr int kWidth = kHeight <= 2 || kLanes == 16 ? 4 : 2;
  for (int64_t j = 0; j < columns; j += kWidth) {
    const T* lines[kWidth];
    for (int w = 0; w < kWidth; ++w) lines[w] = b.data + std::min(j + w, columns - 1) * b.column_step;
    VecOf<T> totals[kHeight][kWidth] = {};
    for_vectors<T>(depth, [&](int64_t d, int lanes) INLINED {
#pragma GCC unroll 4
      for (int w = 0; w < kWidth; ++w) {
        VecOf<T> down = load(lines[w] + d, lanes);
        __builtin_prefetch(lines[w] + d + 2 * kWidth * b.column_step);
#pragma GCC unroll 4
        for (int i = 0; i < kHeight; ++i) totals[i][w] += load(a.data + i * a.row_step + d, lanes) * down;
      }
    });
#pragma GCC unroll 4
    for (int i = 0; i < kHeight; ++i) {
#pragma GCC unroll 4
      for (int w = 0; w < kWidth; ++w) sums[i * 16 + j + w] = total_of(totals[i][w]);
    }
  }
}

template <class T>
void multiply_by_dots(const Product& product, Range rows, Range columns) {
  constexpr int64_t kLongest = 8192, kMost = 16;
  std::optional<Scratch<T>> a_room, b_room, turned;
  for (int64_t d = 0; d < product.k; d += kLongest) {
    Range depths{d, std::min(kLongest, product.k - d)};
    Block<T> a = block_of(product.a, rows, depths, a_room);
    if (a.column_step != 1) {
      int64_t step = round_up(depths.count, kLanesOf<T>);
      pack<T>(turned.emplace(rows.count * step), step, a, rows.count, depths.count);
      a = {turned->get(), step, 1};
    }
    Finish<T> finish(product, d == 0, d + depths.count == product.k);
    for (int64_t j = 0; j < columns.count; j += kMost) {
      Range part{columns.first + j, std::min(kMost, columns.count - j)};
      Block<T> b = block_of(product.b, depths, part, b_room);
      for (int64_t i = 0, height; i < rows.count; i += height) {
        height = std::min<int64_t>(4, rows.count - i);
        auto* kernel = height == 4 ? dots<T, 4> : height == 3 ? dots<T, 3> : height == 2 ? dots<T, 2> : dots<T, 1>;
        T sums[4 * kMost] = {};
        kernel(sums, {a.data + i * a.row_step, a.row_step, 1}, b, part.count, depths.count);
        finish.template put<kMost>(sums, {rows.first + i, height}, part);
      }
    }
  }
}

// How BLAS reads a factor, if it can.
struct Storage {
  char transpose;
  int64_t leading;
};

std::optional<Storage> storage_of(const Matrix& x, int64_t rows, int64_t columns) {
  if (x.write || x.dtype != DType::kFloat32) return std::nullopt;
  if ((x.column_step == 1 || columns == 1) && (x.row_step >= columns || rows == 1)) {
    return Storage{'N', rows == 1 ? columns : x.row_step};
  }
  if ((x.row_step == 1 || rows == 1) && (x.column_step >= rows || columns == 1)) {
    return Storage{'T', columns == 1 ? rows : x.column_step};
  }
  return std::nullopt;
}

// Its generated code is the fastest on the vector units, for float32 that lies in memory.
bool multiply_by_onednn(const Product& product, Range rows, Range columns) {
  auto left = storage_of(product.a, rows.count, product.k), right = storage_of(product.b, product.k, columns.count);
  if (!left || !right || product.brain_out || (product.beta != 0 && (product.column_bias || product.row_bias)))
    return false;
  float* out = static_cast<float*>(product.out) + rows.first * product.out_step + columns.first;
  float beta = product.beta;
  if (product.column_bias || product.row_bias) {
    const float* bias = static_cast<const float*>(product.column_bias ? product.column_bias : product.row_bias);
    copy(
        Array(out, DType::kFloat32, {rows.count, columns.count}, {product.out_step, 1}),
        product.column_bias ? Array(bias + columns.first, {columns.count}) : Array(bias + rows.first, {rows.count, 1}));
    beta = 1;
  }
  onednn::Threads one(0);
  onednn::check(dnnl_sgemm(left->transpose, right->transpose, rows.count, columns.count, product.k, product.alpha,
                           static_cast<const float*>(product.a.from(rows.first, 0).data), left->leading,
                           static_cast<const float*>(product.b.from(0, columns.first).data), right->leading, beta, out,
                           product.out_step));
  return true;
}

bool is_worth_tiles(const Product& product, Range rows, Range columns) {
  if (product.dtype != DType::kFloat32 || rows.count * columns.count * product.k < 1 << 18 || !has_tiles())
    return false;
  // The time over that of the vector units: the products, the splitting of each factor, and the storing of the sums.
  bool is_brain = product.is_brain;
  double filled = 1. * rows.count * columns.count * product.k /
                  (round_up(rows.count, 32) * round_up(columns.count, 32) * round_up(product.k, 32));
  return (is_brain ? 0.1 : 0.45) / filled + (is_brain ? 6. : 14.) * (1. / rows.count + 1. / columns.count) +
             (is_brain ? 8. : 20.) / product.k <
         1;
}

template <class T>
void multiply_part(const Product& product, Range rows, Range columns) {
  bool lies_along = product.b.row_step == 1 && product.b.column_step != 1 && !product.b.write;
  if (rows.count <= 8 && lies_along && product.k >= 32) return multiply_by_dots<T>(product, rows, columns);
  if (is_worth_tiles(product, rows, columns)) return multiply_by_tiles(product, rows, columns);
  if (std::is_same_v<T, float> && multiply_by_onednn(product, rows, columns)) return;
  multiply_by_vectors<T>(product, rows, columns, {0, product.k});
}

}  // namespace

template <class T>
Block<T> block_of(const Matrix& matrix, Range rows, Range columns, std::optional<Scratch<T>>& room) {
  const void* first = matrix.write ? nullptr : matrix.from(rows.first, columns.first).data;
  if (first && matrix.dtype == kDType<T> && (matrix.row_step == 1 || matrix.column_step == 1)) {
    return {static_cast<const T*>(first), matrix.row_step, matrix.column_step};
  }
  bool is_by_column = matrix.row_step == 1 && matrix.column_step != 1;
  int64_t step = round_up(is_by_column ? rows.count : columns.count, 16) | 16;
  T* out = room.emplace(step * (is_by_column ? columns.count : rows.count));
  Block<T> block{out, is_by_column ? 1 : step, is_by_column ? step : 1};
  Dims shape{rows.count, columns.count};
  if (matrix.write) {
    (*matrix.write)(out, step, rows, columns);
  } else {
    convert(Array(out, kDType<T>, shape, {block.row_step, block.column_step}),
            Array(first, matrix.dtype, shape, {matrix.row_step, matrix.column_step}));
  }
  return block;
}

template <class T>
void multiply_by_vectors(const Product& product, Range rows, Range columns, Range depths) {
  constexpr int64_t kWidth = 2 * kLanesOf<T>;
  int64_t deepest = divide_up(depths.count, divide_up(depths.count, kDepth));
  int64_t widest = std::min(cache_bytes() * 3 / 8 / (deepest * sizeof(T)), size_t{2048});
  widest = round_up(divide_up(columns.count, divide_up(columns.count, widest)), kWidth);
  Scratch<T> panels(deepest * widest), strips(std::min(kStripRows, rows.count) * kStripStep);
  std::optional<Scratch<T>> a_room, b_room;
  for (int64_t j = 0; j < columns.count; j += widest) {
    Range wide{columns.first + j, std::min(widest, columns.count - j)};
    for (int64_t d = 0; d < depths.count; d += deepest) {
      Range deep{depths.first + d, std::min(deepest, depths.count - d)};
      Block<T> b = block_of(product.b, deep, wide, b_room);
      // Whole panels that are used about once are read where they lie.
      bool is_used_once = rows.count <= kRows || (rows.count <= 4 * kRows && deep.count * b.row_step <= 16384);
      int64_t unpacked = is_used_once && b.column_step == 1 ? wide.count / kWidth * kWidth : 0;
      for (int64_t r = 0, some = b.column_step == 1 ? 8 : deep.count; r < deep.count; r += some) {
        for (int64_t c = unpacked; c < wide.count; c += kWidth) {
          pack<T>(panels + c * deep.count + r * kWidth, kWidth,
                  {b.data + r * b.row_step + c * b.column_step, b.row_step, b.column_step},
                  std::min(some, deep.count - r), std::min(kWidth, wide.count - c));
        }
      }
      Finish<T> finish(product, deep.first == 0, deep.first + deep.count == product.k);
      for (int64_t i = 0; i < rows.count; i += kStripRows) {
        Range tall{rows.first + i, std::min(kStripRows, rows.count - i)};
        pack<T>(strips, kStripStep, block_of(product.a, tall, deep, a_room), tall.count, deep.count);
        for (int64_t r = 0, height; r < tall.count; r += height) {
          height = tile_height(tall.count - r);
          for (int64_t c = 0; c < wide.count; c += kWidth) {
            Range part{wide.first + c, std::min(kWidth, wide.count - c)};
            for (int64_t row = tall.first + r; row < tall.first + r + height; ++row) {
              finish.prefetch(row, part.first), finish.prefetch(row, part.first + kWidth - 1);
            }
            alignas(64) T sums[kRows * kWidth];
            auto* kernel = part.count > kWidth / 2 ? tile_kernel<T, 2>(height) : tile_kernel<T, 1>(height);
            kernel(sums, strips + r * kStripStep, c < unpacked ? b.data + c : panels + c * deep.count,
                   c < unpacked ? b.row_step : kWidth, deep.count);
            finish.template put<kWidth>(sums, {tall.first + r, height}, part);
          }
        }
      }
    }
  }
}

template Block<float> block_of(const Matrix&, Range, Range, std::optional<Scratch<float>>&);
template void multiply_by_vectors<float>(const Product&, Range, Range, Range);

void gemm(const Product& product) {
  const int64_t m = product.m, n = product.n, k = product.k;
  if (m == 1 && product.out_step < n) {  // the step means nothing then, but oneDNN checks it
    Product plain = product;
    return plain.out_step = n, gemm(plain);
  }
  bool is_in_memory = !product.a.write && !product.b.write;
  if (n == 1 && m > 1 && product.out_step == 1 && is_in_memory) {
    return gemm({1, m, k, product.b.transposed(), product.a.transposed(), product.out, product.dtype, m, product.alpha,
                 product.beta, product.row_bias, product.column_bias, product.is_brain, product.brain_out});
  }
  auto* multiply = product.dtype == DType::kFloat32 ? multiply_part<float> : multiply_part<double>;
  constexpr int64_t kUnit = 32;
  bool by_rows = m > n;
  int64_t length = by_rows ? m : n, across = by_rows ? n : m;
  parallel_for(divide_up(length, kUnit), (across + 4) * k * kUnit / 8, [&](int64_t begin, int64_t end) {
    Range part{begin * kUnit, std::min(length, end * kUnit) - begin * kUnit};
    by_rows ? multiply(product, part, {0, n}) : multiply(product, {0, m}, part);
  });
}

}  // namespace flowshim::kernels
