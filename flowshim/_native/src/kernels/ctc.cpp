#include "ctc.h"

#include <cmath>

#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// Takes one sample through time, forward or backward. Its rows have two impossible states at either end.
template <class T>
class Walker {
 public:
  Walker(const Alignment& alignment, int64_t sample, int direction)
      : count(2 * alignment.lengths[sample] + 1),
        states(alignment.states.as<int64_t>() + sample * alignment.states.shape[1]),
        direction_(direction),
        room_(4 * (count + 4)),
        now_(room_ + 2),
        before_(now_ + count + 4),
        skips_(before_ + count + 4),
        emitted(skips_ + count + 4) {
    std::fill_n(room_.get(), 4 * (count + 4), -kInfinity);
    for (int64_t s = 0, from = -2 * direction; s < count; ++s, ++from) {
      if (from >= 0 && from < count && states[from] != states[s]) skips_[s] = 0;
    }
    now_[direction > 0 ? 0 : count - 1] = 0;
  }

  const T* step(const T* scores) {
    for (int64_t s = 0; s < count; ++s) emitted[s] = scores[states[s]];
    std::swap(now_, before_);
    RowOf<T>{0, count, 0}.each([&](Spot at) INLINED {
      auto stay = at(before_), move = at(before_ - direction_), skip = at(before_ - 2 * direction_) + at(skips_);
      auto peak = maximum(stay, maximum(move, skip));
      peak = peak == -kInfinity ? VecOf<T>{} : peak;
      at.set(now_, log(exp(stay - peak) + exp(move - peak) + exp(skip - peak)) + peak + at(emitted));
    });
    return now_;
  }

  // Of ending in the last label, or in the blank after it.
  T log_probability() const {
    T last = now_[count - 1], other = now_[count - 2], peak = std::max(last, other);
    return peak == -kInfinity ? last + other : std::log(std::exp(last - peak) + std::exp(other - peak)) + peak;
  }

  const int64_t count;
  const int64_t* const states;

 private:
  int direction_;
  Scratch<T> room_;
  T *now_, *before_, *skips_;

 public:
  T* const emitted;  // the score of each state, at the last step
};

template <class F>
void for_samples(const Alignment& alignment, F f) {
  const Dims& shape = alignment.scores.shape;
  with_real_type(alignment.scores.dtype, [&](auto zero) {
    parallel_for(shape[1], shape[0] * (16 * alignment.states.shape[1] + shape[2]), [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) f(sample, zero);
    });
  });
}

}  // namespace

void ctc(void* losses, void* paths, const Alignment& alignment) {
  const Array& scores = alignment.scores;
  for_samples(alignment, [&](int64_t sample, auto zero) {
    using T = decltype(zero);
    Walker<T> walker(alignment, sample, 1);
    for (int64_t t = 0; t < alignment.durations[sample]; ++t) {
      const T* reached = walker.step(scores.as<T>() + (t * scores.shape[1] + sample) * scores.shape[2]);
      if (paths)
        std::copy_n(reached, walker.count,
                    static_cast<T*>(paths) + (sample * scores.shape[0] + t) * alignment.states.shape[1]);
    }
    static_cast<T*>(losses)[sample] = -walker.log_probability();
  });
}

void ctc_backward(void* dscores, const void* dlosses, const void* losses, const void* paths, const Alignment& alignment,
                  bool skips_infinite) {
  const Array& scores = alignment.scores;
  int64_t classes = scores.shape[2];
  for_samples(alignment, [&](int64_t sample, auto zero) {
    using T = decltype(zero);
    T loss = static_cast<const T*>(losses)[sample], grad = static_cast<const T*>(dlosses)[sample];
    Walker<T> walker(alignment, sample, -1);
    for (int64_t t = scores.shape[0] - 1; t >= 0; --t) {
      int64_t row = (t * scores.shape[1] + sample) * classes;
      T *out = static_cast<T*>(dscores) + row, *own = scores.as<T>() + row, *shares = walker.emitted;
      if (t >= alignment.durations[sample] || (skips_infinite && std::isinf(loss))) {
        std::fill_n(out, classes, 0);
        continue;
      }
      const T *ahead = walker.step(own),
              *behind = static_cast<const T*>(paths) + (sample * scores.shape[0] + t) * alignment.states.shape[1];
      RowOf<T>{0, walker.count, 0}.each(
          [=](Spot at) INLINED { at.set(shares, exp(at(behind) + at(ahead) + loss - at(shares)) * grad); });
      RowOf<T>{0, classes, 0}.each([=](Spot at) INLINED { at.set(out, exp(at(own)) * grad); });
      for (int64_t s = 0; s < walker.count; ++s) out[walker.states[s]] -= shares[s];
    }
  });
}

}  // namespace flowshim::kernels
