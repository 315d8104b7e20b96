#include "warping.h"

#include <algorithm>

#include "kernels.h"
#include "simd.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// One vector's worth of points, and the pixels round each of them.
template <class T, int kRank>
struct Points {
  using V = VecOf<T>;
  static constexpr int kCorners = 1 << kRank;
  V beyond[kRank], slopes[kRank];  // how far past the lower pixel, and its derivative by the coordinate
  V places[kCorners];              // -1 outside

  FLOWSHIM_INLINE Points(const Warp& warp, const T* grid, int lanes) {
    std::fill_n(places, kCorners, V{});
    T step = 1;
    for (int d = 0; d < kRank; ++d) {  // the grid names the last dimension first
      T size = warp.images.shape[kRank + 1 - d], span = size - warp.aligns_corners;
      V x{};
      for (int i = 0; i < lanes; ++i) x[i] = grid[i * kRank + d];
      x = (x + 1) * (span / 2) - (warp.aligns_corners ? 0 : T(0.5));
      slopes[d] = like(x, span / 2);
      if (warp.reflects && span > 0) {
        T low = warp.aligns_corners ? 0 : -0.5;
        V phase = x - low - floor((x - low) / (2 * span)) * (2 * span);
        x = (phase < span ? phase : 2 * span - phase) + low, slopes[d] = phase < span ? slopes[d] : -slopes[d];
      }
      if (warp.clamps) {
        slopes[d] = (x > 0) & (x < size - 1) ? slopes[d] : V{};
        x = x > 0 ? (x < size - 1 ? x : like(x, size - 1)) : V{};
      }
      if (warp.takes_nearest) x = rint(x), slopes[d] = V{};
      V below = floor(x);
      beyond[d] = x - below;
      for (int corner = 0; corner < kCorners; ++corner) {
        V at = below + T(corner >> d & 1);
        places[corner] = (at >= 0) & (at < size) & (places[corner] >= 0) ? places[corner] + at * step : like(at, -1);
      }
      step *= size;
    }
    if (warp.takes_nearest) std::fill(places + 1, places + kCorners, like(V{}, -1));
  }

  // Without the factor of one dimension, if that is given.
  FLOWSHIM_INLINE V weight(int corner, int without = -1) const {
    V product = like(V{}, 1);
#pragma GCC unroll 3
    for (int d = 0; d < kRank; ++d)
      product *= d == without ? like(product, 1) : corner >> d & 1 ? beyond[d] : 1 - beyond[d];
    return product;
  }

  FLOWSHIM_INLINE V read(const T* plane, int corner) const {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<T, float>) {
      return _mm512_mask_i32gather_ps(V{}, lanes_set(places[corner] >= 0), _mm512_cvttps_epi32(places[corner]), plane,
                                      4);
    }
#elif defined(__AVX2__)
    if constexpr (std::is_same_v<T, float>) {
      return _mm256_mask_i32gather_ps(V{}, plane, _mm256_cvttps_epi32(places[corner]), from_bits(places[corner] >= 0),
                                      4);
    }
#endif
    return lanewise([plane](T place) { return place < 0 ? 0 : plane[int32_t(place)]; }, places[corner]);
  }
};

// Calls f(points, sample, first point, lanes, points in a sample). Each sample stays with one thread.
template <class F>
void for_points(const Warp& warp, F f) {
  int64_t rank = warp.grid.shape.back(), count = warp.grid.numel() / warp.grid.shape[0] / rank;
  with_real_type(warp.grid.dtype, [&](auto zero) {
    using T = decltype(zero);
    parallel_for(warp.grid.shape[0], count * 16 * (warp.images.shape[1] + 2), [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) {
        for (int64_t first = 0; first < count; first += kLanesOf<T>) {
          int lanes = std::min<int64_t>(kLanesOf<T>, count - first);
          const T* grid = warp.grid.as<T>() + (sample * count + first) * rank;
          rank == 2 ? f(Points<T, 2>(warp, grid, lanes), sample, first, lanes, count)
                    : f(Points<T, 3>(warp, grid, lanes), sample, first, lanes, count);
        }
      }
    });
  });
}

}  // namespace

void warp(void* y, const Warp& warp) {
  int64_t channels = warp.images.shape[1], pixels = warp.images.shape.product(2, warp.images.ndim());
  for_points(warp, [&](const auto& points, int64_t sample, int64_t first, int lanes, int64_t count) {
    using V = std::decay_t<decltype(points.beyond[0])>;
    using T = ItemOf<V>;
    for (int64_t plane = sample * channels; plane < (sample + 1) * channels; ++plane) {
      V total{};
#pragma GCC unroll 8
      for (int corner = 0; corner < points.kCorners; ++corner)
        total += points.weight(corner) * points.read(warp.images.as<T>() + plane * pixels, corner);
      store(static_cast<T*>(y) + plane * count + first, total, lanes);
    }
  });
}

void warp_backward(void* dimages, void* dgrid, const void* dy, const Warp& warp) {
  int64_t channels = warp.images.shape[1], pixels = warp.images.shape.product(2, warp.images.ndim()),
          rank = warp.grid.shape.back();
  if (dimages) zero(dimages, warp.images.numel() * item_size(warp.images.dtype));
  for_points(warp, [&](const auto& points, int64_t sample, int64_t first, int lanes, int64_t count) {
    using V = std::decay_t<decltype(points.beyond[0])>;
    using T = ItemOf<V>;
    V pulls[8] = {};
    for (int64_t plane = sample * channels; plane < (sample + 1) * channels; ++plane) {
      V grad = load(static_cast<const T*>(dy) + plane * count + first, lanes);
      for (int corner = 0; corner < points.kCorners; ++corner) {
        if (dgrid) pulls[corner] += grad * points.read(warp.images.as<T>() + plane * pixels, corner);
        V shares = grad * points.weight(corner), places = points.places[corner];
        for (int i = 0; i < lanes && dimages; ++i) {
          if (places[i] >= 0) static_cast<T*>(dimages)[plane * pixels + int32_t(places[i])] += shares[i];
        }
      }
    }
    for (int d = 0; d < rank && dgrid; ++d) {
      V total{};
      for (int corner = 0; corner < points.kCorners; ++corner)
        total += (corner >> d & 1 ? pulls[corner] : -pulls[corner]) * points.weight(corner, d);
      total = warp.takes_nearest ? V{} : total * points.slopes[d];
      for (int i = 0; i < lanes; ++i) static_cast<T*>(dgrid)[(sample * count + first + i) * rank + d] = total[i];
    }
  });
}

}  // namespace flowshim::kernels
