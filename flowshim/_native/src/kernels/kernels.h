// The CPU kernels. They know nothing of OneFlow or Python, and trust their callers to have checked shapes and indices.
// An Array may have any strides; a bare pointer is contiguous. Outputs come first.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

// ---- copy.cpp

void copy(const Array& out, const Array& in);  // one dtype; `in` is broadcast
void zero(void* out, int64_t bytes);

// ---- convert.cpp

void convert(const Array& out, const Array& in);  // any two dtypes; `in` is broadcast

// ---- reductions.cpp

enum class Reduction { kSum, kMax, kMin, kProduct };
bool can_reduce(DType dtype);  // float32, float64 and int64
// Reduces the dimensions whose bits are set in `dims`. `out` is contiguous. NaN wins a maximum or a minimum.
void reduce(Reduction op, void* out, const Array& in, uint32_t dims);
void reduce_truth(uint8_t* out, const Array& in, uint32_t dims, bool all);  // of bool: all, or else any
void sum(float* out, const float* in, const Lines& lines);
// The means, and the sums of squared deviations from them. All three are contiguous, and float32 or float64.
void spread(void* mean, void* squares, const Array& in, const Lines& lines);
bool all_finite(const float* in, int64_t count);

// ---- ordering.cpp

// Along the last dimension of contiguous float32, float64 or int64, which is under 2^32 long.
void sort(int64_t* positions, const Array& x, bool descending, bool stable);
void top_k(int64_t* positions, const Array& x, int64_t k, bool largest, bool sorted);
void kth(int64_t* positions, const Array& x, int64_t k);
void middle(int64_t* positions, const Array& x, bool skips_nan);
void commonest(int64_t* positions, const Array& x);  // the smallest such value
// Where each value belongs in its row of the edges, or in their only one.
void search(int64_t* positions, const Array& edges, const Array& values, bool right);
void find_extremes(int64_t* positions, const float* x, const Lines& lines, bool maximum);  // lines under 2^24 long
int64_t count_true(const uint8_t* mask, int64_t length);
void find_true(int64_t* positions, const uint8_t* mask, int64_t count);

// ---- softmax.cpp

// For float and double.
template <class T>
void softmax(T* y, const T* x, const Lines& lines);
template <class T>
void softmax_backward(T* dx, const T* dy, const T* y, const Lines& lines);
template <class T>
void log_softmax(T* y, const T* x, const Lines& lines);
template <class T>
void log_softmax_backward(T* dx, const T* dy, const T* y, const Lines& lines);
// x and dx are float32 or float16; y and dy are float32.
void logsumexp(float* y, const void* x, DType dtype, const Lines& lines);
void logsumexp_backward(void* dx, const float* dy, const float* y, const void* x, DType dtype, const Lines& lines);

// ---- norms.cpp: p is positive, and may be infinite

// The values whose norm is taken: `a`, or `a - b + shift` if there is a `b`.
struct Difference {
  const float* a;
  const float* b = nullptr;
  float shift = 0;
};
void norm(float* y, const Difference& x, const Lines& lines, float p);
void norm_backward(float* dx, const float* dy, const float* y, const Difference& x, const Lines& lines, float p);
void normalize(float* y, float* norms, const float* x, const Lines& lines, float p, float eps);
void normalize_backward(float* dx, const float* dy, const float* norms, const float* x, const Lines& lines, float p,
                        float eps);

// ---- cdist.cpp: all distances between the rows of a [m, width] and b [n, width], which are finite

struct PointSets {
  const float *a, *b;
  int64_t m, n, width;
};
void cdist(float* y, const PointSets& points, float p);
void cdist_backward(float* da, float* db, const float* dy, const float* y, const PointSets& points, float p);

// ---- indexing.cpp: `table` is [outer, length, inner] and `picked` is [outer, count, inner]

bool all_within(const int64_t* indices, int64_t count, int64_t low, int64_t high);  // low <= index < high
// The skipped index, and any outside the table, picks zeros or adds nothing.
void gather(void* picked, const void* table, int64_t item_bytes, const Lines& shape, const int64_t* indices,
            int64_t count, int64_t skipped_index = -1);
template <class T>  // float or double
void scatter_add(T* table, const T* picked, const Lines& shape, const int64_t* indices, int64_t count,
                 int64_t skipped_index = -1);

// ---- optimizers.cpp

struct Sgd {
  double lr, momentum, dampening, weight_decay;
  bool nesterov, maximize;
};
void sgd(float* parameter, float* momentum, const float* grad, int64_t count, const Sgd& options);
struct Adam {
  double step, lr, beta1, beta2, eps, weight_decay;
  bool decoupled, maximize;
};
// `largest_square` is null without AMSGrad.
void adam(float* parameter, float* mean, float* square, float* largest_square, const float* grad, int64_t count,
          const Adam& options);
struct Adagrad {
  double lr, eps, weight_decay;
  bool maximize;
};
void adagrad(float* parameter, float* sum, const float* grad, int64_t count, const Adagrad& options);

// ---- matmul.cpp

// out = alpha * a @ b + beta * out + bias, in floats. `out` is contiguous, and leading dimensions are broadcast.
// The bias is a vector, with one value for each column.
void matmul(const Array& out, const Array& a, const Array& b, double alpha = 1, double beta = 0,
            const Array* bias = nullptr);

// ---- lstm.cpp

struct Lstm {
  int64_t steps, batch, hidden;
  bool reverse;
  const float *h0, *c0;  // [batch, hidden]
  const float* weight;   // [4 * hidden, hidden]
  float* gates;          // [steps, batch, 4 * hidden]: the input's share going in, the activations coming out
  float *h, *c;          // [steps, batch, hidden]
};
void lstm(const Lstm& layer);
// dh and dc come in as the gradients of the last state, and go out as those of the first. `dy` may be null.
void lstm_backward(float* dgates, float* dh, float* dc, const float* dy, const Lstm& layer);

}  // namespace flowshim::kernels
