// Batch normalization as cuDNN documents it, with the checks of OneFlow's host code, which cannot run here.
#include <climits>

#include "../twin.h"

namespace simulator {
namespace {

struct Channels {
  Channels(Call& call, bool training) : x(call.array("x")) {
    size_t axis = call.integer("axis");
    ABORT_UNLESS(axis < x.shape.size());
    ABORT_UNLESS(is_floating(x.dtype) && x.size <= INT_MAX);
    ABORT_UNLESS(call.real("epsilon") >= 0);
    count = x.shape[axis], run = x.size_from(axis + 1), members = x.size / count;
    // cuDNN does not document its largest batch. These are the sizes beyond which PyTorch has avoided it.
    int64_t batch = run == 1 && axis ? x.shape[0] : members / run;
    ABORT_UNLESS(batch <= (x.shape.size() == 2 ? (training ? 131070 : 262136) : (training ? 880801 : 65535)));
  }
  int64_t offset(int64_t channel, int64_t member) const {
    return (member / run * count + channel) * run + member % run;
  }
  Array parameter(Call& call, const char* name) const {
    Array found = call.array(name);
    ABORT_UNLESS(!found || found.shape == std::vector<int64_t>{count});
    ABORT_UNLESS(!found || found.dtype == (is_half(x.dtype) ? Dtype::kFloat : x.dtype));
    return found;
  }

  Array x;
  int64_t count, run, members;
};

void normalization(Call& call) {
  bool training = call.integer("training");
  Channels channels(call, training);
  auto parameter = [&](const char* name) { return channels.parameter(call, name); };
  Array x = channels.x, y = call.array("y"), addend = call.array("_add_to_output");
  Array gamma = parameter("gamma"), beta = parameter("beta");
  Array running_mean = parameter("moving_mean"), running_variance = parameter("moving_variance");
  Array saved_mean = parameter("mean"), saved_inverse = parameter("inv_variance");
  double kept = call.real("momentum"), members = channels.members;
  for (int64_t c = 0; c < channels.count; ++c) {
    double mean = training ? 0 : running_mean.get(c), variance = training ? 0 : running_variance.get(c);
    if (training) {
      for (int64_t i = 0; i < members; ++i) mean += x.get(channels.offset(c, i));
      mean /= members;
      for (int64_t i = 0; i < members; ++i) variance += std::pow(x.get(channels.offset(c, i)) - mean, 2) / members;
    }
    double inverse = 1 / std::sqrt(variance + call.real("epsilon"));
    if (training) saved_mean.set(c, mean), saved_inverse.set(c, inverse);
    if (training && running_mean) {
      running_mean.set(c, kept * running_mean.get(c) + (1 - kept) * mean);
      running_variance.set(c, kept * running_variance.get(c) + (1 - kept) * variance * members / (members - 1));
    }
    double scale = inverse * gamma.get(c), shift = beta.get(c);
    for (int64_t i = 0; i < members; ++i) {
      int64_t at = channels.offset(c, i);
      y.set(at, (x.get(at) - mean) * scale + shift + (addend ? addend.get(at) : 0));
    }
  }
}

// Always the derivative of training mode, in which the statistics depend on the input.
void normalization_grad(Call& call) {
  Channels channels(call, true);
  auto parameter = [&](const char* name) { return channels.parameter(call, name); };
  Array x = channels.x, dy = call.array("dy"), dx = call.array("dx");
  ABORT_UNLESS(dy.shape == x.shape && dy.dtype == x.dtype);
  Array gamma = parameter("gamma"), means = parameter("mean"), inverses = parameter("inv_variance");
  Array gamma_gradient = parameter("gamma_diff"), beta_gradient = parameter("beta_diff");
  for (int64_t c = 0; c < channels.count; ++c) {
    double mean = means.get(c), inverse = inverses.get(c), sum = 0, projection = 0;
    for (int64_t i = 0; i < channels.members; ++i) {
      int64_t at = channels.offset(c, i);
      sum += dy.get(at);
      projection += dy.get(at) * (x.get(at) - mean) * inverse;
    }
    gamma_gradient.set(c, projection), beta_gradient.set(c, sum);
    for (int64_t i = 0; i < channels.members; ++i) {
      int64_t at = channels.offset(c, i);
      double through_statistics = (sum + (x.get(at) - mean) * inverse * projection) / channels.members;
      dx.set(at, (dy.get(at) - through_statistics) * inverse * gamma.get(c));
    }
  }
}

const Twin twins[] = {
    {"normalization", normalization, HostCode::kSkip},
    {"normalization_grad", normalization_grad, HostCode::kSkip},
};

}  // namespace
}  // namespace simulator
