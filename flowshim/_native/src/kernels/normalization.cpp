// Layer and batch normalisation.
#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// One channel of [batch, channels, pixels]: a row in each sample.
struct Channel : Row {
  int64_t samples, sample_step;

  template <class F>
  FLOWSHIM_INLINE void each(F&& f) const {
    for (int64_t n = 0; n < samples; ++n) Row{start + n * sample_step, length, number}.each(f);
  }
  template <class F>
  FLOWSHIM_INLINE Vec sum(F&& f) const {
    double total = 0;
    for (int64_t n = 0; n < samples; ++n) total += Row{start + n * sample_step, length, number}.sum(f)[0];
    return splat(total);
  }
};

template <class F>
void for_channels(const Lines& shape, F&& f) {
  int64_t samples = shape.outer, channels = shape.length, pixels = shape.inner;
  if (pixels == 1) return for_columns({1, samples, channels}, 2, f);
  parallel_for(channels, samples * pixels * 2, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) f(Channel{{c * pixels, pixels, c}, samples, channels * pixels});
  });
}

template <class Line>
FLOWSHIM_INLINE void moments_of(const Line& line, const float* x, float count, Vec* mean, Vec* variance) {
  Vec centre = line.sum([=](Spot at) INLINED { return at(x); }) / count;
  // The first sum's rounding error is measured and taken out, so that a constant line normalises to exactly zero.
  centre += line.sum([=](Spot at) INLINED { return at(x) - centre; }) / count;
  *mean = centre;
  *variance = line.sum([=](Spot at) INLINED { return (at(x) - centre) * (at(x) - centre); }) / count;
}

}  // namespace

void layer_norm(float* y, Moments moments, const float* x, const float* weight, const float* bias, int64_t rows,
                int64_t length, float eps) {
  for_rows(rows, length, 3, [=](Row row) {
    Vec mean, variance;
    moments_of(row, x, length, &mean, &variance);
    Vec scale = 1.f / sqrt(variance + eps);
    row.put(moments.mean, mean);
    row.put(moments.inverse_std, scale);
    row.each([=](Spot at) INLINED {
      Spot column{at.offset - row.start, at.count};
      at.set(y, (at(x) - mean) * scale * (weight ? column(weight) : splat(1)) + (bias ? column(bias) : Vec{}));
    });
  });
}

void layer_norm_backward(float* dx, float* dweight, float* dbias, const float* dy, const float* x, Moments moments,
                         const float* weight, int64_t rows, int64_t length) {
  // Fixed blocks of rows each sum their share of the weight's gradient, so threads cannot change the result.
  constexpr int64_t kBlock = 32;
  int64_t blocks = divide_up(rows, kBlock);
  Scratch<> shares(dweight ? blocks * length : 0);
  parallel_for(blocks, kBlock * length * 4, [=, shares = shares.get()](int64_t begin, int64_t end) {
    for (int64_t r = begin * kBlock; r < std::min(rows, end * kBlock); ++r) {
      Row row{r * length, length, r};
      Vec mean = row.get(moments.mean), scale = row.get(moments.inverse_std);
      auto column = [=](Spot at) INLINED { return Spot{at.offset - row.start, at.count}; };
      auto normal = [=](Spot at) INLINED { return (at(x) - mean) * scale; };
      auto grad = [=](Spot at) INLINED { return weight ? at(dy) * column(at)(weight) : at(dy); };
      if (dweight) {
        float* share = shares + r / kBlock * length;
        row.each([=](Spot at) INLINED {
          column(at).set(share, (r % kBlock ? column(at)(share) : Vec{}) + at(dy) * normal(at));
        });
      }
      if (!dx) continue;
      Vec shift = row.sum(grad) / float(length);
      Vec tilt = row.sum([=](Spot at) INLINED { return grad(at) * normal(at); }) / float(length);
      row.each([=](Spot at) INLINED { at.set(dx, (grad(at) - shift - normal(at) * tilt) * scale); });
    }
  });
  if (dweight) sum(dweight, shares, {1, blocks, length});
  if (dbias) sum(dbias, dy, {1, rows, length});
}

void channel_moments(float* mean, float* variance, const float* x, const Lines& shape) {
  for_channels(shape, [=](auto channel) {
    Vec centre, spread;
    moments_of(channel, x, shape.count(), &centre, &spread);
    channel.put(mean, centre);
    channel.put(variance, spread);
  });
}

void batch_norm(float* y, const float* x, Moments moments, const float* weight, const float* bias, const Lines& shape) {
  for_channels(shape, [=](auto channel) {
    Vec mean = channel.get(moments.mean), shift = bias ? channel.get(bias) : Vec{};
    Vec scale = channel.get(moments.inverse_std) * (weight ? channel.get(weight) : splat(1));
    channel.each([=](Spot at) INLINED { at.set(y, (at(x) - mean) * scale + shift); });
  });
}

void batch_norm_backward(float* dx, float* dweight, float* dbias, const float* dy, const float* x, Moments moments,
                         const float* weight, const Lines& shape, bool batch_statistics) {
  for_channels(shape, [=](auto channel) {
    Vec mean = channel.get(moments.mean), inverse_std = channel.get(moments.inverse_std);
    Vec total = channel.sum([=](Spot at) INLINED { return at(dy); });
    Vec dot = channel.sum([=](Spot at) INLINED { return at(dy) * (at(x) - mean); }) * inverse_std;
    if (dweight) channel.put(dweight, dot);
    if (dbias) channel.put(dbias, total);
    if (!dx) return;
    Vec scale = inverse_std * (weight ? channel.get(weight) : splat(1));
    if (!batch_statistics) return channel.each([=](Spot at) INLINED { at.set(dx, at(dy) * scale); });
    Vec shift = total / float(shape.count()), tilt = dot * inverse_std / float(shape.count());
    channel.each([=](Spot at) INLINED { at.set(dx, (at(dy) - shift - (at(x) - mean) * tilt) * scale); });
  });
}

}  // namespace flowshim::kernels
