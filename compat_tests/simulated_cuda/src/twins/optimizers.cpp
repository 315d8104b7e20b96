// The multi-tensor updates, and the schedule of loss scales. Settings are float32 even for float64 weights. The
// single-tensor updates need no twins: their CUDA and CPU kernels call the same functions.
#include <algorithm>
#include <cfloat>

#include "../twin.h"

namespace simulator {
namespace {

// A setting that a tensor, if there is one, overrides.
float setting_of(Call& call, const std::string& name) {
  Array tensor = call.array(name);
  return tensor ? tensor.get<float>(0) : call.real(name + "_val");
}

// `step(weight, gradient, state...)` changes its arguments. Every list is read in the dtype of its first tensor, or of
// the first weight, so a tensor of another dtype would be garbled.
template <class Step>
void update_all(Call& call, std::vector<std::string> state_names, Step step) {
  if (Array skip = call.array("skip_if"); skip && skip.get<int64_t>(0)) return;
  Array factor = call.array("scale_by_tensor");
  Dtype dtype = call.array("model").dtype, gradient_dtype = call.array("model_diff").dtype;
  float l1 = call.real("l1"), l2 = call.real("l2");
  in_compute_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    T scale = T(call.real("scale")) * (factor ? factor.get<T>(0) : 1);
    for (int tensor = 0; tensor < call.list_size("model"); ++tensor) {
      Array weights = call.array("model", tensor), gradients = call.array("model_diff", tensor);
      Array copy = call.array("model_copy", tensor);
      ABORT_UNLESS(weights.dtype == dtype && gradients.dtype == gradient_dtype);
      std::vector<Array> states;
      for (const std::string& name : state_names) states.push_back(call.array(name, tensor));
      for (const Array& state : states) ABORT_UNLESS(state.dtype == dtype);
      for (int64_t i = 0; i < weights.size; ++i) {
        T weight = weights.get<T>(i), state[2];
        for (size_t k = 0; k < states.size(); ++k) state[k] = states[k].get<T>(i);
        step(weight, gradients.get<T>(i) * scale + l1 * ((weight >= 0) - (weight <= 0)) + l2 * weight, state);
        for (size_t k = 0; k < states.size(); ++k) states[k].set(i, state[k]);
        weights.set(i, weight);
        if (copy) copy.set(i, weight);
      }
    }
  });
}

float learning_rate(Call& call) { return setting_of(call, "learning_rate") * float(call.real("learning_rate_scale")); }

void sgd(Call& call) {
  float rate = learning_rate(call), decay = call.real("weight_decay");
  update_all(call, {}, [&](auto& weight, auto gradient, auto*) { weight -= rate * (gradient + decay * weight); });
}

// Unlike PyTorch's, it dampens the first step too, and `maximize` turns the weight decay around with the gradient.
void momentum(Call& call) {
  float rate = learning_rate(call) * (call.integer("maximize") ? -1 : 1), decay = call.real("weight_decay");
  float kept = call.real("momentum"), dampening = call.real("dampening");
  bool nesterov = call.integer("nesterov");
  update_all(call, {"momentum_buf"}, [&](auto& weight, auto gradient, auto* velocity) {
    if (decay != 0) gradient += decay * weight;
    *velocity = kept * *velocity + (1 - dampening) * gradient;
    weight -= rate * (nesterov ? gradient + kept * *velocity : *velocity);
  });
}

// The corrections apply whatever `do_bias_correction` says. `weight_decay` is AdamW's, and `l2` Adam's.
void adam(Call& call) {
  float rate = learning_rate(call), decay = call.real("weight_decay"), epsilon = call.real("epsilon");
  float beta1 = call.real("beta1"), beta2 = call.real("beta2");
  float step = rate / setting_of(call, "bias_correction1"), root = std::sqrt(setting_of(call, "bias_correction2"));
  update_all(call, {"m", "v"}, [&](auto& weight, auto gradient, auto* moments) {
    moments[0] = beta1 * moments[0] + (1 - beta1) * gradient;
    moments[1] = beta2 * moments[1] + (1 - beta2) * gradient * gradient;
    weight = weight - step * (moments[0] / (std::sqrt(moments[1]) / root + epsilon)) - rate * decay * weight;
  });
}

void moving_average(Call& call) {
  float kept = call.real("d");
  for (int tensor = 0; tensor < call.list_size("model"); ++tensor) {
    Array average = call.array("model", tensor), latest = call.array("model_update", tensor);
    ABORT_UNLESS(average.dtype == Dtype::kFloat && latest.dtype == Dtype::kFloat);
    for (int64_t i = 0; i < average.size; ++i)
      average.set(i, average.get<float>(i) * kept + (1 - kept) * latest.get<float>(i));
  }
}

// One multiplier serves both ways, and the scale never falls below 1.
void loss_scale_schedule(Call& call) {
  Array scale = call.array("loss_scale"), good_steps = call.array("good_step_counter");
  bool finite = call.array("count_not_finite").get<int64_t>(0) == 0;
  int64_t steps = finite ? good_steps.get<int64_t>(0) + 1 : 0;
  if (!finite) {
    scale.set(0, std::max(scale.get(0) / call.real("multiplier"), 1.0));
  } else if (steps >= call.integer("increment_period")) {
    scale.set(0, std::min<double>(scale.get(0) * call.real("multiplier"), FLT_MAX));
    steps = 0;
  }
  good_steps.set(0, steps);
}

const Twin twins[] = {
    {"multi_tensor_sgd_update", sgd},
    {"multi_tensor_sgd_update_with_cast", sgd},
    {"multi_tensor_momentum_update", momentum},
    {"multi_tensor_momentum_update_with_cast", momentum},
    {"multi_tensor_adam_update", adam},
    {"multi_tensor_adam_update_with_cast", adam},
    {"multi_tensor_yolov5_weight_update", moving_average},
    {"dynamic_loss_scale_schedule", loss_scale_schedule},
};

}  // namespace
}  // namespace simulator
