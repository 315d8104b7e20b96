// The portable SIMD layer: GCC's vector types, at the width of the instruction set being compiled for.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define FLOWSHIM_INLINE inline __attribute__((always_inline))
// For lambdas in inner loops, which are called from two places and so would not be inlined by default.
#define INLINED __attribute__((always_inline))

namespace flowshim::simd {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Doubles = double __attribute__((vector_size(8 * kLanes)));

constexpr float kInfinity = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");

FLOWSHIM_INLINE Vec splat(float value) { return value - Vec{}; }
FLOWSHIM_INLINE Ints bits(Vec v) { return reinterpret_cast<Ints>(v); }
FLOWSHIM_INLINE Vec from_bits(Ints v) { return reinterpret_cast<Vec>(v); }
FLOWSHIM_INLINE Ints lane_numbers() {
  static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Ints v;
  std::memcpy(&v, numbers, sizeof v);
  return v;
}

// Loads and stores of `count` lanes touch no other memory. The remaining lanes load as zero.
FLOWSHIM_INLINE Vec load(const float* p, int count = kLanes) {
  Vec v{};
  if (count == kLanes) {
    std::memcpy(&v, p, sizeof v);
    return v;
  }
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, p);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(p, reinterpret_cast<__m256i>(lane_numbers() < count));
#else
  return Vec{count > 0 ? p[0] : 0, count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
#endif
}

FLOWSHIM_INLINE void store(float* p, Vec v, int count = kLanes) {
  using Unaligned = float __attribute__((vector_size(4 * kLanes), aligned(4)));
  if (count == kLanes) {
    *reinterpret_cast<Unaligned*>(p) = v;
    return;
  }
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(p, (1u << count) - 1, v);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(p, reinterpret_cast<__m256i>(lane_numbers() < count), v);
#else
  for (int i = 0; i < count; ++i) p[i] = v[i];
#endif
}

// Calls f(offset, count) for each vector's worth of [0, length).
template <class F>
FLOWSHIM_INLINE void for_vectors(int64_t length, F&& f) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) f(i, kLanes);
  if (i < length) f(i, int(length - i) % kLanes);
}

FLOWSHIM_INLINE Vec first_lanes(Vec v, int count, Vec others) {
  return count == kLanes ? v : (lane_numbers() < count ? v : others);
}

FLOWSHIM_INLINE Vec abs(Vec v) { return from_bits(bits(v) & INT32_MAX); }
FLOWSHIM_INLINE Vec with_sign_of(Vec magnitude, Vec v) { return from_bits(bits(magnitude) | (bits(v) & INT32_MIN)); }
FLOWSHIM_INLINE Vec sign(Vec v) { return v > 0 ? splat(1) : (v < 0 ? splat(-1) : Vec{}); }
// These two give NaN if either side is NaN.
FLOWSHIM_INLINE Vec maximum(Vec a, Vec b) { return a != a ? a : (a > b ? a : b); }
FLOWSHIM_INLINE Vec minimum(Vec a, Vec b) { return a != a ? a : (a < b ? a : b); }

FLOWSHIM_INLINE Vec sqrt(Vec v) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(v);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(v);
#else
  return _mm_sqrt_ps(v);
#endif
}

// Combines all lanes, and leaves the result in each.
template <class Combine>
FLOWSHIM_INLINE Vec fold(Vec v, Combine combine) {
#pragma GCC unroll 4
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    v = combine(v, __builtin_shuffle(v, lane_numbers() ^ distance));
  }
  return v;
}

FLOWSHIM_INLINE bool any(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(reinterpret_cast<__m512i>(mask));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(from_bits(mask));
#else
  return _mm_movemask_ps(from_bits(mask));
#endif
}

struct Half {
  uint16_t bits;
};

FLOWSHIM_INLINE Vec load(const Half* p, int count = kLanes) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(count == kLanes ? _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p))
                                         : _mm256_maskz_loadu_epi16((1u << count) - 1, p));
#elif defined(__AVX2__)
  __m128i packed{};
  if (count == kLanes) {
    std::memcpy(&packed, p, sizeof packed);
  } else {
    std::memcpy(&packed, p, count * sizeof(Half));
  }
  return _mm256_cvtph_ps(packed);
#else
  Ints packed{};
  for (int i = 0; i < count; ++i) packed[i] = p[i].bits;
  Ints shifted = (packed & 0x7fff) << 13;
  Vec magnitude = shifted >= 0x0f800000 ? from_bits(shifted | 0x7f800000) : from_bits(shifted) * 0x1p112f;
  return packed >= 0x8000 ? -magnitude : magnitude;
#endif
}

FLOWSHIM_INLINE void store(Half* p, Vec v, int count = kLanes) {
#if defined(__AVX512F__)
  __m256i packed = _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
  if (count == kLanes) return _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), packed);
  _mm256_mask_storeu_epi16(p, (1u << count) - 1, packed);
#elif defined(__AVX2__)
  __m128i packed = _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
  if (count == kLanes) {
    std::memcpy(p, &packed, sizeof packed);
  } else {
    std::memcpy(p, &packed, count * sizeof(Half));
  }
#else
  Vec magnitude = abs(v);
  Ints rebiased = bits(magnitude) - (112 << 23);
  Ints normal = (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;  // rounds to even
  Ints subnormal = bits(magnitude + 0.5f) - bits(splat(0.5f));    // the addition does the rounding
  Ints packed = magnitude < 0x1p-14f ? subnormal : normal;
  packed = magnitude >= 65520.f ? Ints{} + 0x7c00 : packed;
  packed = v != v ? Ints{} + 0x7e00 : packed;
  for (int i = 0; i < count; ++i) p[i].bits = packed[i] | (bits(v)[i] < 0 ? 0x8000 : 0);
#endif
}

}  // namespace flowshim::simd
