// Convolutions as matrix products with the input's patches. These are made in the cache, when the product needs them.
#include <algorithm>
#include <optional>
#include <vector>

#include "convolution.h"
#include "gemm.h"
#include "kernels.h"
#include "simd.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// Some columns of the matrix of patches, which has a row for each channel and tap, and a column for each output pixel.
// They are a part of one image's pixels, or all those of several images.
class Patches {
 public:
  Patches(const Convolution& conv, Range pixels, int64_t images)
      : columns(pixels.count * images),
        taps_(pixels_of(conv.weight)),
        plane_(pixels_of(conv.input)),
        step_(round_up(columns, kLanes)),
        sources_(taps_ * step_) {
    int last = conv.stride.size() - 1;
    int64_t width = conv.output.back();
    for (int64_t tap = 0; tap < taps_; ++tap) {
      int32_t* sources = sources_ + tap * step_;
      for (int64_t done = 0, count; done < pixels.count; done += count) {  // a row of the output at a time
        int64_t pixel = pixels.first + done, origin = 0;
        count = std::min(width - pixel % width, pixels.count - done);
        bool is_inside = true;
        int64_t left = 0;
        for (int64_t d = last, rest = tap, size = 1; d >= 0; size *= conv.input[2 + d--]) {
          int64_t at = pixel % conv.output[2 + d] * conv.stride[d] - conv.padding[d] +
                       rest % conv.weight[2 + d] * conv.dilation[d];
          pixel /= conv.output[2 + d], rest /= conv.weight[2 + d];
          if (d == last) left = at;
          if (d != last) origin += at * size, is_inside &= at >= 0 && at < conv.input[2 + d];
        }
        for (int64_t j = 0, most = is_inside ? conv.input.back() : 0; j < count; ++j, left += conv.stride[last]) {
          sources[done + j] = left >= 0 && left < most ? origin + left : -1;
        }
      }
      for (int64_t j = pixels.count, image = conv.input[1] * plane_; j < columns; ++j) {
        sources[j] = sources[j - pixels.count] < 0 ? -1 : sources[j - pixels.count] + image;
      }
      std::fill(sources + columns, sources + step_, -1);
    }
    find_runs();
  }

  // `x` is the first channel of the first image.
  template <class T>
  void read(T* out, int64_t out_step, const T* x, Range rows, Range part) const {
    for (int64_t r = 0, channel = rows.first / taps_, tap = rows.first % taps_; r < rows.count; ++r, out += out_step) {
      read_row(out, x + channel * plane_, tap * step_ + part.first, part.count);
      if (++tap == taps_) tap = 0, ++channel;
    }
  }

  // The other way round, for all columns of whole channels.
  template <class T>
  void add(T* x, const T* values, int64_t values_step, int64_t channels) const {
    for (int64_t channel = 0; channel < channels; ++channel, x += plane_) {
      for (int64_t tap = 0; tap < taps_; ++tap, values += values_step) add_row(x, values, tap * step_);
    }
  }

  const int64_t columns;

 private:
  template <class T>
  void read_row(T* out, const T* x, int64_t first, int64_t count) const {
#if defined(__AVX512F__)
    if (std::is_same_v<T, float> && first % kLanes == 0) {
      const Run* run = &runs_[first / kLanes];
      return for_vectors(count, [&](int64_t j, int lanes) INLINED {
        Vec v;
        if (run->step == 1) {
          v = _mm512_maskz_loadu_ps(run->inside, x + run->start);
        } else if (run->step == 2) {
          Vec low = _mm512_maskz_loadu_ps(run->inside, x + run->start),
              high = _mm512_maskz_loadu_ps(run->inside >> 16, x + run->start + kLanes);
          v = __builtin_shuffle(low, high, 2 * lane_numbers());
        } else {
          v = _mm512_mask_i32gather_ps(Vec{}, run->inside, _mm512_load_si512(sources_ + first + j), x, 4);
        }
        store(reinterpret_cast<float*>(out) + j, v, lanes), ++run;
      });
    }
#endif
    const int32_t* sources = sources_ + first;
    for (int64_t j = 0; j < count; ++j) out[j] = sources[j] < 0 ? 0 : x[sources[j]];
  }

  template <class T>
  void add_row(T* x, const T* values, int64_t first) const {
    const int32_t* sources = sources_ + first;
    for_vectors(columns, [&](int64_t j, int lanes) INLINED {
#if defined(__AVX512F__)
      if (const Run& run = runs_[(first + j) / kLanes]; std::is_same_v<T, float> && run.step == 1) {
        Vec sum = _mm512_maskz_loadu_ps(run.inside, x + run.start) + _mm512_maskz_loadu_ps(run.inside, values + j);
        return _mm512_mask_storeu_ps(x + run.start, run.inside, sum);
      }
#endif
      for (int64_t i = j; i < j + lanes; ++i) {
        if (sources[i] >= 0) x[sources[i]] += values[i];
      }
    });
  }

  // Most vectors of sources are neighbours or every other pixel, apart from some in the padding.
  void find_runs() {
#if defined(__AVX512F__)
    for (const int32_t* sources = sources_; sources < sources_ + taps_ * step_; sources += kLanes) {
      Ints places = bits(load(reinterpret_cast<const float*>(sources)));
      unsigned inside = lanes_set(places >= 0), lane = inside ? __builtin_ctz(inside) : 0;
      Run run{0, 0, inside};
      for (int32_t step : {2, 1}) {
        int32_t start = places[lane] - lane * step;
        if (!(lanes_set(places != start + step * lane_numbers()) & inside)) run = {start, step, inside};
      }
      for (unsigned shift = 8; shift > 0 && run.step == 2; shift /= 2)
        run.inside = (run.inside | run.inside << shift) & UINT32_MAX / ((1u << shift) + 1);
      runs_.push_back(run);
    }
#endif
  }

  struct Run {
    int32_t start, step;  // a step of 0 says that they are scattered
    uint32_t inside;      // a bit for each pixel from the start on, or for each scattered lane
  };
  int64_t taps_, plane_, step_;
  Scratch<int32_t> sources_;  // for each tap and column, where it reads in the first channel; -1 in the padding
  std::vector<Run> runs_;
};

// A group's part of some images' pixels.
template <class T>
struct Part {
  const Convolution& conv;
  const Patches* patches;  // null if the input is its own matrix of patches
  Range images, pixels;
  int64_t group;

  int64_t columns() const { return images.count * pixels.count; }
  int64_t filters() const { return conv.weight[0] / conv.groups; }
  int64_t depth() const { return conv.weight.product(1, conv.weight.size()); }
  Matrix weights(const void* all) const {
    return {static_cast<const T*>(all) + group * filters() * depth(), conv.dtype, depth(), 1};
  }
  T* input(const void* all) const {
    return static_cast<T*>(const_cast<void*>(all)) +
           (images.first * conv.input[1] + group * conv.weight[1]) * pixels_of(conv.input);
  }
  // As [filters, images, pixels].
  Array output(const void* all) const {
    int64_t plane = pixels_of(conv.output);
    return Array(all, conv.dtype, {filters(), images.count, pixels.count}, {plane, conv.output[1] * plane, 1})
        .moved((images.first * conv.output[1] + group * filters()) * plane + pixels.first);
  }
  // The same as a matrix, which is a copy if there are several images.
  Matrix output_matrix(const void* all, std::optional<ScratchArray>& room) const {
    Array values = output(all);
    if (images.count > 1) copy(room.emplace(conv.dtype, values.shape), values), values = *room;
    return {values.data, conv.dtype, values.strides[0], 1};
  }

  // Calls f with the matrix of patches, or its transpose.
  template <class F>
  void with_patches(const void* x, bool is_transposed, F f) const {
    if (!patches) {
      Matrix own{input(x) + pixels.first, conv.dtype, pixels_of(conv.input), 1};
      return f(is_transposed ? own.transposed() : own);
    }
    auto write = [&](void* out, int64_t step, Range rows, Range columns) {
      patches->read(static_cast<T*>(out), step, input(x), is_transposed ? columns : rows,
                    is_transposed ? rows : columns);
    };
    Callback<void*, int64_t, Range, Range> callback(write);
    f(Matrix{nullptr, conv.dtype, is_transposed, !is_transposed, &callback});
  }

  Product product(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, const void* out, int64_t out_step) const {
    return {m, n, k, a, b, const_cast<void*>(out), conv.dtype, out_step, 1, 0, nullptr, nullptr, conv.is_brain};
  }
};

// Small images are taken several at a time, so that the weights are not prepared anew for each.
template <class F>
void for_parts(const Convolution& conv, int64_t most_columns, F f) {
  auto evenly = [](int64_t count, int64_t most) { return divide_up(count, divide_up(count, most)); };
  int64_t plane = pixels_of(conv.output), batch = conv.output[0];
  int64_t width = round_up(evenly(plane, most_columns), 32);
  int64_t together = plane >= std::min<int64_t>(256, 2 * conv.weight[0]) ? 1 : evenly(batch, most_columns / plane);
  with_real_type(conv.dtype, [&](auto zero) {
    for (int64_t first = 0; first < plane; first += width) {
      Range pixels{first, std::min(width, plane - first)};
      std::optional<Patches> patches;
      for (int64_t image = 0; image < batch; image += together) {
        Range images{image, std::min(together, batch - image)};
        bool needs_patches = images.count > 1 || !is_pointwise(conv);
        if (needs_patches && (!patches || patches->columns != images.count * pixels.count))
          patches.emplace(conv, pixels, images.count);
        for (int64_t group = 0; group < conv.groups; ++group) {
          f(Part<decltype(zero)>{conv, needs_patches ? &*patches : nullptr, images, pixels, group}, zero);
        }
      }
    }
  });
}

constexpr int64_t kMostColumns = 4096;

// Calls f(patches, offset of the image, offset of the patches) for parts of each image.
template <class F>
void for_patches(const Convolution& conv, F f) {
  int64_t plane = pixels_of(conv.output), image = conv.input.product(1, conv.input.size());
  int64_t rows = conv.input[1] * pixels_of(conv.weight);
  for (int64_t first = 0; first < plane; first += kMostColumns) {
    Patches patches(conv, {first, std::min(kMostColumns, plane - first)}, 1);
    parallel_for(conv.input[0], rows * patches.columns, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) f(patches, i * image, i * rows * plane + first);
    });
  }
}

}  // namespace

void by_products::convolve(const Array& y, const void* x, const void* weight, const void* bias,
                           const Convolution& conv) {
  for_parts(conv, kMostColumns, [&](auto part, auto zero) {
    using T = decltype(zero);
    const T* own_bias = bias ? static_cast<const T*>(bias) + part.group * part.filters() : nullptr;
    part.with_patches(x, !y.is_contiguous(), [&](Matrix patches) {
      if (!y.is_contiguous()) {
        int64_t row = part.images.first * pixels_of(conv.output) + part.pixels.first;
        Product product =
            part.product(part.columns(), part.filters(), part.depth(), patches, part.weights(weight).transposed(),
                         y.as<T>() + row * conv.output[1] + part.group * part.filters(), conv.output[1]);
        return product.column_bias = own_bias, gemm(product);
      }
      Array out = part.output(y.data);
      std::optional<ScratchArray> room;
      const Array& sums = part.images.count > 1 ? room.emplace(conv.dtype, out.shape) : out;
      Product product = part.product(part.filters(), part.columns(), part.depth(), part.weights(weight), patches,
                                     sums.data, sums.strides[0]);
      product.row_bias = own_bias, gemm(product);
      if (room) copy(out, sums);
    });
  });
}

void by_products::input_backward(void* dx, const void* dy, const void* weight, const Convolution& conv) {
  constexpr int64_t kColumns = 512, kRows = 320;  // of the patches' gradient, which stays in the cache
  int64_t taps = pixels_of(conv.weight), channels = conv.weight[1], together = divide_up(kRows, taps);
  bool is_zeroed = !is_pointwise(conv) || (conv.input[0] > 1 && pixels_of(conv.input) < 256);
  if (is_zeroed) zero(dx, conv.input.product() * item_size(conv.dtype));
  for_parts(conv, is_zeroed ? kColumns : kMostColumns, [&](auto part, auto zero) {
    using T = decltype(zero);
    std::optional<ScratchArray> room;
    Matrix grad = part.output_matrix(dy, room), weights = part.weights(weight).transposed();
    int64_t columns = part.columns(), plane = pixels_of(conv.input);
    if (!part.patches)
      return gemm(
          part.product(channels, columns, part.filters(), weights, grad, part.input(dx) + part.pixels.first, plane));
    parallel_for(channels, taps * columns * (part.filters() / 8 + 2), [&](int64_t begin, int64_t end) {
      int64_t step = round_up(columns, 16) | 16, some = divide_up(end - begin, divide_up(end - begin, together));
      Scratch<T> values(some * taps * step);
      for (int64_t first = begin; first < end; first += some) {
        int64_t count = std::min(some, end - first);
        gemm(part.product(count * taps, columns, part.filters(), weights.from(first * taps, 0), grad, values, step));
        part.patches->add(part.input(dx) + first * plane, values.get(), step, count);
      }
    });
  });
}

void by_products::weight_backward(void* dweight, const void* dy, const void* x, const Convolution& conv) {
  for_parts(conv, kMostColumns, [&](auto part, auto) {
    std::optional<ScratchArray> room;
    Matrix grad = part.output_matrix(dy, room);
    part.with_patches(x, true, [&](Matrix patches) {
      Product product = part.product(part.filters(), part.depth(), part.columns(), grad, patches,
                                     part.weights(dweight).data, part.depth());
      product.beta = part.images.first > 0 || part.pixels.first > 0, gemm(product);
    });
  });
}

void unfold(void* out, const void* x, const Convolution& conv) {
  with_real_type(conv.dtype, [&](auto zero) {
    using T = decltype(zero);
    for_patches(conv, [&](const Patches& patches, int64_t in_image, int64_t in_patches) {
      patches.read(static_cast<T*>(out) + in_patches, pixels_of(conv.output), static_cast<const T*>(x) + in_image,
                   {0, conv.input[1] * pixels_of(conv.weight)}, {0, patches.columns});
    });
  });
}

void fold(void* x, const void* values, const Convolution& conv) {
  zero(x, conv.input.product() * item_size(conv.dtype));
  with_real_type(conv.dtype, [&](auto zero) {
    using T = decltype(zero);
    for_patches(conv, [&](const Patches& patches, int64_t in_image, int64_t in_patches) {
      patches.add(static_cast<T*>(x) + in_image, static_cast<const T*>(values) + in_patches, pixels_of(conv.output),
                  conv.input[1]);
    });
  });
}

}  // namespace flowshim::kernels
