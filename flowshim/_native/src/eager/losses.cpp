// The common losses.
#include <cmath>

#include "ops.h"

namespace flowshim {
namespace {

enum Reduction { kNone, kSum, kMean };

Reduction reduction(Call& call, int i) {
  if (call.is_text(i, "mean")) return kMean;
  if (call.is_text(i, "sum")) return kSum;
  call.require(call.is_text(i, "none"));
  return kNone;
}

Tensor reduced(const Tensor& x, Reduction how) {
  return how == kNone ? x : how == kSum ? sum(x, ~0u, false) : mean(x, ~0u, false);
}

// Which class each sample should have, in scores seen as [samples, classes, positions].
struct Labels {
  Saved target;
  Dims scores_shape, loss_shape;
  int64_t ignored;
  Reduction how;
  double divisor;

  // Calls f(position among the labels, position among the scores) for each label that counts.
  template <class F>
  void each(F&& f) const {
    Lines lines = Lines::along(scores_shape, 1, 2);
    Tensor labels = target.get();
    const int64_t* classes = labels.as<int64_t>();
    for (int64_t n = 0, i = 0; n < lines.outer; ++n) {
      for (int64_t p = 0; p < lines.inner; ++p, ++i) {
        if (classes[i] != ignored) f(i, (n * lines.length + classes[i]) * lines.inner + p);
      }
    }
  }
};

Tensor spread_loss(const Tensor& grad, const Labels& labels);

// This and spread_loss are linear, and each is the other's gradient.
Tensor pick_loss(const Tensor& scores, const Labels& labels, const Saved& flat = Saved()) {
  Tensor values = dense(scores), y = filled(labels.loss_shape, 0);
  double total = 0;
  labels.each([&](int64_t i, int64_t at) {
    total -= values.floats()[at];
    if (labels.how == kNone) y.floats()[i] = -values.floats()[at];
  });
  if (labels.how != kNone) *y.floats() = total / labels.divisor;
  if (scores.is_tracked()) {
    record("NllLossBackward", Keeps::kInputs, {&scores}, {&y},
           [labels, flat](Backward& pass) {
             pass.set(0, spread_loss(grad_enabled() ? flat_in(pass.grad(), flat.get()) : pass.grad(), labels));
           });
  }
  return y;
}

Tensor spread_loss(const Tensor& grad, const Labels& labels) {
  Tensor values = dense(grad), y = filled(labels.scores_shape, 0);
  labels.each(
      [&](int64_t i, int64_t at) { y.floats()[at] = -values.floats()[labels.how == kNone ? i : 0] / labels.divisor; });
  if (grad.is_tracked()) {
    record("NllLossBackwardBackward", Keeps::kInputs, {&grad}, {&y},
           [labels](Backward& pass) { pass.set(0, pick_loss(pass.grad(), labels)); });
  }
  return y;
}

template <bool kFromLogits>
Object class_loss(Call& call) {
  Tensor x = call.floats(0), target = call.tensor(1, DType::kInt64);
  int64_t ignored = call.integer(2), counted = 0;
  Reduction how = reduction(call, 3);
  if (!call.require(x.ndim() >= 2)) return {};
  if (target.shape != Dims{x.shape[0]} + x.shape.slice(2, x.ndim())) return {};
  target = dense(target);
  for (int64_t i = 0, count = target.numel(); i < count; ++i) {
    int64_t label = target.as<int64_t>()[i];
    if (label != ignored && (label < 0 || label >= x.shape[1])) return {};
    counted += label != ignored;
  }
  if (counted == 0) return {};
  Labels labels{Saved(target), x.shape, how == kNone ? target.shape : Dims{},
                ignored,       how,     how == kMean ? counted : 1.};
  return call.result(kFromLogits ? pick_loss(softmax(x, 1, true), labels) : pick_loss(x, labels, Saved(x)));
}

Object mse_loss(Call& call) {
  Tensor x = call.floats(0), target = call.floats(1);
  Reduction how = reduction(call, 2);
  if (!call.require(x.shape == target.shape)) return {};
  return call.result(reduced(unary(Unary::kSquare, add(x, target, -1)), how));
}

Object margin_ranking_loss(Call& call) {
  Tensor first = call.floats(0), second = call.floats(1), sign = call.floats(2);
  float margin = call.real(3);
  Reduction how = reduction(call, 4);
  Dims shape;
  if (!call.require(first.shape == second.shape && first.ndim() == sign.ndim())) return {};
  if (!broadcast_shapes(first.shape, sign.shape, &shape)) return {};
  return call.result(reduced(clamp(shift(multiply(sign, add(first, second, -1)), margin, -1), 0, NAN), how));
}

const Entries entries{
    {"F.cross_entropy", "input target ignore_index reduction", class_loss<true>},
    {"F.nll_loss", "input target ignore_index reduction", class_loss<false>},
    {"F.mse_loss", "input target reduction", mse_loss},
    {"F.margin_ranking_loss", "input1 input2 target margin reduction", margin_ranking_loss},
};

}  // namespace
}  // namespace flowshim
