#include "mixing.h"

#include <algorithm>
#include <numeric>

#include "simd.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// Of result `i`, where read(place) gives a vector of inputs.
template <class T, class Read>
FLOWSHIM_INLINE VecOf<T> mixed(const Mixture& mixture, const T* weights, int64_t i, Read read) {
  int64_t k = i ? mixture.ends[i - 1] : 0, end = mixture.ends[i];
  if (k == end) return VecOf<T>{};
  VecOf<T> total = weights[k] * read(mixture.terms[k].place);
  while (++k < end) total += weights[k] * read(mixture.terms[k].place);
  return total;
}

template <class T>
void mix_rows(T* out, const T* in, const Lines& lines, const Mixture& mixture, const T* weights) {
  int64_t count = mixture.ends.size(), inner = lines.inner;
  parallel_for(lines.outer * count, (inner + kLanes) * (mixture.terms.size() / count + 1),
               [&](int64_t begin, int64_t end) {
                 const T* block = in + begin / count * lines.length * inner;
                 for (int64_t row = begin, i = begin % count; row < end; ++row) {
                   for_vectors<T>(inner, [&](int64_t j, int lanes) INLINED {
                     auto read = [&](int64_t place) INLINED { return load(block + place * inner + j, lanes); };
                     store(out + row * inner + j, mixed(mixture, weights, i, read), lanes);
                   });
                   if (++i == count) i = 0, block += lines.length * inner;
                 }
               });
}

// Along the last dimension. Lines are turned, so that each lane follows one of them.
template <class T>
void mix_lines(T* out, const T* in, const Lines& lines, const Mixture& mixture, const T* weights) {
  using V = VecOf<T>;
  constexpr int kWidth = kLanesOf<T>;
  int64_t count = mixture.ends.size();
  parallel_for(divide_up(lines.outer, kWidth), kLanes * (lines.length + count + mixture.terms.size()),
               [&](int64_t begin, int64_t end) {
                 Scratch<V> turned(round_up(lines.length, kWidth));
                 for (int64_t first = begin * kWidth; first < std::min(lines.outer, end * kWidth); first += kWidth) {
                   int rows = std::min<int64_t>(kWidth, lines.outer - first);
                   V square[kWidth];
                   for (int64_t j = 0; j < lines.length; j += kWidth) {
                     int lanes = std::min<int64_t>(kWidth, lines.length - j);
                     for (int r = 0; r < kWidth; ++r)
                       square[r] = r < rows ? load(in + (first + r) * lines.length + j, lanes) : V{};
                     transpose(square);
                     std::copy_n(square, kWidth, turned + j);
                   }
                   for (int64_t j = 0; j < count; j += kWidth) {
                     int lanes = std::min<int64_t>(kWidth, count - j);
                     for (int i = 0; i < lanes; ++i)
                       square[i] = mixed(mixture, weights, j + i, [&](int64_t place) INLINED { return turned[place]; });
                     transpose(square);
                     for (int r = 0; r < rows; ++r) store(out + (first + r) * count + j, square[r], lanes);
                   }
                 }
               });
}

}  // namespace

Mixture Mixture::transposed() const {
  Mixture other{int64_t(ends.size()), std::vector<Term>(terms.size()), std::vector<int64_t>(length + 1)};
  for (const Term& term : terms) ++other.ends[term.place + 1];
  std::partial_sum(other.ends.begin(), other.ends.end(), other.ends.begin());
  for (int64_t i = 0, k = 0; i < other.length; ++i) {
    for (; k < ends[i]; ++k) other.terms[other.ends[terms[k].place]++] = {i, terms[k].weight};
  }
  other.ends.pop_back();
  return other;
}

void mix(void* out, const Array& in, int dim, const Mixture& mixture) {
  Lines lines = Lines::along(in.shape, dim, dim + 1);
  with_real_type(in.dtype, [&](auto zero) {
    using T = decltype(zero);
    Scratch<T> weights(mixture.terms.size());
    for (size_t k = 0; k < mixture.terms.size(); ++k) weights[k] = mixture.terms[k].weight;
    (lines.inner == 1 && lines.outer > 2 ? mix_lines<T> : mix_rows<T>)(static_cast<T*>(out), in.as<T>(), lines, mixture,
                                                                       weights);
  });
}

}  // namespace flowshim::kernels
