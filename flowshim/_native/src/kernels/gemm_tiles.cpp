// Products in float32 on Intel's matrix unit, which multiplies bfloat16 and adds in float32.
//
// A float32 is exactly the sum of three bfloat16s. Of the nine products of such parts, the six largest are formed: the
// others are below the rounding of one float32 product. The unit takes subnormal numbers for zero, and an infinity has
// no parts, so blocks with values near either go to the vector units.
#include <algorithm>

#include "gemm_parts.h"

#if defined(__AVX512F__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace flowshim::kernels {
namespace {

using namespace simd;
using Words = uint32_t __attribute__((vector_size(64)));

constexpr int64_t kSide = 32;  // of a block of the result, which is four tiles, and the depth of one step
constexpr int64_t kTile = 16;  // in vectors

// The least and greatest size in a block, zeros apart.
struct Sizes {
  Words least = ~Words{}, most{};

  FLOWSHIM_INLINE void note(Vec v) {
    Words size = reinterpret_cast<Words>(bits(v) & INT32_MAX);
    least = size - 1 < least ? size - 1 : least, most = size > most ? size : most;
  }
  // As powers of two.
  int low() const {
    return int(fold(least, [](Words a, Words b) { return a < b ? a : b; })[0] >> 23) - 127;
  }
  int high() const {
    return int(fold(most, [](Words a, Words b) { return a > b ? a : b; })[0] >> 23) - 127;
  }
};

// Each word of a tile's row holds two values, here 16 places apart in the sum.
template <int kParts>
FLOWSHIM_INLINE void split(Words* out, Vec first, Vec second, Sizes& sizes) {
  sizes.note(first), sizes.note(second);
#pragma GCC unroll 3
  for (int part = 0; part < kParts; ++part) {
    auto top_of = [part](Vec v) INLINED { return part + 1 == kParts ? bits(v) : (bits(v) + 0x8000) & -0x10000; };
    Ints low = top_of(first), high = top_of(second);
    out[part * 2 * kTile] = reinterpret_cast<Words>(low) >> 16 | reinterpret_cast<Words>(high);
    first -= from_bits(low), second -= from_bits(high);
  }
}

// `in` is [lines, depth]. For each 32 lines and each step come the parts, each as two tiles of 16 lines.
// The left factor's tiles have a line in each row, and the right one's a line in each column.
template <int kParts, bool kIsLeft, class T>
Sizes pack(Words* out, Block<T> in, int64_t lines, int64_t depth) {
  Sizes sizes;
  int64_t steps = divide_up(depth, kSide);
  auto pack_tile = [&](int64_t line, int64_t d, auto is_whole) INLINED {
    Words* to = out + (line / kSide * steps + d / kSide) * kParts * 2 * kTile + line % kSide;
    const T* from = in.data + line * in.row_step + d * in.column_step;
    int count = is_whole ? 16 : std::clamp<int64_t>(lines - line, 0, 16);
    auto read = [&](int i, int half) INLINED {
      int deep = is_whole ? 16 : std::clamp<int64_t>(depth - d - 16 * half, 0, 16);
      bool is_along = in.column_step == 1;
      const T* at = is_along ? from + i * in.row_step + 16 * half : from + (i + 16 * half) * in.column_step;
      __builtin_prefetch(at + 16 * (is_along ? in.row_step : 2), 0, 2);
      return i < (is_along ? count : deep) ? load(at, is_along ? deep : count) : Vec{};
    };
    if ((in.column_step == 1) == kIsLeft) {
      for (int i = 0; i < 16; ++i) split<kParts>(to + i, read(i, 0), read(i, 1), sizes);
      return;
    }
    Vec halves[2][16];
#pragma GCC unroll 1
    for (int half = 0; half < 2; ++half) {
      Vec square[16];
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) square[i] = read(i, half);
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) halves[half][i] = square[i];
    }
    for (int i = 0; i < 16; ++i) split<kParts>(to + i, halves[0][i], halves[1][i], sizes);
  };
  // In the order of the input's memory.
  int64_t groups = round_up(lines, kSide) / 16;
  for (int64_t outer = 0; outer < (in.column_step == 1 ? groups : steps); ++outer) {
    for (int64_t inner = 0; inner < (in.column_step == 1 ? steps : groups); ++inner) {
      int64_t line = 16 * (in.column_step == 1 ? outer : inner), d = kSide * (in.column_step == 1 ? inner : outer);
      if (line + 16 <= lines && d + kSide <= depth) {
        pack_tile(line, d, std::true_type{});
      } else {
        pack_tile(line, d, std::false_type{});
      }
    }
  }
  return sizes;
}

// Tiles 0 to 3 hold the sums, 4 and 5 a part of the left factor, and 6 and 7 one of the right.
#define LOAD(tile, from) asm volatile("tileloadd (%0,%1,1), %%tmm" #tile::"r"(from), "r"(64L) : "memory")
#define STORE(tile, to) asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"(4 * kSide) : "memory")
#define ADD_PRODUCT(sum, left, right) asm volatile("tdpbf16ps %tmm" #right ", %tmm" #left ", %tmm" #sum)

FLOWSHIM_INLINE void with_left(const Words* part) {
  LOAD(4, part);
  ADD_PRODUCT(0, 4, 6);
  ADD_PRODUCT(1, 4, 7);
  LOAD(5, part + kTile);
  ADD_PRODUCT(2, 5, 6);
  ADD_PRODUCT(3, 5, 7);
}

FLOWSHIM_INLINE void with_right(const Words* part) {
  LOAD(6, part);
  ADD_PRODUCT(0, 4, 6);
  ADD_PRODUCT(2, 5, 6);
  LOAD(7, part + kTile);
  ADD_PRODUCT(1, 4, 7);
  ADD_PRODUCT(3, 5, 7);
}

FLOWSHIM_INLINE void with_both(const Words* left, const Words* right) {
  LOAD(4, left);
  LOAD(6, right);
  ADD_PRODUCT(0, 4, 6);
  LOAD(5, left + kTile);
  ADD_PRODUCT(2, 5, 6);
  LOAD(7, right + kTile);
  ADD_PRODUCT(1, 4, 7);
  ADD_PRODUCT(3, 5, 7);
}

template <int kParts>
FLOWSHIM_INLINE void multiply_block(float* sums, const Words* a, const Words* b, int64_t steps) {
  constexpr int64_t kPart = 2 * kTile;
  asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  for (int64_t step = 0; step < steps; ++step, a += kParts * kPart, b += kParts * kPart) {
    // The small ones come first, so that a factor of 1 gives the other back exactly.
    with_both(a + (kParts - 1) * kPart, b);
    if (kParts == 1) continue;
    with_left(a + kPart), with_right(b + kPart), with_left(a), with_right(b + 2 * kPart), with_right(b);
  }
  STORE(0, sums);
  STORE(1, sums + 16);
  STORE(2, sums + 16 * kSide);
  STORE(3, sums + 16 * kSide + 16);
}

struct TilesInUse {
  TilesInUse() {
    struct alignas(64) {
      uint8_t palette = 1, unused[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } static const configuration;
    asm volatile("ldtilecfg %0" ::"m"(configuration));
  }
  ~TilesInUse() { asm volatile("tilerelease"); }
};

// The factor with fewer lines stays in the cache, packed, while the other goes by in narrow parts.
template <int kParts>
void multiply_in_parts(const Product& product, Range rows, Range columns) {
  constexpr int64_t kDeepest = kParts == 1 ? 1024 : 384, kMostKept = 512, kPassing = 64;
  bool keeps_left = rows.count <= columns.count;
  Range kept_lines = keeps_left ? rows : columns, passing_lines = keeps_left ? columns : rows;
  auto evenly = [](int64_t count, int64_t most) { return round_up(divide_up(count, divide_up(count, most)), kSide); };
  int64_t deepest = evenly(product.k, kDeepest), most_kept = evenly(kept_lines.count, kMostKept);
  Scratch<Words> kept(most_kept * deepest * kParts / kSide), passing(kPassing * deepest * kParts / kSide);
  std::optional<Scratch<>> room;
  auto packed = [&](Words* out, bool is_left, Range lines, Range depths) {
    if constexpr (kParts == 1) {  // what lies in bfloat16 is read as it is
      Matrix own = is_left ? product.a : product.b.transposed();
      if (own.data && own.dtype == DType::kBFloat16 && (own.row_step == 1 || own.column_step == 1)) {
        Block<Brain> block{static_cast<const Brain*>(own.from(lines.first, depths.first).data), own.row_step,
                           own.column_step};
        return (is_left ? pack<1, true, Brain> : pack<1, false, Brain>)(out, block, lines.count, depths.count);
      }
    }
    if (is_left) return pack<kParts, true>(out, block_of(product.a, lines, depths, room), lines.count, depths.count);
    return pack<kParts, false>(out, block_of(product.b, depths, lines, room).transposed(), lines.count, depths.count);
  };
  TilesInUse tiles;
  for (int64_t i = 0; i < kept_lines.count; i += most_kept) {
    Range staying{kept_lines.first + i, std::min(most_kept, kept_lines.count - i)};
    for (int64_t d = 0; d < product.k; d += deepest) {
      Range depths{d, std::min(deepest, product.k - d)};
      int64_t steps = divide_up(depths.count, kSide);
      Sizes first = packed(kept, keeps_left, staying, depths);
      Finish<float> finish(product, d == 0, d + depths.count == product.k);
      for (int64_t j = 0; j < passing_lines.count; j += kPassing) {
        Range moving{passing_lines.first + j, std::min(kPassing, passing_lines.count - j)};
        Sizes second = packed(passing, !keeps_left, moving, depths);
        Range tall = keeps_left ? staying : moving, wide = keeps_left ? moving : staying;
        if (std::min({first.low(), second.low(), first.low() + second.low()}) < -100 ||
            std::max({first.high(), second.high(), first.high() + second.high()}) > 110) {
          multiply_by_vectors<float>(product, tall, wide, depths);
          continue;
        }
        for (int64_t p = 0; p < moving.count; p += kSide) {
          for (int64_t s = 0; s < staying.count; s += kSide) {
            int64_t r = keeps_left ? s : p, c = keeps_left ? p : s;
            Range down{tall.first + r, std::min(kSide, tall.count - r)};
            Range across{wide.first + c, std::min(kSide, wide.count - c)};
            for (int64_t row = down.first; row < down.first + down.count; ++row) {
              finish.prefetch(row, across.first), finish.prefetch(row, across.first + 16);
            }
            alignas(64) float sums[kSide * kSide];
            multiply_block<kParts>(sums, (keeps_left ? kept : passing) + r * steps * kParts,
                                   (keeps_left ? passing : kept) + c * steps * kParts, steps);
            finish.put<kSide>(sums, down, across);
          }
        }
      }
    }
  }
}

}  // namespace

bool has_tiles() {
  static const bool is_usable = [] {
    constexpr unsigned kBrainAndTiles = 1 << 22 | 1 << 24;
    constexpr long kRequestPermission = 0x1023, kTileData = 18;
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & kBrainAndTiles) == kBrainAndTiles &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return is_usable;
}

void multiply_by_tiles(const Product& product, Range rows, Range columns) {
  (product.is_brain ? multiply_in_parts<1> : multiply_in_parts<3>)(product, rows, columns);
}

}  // namespace flowshim::kernels
#else
namespace flowshim::kernels {

bool has_tiles() { return false; }
void multiply_by_tiles(const Product& product, Range rows, Range columns) {
  multiply_by_vectors<float>(product, rows, columns, {0, product.k});
}

}  // namespace flowshim::kernels
#endif
