// Pointwise arithmetic. A formula is one dense loop for each type that is computed in. apply() brings operands of any
// dtype and strides to that loop, a piece at a time.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

// The half types are computed in float32, and all integers in int64.
constexpr DType computed_as(DType dtype) {
  if (is_half(dtype)) return DType::kFloat32;
  return dtype > DType::kInt64 && dtype < DType::kBool ? DType::kInt64 : dtype;
}

struct Formula {
  static constexpr int kMostInputs = 6;
  // Input k is read at `i & masks[k]`: a mask of zero repeats one vector. What `is_far` lies beyond the caches.
  using Loop = void (*)(void* out, const void* const* in, const int64_t* masks, int64_t count, bool is_far);

  const char* name;
  int cost;  // as for parallel_for
  bool gives_truth;
  Loop for_float32, for_float64, for_int64, for_bool;

  Loop loop(DType dtype) const {
    switch (computed_as(dtype)) {
      case DType::kFloat32:
        return for_float32;
      case DType::kFloat64:
        return for_float64;
      case DType::kInt64:
        return for_int64;
      case DType::kBool:
        return for_bool;
      default:
        return nullptr;
    }
  }
};

// Each file of formulas lists them in one of these. "name'" is the gradient by the first operand of "name", and
// "name'2" that by the second. They take the result's gradient first.
struct Formulas {
  Formulas(std::initializer_list<Formula> formulas);
};
const Formula* find_formula(const char* name);

// Looked up once for each place that names it.
#define FORMULA(name)                                                                                 \
  (*[] {                                                                                              \
    static const ::flowshim::kernels::Formula* const found = ::flowshim::kernels::find_formula(name); \
    return found;                                                                                     \
  }())

// An array, which is borrowed, or a number.
struct Input {
  Input() {}
  Input(const Array& array) : array(&array) {}
  Input(double value) : dtype(DType::kFloat64), real(value) {}
  Input(int64_t value) : dtype(DType::kInt64), whole(value) {}
  Input(int value) : Input(int64_t{value}) {}

  const Array* array = nullptr;
  DType dtype;
  union {
    double real;
    int64_t whole;
  };
};

// The inputs are broadcast to `out`, and brought to the type that `dtype` is computed in. `out` may be one of them.
void apply(const Formula& formula, DType dtype, const Array& out, const Input* inputs, int count);
inline void apply(const Formula& formula, DType dtype, const Array& out, std::initializer_list<Input> inputs) {
  apply(formula, dtype, out, inputs.begin(), inputs.size());
}
inline void apply(const Formula& formula, const Array& out, std::initializer_list<Input> inputs) {
  apply(formula, out.dtype, out, inputs);
}

void fill(const Array& out, Input value);
void add(const Array& out, Input a, Input b);
void multiply(const Array& out, Input a, Input b);

// Converts `count` items that lie these many items apart. One of the two dtypes is computed in.
using Converter = void (*)(void* out, int64_t out_step, const void* in, int64_t in_step, int64_t count);
Converter converter(DType to, DType from);

}  // namespace flowshim::kernels
