#include "normalization.h"

#include <cmath>

#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// One channel of [batch, channels, pixels]: a row in each sample.
template <class T>
struct Channel : RowOf<T> {
  int64_t samples, sample_step;

  RowOf<T> in_sample(int64_t n) const { return {this->start + n * sample_step, this->length, this->number}; }
  template <class F>
  FLOWSHIM_INLINE void each(F&& f) const {
    for (int64_t n = 0; n < samples; ++n) in_sample(n).each(f);
  }
  template <class F>
  FLOWSHIM_INLINE VecOf<T> sum(F&& f) const {
    double total = 0;
    int64_t together = kSumBlock / divide_up(this->length, kLanesOf<T>);  // short rows share one sum of the lanes
    for (int64_t n = 0; n < samples;) {
      VecOf<T> part{};
      for (int64_t end = std::min(samples, n + together); n < end; ++n) {
        in_sample(n).each([&](Spot at) INLINED { part += first_lanes(f(at), at.count, VecOf<T>{}); });
      }
      total += together ? total_of(part) : in_sample(n++).sum(f)[0];
    }
    return like(VecOf<T>{}, total);
  }
};

template <class T, class F>
void for_channels(const Lines& shape, F&& f) {
  int64_t samples = shape.outer, channels = shape.length, pixels = shape.inner;
  if (pixels == 1) return for_columns<T>({1, samples, channels}, 2, f);
  parallel_for(channels, samples * pixels * 2, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) f(Channel<T>{{c * pixels, pixels, c}, samples, channels * pixels});
  });
}

template <class Line, class T>
FLOWSHIM_INLINE VecOf<T> mean_of(const Line& line, const T* x, T count) {
  VecOf<T> centre = line.sum([=](Spot at) INLINED { return at(x); }) / count;
  // The first sum's rounding error is measured and taken out, so that a constant line normalizes to exactly zero.
  return centre + line.sum([=](Spot at) INLINED { return at(x) - centre; }) / count;
}

template <class Line, class T>
FLOWSHIM_INLINE VecOf<T> variance_of(const Line& line, const T* x, VecOf<T> mean, T count) {
  return line.sum([=](Spot at) INLINED { return (at(x) - mean) * (at(x) - mean); }) / count;
}

template <class T>
void sum_rows(T* out, const T* in, int64_t rows, int64_t length) {
  if (out) reduce(Reduction::kSum, out, Array(in, {rows, length}), 1);
}

}  // namespace

template <class T>
void Normalization<T>::layer(T* y, int64_t rows, int64_t length, double eps, bool centres) const {
  for_rows<T>(rows, length, 3, [=, *this](RowOf<T> row) {
    VecOf<T> centre = centres ? mean_of(row, x, T(length)) : VecOf<T>{};
    VecOf<T> scale = 1 / sqrt(variance_of(row, x, centre, T(length)) + T(eps));
    row.put(mean, centre), row.put(inverse_std, scale);
    row.each([&](Spot at) INLINED {
      Spot column{at.offset - row.start, at.count};
      auto value = (at(x) - centre) * scale * (weight ? column(weight) : like(scale, 1));
      at.set(y, bias ? value + column(bias) : value);
    });
  });
}

template <class T>
void Normalization<T>::layer_backward(Gradients d, int64_t rows, int64_t length, bool centres) const {
  // Fixed blocks of rows each sum their share of the weight's gradient, so threads cannot change the result.
  constexpr int64_t kBlock = 32;
  int64_t blocks = divide_up(rows, kBlock);
  Scratch<T> shares(d.weight ? blocks * length : 0);
  parallel_for(blocks, kBlock * length * 4, [=, *this, shares = shares.get()](int64_t begin, int64_t end) {
    for (int64_t r = begin * kBlock; r < std::min(rows, end * kBlock); ++r) {
      RowOf<T> row{r * length, length, r};
      VecOf<T> centre = row.get(mean), scale = row.get(inverse_std);
      auto column = [&](Spot at) INLINED { return Spot{at.offset - row.start, at.count}; };
      auto normal = [&](Spot at) INLINED { return (at(x) - centre) * scale; };
      auto grad = [&](Spot at) INLINED { return weight ? at(d.y) * column(at)(weight) : at(d.y); };
      if (d.weight) {
        T* share = shares + r / kBlock * length;
        row.each([&](Spot at) INLINED {
          column(at).set(share, (r % kBlock ? column(at)(share) : VecOf<T>{}) + at(d.y) * normal(at));
        });
      }
      if (!d.x) continue;
      VecOf<T> shift = centres ? row.sum(grad) / T(length) : VecOf<T>{};
      VecOf<T> tilt = row.sum([&](Spot at) INLINED { return grad(at) * normal(at); }) / T(length);
      row.each([&](Spot at) INLINED { at.set(d.x, (grad(at) - shift - normal(at) * tilt) * scale); });
    }
  });
  sum_rows(d.weight, shares.get(), blocks, length), sum_rows(d.bias, d.y, rows, length);
}

template <class T>
void Normalization<T>::group(T* y, const Lines& shape, int64_t groups, double eps) const {
  int64_t channels = shape.length / groups, pixels = shape.inner, length = channels * pixels;
  for_rows<T>(shape.outer * groups, length, 3, [=, *this](RowOf<T> row) {
    VecOf<T> centre = mean_of(row, x, T(length)), scale = 1 / sqrt(variance_of(row, x, centre, T(length)) + T(eps));
    row.put(mean, centre), row.put(inverse_std, scale);
    for (int64_t i = 0, c = row.number % groups * channels; i < channels; ++i, ++c) {
      VecOf<T> gain = weight ? scale * weight[c] : scale;
      T shift = bias ? bias[c] : 0;
      RowOf<T>{row.start + i * pixels, pixels, 0}.each([&](Spot at)
                                                           INLINED { at.set(y, (at(x) - centre) * gain + shift); });
    }
  });
}

template <class T>
void Normalization<T>::group_backward(Gradients d, const Lines& shape, int64_t groups) const {
  int64_t channels = shape.length / groups, pixels = shape.inner, length = channels * pixels;
  Scratch<T> totals(shape.outer * shape.length), dots(shape.outer * shape.length);  // for each plane
  for_rows<T>(shape.outer * groups, length, 4, [&](RowOf<T> row) {
    T centre = mean[row.number], scale = inverse_std[row.number];
    auto plane = [&](int64_t i) { return RowOf<T>{row.start + i * pixels, pixels, row.number * channels + i}; };
    auto gain = [&](int64_t i) { return weight ? weight[row.number % groups * channels + i] : 1; };
    double shift = 0, tilt = 0;
    for (int64_t i = 0; i < channels; ++i) {
      RowOf<T> own = plane(i);
      own.put(totals, own.sum([&](Spot at) INLINED { return at(d.y); }));
      own.put(dots, own.sum([&](Spot at) INLINED { return at(d.y) * (at(x) - centre); }) * scale);
      shift += gain(i) * totals[own.number], tilt += gain(i) * dots[own.number];
    }
    for (int64_t i = 0; i < channels && d.x; ++i) {
      plane(i).each([=, *this, own = gain(i), shift = T(shift / length), tilt = T(tilt * scale / length)](Spot at)
                        INLINED { at.set(d.x, (at(d.y) * own - shift - (at(x) - centre) * tilt) * scale); });
    }
  });
  sum_rows(d.weight, dots.get(), shape.outer, shape.length), sum_rows(d.bias, totals.get(), shape.outer, shape.length);
}

template <class T>
void Normalization<T>::measure_channels(const Lines& shape) const {
  for_channels<T>(shape, [=, *this](auto channel) {
    VecOf<T> centre = mean_of(channel, x, T(shape.count()));
    channel.put(mean, centre), channel.put(inverse_std, variance_of(channel, x, centre, T(shape.count())));
  });
}

template <class T>
void Normalization<T>::batch(T* y, const Lines& shape) const {
  if (shape.inner == 1) {
    return for_rows<T>(shape.outer, shape.length, 2, [=, *this](RowOf<T> row) {
      row.each([&](Spot at) INLINED {
        Spot own{at.offset - row.start, at.count};
        VecOf<T> value = (at(x) - own(mean)) * (weight ? own(inverse_std) * own(weight) : own(inverse_std));
        at.set(y, bias ? value + own(bias) : value);
      });
    });
  }
  for_rows<T>(shape.outer * shape.length, shape.inner, 2, [=, *this](RowOf<T> row) {
    int64_t c = row.number % shape.length;
    T centre = mean[c], scale = inverse_std[c] * (weight ? weight[c] : 1), shift = bias ? bias[c] : 0;
    row.each([=, x = x](Spot at) INLINED { at.set(y, (at(x) - centre) * scale + shift); });
  });
}

template <class T>
void Normalization<T>::batch_backward(Gradients d, const Lines& shape, bool has_batch_statistics) const {
  for_channels<T>(shape, [=, *this](auto channel) {
    VecOf<T> centre = channel.get(mean), spread = channel.get(inverse_std);
    VecOf<T> total = channel.sum([&](Spot at) INLINED { return at(d.y); });
    VecOf<T> dot = channel.sum([&](Spot at) INLINED { return at(d.y) * (at(x) - centre); }) * spread;
    if (d.weight) channel.put(d.weight, dot);
    if (d.bias) channel.put(d.bias, total);
    if (!d.x) return;
    VecOf<T> scale = weight ? spread * channel.get(weight) : spread;
    if (!has_batch_statistics) return channel.each([&](Spot at) INLINED { at.set(d.x, at(d.y) * scale); });
    VecOf<T> shift = total / T(shape.count()), tilt = dot * spread / T(shape.count());
    channel.each([&](Spot at) INLINED { at.set(d.x, (at(d.y) - shift - (at(x) - centre) * tilt) * scale); });
  });
}

template struct Normalization<float>;
template struct Normalization<double>;

}  // namespace flowshim::kernels
