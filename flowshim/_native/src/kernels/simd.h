// The portable SIMD layer: GCC's vector types, at the width of the instruction set being compiled for.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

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
using Doubles = double __attribute__((vector_size(8 * kLanes)));  // two registers: good for arithmetic alone
// As wide as a Vec.
using DVec = double __attribute__((vector_size(4 * kLanes)));
using Longs = int64_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));

template <class T>
struct Vectors {
  typedef T type __attribute__((vector_size(4 * kLanes)));
};
template <class T>
using VecOf = typename Vectors<T>::type;
template <class V>
using ItemOf = std::decay_t<decltype(V{}[0])>;
template <class T>
constexpr int kLanesOf = 4 * kLanes / sizeof(T);
template <class V>
constexpr bool kIsDouble = std::is_same_v<ItemOf<V>, double>;
template <class V>
constexpr bool kIsWhole = std::is_integral_v<ItemOf<V>>;

constexpr float kInfinity = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");

FLOWSHIM_INLINE Vec splat(float value) { return value - Vec{}; }
// The number in each lane of a vector of the first argument's type.
template <class V, class Number>
FLOWSHIM_INLINE V like(V, Number value) {
  return ItemOf<V>(value) - V{};
}
FLOWSHIM_INLINE Longs bits(DVec v) { return reinterpret_cast<Longs>(v); }
FLOWSHIM_INLINE DVec from_bits(Longs v) { return reinterpret_cast<DVec>(v); }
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

template <class T, class = std::enable_if_t<sizeof(T) == 8>>
FLOWSHIM_INLINE VecOf<T> load(const T* p, int count = kLanes / 2) {
  return reinterpret_cast<VecOf<T>>(load(reinterpret_cast<const float*>(p), 2 * count));
}

template <class T, class = std::enable_if_t<sizeof(T) == 8>>
FLOWSHIM_INLINE void store(T* p, VecOf<T> v, int count = kLanes / 2) {
  store(reinterpret_cast<float*>(p), reinterpret_cast<Vec>(v), 2 * count);
}

FLOWSHIM_INLINE Bytes load(const uint8_t* p, int count = 4 * kLanes) {
  Bytes v{};
#if defined(__AVX512F__)
  if (count != sizeof v) return reinterpret_cast<Bytes>(_mm512_maskz_loadu_epi8((1ull << count) - 1, p));
#endif
  std::memcpy(&v, p, count);
  return v;
}

FLOWSHIM_INLINE void store(uint8_t* p, Bytes v, int count = 4 * kLanes) {
#if defined(__AVX512F__)
  if (count != sizeof v) return _mm512_mask_storeu_epi8(p, (1ull << count) - 1, reinterpret_cast<__m512i>(v));
#endif
  std::memcpy(p, &v, count);
}

// One core gets more from memory if it asks a page ahead. For what is in a cache, that only costs time.
constexpr int64_t kFarBytes = 4 << 20;
FLOWSHIM_INLINE void fetch_ahead(const void* p) { __builtin_prefetch(static_cast<const char*>(p) + 4096, 0, 2); }

// Calls f(offset, count) for each vector's worth of [0, length).
template <class T = float, class F>
FLOWSHIM_INLINE void for_vectors(int64_t length, F&& f) {
  int64_t i = 0;
  for (; i + kLanesOf<T> <= length; i += kLanesOf<T>) f(i, kLanesOf<T>);
  if (i < length) f(i, int(length - i) & (kLanesOf<T> - 1));
}

template <class V>
FLOWSHIM_INLINE V first_lanes(V v, int count, V others) {
  int words = count * sizeof(ItemOf<V>) / 4;
  if (words == kLanes) return v;
  return reinterpret_cast<V>(lane_numbers() < words ? reinterpret_cast<Ints>(v) : reinterpret_cast<Ints>(others));
}

FLOWSHIM_INLINE Vec abs(Vec v) { return from_bits(bits(v) & INT32_MAX); }
FLOWSHIM_INLINE Vec with_sign_of(Vec magnitude, Vec v) { return from_bits(bits(magnitude) | (bits(v) & INT32_MIN)); }
FLOWSHIM_INLINE DVec abs(DVec v) { return from_bits(bits(v) & INT64_MAX); }
FLOWSHIM_INLINE Longs abs(Longs v) { return v < 0 ? -v : v; }
FLOWSHIM_INLINE DVec with_sign_of(DVec magnitude, DVec v) { return from_bits(bits(magnitude) | (bits(v) & INT64_MIN)); }
template <class V>
FLOWSHIM_INLINE V sign(V v) {
  return v > 0 ? like(v, 1) : (v < 0 ? like(v, -1) : V{});
}
// These two give NaN if either side is NaN.
template <class V>
FLOWSHIM_INLINE V maximum(V a, V b) {
  return a != a ? a : (a > b ? a : b);
}
template <class V>
FLOWSHIM_INLINE V minimum(V a, V b) {
  return a != a ? a : (a < b ? a : b);
}

// f(numbers), a lane at a time.
template <class F, class V, class... More>
V lanewise(F f, V first, More... more) {
  V result{};
#pragma GCC unroll 1
  for (int i = 0; i < kLanesOf<ItemOf<V>>; ++i) result[i] = f(first[i], more[i]...);
  return result;
}

#if defined(__AVX512F__)
#define FLOWSHIM_INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__)
#define FLOWSHIM_INTRINSIC(name) _mm256_##name
#else
#define FLOWSHIM_INTRINSIC(name) _mm_##name
#endif

FLOWSHIM_INLINE Vec sqrt(Vec v) { return FLOWSHIM_INTRINSIC(sqrt_ps)(v); }
FLOWSHIM_INLINE DVec sqrt(DVec v) { return FLOWSHIM_INTRINSIC(sqrt_pd)(v); }

template <int kMode, class V>
FLOWSHIM_INLINE V rounded(V v) {
#if defined(__AVX512F__)
  if constexpr (kIsDouble<V>) return _mm512_roundscale_pd(v, kMode);
  if constexpr (!kIsDouble<V>) return _mm512_roundscale_ps(v, kMode);
#elif defined(__AVX2__)
  if constexpr (kIsDouble<V>) return _mm256_round_pd(v, kMode);
  if constexpr (!kIsDouble<V>) return _mm256_round_ps(v, kMode);
#else
  V big = like(v, kIsDouble<V> ? 0x1p52 : 0x1p23), size = abs(v), near = size < big ? size + big - big : size;
  if (kMode == _MM_FROUND_TO_ZERO) near = near > size ? near - 1 : near;
  near = with_sign_of(near, v);
  if (kMode == _MM_FROUND_TO_NEG_INF) near = near > v ? near - 1 : near;
  if (kMode == _MM_FROUND_TO_POS_INF) near = near < v ? with_sign_of(abs(near + 1), v) : near;
  return near;
#endif
}
template <class V>
FLOWSHIM_INLINE V rint(V v) {
  return rounded<_MM_FROUND_TO_NEAREST_INT>(v);
}
template <class V>
FLOWSHIM_INLINE V floor(V v) {
  return rounded<_MM_FROUND_TO_NEG_INF>(v);
}
template <class V>
FLOWSHIM_INLINE V ceil(V v) {
  return rounded<_MM_FROUND_TO_POS_INF>(v);
}
template <class V>
FLOWSHIM_INLINE V trunc(V v) {
  return rounded<_MM_FROUND_TO_ZERO>(v);
}

// Combines all lanes, and leaves the result in each.
template <class V, class Combine>
FLOWSHIM_INLINE V fold(V v, Combine combine) {
#pragma GCC unroll 4
  for (int words = kLanes / 2; words >= int(sizeof v[0] / 4); words /= 2) {
    v = combine(v, reinterpret_cast<V>(__builtin_shuffle(reinterpret_cast<Vec>(v), lane_numbers() ^ words)));
  }
  return v;
}

template <class V>
FLOWSHIM_INLINE ItemOf<V> total_of(V v) {
  return fold(v, [](V a, V b) INLINED { return a + b; })[0];
}

// One bit for each lane of a comparison's result.
FLOWSHIM_INLINE unsigned lanes_set(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(reinterpret_cast<__m512i>(mask));
#else
  return FLOWSHIM_INTRINSIC(movemask_ps)(from_bits(mask));
#endif
}

FLOWSHIM_INLINE unsigned lanes_set(Longs mask) {
#if defined(__AVX512F__)
  return _mm512_movepi64_mask(reinterpret_cast<__m512i>(mask));
#else
  return FLOWSHIM_INTRINSIC(movemask_pd)(from_bits(mask));
#endif
}

template <class Mask>
FLOWSHIM_INLINE bool any(Mask mask) {
  return lanes_set(mask);
}

// A comparison's result, as bytes of 0 and 1.
template <class Mask>
FLOWSHIM_INLINE void store_truth(uint8_t* p, Mask mask, int count) {
  if constexpr (sizeof mask[0] == 1) {
    store(p, reinterpret_cast<Bytes>(mask) & 1, count);
  } else {
#if defined(__AVX512F__)
    _mm_mask_storeu_epi8(p, (1u << count) - 1, _mm_maskz_set1_epi8(lanes_set(mask), 1));
#else
    uint64_t spread = lanes_set(mask) * 0x0101010101010101 & 0x8040201008040201;
    spread = (spread + 0x7f7f7f7f7f7f7f7f) >> 7 & 0x0101010101010101;
    std::memcpy(p, &spread, count);
#endif
  }
}

// rows[r][c] and rows[c][r] change places.
template <class V>
FLOWSHIM_INLINE void transpose(V* rows) {
  constexpr int kCount = kLanesOf<ItemOf<V>>;
  decltype(V{} < V{}) low;
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) low[i] = i / 2 + i % 2 * kCount;
#pragma GCC unroll 4
  for (int round = 1; round < kCount; round *= 2) {
    V next[kCount];
#pragma GCC unroll 8
    for (int i = 0; i < kCount / 2; ++i) {
      next[2 * i] = __builtin_shuffle(rows[i], rows[i + kCount / 2], low);
      next[2 * i + 1] = __builtin_shuffle(rows[i], rows[i + kCount / 2], low + kCount / 2);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) rows[i] = next[i];
  }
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

struct Brain {  // bfloat16
  uint16_t bits;
};
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));

FLOWSHIM_INLINE Vec load(const Brain* p, int count = kLanes) {
#if defined(__AVX512F__)
  return from_bits(reinterpret_cast<Ints>(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1u << count) - 1, p))) << 16);
#else
  Shorts packed{};
  std::memcpy(&packed, p, count * sizeof(Brain));
  return from_bits(__builtin_convertvector(packed, Ints) << 16);
#endif
}

FLOWSHIM_INLINE void store(Brain* p, Vec v, int count = kLanes) {
  Ints nearest = v != v ? Ints{} + 0x7fc0 : (bits(v) + 0x7fff + (bits(v) >> 16 & 1)) >> 16;
  Shorts packed = __builtin_convertvector(nearest, Shorts);
#if defined(__AVX512F__)
  _mm256_mask_storeu_epi16(p, (1u << count) - 1, reinterpret_cast<__m256i>(packed));
#else
  std::memcpy(p, &packed, count * sizeof(Brain));
#endif
}

}  // namespace flowshim::simd
