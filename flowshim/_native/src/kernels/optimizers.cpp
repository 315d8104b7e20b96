// Optimizers' updates, each in one pass over the parameter.
#include <cmath>

#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {

using namespace simd;

void sgd(float* parameter, float* momentum, const float* grad, int64_t count, const Sgd& options) {
  float lr = options.lr, keep = options.momentum, take = 1 - options.dampening, decay = options.weight_decay;
  float sign = options.maximize ? -1 : 1;
  bool nesterov = options.nesterov;
  for_spots(count, 2, [=](Spot at) INLINED {
    fetch_ahead(parameter + at.offset), fetch_ahead(grad + at.offset);
    Vec p = at(parameter), g = sign * at(grad);
    if (decay != 0) g += decay * p;
    if (momentum) {
      Vec velocity = keep * at(momentum) + take * g;
      at.set(momentum, velocity);
      g = nesterov ? g + keep * velocity : velocity;
    }
    at.set(parameter, p - lr * g);
  });
}

void adam(float* parameter, float* mean, float* square, float* largest_square, const float* grad, int64_t count,
          const Adam& options) {
  float step_size = options.lr / (1 - std::pow(options.beta1, options.step));
  float correction = 1 / std::sqrt(1 - std::pow(options.beta2, options.step));
  float take1 = 1 - options.beta1, keep2 = options.beta2, take2 = 1 - options.beta2, eps = options.eps;
  float decay = options.decoupled ? 0 : options.weight_decay;
  float shrink = options.decoupled ? 1 - options.lr * options.weight_decay : 1, sign = options.maximize ? -1 : 1;
  for_spots(count, 4, [=](Spot at) INLINED {
    fetch_ahead(parameter + at.offset), fetch_ahead(grad + at.offset), fetch_ahead(mean + at.offset),
        fetch_ahead(square + at.offset);
    Vec p = at(parameter), g = sign * at(grad), m = at(mean);
    if (decay != 0) g += decay * p;
    m += take1 * (g - m);
    Vec v = keep2 * at(square) + take2 * g * g;
    at.set(mean, m);
    at.set(square, v);
    if (largest_square) {
      v = maximum(v, at(largest_square));
      at.set(largest_square, v);
    }
    at.set(parameter, p * shrink - step_size * m / (sqrt(v) * correction + eps));
  });
}

void adagrad(float* parameter, float* sum, const float* grad, int64_t count, const Adagrad& options) {
  float lr = options.lr, eps = options.eps, decay = options.weight_decay, sign = options.maximize ? -1 : 1;
  for_spots(count, 3, [=](Spot at) INLINED {
    Vec p = at(parameter), g = sign * at(grad);
    if (decay != 0) g += decay * p;
    Vec total = at(sum) + g * g;
    at.set(sum, total);
    at.set(parameter, p - lr * g / (sqrt(total) + eps));
  });
}

}  // namespace flowshim::kernels
