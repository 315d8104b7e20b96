#include "pointwise.h"

#include <optional>
#include <vector>

#include "kernels.h"
#include "simd.h"
#include "strided.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

constexpr int64_t kPieceBytes = 4096;
constexpr int64_t kShortRow = 32;  // shorter ones are gathered, so that a loop gets several at once
constexpr int kMostInputs = Formula::kMostInputs;

std::vector<Formula>& all_formulas() {
  static std::vector<Formula> formulas;
  return formulas;
}

// The value in each lane, as a vector of `wide`.
FLOWSHIM_INLINE Bytes repeated(DType wide, const void* value, DType dtype) {
  union {
    float float32;
    int64_t eight_bytes;
    uint8_t truth;
  } item;
  if (dtype == DType::kFloat32 && wide == dtype) {
    item.float32 = *static_cast<const float*>(value);
  } else {
    converter(wide, dtype)(&item, 1, value, 1, 1);
  }
  if (wide == DType::kFloat32) return reinterpret_cast<Bytes>(splat(item.float32));
  return wide == DType::kBool ? like(Bytes{}, item.truth) : reinterpret_cast<Bytes>(like(Longs{}, item.eight_bytes));
}

// Puts rows end to end. Each is dense, or one value. It writes up to a vector too much.
template <class T>
void join_rows(void* out, const void* in, int64_t row_step, bool is_one_value, int64_t rows, int64_t columns) {
  T* to = static_cast<T*>(out);
  for (const T* from = static_cast<const T*>(in); rows-- > 0; from += row_step, to += columns) {
    for_vectors<T>(columns, [=](int64_t j, int lanes) INLINED {
      store(to + j, is_one_value ? like(VecOf<T>{}, *from) : load(from + j, lanes));
    });
  }
}

// The operands of one call. Those with one value are ready; the others are walked, after the output.
struct Operands {
  Formula::Loop loop;
  DType wide, result;
  int count, walked = 1;
  bool is_far;
  Bytes constants[kMostInputs];
  const void* data[kMostInputs];
  int64_t masks[kMostInputs];
  const Array* arrays[Walk::kMostOperands];
  int places[Walk::kMostOperands];  // among the inputs

  void run_tile(const Walk& walk, const int64_t* offsets, int64_t rows, int64_t columns) const;
};

void Operands::run_tile(const Walk& walk, const int64_t* offsets, int64_t rows, int64_t columns) const {
  alignas(64) char buffers[Walk::kMostOperands][kPieceBytes + 64];
  const void* in[kMostInputs];
  int64_t own_masks[kMostInputs];
  for (int k = 0; k < count; ++k) in[k] = data[k], own_masks[k] = masks[k];

  enum Route { kAsItLies, kRepeated, kBuffered } routes[Walk::kMostOperands];
  char* starts[Walk::kMostOperands];
  int64_t row_bytes[Walk::kMostOperands], column_bytes[Walk::kMostOperands], piece = kPieceBytes / item_size(wide);
  bool can_join_rows = true;  // at no cost but that of repeating a row once
  for (int k = 0; k < walked; ++k)
    can_join_rows &= walk.column_step(k) == 1 && (walk.row_step(k) == columns || walk.row_step(k) == 0);
  int64_t height = columns < kShortRow || can_join_rows ? std::clamp<int64_t>(piece / columns, 1, rows) : 1,
          width = columns;
  for (int k = 0; k < walked; ++k) {
    int64_t bytes = item_size(arrays[k]->dtype), step = walk.column_step(k);
    starts[k] = arrays[k]->as<char>() + offsets[k] * bytes;
    row_bytes[k] = walk.row_step(k) * bytes, column_bytes[k] = step * bytes;
    bool is_dense = step == 1 && (height == 1 || walk.row_step(k) == columns);
    routes[k] = is_dense && arrays[k]->dtype == (k ? wide : result) ? kAsItLies : kBuffered;
    if (k > 0 && step == 0 && height == 1) routes[k] = kRepeated, own_masks[places[k]] = 0;
    if (routes[k] == kBuffered) width = std::min(columns, piece);
  }
  for (int64_t r = 0; r < rows; r += height) {
    int64_t tall = std::min(height, rows - r);
    for (int64_t c = 0; c < columns; c += width) {
      int64_t broad = std::min(width, columns - c);
      auto start_of = [&](int k) { return starts[k] + r * row_bytes[k] + c * column_bytes[k]; };
      for (int k = 1; k < walked; ++k) {
        in[places[k]] = routes[k] == kAsItLies ? start_of(k) : buffers[k];
        if (routes[k] == kRepeated)
          *reinterpret_cast<Bytes*>(buffers[k]) = repeated(wide, start_of(k), arrays[k]->dtype);
        bool is_still_there = r > 0 && row_bytes[k] == 0 && width == columns;
        if (routes[k] != kBuffered || is_still_there) continue;
        if (tall > 1 && wide == arrays[k]->dtype && wide != DType::kBool &&
            (column_bytes[k] == 0 || walk.column_step(k) == 1)) {
          (item_size(wide) == 4 ? join_rows<float> : join_rows<int64_t>)(buffers[k], start_of(k), walk.row_step(k),
                                                                         !column_bytes[k], tall, broad);
          continue;
        }
        Converter fetch = converter(wide, arrays[k]->dtype);
        if (tall > broad) {  // the longer way round takes fewer calls
          for (int64_t j = 0; j < broad; ++j) {
            fetch(buffers[k] + j * item_size(wide), broad, start_of(k) + j * column_bytes[k], walk.row_step(k), tall);
          }
          continue;
        }
        for (int64_t i = 0; i < tall; ++i) {
          fetch(buffers[k] + i * broad * item_size(wide), 1, start_of(k) + i * row_bytes[k], walk.column_step(k),
                broad);
        }
      }
      loop(routes[0] == kAsItLies ? start_of(0) : buffers[0], in, own_masks, tall * broad, is_far);
      for (int64_t i = 0; i < tall && routes[0] == kBuffered; ++i) {
        converter(arrays[0]->dtype, result)(start_of(0) + i * row_bytes[0], walk.column_step(0),
                                            buffers[0] + i * broad * item_size(result), 1, broad);
      }
    }
  }
}

}  // namespace

Formulas::Formulas(std::initializer_list<Formula> formulas) { all_formulas().insert(all_formulas().end(), formulas); }

const Formula* find_formula(const char* name) {
  for (const Formula& formula : all_formulas()) {
    if (std::strcmp(formula.name, name) == 0) return &formula;
  }
  return nullptr;
}

void apply(const Formula& formula, DType dtype, const Array& out, const Input* inputs, int count) {
  int64_t numel = out.numel();
  if (numel == 0) return;
  Operands operands;
  operands.loop = formula.loop(dtype), operands.wide = computed_as(dtype), operands.count = count;
  operands.result = formula.gives_truth ? DType::kBool : operands.wide;
  operands.arrays[0] = &out, operands.is_far = numel * item_size(out.dtype) >= kFarBytes;
  bool is_one_loop = numel * formula.cost < 1 << 15 && out.dtype == operands.result && out.is_contiguous();
  for (int k = 0; k < count; ++k) {
    const Array* array = inputs[k].array;
    int64_t own = array ? array->numel() : 1;
    operands.masks[k] = own == 1 ? 0 : -1;
    if (own == 1) {
      operands.constants[k] = array ? repeated(operands.wide, array->data, array->dtype)
                                    : repeated(operands.wide, &inputs[k].whole, inputs[k].dtype);
      operands.data[k] = &operands.constants[k];
      continue;
    }
    operands.data[k] = array->data;
    operands.places[operands.walked] = k, operands.arrays[operands.walked++] = array;
    is_one_loop = is_one_loop && own == numel && array->dtype == operands.wide && array->is_contiguous();
  }
  if (is_one_loop) return operands.loop(out.data, operands.data, operands.masks, numel, false);

  Walk walk(operands.arrays, operands.walked);
  // For a large operand that lies across the output, a transposing copy and a dense pass beat one strided pass.
  std::optional<ScratchArray> turned[Walk::kMostOperands];
  for (int k = 1; k < operands.walked && numel > 1024; ++k) {
    if (walk.column_step(k) < kLanes || walk.shape.back() < 4) continue;
    const Array& across = *operands.arrays[k];
    Array aligned = across.with_rank(out.ndim());
    ScratchArray& dense = turned[k].emplace(across.dtype, aligned.shape);
    Dims order = out.memory_order();
    for (int64_t d = order.size() - 1, step = 1; d >= 0; --d)
      dense.strides[order[d]] = step, step *= dense.shape[order[d]];
    copy(dense, aligned);
    operands.arrays[k] = &dense;
    walk = Walk(operands.arrays, operands.walked);
  }
  walk.for_tiles(formula.cost, [&](const int64_t* offsets, int64_t rows, int64_t columns) {
    operands.run_tile(walk, offsets, rows, columns);
  });
}

void fill(const Array& out, Input value) {
  if (value.array) return convert(out, *value.array);
  int64_t item = 0;
  converter(out.dtype, value.dtype)(&item, 1, &value.whole, 1, 1);
  if (item == 0 && out.is_contiguous()) return zero(out.data, out.numel() * item_size(out.dtype));
  copy(out, Array(&item, out.dtype, {}));
}

void add(const Array& out, Input a, Input b) { apply(FORMULA("add"), out, {a, b}); }
void multiply(const Array& out, Input a, Input b) { apply(FORMULA("mul"), out, {a, b}); }

}  // namespace flowshim::kernels
