#include "fourier.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <map>
#include <vector>

#include "simd.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

constexpr int64_t kLongest = 4096, kLargestFactor = 31;

int64_t next_factor(int64_t length) {
  int64_t factor = length % 4 == 0 ? 4 : 2;
  while (length % factor) ++factor;
  return factor;
}

// exp(-2 pi i k / length), exact at the quarter turns.
template <class T>
const std::complex<T>* roots_of_unity(int64_t length) {
  thread_local std::map<int64_t, std::vector<std::complex<T>>> known;
  if (known.size() > 64 && !known.count(length)) known.clear();
  auto& roots = known[length];
  for (int64_t k = roots.size(); k < length; ++k) {
    std::complex<double> root = std::polar(1., -2 * M_PI * (4 * k % length) / (4 * length));
    for (int64_t turns = 4 * k / length; turns > 0; --turns) root = {root.imag(), -root.real()};
    roots.emplace_back(root);
  }
  return roots.data();
}

template <class T>
struct Point {
  VecOf<T> re, im;

  FLOWSHIM_INLINE Point operator+(Point b) const { return {re + b.re, im + b.im}; }
  FLOWSHIM_INLINE Point operator-(Point b) const { return {re - b.re, im - b.im}; }
  FLOWSHIM_INLINE Point operator*(std::complex<T> w) const {
    return {re * w.real() - im * w.imag(), re * w.imag() + im * w.real()};
  }
};

// Inputs j and radix - j have conjugate factors, and so have two of the outputs. A kRadix of 0 stands for any.
template <class T, int kRadix>
void odd_butterfly(Point<T>* to, int64_t step, const Point<T>* from, int64_t apart, const std::complex<T>* roots,
                   int64_t turn, int any) {
  const int radix = kRadix ? kRadix : any, pairs = radix / 2;
  Point<T> sums[(kRadix ? kRadix : kLargestFactor) / 2], gaps[std::size(sums)], total = from[0];
#pragma GCC unroll 2
  for (int j = 0; j < pairs; ++j) {
    Point<T> a = from[(j + 1) * apart], b = from[(radix - 1 - j) * apart];
    sums[j] = a + b, gaps[j] = a - b, total = total + sums[j];
  }
  to[0] = total;
#pragma GCC unroll 2
  for (int k = 1; k <= pairs; ++k) {
    Point<T> even = from[0], odd{};
#pragma GCC unroll 2
    for (int j = 0; j < pairs; ++j) {
      std::complex<T> root = roots[(j + 1) * k % radix * apart];
      even.re += root.real() * sums[j].re, even.im += root.real() * sums[j].im;
      odd.re -= root.imag() * gaps[j].im, odd.im += root.imag() * gaps[j].re;
    }
    to[k * step] = turn ? (even + odd) * roots[k * turn] : even + odd;
    to[(radix - k) * step] = turn ? (even - odd) * roots[(radix - k) * turn] : even - odd;
  }
}

// Stockham's algorithm, which goes back and forth between two buffers. Returns the one with the spectrum.
template <class T>
Point<T>* forward(Point<T>* x, Point<T>* y, int64_t length, const std::complex<T>* roots) {
  for (int64_t rest = length, step = 1; rest > 1; std::swap(x, y)) {
    int64_t radix = next_factor(rest), apart = length / radix;
    rest /= radix;
    for (int64_t p = 0; p < rest; ++p) {
      auto turned = [&](Point<T> value, int64_t k) INLINED { return p ? value * roots[k * p * step] : value; };
      const Point<T>* from = x + p * step;
      Point<T>* to = y + p * radix * step;
      for (const Point<T>* end = from + step; from < end; ++from, ++to) {
        if (radix == 4) {
          Point<T> even = from[0] + from[2 * apart], gap = from[0] - from[2 * apart];
          Point<T> odd = from[apart] + from[3 * apart], other = from[apart] - from[3 * apart],
                   quarter{other.im, -other.re};
          to[0] = even + odd, to[step] = turned(gap + quarter, 1);
          to[2 * step] = turned(even - odd, 2), to[3 * step] = turned(gap - quarter, 3);
        } else if (radix == 2) {
          to[0] = from[0] + from[apart], to[step] = turned(from[0] - from[apart], 1);
        } else {
          auto* butterfly = radix == 3 ? odd_butterfly<T, 3> : radix == 5 ? odd_butterfly<T, 5> : odd_butterfly<T, 0>;
          butterfly(to, step, from, apart, roots, p * step, radix);
        }
      }
    }
    step *= radix;
  }
  return x;
}

// Between an array and the vectors of some of its lines, which have `parts` numbers for each value.
template <class T>
struct Side {
  using V = VecOf<T>;
  static constexpr int kWidth = kLanesOf<T>;
  int64_t length, inner, parts;

  // Calls f(lane, offset, lanes) for each run of the lines from `first` on that lie side by side.
  template <class F>
  FLOWSHIM_INLINE void for_runs(int64_t first, int lines, F f) const {
    for (int lane = 0, count; lane < lines; lane += count) {
      int64_t column = (first + lane) % inner;
      count = std::min<int64_t>(lines - lane, inner - column);
      f(lane, ((first + lane) / inner * length * inner + column) * parts, count);
    }
  }

  void read(Point<T>* points, int64_t count, const T* in, int64_t first, int lines) const {
    V* flat = &points->re;
    for (int64_t j = 0; j < count * parts && inner == 1; j += kWidth) {
      int lanes = std::min<int64_t>(kWidth, count * parts - j);
      V square[kWidth];
#pragma GCC unroll 16
      for (int r = 0; r < kWidth; ++r) square[r] = r < lines ? load(in + (first + r) * length * parts + j, lanes) : V{};
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) {
        if (i < lanes) flat[(j + i) * (3 - parts)] = square[i];
      }
    }
    if (inner > 1) {
      if (lines < kWidth) std::fill_n(points, count, Point<T>{});
      for_runs(first, lines, [&](int lane, int64_t offset, int lanes) {
        for (int64_t j = 0; j < count; ++j) {
          const T* from = in + offset + j * inner * parts;
          T *re = reinterpret_cast<T*>(&points[j].re) + lane, *im = re + kWidth;
          if (parts == 1) {
            store(re, load(from, lanes), lanes);
            continue;
          }
          V low = load(from, std::min(2 * lanes, kWidth)), high = load(from + kWidth, std::max(2 * lanes - kWidth, 0));
          store(re, __builtin_shuffle(low, high, 2 * places()), lanes),
              store(im, __builtin_shuffle(low, high, 2 * places() + 1), lanes);
        }
      });
    }
    for (int64_t j = 0; j < count && parts == 1; ++j) points[j].im = V{};
  }

  void write(T* out, const Point<T>* points, int64_t first, int lines) const {
    const V* flat = &points->re;
    for (int64_t j = 0; j < length * parts && inner == 1; j += kWidth) {
      int lanes = std::min<int64_t>(kWidth, length * parts - j);
      V square[kWidth];
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) square[i] = i < lanes ? flat[(j + i) * (3 - parts)] : V{};
      transpose(square);
#pragma GCC unroll 16
      for (int r = 0; r < kWidth; ++r) {
        if (r < lines) store(out + (first + r) * length * parts + j, square[r], lanes);
      }
    }
    if (inner == 1) return;
    for_runs(first, lines, [&](int lane, int64_t offset, int lanes) {
      for (int64_t j = 0; j < length; ++j) {
        T* to = out + offset + j * inner * parts;
        const T* own = reinterpret_cast<const T*>(&points[j].re) + lane;
        V re = load(own, lanes), im = load(own + kWidth, lanes);
        if (parts == 1) {
          store(to, re, lanes);
          continue;
        }
        auto pairs = places() / 2 + places() % 2 * kWidth;
        store(to, __builtin_shuffle(re, im, pairs), std::min(2 * lanes, kWidth));
        store(to + kWidth, __builtin_shuffle(re, im, pairs + kWidth / 2), std::max(2 * lanes - kWidth, 0));
      }
    });
  }

  static FLOWSHIM_INLINE auto places() {
    decltype(V{} < V{}) numbers;
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) numbers[i] = i;
    return numbers;
  }
};

template <class T>
void transform_lines(T* out, const T* in, const Transform& t) {
  constexpr int kWidth = kLanesOf<T>;
  Side<T> source{t.in_length, t.inner, 1 + t.is_in_complex}, target{t.out_length, t.inner, 1 + t.is_out_complex};
  int64_t n = t.length, count = t.outer * t.inner, wanted = t.is_out_complex ? n : n / 2 + 1,
          given = std::min(wanted, t.in_length);
  parallel_for(divide_up(count, kWidth), 16 * kLanes * n, [&](int64_t begin, int64_t end) {
    const std::complex<T>* roots = roots_of_unity<T>(n);
    Scratch<Point<T>> x(n), y(n);
    for (int64_t first = begin * kWidth; first < std::min(count, end * kWidth); first += kWidth) {
      int lines = std::min<int64_t>(kWidth, count - first);
      source.read(x, given, in, first, lines);
      std::fill(x + given, x + wanted, Point<T>{});
      for (int64_t j = wanted; j < n; ++j) x[j] = {x[n - j].re, -x[n - j].im};
      if (!t.is_out_complex) x[0].im = x[n % 2 ? 0 : n / 2].im = VecOf<T>{};
      Point<T>* spectrum = forward<T>(x, y, n, roots);
      if (t.is_inverse) std::reverse(spectrum + 1, spectrum + n);
      for (int64_t j = 0; j < t.out_length && t.scale != 1; ++j)
        spectrum[j].re *= T(t.scale), spectrum[j].im *= T(t.scale);
      if (!t.is_in_complex)
        spectrum[0].im = spectrum[n % 2 ? 0 : n / 2].im = VecOf<T>{};  // a phase would show their rounding
      target.write(out, spectrum, first, lines);
    }
  });
}

}  // namespace

bool can_transform(int64_t length, int64_t lines) {
  if (length > kLongest || (lines < 4 && length > 256)) return false;
  while (length > 1 && next_factor(length) <= kLargestFactor) length /= next_factor(length);
  return length == 1;
}

void transform(void* out, const void* in, DType dtype, const Transform& transform) {
  with_real_type(dtype, [&](auto zero) {
    transform_lines(static_cast<decltype(zero)*>(out), static_cast<const decltype(zero)*>(in), transform);
  });
}

}  // namespace flowshim::kernels
