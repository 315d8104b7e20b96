// Casts between any two dtypes, with the results of C++'s on x86, as in PyTorch.
#include <array>

#include "kernels.h"
#include "pointwise.h"
#include "simd.h"
#include "strided.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

struct Truth {
  uint8_t byte;
};
template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Half> || std::is_same_v<T, Brain>;

template <class To, class From>
FLOWSHIM_INLINE void convert_one(To* to, const From* from) {
  if constexpr (std::is_same_v<From, Truth>) {
    uint8_t value = from->byte != 0;
    convert_one(to, &value);
  } else if constexpr (std::is_same_v<To, Truth>) {
    to->byte = *from != 0;
  } else if constexpr (std::is_same_v<To, uint8_t>) {
    *to = int64_t(*from);  // so that -1.0 wraps around
  } else if constexpr (std::is_same_v<To, int8_t>) {
    *to = int32_t(*from);
  } else {
    *to = *from;
  }
}

template <class To, class From>
void convert_items(void* out, int64_t out_step, const void* in, int64_t in_step, int64_t count) {
  auto* to = static_cast<To*>(out);
  auto* from = static_cast<const From*>(in);
  if constexpr (kIsHalf<To> || kIsHalf<From>) {
    if (out_step == 1 && in_step == 1) {
      return for_vectors(count, [=](int64_t i, int lanes) INLINED { store(to + i, load(from + i, lanes), lanes); });
    }
    for (int64_t i = 0; i < count; ++i) store(to + i * out_step, load(from + i * in_step, 1), 1);
  } else if (out_step == 1 && in_step == 1 && count > 1) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) convert_one(to + i, from + i);
  } else if (std::is_same_v<To, From> && out_step == 1 && in_step == 2) {  // as for one half of complex values
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) convert_one(to + i, from + 2 * i);
  } else {
    for (int64_t i = 0; i < count; ++i) convert_one(to + i * out_step, from + i * in_step);
  }
}

template <class To, class From>
void through_float32(void* out, int64_t out_step, const void* in, int64_t in_step, int64_t count) {
  constexpr int64_t kPiece = 512;
  float between[kPiece];
  for (int64_t done = 0; done < count; done += kPiece) {
    int64_t piece = std::min(kPiece, count - done);
    convert_items<float, From>(between, 1, static_cast<const From*>(in) + done * in_step, in_step, piece);
    convert_items<To, float>(static_cast<To*>(out) + done * out_step, out_step, between, 1, piece);
  }
}

template <class To, class From>
constexpr Converter converter_for() {
  if constexpr ((kIsHalf<To> || kIsHalf<From>) && !std::is_same_v<To, float> && !std::is_same_v<From, float>) {
    return through_float32<To, From>;
  } else {
    return convert_items<To, From>;
  }
}

template <class... Types>
struct Table {
  template <class To>
  static constexpr std::array<Converter, sizeof...(Types)> kRow = {converter_for<To, Types>()...};
  static constexpr std::array<Converter, sizeof...(Types)> kRows[] = {kRow<Types>...};
};

}  // namespace

Converter converter(DType to, DType from) {
  using All = Table<float, double, Half, Brain, int64_t, int32_t, int8_t, uint8_t, Truth>;  // in the order of DType
  return All::kRows[static_cast<int>(to)][static_cast<int>(from)];
}

void convert(const Array& out, const Array& in) {
  if (out.dtype == in.dtype) return copy(out, in);
  int64_t count = out.numel();
  if (count == 0) return;
  Converter run = converter(out.dtype, in.dtype);
  if (count <= 4096 && in.numel() == count && out.is_contiguous() && in.is_contiguous()) {
    return run(out.data, 1, in.data, 1, count);
  }
  const Array* operands[] = {&out, &in};
  Walk walk(operands, 2);
  walk.for_tiles(1, [&](const int64_t* offsets, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; ++r) {
      run(out.as<char>() + (offsets[0] + r * walk.row_step(0)) * item_size(out.dtype), walk.column_step(0),
          in.as<char>() + (offsets[1] + r * walk.row_step(1)) * item_size(in.dtype), walk.column_step(1), columns);
    }
  });
}

}  // namespace flowshim::kernels
