#include "attention.h"

#include <cmath>

#include "gemm.h"
#include "kernels.h"
#include "lines.h"
#include "pointwise.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

constexpr int64_t kKeys = 512;  // in a tile

// Under a causal mask, short blocks waste less above the diagonal.
int64_t block_height(const Attention& attention) {
  return attention.is_causal && attention.query.shape[2] <= 1024 ? 128 : 256;
}
int64_t blocks_in_head(const Attention& attention) {
  return divide_up(attention.query.shape[2], block_height(attention));
}

Matrix rows_of(const Array& x, int64_t sample, int64_t head, int64_t first) {
  int64_t offset = sample * x.strides[0] + head * x.strides[1] + first * x.strides[2];
  return {x.as<char>() + offset * item_size(x.dtype), x.dtype, x.strides[2], x.strides[3]};
}

// One block of queries, and the tile of scores that it is at.
template <class T>
class Block {
 public:
  explicit Block(const Attention& attention)
      : of_(attention),
        length_(attention.key.shape[2]),
        height_(std::min(block_height(attention), attention.query.shape[2])),
        step(round_up(std::min(kKeys, length_), 16) | 16),
        scores(height_ * step),
        line_(step),
        kept_(attention.dropout ? height_ * length_ : 0) {}

  // Blocks are numbered by sample, head and position.
  void go_to(int64_t number) {
    int64_t heads = of_.query.shape[1], blocks = blocks_in_head(of_);
    sample_ = number / blocks / heads, head_ = number / blocks % heads;
    queries.first = number % blocks * height_;
    queries.count = std::min(height_, of_.query.shape[2] - queries.first);
    place = number / blocks * of_.query.shape[2] + queries.first;
    if (!of_.dropout) return;
    Twister twister = of_.draws[number];
    bernoulli(kept_, queries.count * length_, 1 - of_.dropout, twister);
  }

  // Calls f() with the masked scores of each tile in turn.
  template <class F>
  void for_tiles(F f) {
    int64_t seen = of_.is_causal ? std::min(length_, queries.first + queries.count) : length_;
    for (keys.first = 0; keys.first < seen; keys.first += kKeys) {
      keys.count = std::min(kKeys, seen - keys.first);
      multiply(queries.count, keys.count, of_.query.shape[3], by_query(of_.query), by_key(of_.key).transposed(),
               tile(scores), of_.scale, 0);
      for (int64_t i = 0; i < queries.count; ++i) mask_row(i);
      f();
    }
  }

  Matrix by_query(const Array& x) const { return rows_of(x, sample_, head_, queries.first); }
  Matrix by_key(const Array& x) const {
    return rows_of(x, sample_, head_ / (of_.query.shape[1] / x.shape[1]), keys.first);
  }
  Matrix tile(const T* values) const { return {values, kDType, step, 1}; }
  RowOf<T> row(int64_t i) const { return {i * step, keys.count, i}; }

  void multiply(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, Matrix out, double alpha, double beta) const {
    Product product{m, n, k, a, b, const_cast<void*>(out.data), kDType, out.row_step, alpha, beta};
    product.is_brain = of_.query.dtype == DType::kBFloat16;
    gemm(product);
  }

  // What dropout multiplies a row of the tile by.
  const T* dropout_factors(int64_t i) {
    const uint8_t* kept = kept_ + i * length_ + keys.first;
    T *factors = line_, gain = 1 / T(1 - of_.dropout);
#pragma omp simd
    for (int64_t j = 0; j < keys.count; ++j) factors[j] = kept[j] * gain;
    return factors - i * step;
  }

  // As a factor of the next product. PyTorch too rounds it to bfloat16.
  FLOWSHIM_INLINE VecOf<T> as_factor(VecOf<T> v) const {
    if constexpr (std::is_same_v<T, float>) {
      if (of_.query.dtype == DType::kBFloat16) return v != v ? splat(kNaN) : from_bits((bits(v) + 0x8000) & -0x10000);
    }
    return v;
  }

 private:
  static constexpr DType kDType = std::is_same_v<T, float> ? DType::kFloat32 : DType::kFloat64;

  void mask_row(int64_t i) {
    T *own = scores + i * step, *line = line_;
    if (const Array& mask = of_.mask; mask.data) {
      converter(kDType, mask.dtype)(line, 1, by_query(mask).from(i, keys.first).data, mask.strides[3], keys.count);
      RowOf<T>{0, keys.count, 0}.each([=, is_truth = mask.dtype == DType::kBool](Spot at) INLINED {
        auto term = at(line);
        at.set(own, at(own) + (!is_truth ? term : term == 0 ? like(term, -kInfinity) : VecOf<T>{}));
      });
    }
    int64_t seen = std::max<int64_t>(queries.first + i + 1 - keys.first, 0);
    if (!of_.is_causal || seen >= keys.count) return;
    RowOf<T>{seen, keys.count - seen, 0}.each([=](Spot at) INLINED { at.set(own, like(VecOf<T>{}, -kInfinity)); });
  }

  const Attention& of_;
  int64_t length_, height_, sample_, head_;

 public:
  const int64_t step;  // from row to row of a tile
  Scratch<T> scores;
  Range queries, keys;
  int64_t place;  // of the first query, among all

 private:
  Scratch<T> line_;
  Scratch<uint8_t> kept_;
};

// Weights far below the rounding of their row's sum become zero: subnormal numbers are slow.
template <class V>
FLOWSHIM_INLINE V weight_of(V gap) {
  V least = like(gap, kIsDouble<V> ? -600 : -50);
  return gap < least ? V{} : exp(gap < least ? least : gap);
}

template <class T>
void scale_row(const Matrix& x, int64_t i, int64_t width, T factor) {
  T* row = static_cast<T*>(const_cast<void*>(x.data)) + i * x.row_step;
  RowOf<T>{0, width, 0}.each([=](Spot at) INLINED { at.set(row, at(row) * factor); });
}

// For each query, the greatest score so far, and the sum of the weights beside it.
template <class T>
void attend_block(Block<T>& block, const Array& y, T* totals, const Attention& attention) {
  T *peaks = totals + 2 * block.place, *sums = peaks + block.queries.count, *scores = block.scores;
  int64_t width = y.shape[3];
  Matrix out = block.by_query(y);
  block.for_tiles([&] {
    bool is_first = block.keys.first == 0;
    for (int64_t i = 0; i < block.queries.count; ++i) {
      RowOf<T> row = block.row(i);
      T peak = largest_number(row, [=](Spot at) INLINED { return at(scores); })[0];
      if (!is_first && peaks[i] > peak) peak = peaks[i];
      T base = peak == -kInfinity ? 0 : peak;
      const T* factors = attention.dropout ? block.dropout_factors(i) : nullptr;
      T sum = row.sum([&](Spot at) INLINED {
        auto weight = weight_of(at(scores) - base);
        at.set(scores, block.as_factor(factors ? weight * at(factors) : weight));
        return weight;
      })[0];
      if (!is_first && peak != peaks[i]) {
        T shrink = std::exp(peaks[i] - base);
        scale_row(out, i, width, shrink), sums[i] *= shrink;
      }
      peaks[i] = peak, sums[i] = is_first ? sum : sums[i] + sum;
    }
    block.multiply(block.queries.count, width, block.keys.count, block.tile(scores), block.by_key(attention.value), out,
                   1, !is_first);
  });
  for (int64_t i = 0; i < block.queries.count; ++i) {
    if (sums[i] == 0) peaks[i] = 0, sums[i] = 1;  // a query that may see nothing gets zeros
    scale_row(out, i, width, 1 / sums[i]);
  }
}

int64_t cost_of_block(const Attention& attention) {
  return std::min(block_height(attention), attention.query.shape[2]) * attention.key.shape[2] *
             (attention.key.shape[3] / 4 + 4) +
         512;
}

// Many parts are shared out among the threads; in a few, each product is split.
void for_parts(int64_t count, int64_t cost, Callback<int64_t, int64_t> run) {
  count < threads_for(count * cost) ? run(0, count) : parallel_for(count, cost, run);
}

}  // namespace

std::vector<Twister> plan_dropout(const Attention& attention, Twister& twister) {
  std::vector<Twister> starts;
  int64_t length = attention.query.shape[2], height = block_height(attention);
  for (int64_t head = 0; head < attention.query.shape.product(0, 2); ++head) {
    for (int64_t first = 0; first < length; first += height) {
      starts.push_back(twister);
      skip_bernoulli(std::min(height, length - first) * attention.key.shape[2], twister);
    }
  }
  return starts;
}

void attend(const Array& y, void* totals, const Attention& attention) {
  with_real_type(y.dtype, [&](auto zero) {
    using T = decltype(zero);
    int64_t blocks = blocks_in_head(attention);
    for_parts(y.shape.product(0, 2) * blocks, cost_of_block(attention), [&](int64_t begin, int64_t end) {
      Block<T> block(attention);
      for (int64_t i = begin; i < end; ++i) {
        // Under a causal mask later blocks take longer, so early and late ones alternate.
        int64_t turn = i % blocks;
        block.go_to(i - turn + (turn % 2 ? blocks - 1 - turn / 2 : turn / 2));
        attend_block(block, y, static_cast<T*>(totals), attention);
      }
    });
  });
}

void attend_backward(const Array& dquery, const Array& dkey, const Array& dvalue, const Array& dy, const Array& y,
                     const void* totals, const Attention& attention) {
  ScratchArray shifts(y.dtype, y.shape.with(3, 1));
  {
    ScratchArray products(y.dtype, y.shape);
    multiply(products, dy, y);
    reduce(Reduction::kSum, shifts.data, products, 1 << 3);
  }
  for (const Array* each : {&dkey, &dvalue}) {
    if (each->data) fill(*each, 0);
  }
  int64_t depth = attention.key.shape[3], width = y.shape[3];
  int64_t sharing = y.shape[1] / attention.key.shape[1] * blocks_in_head(attention);  // blocks with the same keys
  with_real_type(y.dtype, [&](auto zero) {
    using T = decltype(zero);
    for_parts(
        attention.key.shape.product(0, 2), 2 * sharing * cost_of_block(attention), [&](int64_t begin, int64_t end) {
          Block<T> block(attention);
          Scratch<T> room(std::min(block_height(attention), y.shape[2]) * block.step);
          T *scores = block.scores, *slopes = room;
          for (int64_t number = begin * sharing; number < end * sharing; ++number) {
            block.go_to(number);
            int64_t height = block.queries.count;
            const T *peaks = static_cast<const T*>(totals) + 2 * block.place, *sums = peaks + height;
            block.for_tiles([&] {
              int64_t keys = block.keys.count;
              Matrix grad = block.by_query(dy);
              block.multiply(height, keys, width, grad, block.by_key(attention.value).transposed(), block.tile(slopes),
                             1, 0);
              for (int64_t i = 0; i < height; ++i) {
                T peak = peaks[i], share = 1 / sums[i], shift = shifts.as<T>()[block.place + i];
                const T* factors = attention.dropout ? block.dropout_factors(i) : nullptr;
                block.row(i).each([&](Spot at) INLINED {
                  auto weight = weight_of(at(scores) - peak) * share, used = factors ? weight * at(factors) : weight;
                  at.set(slopes, block.as_factor(used * at(slopes) - weight * shift));
                  at.set(scores, block.as_factor(used));
                });
              }
              Matrix by_score = block.tile(slopes);
              if (dvalue.data)
                block.multiply(keys, width, height, block.tile(scores).transposed(), grad, block.by_key(dvalue), 1, 1);
              if (dkey.data) {
                block.multiply(keys, depth, height, by_score.transposed(), block.by_query(attention.query),
                               block.by_key(dkey), attention.scale, 1);
              }
              if (dquery.data) {
                block.multiply(height, depth, keys, by_score, block.by_key(attention.key), block.by_query(dquery),
                               attention.scale, block.keys.first > 0);
              }
            });
          }
        });
  });
}

}  // namespace flowshim::kernels
