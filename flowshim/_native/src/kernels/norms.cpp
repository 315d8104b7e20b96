// Vector norms, pairwise distances and normalisation.
#include "kernels.h"
#include "lines.h"
#include "p_norm.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

FLOWSHIM_INLINE Vec value(const Difference& x, Spot at) { return x.b ? at(x.a) - at(x.b) + x.shift : at(x.a); }

template <class Norm, class Line>
FLOWSHIM_INLINE Vec total_of(Norm kind, const Line& line, const Difference& x) {
  auto term = [&](Spot at) INLINED { return kind.term(value(x, at)); };
  if constexpr (Norm::kIsMaximum) {
    return largest(line, term);
  } else {
    return line.sum(term);
  }
}

// The commonest case: a loop with nothing else in it, which reads ahead of the hardware.
template <class Norm>
void totals_of_short_rows(Norm kind, float* y, const float* x, int64_t rows, int64_t length) {
  parallel_for(rows, length + kLanes, [=](int64_t begin, int64_t end) {
    const int64_t width = length;
    const float* row = x + begin * width;
    for (float *out = y + begin, *last = y + end; out < last; ++out, row += width) {
      Vec total{};
      for_vectors(width, [&](int64_t i, int count) INLINED {
        fetch_ahead(row + i);
        total = Norm::combine(total, kind.term(load(row + i, count)));
      });
      *out = fold(total, [](Vec a, Vec b) INLINED { return Norm::combine(a, b); })[0];
    }
  });
}

// Elements that tie for the maximum share its gradient.
template <class Norm, class Line>
FLOWSHIM_INLINE Vec shared(Norm, const Line& line, const Difference& x, Vec norm, Vec grad) {
  if (!Norm::kIsMaximum) return grad;
  return grad / line.sum([&](Spot at) INLINED { return abs(value(x, at)) == norm ? splat(1) : Vec{}; });
}

}  // namespace

void norm(float* y, const Difference& x, const Lines& lines, float p) {
  with_norm(p, [&](auto kind) {
    if (!x.b && lines.inner == 1 && lines.length <= 2 * kSumBlock * kLanes) {
      totals_of_short_rows(kind, y, x.a, lines.outer, lines.length);
    } else {
      for_lines(lines, 1, [=](auto line) { line.put(y, total_of(kind, line, x)); });
    }
    for_spots(lines.count(), 1, [=](Spot at) INLINED { at.set(y, kind.root(at(y))); });  // a vector of roots at a time
  });
}

void norm_backward(float* dx, const float* dy, const float* y, const Difference& x, const Lines& lines, float p) {
  with_norm(p, [&](auto kind) {
    for_lines(lines, 2, [=](auto line) {
      Vec norm = line.get(y), reciprocal = reciprocal_or_zero(norm), grad = shared(kind, line, x, norm, line.get(dy));
      if (std::is_same_v<decltype(kind), TwoNorm>) grad = norm == 0 ? Vec{} : grad;
      line.each([=](Spot at) INLINED { at.set(dx, grad * kind.slope(value(x, at), norm, reciprocal)); });
    });
  });
}

void normalize(float* y, float* norms, const float* x, const Lines& lines, float p, float eps) {
  with_norm(p, [&](auto kind) {
    for_lines(lines, 2, [=](auto line) {
      Vec norm = kind.root(total_of(kind, line, {x})), divisor = norm < eps ? splat(eps) : norm;
      line.put(norms, norm);
      line.each([=](Spot at) INLINED { at.set(y, at(x) / divisor); });
    });
  });
}

void normalize_backward(float* dx, const float* dy, const float* norms, const float* x, const Lines& lines, float p,
                        float eps) {
  with_norm(p, [&](auto kind) {
    for_lines(lines, 2, [=](auto line) {
      Vec norm = line.get(norms), reciprocal = reciprocal_or_zero(norm), scale = 1.f / (norm < eps ? splat(eps) : norm);
      Vec dnorm = -line.sum([=](Spot at) INLINED { return at(dy) * at(x); }) * scale * scale;
      dnorm = shared(kind, line, {x}, norm, norm < eps ? Vec{} : dnorm);
      line.each([=](Spot at) INLINED { at.set(dx, at(dy) * scale + dnorm * kind.slope(at(x), norm, reciprocal)); });
    });
  });
}

}  // namespace flowshim::kernels
