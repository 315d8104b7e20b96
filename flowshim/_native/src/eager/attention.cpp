// Scaled dot-product attention.
#include "../kernels/attention.h"

#include <array>
#include <cmath>

#include "ops.h"

namespace flowshim {
namespace {

enum { kQuery, kKey, kValue, kMask, kDropout, kIsCausal, kScale, kIsGrouped };

struct Settings {
  bool is_causal;
  double scale, dropout;
  std::vector<kernels::Twister> draws;

  kernels::Attention of(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) const {
    Dims scores = query.with_rank(4).shape.with(3, key.shape[key.ndim() - 2]);
    Array spread = mask ? Array(mask.data, mask.dtype, scores, mask.strides_for(scores)) : Array();
    return {query.with_rank(4), key.with_rank(4), value.with_rank(4), spread, is_causal, scale, dropout, draws.data()};
  }
};

// As _has_fused_kernel in attention.py.
bool follows_query(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  return query.ndim() > 2 && (!mask || mask.ndim() == 2 || mask.ndim() == query.ndim()) &&
         value.shape.back() == query.shape.back() && query.strides.back() == 1 && key.strides.back() == 1 &&
         value.strides.back() == 1;
}

Object attention(Call& call) {
  Tensor query = call.reals(kQuery), key = call.tensor(kKey, query.dtype), value = call.tensor(kValue, query.dtype);
  Tensor mask = call.has(kMask) ? call.tensor(kMask) : Tensor();
  int rank = query.ndim();
  if (!call.require(rank >= 2 && rank <= 4 && key.ndim() == rank && value.ndim() == rank)) return {};
  Settings settings{call.flag(kIsCausal), call.has(kScale) ? call.real(kScale) : 1 / std::sqrt(query.shape.back()),
                    call.real(kDropout)};
  Dims queries = query.with_rank(4).shape, keys = key.with_rank(4).shape, both;
  call.require(call.flag(kIsGrouped) ? rank > 2 && queries[1] % keys[1] == 0 : queries[1] == keys[1]);
  call.require(queries[0] == keys[0] && queries[3] == keys[3] &&
               value.shape.without(rank - 1) == key.shape.without(rank - 1));
  if (mask) {
    Dims scores = query.shape.with(rank - 1, keys[2]);
    call.require(mask.dtype == DType::kBool || mask.dtype == query.dtype ||
                 mask.dtype == kernels::computed_as(query.dtype));
    call.require(!mask.is_tracked() && broadcast_shapes(scores, mask.shape, &both) && both == scores);
  }
  if (!call.require(settings.dropout >= 0 && settings.dropout < 1 && settings.scale != 0)) return {};
  if (settings.dropout) settings.draws = kernels::plan_dropout(settings.of(query, key, value, mask), default_twister());

  DType dtype = kernels::computed_as(query.dtype);
  Dims shape = query.shape.with(rank - 1, value.shape.back());
  bool follows = !settings.dropout && !query.is_contiguous() && follows_query(query, key, value, mask);
  Tensor y = follows ? empty_like(query, query.dtype) : Tensor::empty(shape, query.dtype);
  bool is_direct = y.dtype == dtype && y.strides.back() == 1;
  Tensor exact = is_direct ? y : Tensor::empty(shape, dtype), totals = Tensor::empty(queries.with(3, 2), dtype);
  kernels::attend(exact.with_rank(4), totals.data, settings.of(query, key, value, mask));
  if (!is_direct) kernels::convert(y, exact);
  if (!call.is_tracked()) return call.result(y);

  if (settings.dropout) call.replay_draws_from(settings.draws[0]);
  call.record_kernel(
      "AttentionBackward", Keeps::kInputs, {&y},
      [settings = std::move(settings), saved = std::array{Saved(query), Saved(key), Saved(value), Saved(mask)},
       exact = Saved(exact, true), totals = Saved(totals), dtype](Backward& pass) {
        Tensor query = saved[kQuery].get(), key = saved[kKey].get(), value = saved[kValue].get(),
               mask = saved[kMask].get();
        Tensor grad = pass.grad();
        kernels::attend_backward(gradient_for(pass, kQuery, query.shape, dtype).with_rank(4),
                                 gradient_for(pass, kKey, key.shape, dtype).with_rank(4),
                                 gradient_for(pass, kValue, value.shape, dtype).with_rank(4),
                                 (grad.strides.back() == 1 ? grad : dense(grad)).with_rank(4), exact.get().with_rank(4),
                                 totals.get().data, settings.of(query, key, value, mask));
      });
  return call.result(y);
}

const Entries entries{
    {"F.scaled_dot_product_attention", "query key value attn_mask dropout_p is_causal scale enable_gqa", attention},
};

}  // namespace
}  // namespace flowshim
