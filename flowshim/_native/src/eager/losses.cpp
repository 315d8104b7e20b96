// The losses.
#include <cmath>

#include "../kernels/ctc.h"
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
    record("NllLossBackward", Keeps::kInputs, {&scores}, {&y}, [labels, flat](Backward& pass) {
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
  Tensor given = call.reals(0), target = call.tensor(1, DType::kInt64);
  int64_t ignored = call.integer(2), counted = 0;
  Reduction how = reduction(call, 3);
  if (!call.require(given.ndim() >= 2 && given.dtype != DType::kFloat64)) return {};
  Tensor x = cast(given, DType::kFloat32);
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
  return call.result(
      cast(kFromLogits ? pick_loss(softmax(x, 1, true), labels) : pick_loss(x, labels, Saved(given)), given.dtype));
}

Object mse_loss(Call& call) {
  Tensor x = call.reals(0), target = call.tensor(1, x.dtype);
  Reduction how = reduction(call, 2);
  if (!call.require(x.shape == target.shape && !is_half(x.dtype))) return {};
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

// A loss whose terms are one formula of the input, the target and perhaps a positive setting.
struct Terms {
  const char *value, *by_input, *by_target;  // without the last, the target gets no gradient here
  bool is_of_difference, takes_chances;
};

Object pointwise_loss(Call& call) {
  const Terms& terms = call.data<Terms>();
  Tensor x = call.reals(0), target = call.tensor(1, x.dtype);
  Reduction how = reduction(call, 2);
  double setting = terms.is_of_difference ? call.real(3) : 1;
  call.require(x.shape == target.shape && setting > 0 &&
               (terms.by_target || terms.is_of_difference || !target.is_tracked()));
  call.require(how != kNone || (has_usual_strides(x) && has_usual_strides(target)));
  if (call.declined() || (terms.takes_chances && !(all_between(x, 0, 1) && all_between(target, 0, 1)))) return {};
  DType dtype = kernels::computed_as(x.dtype);
  kernels::Input inputs[] = {x, target, setting};
  Tensor y = converted(
      reduced(evaluate(*kernels::find_formula(terms.value), dtype, {inputs, 2u + terms.is_of_difference}), how),
      x.dtype);
  if (!call.is_tracked()) return call.result(y);
  call.record_kernel("LossBackward", Keeps::kInputs, {&y},
                     [=, &terms, first = Saved(x), second = Saved(target)](Backward& pass) {
                       Tensor x = first.get(), target = second.get(),
                              grad = how == kMean ? divide_by(wide(pass.grad()), x.numel()) : pass.grad();
                       kernels::Input inputs[] = {grad, x, target, setting};
                       auto slope = [&](const char* name) {
                         return evaluate(*kernels::find_formula(name), dtype, {inputs, 3u + terms.is_of_difference});
                       };
                       if (pass.needs(0)) pass.set(0, slope(terms.by_input));
                       if (pass.needs(1))
                         pass.set(1, terms.by_target ? slope(terms.by_target) : scale(slope(terms.by_input), -1));
                     });
  return call.result(y);
}

const Terms kSmoothL1{"smooth_l1", "smooth_l1'", nullptr, true}, kHuber{"huber", "huber'", nullptr, true};
const Terms kCrossEntropy{"cross_entropy", "cross_entropy'", "cross_entropy'2", false, true};
const Terms kOfLogits{"cross_entropy_of_logit", "cross_entropy_of_logit'", "cross_entropy_of_logit'2"};
const Terms kSoftMargin{"soft_margin", "soft_margin'"};

// PyTorch rounds at each of this one's steps.
Object loss_of_logits(Call& call) { return is_half(call.reals(0).dtype) ? Object() : pointwise_loss(call); }

// Its callers have checked the durations and the lengths.
Object path_losses(Call& call) {
  Tensor scores = call.reals(0), states = call.tensor(1, DType::kInt64);
  Tensor durations = call.tensor(2, DType::kInt64), lengths = call.tensor(3, DType::kInt64);
  bool drops = call.flag(4);
  if (!call.require(!is_half(scores.dtype) && states.is_contiguous())) return {};
  if (!kernels::all_within(states.as<int64_t>(), states.numel(), 0, scores.shape[2])) return {};
  auto alignment = [states = states.detached(), durations = durations.detached(),
                    lengths = lengths.detached()](const Tensor& values) {
    return kernels::Alignment{values, states, durations.as<int64_t>(), lengths.as<int64_t>()};
  };
  Tensor losses = Tensor::empty(lengths.shape, scores.dtype);
  Tensor paths =
      call.is_tracked() ? Tensor::empty({scores.shape[1], scores.shape[0], states.shape[1]}, scores.dtype) : Tensor();
  kernels::ctc(losses.data, paths.data, alignment(dense(scores)));
  Tensor y = drops ? masked(losses, evaluate(FORMULA("isinf"), losses.dtype, {losses}), false) : clone(losses);
  if (call.is_tracked()) {
    call.record_kernel(
        "CtcLossBackward", Keeps::kInputs, {&y}, [=, saved = Saved(scores), paths = Saved(paths)](Backward& pass) {
          Tensor scores = dense(saved.get());
          kernels::ctc_backward(gradient_for(pass, 0, scores.shape, scores.dtype).data, dense(pass.grad()).data,
                                losses.data, paths.get().data, alignment(scores), drops);
        });
  }
  return call.result(y);
}

const Entries entries{
    {"F.smooth_l1_loss", "input target reduction beta", pointwise_loss, &kSmoothL1},
    {"F.huber_loss", "input target reduction delta", pointwise_loss, &kHuber},
    {"F.binary_cross_entropy", "input target reduction", pointwise_loss, &kCrossEntropy},
    {"F.binary_cross_entropy_with_logits", "input target reduction", loss_of_logits, &kOfLogits},
    {"F.soft_margin_loss", "input target reduction", pointwise_loss, &kSoftMargin},
    {"path_losses", "scores states durations lengths zero_infinity", path_losses},
    {"F.cross_entropy", "input target ignore_index reduction", class_loss<true>},
    {"F.nll_loss", "input target ignore_index reduction", class_loss<false>},
    {"F.mse_loss", "input target reduction", mse_loss},
    {"F.margin_ranking_loss", "input1 input2 target margin reduction", margin_ranking_loss},
};

}  // namespace
}  // namespace flowshim
