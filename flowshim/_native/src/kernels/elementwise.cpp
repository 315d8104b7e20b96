// Elementwise and broadcast arithmetic.

#include "kernels.h"
#include "lines.h"
#include "strided.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// Rows in which each operand is either dense or one repeated value. Operand 0 is the output.
struct Tile {
  int64_t rows, columns;
  char* data[Walk::kMostOperands];
  int64_t row_bytes[Walk::kMostOperands];
  bool repeated[Walk::kMostOperands];

  template <class T>
  T* row(int operand, int64_t r) const {
    return reinterpret_cast<T*>(data[operand] + r * row_bytes[operand]);
  }
};

// A small matrix of floats with other strides is copied to the stack, in the output's layout.
constexpr int64_t kMostTurned = 256;
bool can_turn(const Array& a, const Array& out) {
  return a.dtype == DType::kFloat32 && a.ndim() == 2 && a.shape == out.shape && a.numel() <= kMostTurned;
}

char* turned(float* buffer, const Array& a, const Array& out) {
  for (int64_t i = 0; i < a.shape[0]; ++i) {
    for (int64_t j = 0; j < a.shape[1]; ++j)
      buffer[i * out.strides[0] + j * out.strides[1]] = a.floats()[i * a.strides[0] + j * a.strides[1]];
  }
  return reinterpret_cast<char*>(buffer);
}

void for_tiles(const Array** arrays, int count, int64_t cost, Callback<const Tile&> body) {
  const Array& out = *arrays[0];
  int64_t numel = out.numel();
  if (numel == 0) return;

  Tile whole{1, numel};
  bool is_row_major = out.is_contiguous();
  bool simple = threads_for(numel * cost) == 1 &&
                (is_row_major || (out.ndim() == 2 && out.strides[0] == 1 && out.strides[1] == out.shape[0]));
  float buffers[Walk::kMostOperands][kMostTurned + 16];  // with room for a vector's last load
  for (int k = 0; k < count && simple; ++k) {
    const Array& a = *arrays[k];
    int64_t own = a.numel();
    whole.data[k] = a.as<char>();
    whole.repeated[k] = own == 1;
    if (own == 1 || (own == numel && (is_row_major ? a.is_contiguous() : a.strides == out.strides))) continue;
    if ((simple = can_turn(a, out))) whole.data[k] = turned(buffers[k], a, out);
  }
  if (simple) return body(whole);

  if (Dims order = arrays[0]->memory_order(); !std::is_sorted(order.begin(), order.end())) {
    Array reordered[Walk::kMostOperands];
    const Dims shape = arrays[0]->shape;
    for (int k = 0; k < count; ++k) {
      reordered[k] = arrays[k]->with_rank(shape.size()).permuted(order);
      arrays[k] = &reordered[k];
    }
    return for_tiles(arrays, count, cost, body);
  }
  Walk walk(arrays, count);
  for (int k = 0; k < count; ++k) {
    if (walk.column_step(k) == 1 || (k > 0 && walk.column_step(k) == 0)) continue;
    // A transposing copy and a dense pass are faster than one strided pass.
    const Array& strided = *arrays[k];
    ScratchArray dense(strided.dtype, strided.shape);
    if (k > 0) copy(dense, strided);
    arrays[k] = &dense;
    for_tiles(arrays, count, cost, body);
    if (k == 0) copy(strided, dense);
    return;
  }
  walk.for_tiles(cost, [&](const int64_t* offsets, int64_t rows, int64_t columns) {
    Tile tile{rows, columns};
    for (int k = 0; k < count; ++k) {
      int64_t bytes = item_size(arrays[k]->dtype);
      tile.data[k] = arrays[k]->as<char>() + offsets[k] * bytes;
      tile.row_bytes[k] = walk.row_step(k) * bytes;
      tile.repeated[k] = walk.column_step(k) == 0;
    }
    body(tile);
  });
}

constexpr int64_t kCheap = 1, kTranscendental = 4;

template <class F>
void map(const Array& out, const Array& in, int64_t cost, F f) {
  const Array* arrays[] = {&out, &in};
  for_tiles(arrays, 2, cost, [f](const Tile& shared) {
    const Tile tile = shared;
    for (int64_t r = 0; r < tile.rows; ++r) {
      float *y = tile.row<float>(0, r), *x = tile.row<float>(1, r);
      for_vectors(tile.columns, [&](int64_t i, int count) INLINED {
        store(y + i, f(tile.repeated[1] ? splat(*x) : load(x + i, count)), count);
      });
    }
  });
}

template <class F>
void map(const Array& out, const Array& first, const Array& second, int64_t cost, F f) {
  const Array* arrays[] = {&out, &first, &second};
  for_tiles(arrays, 3, cost, [f](const Tile& shared) {
    const Tile tile = shared;
    for (int64_t r = 0; r < tile.rows; ++r) {
      float *y = tile.row<float>(0, r), *a = tile.row<float>(1, r), *b = tile.row<float>(2, r);
      Vec a0 = splat(*a), b0 = splat(*b);
      for_vectors(tile.columns, [&](int64_t i, int count) INLINED {
        store(y + i, f(tile.repeated[1] ? a0 : load(a + i, count), tile.repeated[2] ? b0 : load(b + i, count)), count);
      });
    }
  });
}

// For other dtypes than float32 the compiler's own vectoriser is good enough.
template <class T, class F>
void map_scalars(const Array& out, const Array& first, const Array& second, F f) {
  using Result = decltype(f(T{}, T{}));
  const Array* arrays[] = {&out, &first, &second};
  for_tiles(arrays, 3, kCheap, [f](const Tile& tile) {
    int64_t columns = tile.columns;
    for (int64_t r = 0; r < tile.rows; ++r) {
      Result* y = tile.row<Result>(0, r);
      const T *a = tile.row<T>(1, r), *b = tile.row<T>(2, r), a0 = *a, b0 = *b;
      if (tile.repeated[1]) {
        int64_t step = !tile.repeated[2];
        for (int64_t i = 0; i < columns; ++i) y[i] = f(a0, b[i * step]);
      } else if (tile.repeated[2]) {
#pragma omp simd
        for (int64_t i = 0; i < columns; ++i) y[i] = f(a[i], b0);
      } else {
#pragma omp simd
        for (int64_t i = 0; i < columns; ++i) y[i] = f(a[i], b[i]);
      }
    }
  });
}

template <class F>
void compare(const Array& out, const Array& a, const Array& b, F f) {
  auto as_byte = [f](auto x, auto y) -> uint8_t { return f(x, y); };
  if (a.dtype == DType::kFloat32) return map_scalars<float>(out, a, b, as_byte);
  if (a.dtype == DType::kFloat64) return map_scalars<double>(out, a, b, as_byte);
  map_scalars<int64_t>(out, a, b, as_byte);
}

template <class F>
void arithmetic(const Array& out, const Array& a, const Array& b, F f) {
  if (a.dtype == DType::kFloat32) return map(out, a, b, kCheap, f);
  if (a.dtype == DType::kFloat64) return map_scalars<double>(out, a, b, f);
  map_scalars<uint64_t>(out, a, b, f);  // unsigned, so that overflow wraps
}

template <class T>
void choose(const Tile& tile) {
  int64_t columns = tile.columns;
  for (int64_t r = 0; r < tile.rows; ++r) {
    T* y = tile.row<T>(0, r);
    const uint8_t* condition = tile.row<uint8_t>(1, r);
    const T *a = tile.row<T>(2, r), *b = tile.row<T>(3, r), a0 = *a, b0 = *b;
    auto run = [&](auto first, auto second) INLINED {
      if (tile.repeated[1]) {
        for (int64_t i = 0; i < columns; ++i) y[i] = *condition ? first(i) : second(i);
        return;
      }
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) {
        T mask = -T(condition[i] != 0);
        y[i] = (first(i) & mask) | (second(i) & ~mask);
      }
    };
    auto each_a = [a](int64_t i) { return a[i]; };
    auto each_b = [b](int64_t i) { return b[i]; };
    auto one_a = [a0](int64_t) { return a0; };
    auto one_b = [b0](int64_t) { return b0; };
    if (tile.repeated[2]) {
      tile.repeated[3] ? run(one_a, one_b) : run(one_a, each_b);
    } else {
      tile.repeated[3] ? run(each_a, one_b) : run(each_a, each_b);
    }
  }
}

FLOWSHIM_INLINE Vec normal_pdf(Vec x) { return 0.398942280f * exp(-0.5f * x * x); }

}  // namespace

void unary(Unary op, const Array& out, const Array& in) {
  switch (op) {
    case Unary::kNegative: return map(out, in, kCheap, [](Vec x) INLINED { return -x; });
    case Unary::kAbs: return map(out, in, kCheap, [](Vec x) INLINED { return abs(x); });
    case Unary::kSign: return map(out, in, kCheap, [](Vec x) INLINED { return sign(x); });
    case Unary::kSquare: return map(out, in, kCheap, [](Vec x) INLINED { return x * x; });
    case Unary::kSqrt: return map(out, in, kCheap, [](Vec x) INLINED { return sqrt(x); });
    case Unary::kRsqrt: return map(out, in, kCheap, [](Vec x) INLINED { return 1.f / sqrt(x); });
    case Unary::kReciprocal: return map(out, in, kCheap, [](Vec x) INLINED { return 1.f / x; });
    case Unary::kRelu: return map(out, in, kCheap, [](Vec x) INLINED { return x <= 0 ? Vec{} : x; });
    case Unary::kExp: return map(out, in, kTranscendental, [](Vec x) INLINED { return exp(x); });
    case Unary::kLog: return map(out, in, kTranscendental, [](Vec x) INLINED { return log(x); });
    case Unary::kTanh: return map(out, in, kTranscendental, [](Vec x) INLINED { return tanh(x); });
    case Unary::kSigmoid: return map(out, in, kTranscendental, [](Vec x) INLINED { return sigmoid(x); });
    case Unary::kErf: return map(out, in, kTranscendental, [](Vec x) INLINED { return erf(x); });
    case Unary::kSin: return map(out, in, kTranscendental, [](Vec x) INLINED { return sin(x); });
    case Unary::kCos: return map(out, in, kTranscendental, [](Vec x) INLINED { return cos(x); });
    case Unary::kExpm1: return map(out, in, kTranscendental, [](Vec x) INLINED { return expm1(x); });
    case Unary::kLog1p: return map(out, in, kTranscendental, [](Vec x) INLINED { return log1p(x); });
    case Unary::kGelu: return map(out, in, kTranscendental, [](Vec x) INLINED { return x * normal_cdf(x); });
    case Unary::kSilu: return map(out, in, kTranscendental, [](Vec x) INLINED { return x / (1.f + exp(-x)); });
  }
}

bool can_binary(Binary op, DType dtype) {
  if (dtype == DType::kFloat32) return true;
  return op <= Binary::kGreaterEqual && (dtype == DType::kFloat64 || (dtype == DType::kInt64 && op != Binary::kDivide));
}

void binary(Binary op, const Array& out, const Array& a, const Array& b) {
  switch (op) {
    case Binary::kAdd: return arithmetic(out, a, b, [](auto x, auto y) INLINED { return x + y; });
    case Binary::kSubtract: return arithmetic(out, a, b, [](auto x, auto y) INLINED { return x - y; });
    case Binary::kMultiply: return arithmetic(out, a, b, [](auto x, auto y) INLINED { return x * y; });
    case Binary::kDivide: return arithmetic(out, a, b, [](auto x, auto y) INLINED { return x / y; });
    case Binary::kEqual: return compare(out, a, b, [](auto x, auto y) { return x == y; });
    case Binary::kNotEqual: return compare(out, a, b, [](auto x, auto y) { return x != y; });
    case Binary::kLess: return compare(out, a, b, [](auto x, auto y) { return x < y; });
    case Binary::kLessEqual: return compare(out, a, b, [](auto x, auto y) { return x <= y; });
    case Binary::kGreater: return compare(out, a, b, [](auto x, auto y) { return x > y; });
    case Binary::kGreaterEqual: return compare(out, a, b, [](auto x, auto y) { return x >= y; });
    case Binary::kLarger: return map(out, a, b, kCheap, [](Vec x, Vec y) INLINED { return x > y ? x : y; });
    case Binary::kSmaller: return map(out, a, b, kCheap, [](Vec x, Vec y) INLINED { return x < y ? x : y; });
    case Binary::kReluGradY: return map(out, a, b, kCheap, [](Vec dy, Vec y) INLINED { return y <= 0 ? Vec{} : dy; });
    case Binary::kTanhGradY: return map(out, a, b, kCheap, [](Vec dy, Vec y) INLINED { return dy * (1.f - y * y); });
    case Binary::kSigmoidGradY: return map(out, a, b, kCheap, [](Vec dy, Vec y) INLINED { return dy * (1.f - y) * y; });
    case Binary::kExpGradX: return map(out, a, b, kTranscendental, [](Vec dy, Vec x) INLINED { return dy * exp(x); });
    case Binary::kSinGradX: return map(out, a, b, kTranscendental, [](Vec dy, Vec x) INLINED { return dy * cos(x); });
    case Binary::kCosGradX: return map(out, a, b, kTranscendental, [](Vec dy, Vec x) INLINED { return dy * -sin(x); });
    case Binary::kTanhGradX:
      return map(out, a, b, kTranscendental, [](Vec dy, Vec x) INLINED {
        Vec y = tanh(x);
        return dy * (1.f - y * y);
      });
    case Binary::kGeluGradX:
      return map(out, a, b, kTranscendental,
                 [](Vec dy, Vec x) INLINED { return dy * (normal_cdf(x) + x * normal_pdf(x)); });
    case Binary::kSiluGradX:
      return map(out, a, b, kTranscendental, [](Vec dy, Vec x) INLINED {
        Vec s = sigmoid(x);
        return dy * s * (1.f + x * (1.f - s));
      });
  }
}

void add_scaled(const Array& out, const Array& a, const Array& b, float scale) {
  map(out, a, b, kCheap, [scale](Vec x, Vec y) INLINED { return x + scale * y; });
}

void shifted_difference(const Array& out, const Array& a, const Array& b, float shift) {
  map(out, a, b, kCheap, [shift](Vec x, Vec y) INLINED { return x - y + shift; });
}

void lerp(const Array& out, const Array& start, const Array& end, float weight) {
  // Starting from the nearer end makes weights of 0 and 1 exact.
  bool from_start = weight < 0.5f && weight > -0.5f;
  float step = from_start ? weight : weight - 1;
  map(out, start, end, kCheap, [=](Vec a, Vec b) INLINED { return (from_start ? a : b) + step * (b - a); });
}

void leaky(const Array& out, const Array& values, const Array& signs, float slope) {
  map(out, values, signs, kCheap, [slope](Vec v, Vec sign) INLINED { return sign > 0 ? v : v * slope; });
}

void clamp(const Array& out, const Array& in, float low, float high) {
  map(out, in, kCheap, [low, high](Vec x) INLINED {
    x = x < low ? splat(low) : x;
    return x > high ? splat(high) : x;
  });
}

void clamp_backward(const Array& out, const Array& grad, const Array& in, float low, float high) {
  map(out, grad, in, kCheap, [low, high](Vec dy, Vec x) INLINED {
    dy = x <= low ? Vec{} : dy;
    dy = x >= high ? Vec{} : dy;
    return x == x ? dy : Vec{};
  });
}

void where(const Array& out, const Array& condition, const Array& a, const Array& b) {
  const Array* arrays[] = {&out, &condition, &a, &b};
  auto* body = item_size(out.dtype) == 4 ? choose<uint32_t> : choose<uint64_t>;
  for_tiles(arrays, 4, kCheap, body);
}

bool all_finite(const float* in, int64_t count) {
  Ints found{};
  for_vectors(count,
              [&](int64_t i, int lanes) INLINED { found |= (bits(load(in + i, lanes)) & INT32_MAX) + 0x800000; });
  return !any(found < 0);
}

}  // namespace flowshim::kernels
