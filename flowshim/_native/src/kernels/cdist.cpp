// Distances between all pairs of points.
#include "kernels.h"
#include "lines.h"
#include "p_norm.h"
#include "pointwise.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// |a - b|^2 = |a|^2 + |b|^2 - 2ab is a matrix product, but cancels where the points are close.
// Pairs whose squared distance is under this share of |a|^2 + |b|^2 are computed directly.
constexpr float kCloseShare = 1.f / 16;

bool worth_a_product(const PointSets& points, float p) {
  return p == 2 && points.m >= 16 && points.n >= 16 && points.width >= 16;
}

void squared_lengths(float* out, const float* x, int64_t rows, int64_t width) {
  for_rows(rows, width, 1, [=](Row row) { row.put(out, row.sum([=](Spot at) INLINED { return at(x) * at(x); })); });
}

float squared_distance(const float* a, const float* b, int64_t width) {
  return Row{0, width, 0}.sum([=](Spot at) INLINED { return (at(a) - at(b)) * (at(a) - at(b)); })[0];
}

void euclidean(float* y, const PointSets& points) {
  auto [a, b, m, n, width] = points;
  Scratch<> a2(m), b2(n);
  squared_lengths(a2, a, m, width);
  squared_lengths(b2, b, n, width);
  matmul(Array(y, {m, n}), Array(a, {m, width}), Array(b, {n, width}).transposed(0, 1), -2);
  for_rows(m, n, 2, [&](Row row) {
    float* out = y + row.start;
    const float* lengths = b2;
    Vec own = row.get(a2);
    Ints any_close{};
    for_vectors(row.length, [&](int64_t j, int count) INLINED {
      Vec scale = own + load(lengths + j, count), square = scale + load(out + j, count);
      Vec distance = square > scale * kCloseShare ? sqrt(square) : splat(-1);
      distance = distance < kInfinity ? distance : splat(-1);
      any_close |= first_lanes(distance, count, Vec{}) < 0;
      store(out + j, distance, count);
    });
    if (!any(any_close)) return;
    for (int64_t j = 0; j < row.length; ++j) {
      if (out[j] >= 0) continue;
      out[j] = __builtin_sqrtf(
          squared_distance(points.a + row.number * points.width, points.b + j * points.width, points.width));
    }
  });
}

// With w = dy / y: da = rowsum(w) a - w b, and db likewise.
void euclidean_backward(float* da, float* db, const float* dy, const float* y, const PointSets& points) {
  int64_t m = points.m, n = points.n, width = points.width;
  const float *a = points.a, *b = points.b;
  Scratch<> a2(m), b2(n), weights(m * n), totals(std::max(m, n));
  Scratch<bool> has_close(m);
  squared_lengths(a2, a, m, width);
  squared_lengths(b2, b, n, width);
  for_rows(m, n, 2, [&](Row row) {
    const float* lengths = b2;
    float* w = weights;
    Vec own = row.get(a2);
    Ints any_close{};
    row.each([&](Spot at) INLINED {
      Vec distance = at(y);
      Ints far = distance * distance > (own + load(lengths + (at.offset - row.start), at.count)) * kCloseShare;
      any_close |= ~far & (distance > 0);
      at.set(w, far ? at(dy) / distance : Vec{});
    });
    has_close[row.number] = any(any_close);
  });
  auto far_pairs = [&](float* out, const Array& w, const Lines& lines, const Array& own, const Array& other) {
    sum(totals, weights, lines);
    multiply(Array(out, own.shape), own, Array(totals, {own.shape[0], 1}));
    matmul(Array(out, own.shape), w, other, -1, 1);
  };
  Array w(weights, {m, n}), a_rows(a, {m, width}), b_rows(b, {n, width});
  if (da) far_pairs(da, w, {m, n, 1}, a_rows, b_rows);
  if (db) far_pairs(db, w.transposed(0, 1), {1, m, n}, b_rows, a_rows);
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; has_close[i] && j < n; ++j) {
      if (weights[i * n + j] != 0 || y[i * n + j] == 0) continue;
      float weight = dy[i * n + j] / y[i * n + j];
      for_vectors(width, [&](int64_t k, int count) INLINED {
        Spot in_a{i * width + k, count}, in_b{j * width + k, count};
        Vec share = weight * (in_a(a) - in_b(b));
        if (da) in_a.set(da, in_a(da) + share);
        if (db) in_b.set(db, in_b(db) - share);
      });
    }
  }
}

// Each lane follows one point of b, against several points of a at once.
template <class Norm>
void direct(Norm kind, float* y, const PointSets& points) {
  constexpr int kRows = 8;
  constexpr int64_t kDepth = 256;  // terms are summed in blocks, for accuracy
  int64_t m = points.m, n = points.n, width = points.width;
  parallel_for(divide_up(n, kLanes), m * width * kLanes, [&](int64_t begin, int64_t end) {
    Scratch<> panel(width * kLanes);
    for (int64_t j = begin * kLanes; j < std::min(n, end * kLanes); j += kLanes) {
      int count = std::min<int64_t>(kLanes, n - j);
      copy(Array(panel, {width, kLanes}).sliced(1, 0, count),
           Array(points.b + j * width, {count, width}).transposed(0, 1));
      for (int64_t i = 0; i < m; i += kRows) {
        const float* a[kRows];
        for (int r = 0; r < kRows; ++r) a[r] = points.a + std::min(i + r, m - 1) * width;
        Vec totals[kRows] = {};
        for (int64_t first = 0; first < width; first += kDepth) {
          Vec parts[kRows] = {};
          for (int64_t k = first; k < std::min(width, first + kDepth); ++k) {
            Vec b = load(panel + k * kLanes, count);
#pragma GCC unroll 8
            for (int r = 0; r < kRows; ++r) parts[r] = Norm::combine(parts[r], kind.term(a[r][k] - b));
          }
#pragma GCC unroll 8
          for (int r = 0; r < kRows; ++r) totals[r] = Norm::combine(totals[r], parts[r]);
        }
        for (int r = 0; r < kRows && i + r < m; ++r) store(y + (i + r) * n + j, kind.root(totals[r]), count);
      }
    }
  });
}

// The gradient for the points in `own`. Pair (i, j) is at i * own_step + j * other_step in y and dy.
template <class Norm>
void direct_backward(Norm kind, float* out, const float* dy, const float* y, const PointSets& points, int64_t own_step,
                     int64_t other_step) {
  constexpr int kRows = 4;
  constexpr int64_t kOthers = 128;  // so many stay in the cache
  int64_t m = points.m, n = points.n, width = points.width;
  zero(out, m * width * sizeof(float));
  parallel_for(divide_up(m, kRows), n * width * kRows, [&](int64_t begin, int64_t end) {
    float grads[kOthers][kRows], norms[kOthers][kRows], reciprocals[kOthers][kRows];
    for (int64_t first = 0; first < n; first += kOthers) {
      int64_t others = std::min(kOthers, n - first);
      for (int64_t i = begin * kRows; i < std::min(m, end * kRows); i += kRows) {
        for (int64_t j = 0; j < others; ++j) {
          for (int r = 0; r < kRows; ++r) {
            int64_t pair = std::min(i + r, m - 1) * own_step + (first + j) * other_step;
            grads[j][r] = dy[pair], norms[j][r] = y[pair];
          }
        }
        for_vectors(others * kRows, [&](int64_t k, int count) INLINED {
          store(&reciprocals[0][0] + k, reciprocal_or_zero(load(&norms[0][0] + k, count)), count);
        });
        for (int64_t k = 0; k < width; k += kLanes) {
          int count = std::min<int64_t>(kLanes, width - k);
          Vec own[kRows], totals[kRows] = {};
#pragma GCC unroll 4
          for (int r = 0; r < kRows; ++r) own[r] = load(points.a + std::min(i + r, m - 1) * width + k, count);
          for (int64_t j = 0; j < others; ++j) {
            Vec other = load(points.b + (first + j) * width + k, count);
#pragma GCC unroll 4
            for (int r = 0; r < kRows; ++r) {
              totals[r] += grads[j][r] * kind.slope(own[r] - other, splat(norms[j][r]), splat(reciprocals[j][r]));
            }
          }
#pragma GCC unroll 4
          for (int r = 0; r < kRows; ++r) {
            Spot at{(i + r) * width + k, count};
            if (i + r < m) at.set(out, at(out) + totals[r]);
          }
        }
      }
    }
  });
}

}  // namespace

void cdist(float* y, const PointSets& points, float p) {
  if (worth_a_product(points, p)) return euclidean(y, points);
  if (points.n < kLanes && points.m > points.n) {  // the larger set fills the lanes
    ScratchArray swapped(DType::kFloat32, {points.n, points.m});
    cdist(swapped.floats(), {points.b, points.a, points.n, points.m, points.width}, p);
    return copy(Array(y, {points.m, points.n}), swapped.transposed(0, 1));
  }
  with_norm(p, [&](auto kind) { direct(kind, y, points); });
}

void cdist_backward(float* da, float* db, const float* dy, const float* y, const PointSets& points, float p) {
  if (worth_a_product(points, p)) return euclidean_backward(da, db, dy, y, points);
  with_norm(p, [&](auto kind) {
    if (da) direct_backward(kind, da, dy, y, points, points.n, 1);
    if (db) direct_backward(kind, db, dy, y, {points.b, points.a, points.n, points.m, points.width}, 1, points.n);
  });
}

}  // namespace flowshim::kernels
