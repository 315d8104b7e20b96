// Two-dimensional pooling.
#include <vector>

#include "kernels.h"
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

// The first input position that output `i` sees.
int64_t first_inside(const PoolAxis& axis, int64_t i) {
  int64_t start = i * axis.stride - axis.padding;
  return start >= 0 ? start : start + divide_up(-start, axis.dilation) * axis.dilation;
}

struct Window {
  int64_t first, last, divisor;
};

std::vector<Window> windows(const PoolAxis& axis, bool count_padding) {
  std::vector<Window> result(axis.out);
  for (int64_t i = 0; i < axis.out; ++i) {
    int64_t first = axis.kernel ? i * axis.stride - axis.padding : i * axis.in / axis.out;
    int64_t last =
        axis.kernel ? std::min(first + axis.kernel, axis.in + axis.padding) : divide_up((i + 1) * axis.in, axis.out);
    Window inside{std::max<int64_t>(first, 0), std::min(last, axis.in), last - first};
    if (!count_padding) inside.divisor = inside.last - inside.first;
    result[i] = inside;
  }
  return result;
}

}  // namespace

void max_pool(float* y, int32_t* positions, const float* x, const Pooling& pool) {
  const PoolAxis h = pool.height, w = pool.width;
  // Rows are copied between margins of -inf, which never win, so that the inner loop has no edge cases.
  int64_t reach = divide_up(w.out, kLanes) * kLanes * w.stride + (w.kernel - 1) * w.dilation;
  int64_t padded_width = std::max(reach, w.padding + w.in);
  std::vector<int32_t> first_columns(w.out);
  for (int64_t j = 0; j < w.out; ++j) first_columns[j] = first_inside(w, j);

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
        int64_t top = first_inside(h, i);
        int64_t bottom = std::min(h.in, i * h.stride - h.padding + (h.kernel - 1) * h.dilation + 1);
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

void max_pool_backward(float* dx, const float* dy, const int32_t* positions, const Pooling& pool) {
  int64_t in = pool.height.in * pool.width.in, out = pool.height.out * pool.width.out;
  parallel_for(pool.planes, in + 4 * out, [=](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      float* to = dx + plane * in;
      std::memset(to, 0, in * sizeof(float));
      for (int64_t i = plane * out; i < (plane + 1) * out; ++i) to[positions[i]] += dy[i];
    }
  });
}

void average_pool(float* y, const float* x, const Pooling& pool, bool count_padding) {
  auto rows = windows(pool.height, count_padding), columns = windows(pool.width, count_padding);
  int64_t height = pool.height.in, width = pool.width.in;
  parallel_for(pool.planes, height * width * 4, [&](int64_t begin, int64_t end) {
    Scratch<> strip(width);  // the sum of a window's rows
    float* out = y + begin * rows.size() * columns.size();
    for (int64_t plane = begin; plane < end; ++plane) {
      for (const Window& row : rows) {
        for_vectors(width, [&](int64_t j, int count) INLINED {
          Vec total{};
          for (int64_t i = row.first; i < row.last; ++i) total += load(x + (plane * height + i) * width + j, count);
          store(strip + j, total, count);
        });
        for (const Window& column : columns) {
          float total = 0;
          for (int64_t j = column.first; j < column.last; ++j) total += strip[j];
          *out++ = total / (row.divisor * column.divisor);
        }
      }
    }
  });
}

void average_pool_backward(float* dx, const float* dy, const Pooling& pool, bool count_padding) {
  auto rows = windows(pool.height, count_padding), columns = windows(pool.width, count_padding);
  int64_t height = pool.height.in, width = pool.width.in;
  parallel_for(pool.planes, height * width * 4, [&](int64_t begin, int64_t end) {
    Scratch<> strip(width);
    const float* grad = dy + begin * rows.size() * columns.size();
    for (int64_t plane = begin; plane < end; ++plane) {
      float* out = dx + plane * height * width;
      std::memset(out, 0, height * width * sizeof(float));
      for (const Window& row : rows) {
        std::memset(strip, 0, width * sizeof(float));
        for (const Window& column : columns) {
          float share = *grad++ / (row.divisor * column.divisor);
          for (int64_t j = column.first; j < column.last; ++j) strip[j] += share;
        }
        for (int64_t i = row.first; i < row.last; ++i) {
          float* to = out + i * width;
          Row{0, width, 0}.each([&](Spot at) INLINED { at.set(to, at(to) + at(strip.get())); });
        }
      }
    }
  });
}

}  // namespace flowshim::kernels
