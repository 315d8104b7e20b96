#include "pooling.h"

#include <vector>

#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// Reads up to kLanes * stride floats.
FLOWSHIM_INLINE Vec load_every(const float* p, int64_t stride) {
  if (stride == 1) return load(p);
  if (stride == 2) return __builtin_shuffle(load(p), load(p + kLanes), lane_numbers() * 2);
  Vec v;
  for (int i = 0; i < kLanes; ++i) v[i] = p[i * stride];
  return v;
}

template <class T>
void pool_one_by_one(T* y, int32_t* positions, const T* x, const Pooling& pool) {
  const PoolAxis d = pool.depth, h = pool.height, w = pool.width;
  std::vector<std::pair<int64_t, int64_t>> columns;
  for (int64_t j = 0; j < w.out; ++j) columns.push_back({w.first(j), w.end(j)});
  parallel_for(pool.planes, 8 * pool.in(), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin, at = begin * pool.out(); plane < end; ++plane) {
      const T* values = x + plane * pool.in();
      for (int64_t line = 0; line < d.out * h.out; ++line) {
        int64_t front = d.first(line / h.out), back = d.end(line / h.out), top = h.first(line % h.out),
                bottom = h.end(line % h.out);
        for (auto [left, right] : columns) {
          int64_t where = (front * h.in + top) * w.in + left;
          T best = -kInfinity;
          for (int64_t layer = front; layer < back; layer += d.dilation) {
            for (int64_t row = top; row < bottom; row += h.dilation) {
              for (int64_t start = (layer * h.in + row) * w.in, i = start + left; i < start + right; i += w.dilation) {
                bool wins = (values[i] > best) | (values[i] != values[i]);
                best = wins ? values[i] : best, where = wins ? i : where;
              }
            }
          }
          if (positions) positions[at] = where;
          y[at++] = best;
        }
      }
    }
  });
}

}  // namespace

void max_pool(float* y, int32_t* positions, const float* x, const Pooling& pool) {
  const PoolAxis h = pool.height, w = pool.width;
  if (pool.depth.in > 1 || pool.depth.out > 1 || !w.kernel || !h.kernel || w.out < 3 || w.stride > 1024)
    return pool_one_by_one(y, positions, x, pool);
  // Rows are copied between margins of -inf, which never win, so that the inner loop has no edge cases.
  int64_t reach = divide_up(w.out, kLanes) * kLanes * w.stride + (w.kernel - 1) * w.dilation;
  int64_t padded_width = std::max(reach, w.padding + w.in);
  std::vector<int32_t> first_columns(w.out);
  for (int64_t j = 0; j < w.out; ++j) first_columns[j] = w.first(j);

  parallel_for(pool.planes, h.out * w.out * h.kernel * w.kernel + h.in * w.in, [&](int64_t begin, int64_t end) {
    Scratch<> padded(h.in * padded_width);
    std::fill_n(padded.get(), h.in * padded_width, -kInfinity);
    for (int64_t plane = begin; plane < end; ++plane) {
      for (int64_t i = 0; i < h.in; ++i) {
        const float* from = x + (plane * h.in + i) * w.in;
        float* to = padded + i * padded_width + w.padding;
        for_vectors(w.in, [=](int64_t j, int count) INLINED { store(to + j, load(from + j, count), count); });
      }
      for (int64_t i = 0; i < h.out; ++i) {
        int64_t top = h.first(i);
        int64_t bottom = h.end(i);
        for (int64_t j = 0; j < w.out; j += kLanes) {
          int count = std::min<int64_t>(kLanes, w.out - j);
          Vec best = splat(-kInfinity);
          Ints left = (lane_numbers() + int32_t(j)) * int32_t(w.stride) - int32_t(w.padding);
          Ints where = bits(load(reinterpret_cast<const float*>(&first_columns[j]), count)) + int32_t(top * w.in);
          for (int64_t row = top; row < bottom; row += h.dilation) {
            for (int64_t tap = 0; tap < w.kernel * w.dilation; tap += w.dilation) {
              Vec v = load_every(padded + row * padded_width + j * w.stride + tap, w.stride);
              Ints here = left + int32_t(row * w.in + tap);
              where = v > best ? here : where, best = v > best ? v : best;
              where = v != v ? here : where, best = v != v ? v : best;
            }
          }
          Spot at{(plane * h.out + i) * w.out + j, count};
          at.set(y, best);
          if (positions) at.set(reinterpret_cast<float*>(positions), from_bits(where));
        }
      }
    }
  });
}

void max_pool(double* y, int32_t* positions, const double* x, const Pooling& pool) {
  pool_one_by_one(y, positions, x, pool);
}

void max_pool_backward(const Array& dx, const void* dy, const int32_t* positions, const Pooling& pool) {
  int64_t in = pool.in(), out = pool.out();
  with_real_type(dx.dtype, [&](auto zero) {
    using T = decltype(zero);
    parallel_for(pool.planes, in + 4 * out, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        T* to = dx.as<T>() + plane * in;
        std::memset(to, 0, in * sizeof(T));
        for (int64_t i = plane * out; i < (plane + 1) * out; ++i) to[positions[i]] += static_cast<const T*>(dy)[i];
      }
    });
  });
}

}  // namespace flowshim::kernels
