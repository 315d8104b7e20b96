// Depthwise convolutions. Planes are turned, so that each lane follows one channel, and lie in zeros as wide as the
// padding.
#include <algorithm>
#include <vector>

#include "convolution.h"
#include "simd.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// The places of all elements of an array of `shape`, in one with those strides.
std::vector<int32_t> places_of(const Dims& shape, const Dims& steps, const Dims& strides, int64_t first = 0) {
  std::vector<int32_t> places{int32_t(first)};
  for (int d = 0; d < shape.size(); ++d) {
    std::vector<int32_t> outer = std::move(places);
    places.clear();
    for (int32_t start : outer) {
      for (int64_t i = 0; i < shape[d]; ++i) places.push_back(start + i * steps[d] * strides[d]);
    }
  }
  return places;
}

// Places in a padded plane.
struct Geometry {
  int64_t size;
  std::vector<int32_t> pixels, origins, taps;

  explicit Geometry(const Convolution& conv) {
    auto spatial = [](const Dims& shape) { return shape.slice(2, shape.size()); };
    Dims padded = spatial(conv.input), ones = Dims::filled(padded.size(), 1);
    for (int d = 0; d < padded.size(); ++d) padded[d] += 2 * conv.padding[d];
    Dims strides = contiguous_strides(padded);
    int64_t corner = 0;
    for (int d = 0; d < padded.size(); ++d) corner += conv.padding[d] * strides[d];
    size = padded.product();
    pixels = places_of(spatial(conv.input), ones, strides, corner);
    origins = places_of(spatial(conv.output), conv.stride, strides);
    taps = places_of(spatial(conv.weight), conv.dilation, strides);
  }
};

// Some channels' planes of `length` values. The vector for value i is at turned[places[i]], or else at turned[i].
template <class T>
__attribute__((noinline)) void turn_in(VecOf<T>* turned, const int32_t* places, const T* planes, int channels,
                                       int64_t length) {
  constexpr int kWidth = kLanesOf<T>;
  for (int64_t j = 0; j < length; j += kWidth) {
    int lanes = std::min<int64_t>(kWidth, length - j);
    VecOf<T> square[kWidth];
#pragma GCC unroll 16
    for (int c = 0; c < kWidth; ++c) square[c] = c < channels ? load(planes + c * length + j, lanes) : VecOf<T>{};
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      if (i < lanes) turned[places ? places[j + i] : j + i] = square[i];
    }
  }
}

template <class T>
__attribute__((noinline)) void turn_out(T* planes, int channels, int64_t length, const VecOf<T>* turned,
                                        const int32_t* places) {
  constexpr int kWidth = kLanesOf<T>;
  for (int64_t j = 0; j < length; j += kWidth) {
    int lanes = std::min<int64_t>(kWidth, length - j);
    VecOf<T> square[kWidth];
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) square[i] = i < lanes ? turned[places ? places[j + i] : j + i] : VecOf<T>{};
    transpose(square);
#pragma GCC unroll 16
    for (int c = 0; c < kWidth; ++c) {
      if (c < channels) store(planes + c * length + j, square[c], lanes);
    }
  }
}

// One vector's worth of channels, with room for their padded input, their output and their weights.
template <class T>
struct Channels {
  using V = VecOf<T>;
  const Convolution& conv;
  const Geometry& geometry;
  int64_t first = 0, inputs = geometry.pixels.size(), outputs = geometry.origins.size(), taps = geometry.taps.size();
  int count = 0;
  Scratch<V> padded{geometry.size}, results{outputs}, weights{taps};

  T* at(const void* images, int64_t sample, int64_t plane) const {
    return static_cast<T*>(const_cast<void*>(images)) + (sample * conv.groups + first) * plane;
  }
  void read_input(const void* x, int64_t sample) {
    turn_in<T>(padded, geometry.pixels.data(), at(x, sample, inputs), count, inputs);
  }
  void read_results(const void* y, int64_t sample) {
    turn_in<T>(results, nullptr, at(y, sample, outputs), count, outputs);
  }
  void read_weights(const void* all) { turn_in<T>(weights, nullptr, at(all, 0, taps), count, taps); }
};

template <class F>
void for_channels(const Convolution& conv, F f) {
  Geometry geometry(conv);
  with_real_type(conv.dtype, [&](auto zero) {
    using T = decltype(zero);
    constexpr int kWidth = kLanesOf<T>;
    int64_t cost = conv.input[0] * kLanes * (geometry.size + geometry.origins.size() * geometry.taps.size() / 2);
    parallel_for(divide_up(conv.groups, kWidth), cost, [&](int64_t begin, int64_t end) {
      Channels<T> own{conv, geometry};
      std::fill_n(own.padded.get(), geometry.size, VecOf<T>{});
      for (own.first = begin * kWidth; own.first < std::min(conv.groups, end * kWidth); own.first += kWidth) {
        own.count = std::min<int64_t>(kWidth, conv.groups - own.first);
        f(own, zero);
      }
    });
  });
}

constexpr int kTogether = 8;  // sums that are formed side by side

}  // namespace

void by_channels::convolve(const Array& y, const void* x, const void* weight, const void* bias,
                           const Convolution& conv) {
  for_channels(conv, [&](auto& own, auto zero) {
    using T = decltype(zero);
    const Geometry& geometry = own.geometry;
    own.read_weights(weight);
    VecOf<T> start = bias ? load(own.at(bias, 0, 1), own.count) : VecOf<T>{};
    for (int64_t sample = 0; sample < conv.input[0]; ++sample) {
      own.read_input(x, sample);
      for (int64_t j = 0; j < own.outputs; j += kTogether) {
        VecOf<T> totals[kTogether];
        const VecOf<T>* origins[kTogether];
#pragma GCC unroll 8
        for (int i = 0; i < kTogether; ++i)
          totals[i] = start, origins[i] = own.padded + geometry.origins[std::min(j + i, own.outputs - 1)];
        for (int64_t t = 0; t < own.taps; ++t) {
#pragma GCC unroll 8
          for (int i = 0; i < kTogether; ++i) totals[i] += own.weights[t] * origins[i][geometry.taps[t]];
        }
#pragma GCC unroll 8
        for (int i = 0; i < kTogether; ++i) own.results[std::min(j + i, own.outputs - 1)] = totals[i];
      }
      turn_out<T>(own.at(y.data, sample, own.outputs), own.count, own.outputs, own.results, nullptr);
    }
  });
}

void by_channels::input_backward(void* dx, const void* dy, const void* weight, const Convolution& conv) {
  for_channels(conv, [&](auto& own, auto zero) {
    using T = decltype(zero);
    constexpr int64_t kBand = 64;  // of outputs, whose inputs stay in the first cache
    const int32_t* origins = own.geometry.origins.data();
    const VecOf<T>* grads = own.results;
    own.read_weights(weight);
    for (int64_t sample = 0; sample < conv.input[0]; ++sample) {
      own.read_results(dy, sample);
      std::fill_n(own.padded.get(), own.geometry.size, VecOf<T>{});
      for (int64_t first = 0; first < own.outputs; first += kBand) {
        for (int64_t t = 0, end = std::min(own.outputs, first + kBand); t < own.taps; ++t) {
          VecOf<T>*shifted = own.padded + own.geometry.taps[t], factor = own.weights[t];
          for (int64_t j = first; j < end; ++j) shifted[origins[j]] += factor * grads[j];
        }
      }
      turn_out<T>(own.at(dx, sample, own.inputs), own.count, own.inputs, own.padded, own.geometry.pixels.data());
    }
  });
}

void by_channels::weight_backward(void* dweight, const void* dy, const void* x, const Convolution& conv) {
  for_channels(conv, [&](auto& own, auto zero) {
    using T = decltype(zero);
    constexpr int64_t kBand = 128;
    const Geometry& geometry = own.geometry;
    std::fill_n(own.weights.get(), own.taps, VecOf<T>{});
    for (int64_t sample = 0; sample < conv.input[0]; ++sample) {
      own.read_input(x, sample), own.read_results(dy, sample);
      for (int64_t first = 0; first < own.outputs; first += kBand) {
        for (int64_t t = 0, end = std::min(own.outputs, first + kBand); t < own.taps; t += kTogether + 1) {
          VecOf<T> totals[kTogether + 1] = {};
          const VecOf<T>* shifted[kTogether + 1];
#pragma GCC unroll 9
          for (int i = 0; i <= kTogether; ++i) shifted[i] = own.padded + geometry.taps[std::min(t + i, own.taps - 1)];
          for (int64_t j = first; j < end; ++j) {
#pragma GCC unroll 9
            for (int i = 0; i <= kTogether; ++i) totals[i] += own.results[j] * shifted[i][geometry.origins[j]];
          }
#pragma GCC unroll 9
          for (int i = 0; i <= kTogether; ++i) {
            if (t + i < own.taps) own.weights[t + i] += totals[i];
          }
        }
      }
    }
    turn_out<T>(own.at(dweight, 0, own.taps), own.count, own.taps, own.weights, nullptr);
  });
}

}  // namespace flowshim::kernels
