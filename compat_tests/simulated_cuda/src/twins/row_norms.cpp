// Layer, group and RMS normalization, which share the device code of layer_norm.cuh. Statistics are kept in float32 or
// float64, but weights are applied in the tensor's own dtype.
#include <algorithm>

#include "../twin.h"

namespace simulator {
namespace {

// A tensor as rows that are each normalized.
struct Rows {
  int64_t count, length;
  int64_t channels, run;  // `run` neighbouring elements of a row share a channel
  bool channels_last = false;

  static Rows plain(const Array& x, const Array& statistic) {
    int64_t length = x.size / statistic.size;
    return {statistic.size, length, length, 1};
  }
  static Rows groups(const Array& x, const Array& mean, bool channels_last = false) {
    int64_t channels = channels_last ? x.shape.back() : x.shape[1];
    return {mean.size, x.size / mean.size, channels, x.size_from(1) / channels, channels_last};
  }
  int64_t channel(int64_t row, int64_t column) const { return (row * length + column) / run % channels; }
  int64_t offset(int64_t row, int64_t column) const {
    int64_t first = row * length + column, sample = channels * run;
    return channels_last ? first / sample * sample + first % run * channels + channel(row, column) : first;
  }
  // Rows that are too long for one warp go in packs of up to `widest`.
  int64_t pack(int64_t widest) const {
    int64_t unit = channels_last ? length / run : channels == length && run == 1 ? length : run;
    return length > 1024 && unit % widest == 0 ? widest : unit % 2 ? 1 : 2;
  }
};

struct Statistics {
  Array mean, inverse;  // RMS normalization has no mean

  double normalized(double value, int64_t row) const { return (value - (mean ? mean.get(row) : 0)) * inverse.get(row); }
};

Statistics statistics_of(Call& call) {
  Array rms = call.array("inv_rms");
  return {call.array("mean"), rms ? rms : call.array("inv_variance")};
}

void normalize(Call& call, const Rows& rows, const Array& gamma, const Array& beta, bool silu = false) {
  Array x = call.array("x"), y = call.array("y");
  Statistics statistics = statistics_of(call);
  x.require_packs_of(rows.pack(4));
  for (int64_t row = 0; row < rows.count; ++row) {
    double mean = 0, variance = 0;
    for (int64_t i = 0; statistics.mean && i < rows.length; ++i) mean += x.get(rows.offset(row, i));
    mean /= rows.length;
    for (int64_t i = 0; i < rows.length; ++i) variance += std::pow(x.get(rows.offset(row, i)) - mean, 2);
    if (x.dtype != Dtype::kDouble) variance = float(variance);  // the sum of squares can overflow
    if (statistics.mean) statistics.mean.set(row, mean), variance = std::fmax(variance, 0);
    statistics.inverse.set(row, 1 / std::sqrt(variance / rows.length + call.real("epsilon")));
    for (int64_t i = 0; i < rows.length; ++i) {
      double value = rounded(statistics.normalized(x.get(rows.offset(row, i)), row), y.dtype);
      value = value * (gamma ? gamma.get(rows.channel(row, i)) : 1) + (beta ? beta.get(rows.channel(row, i)) : 0);
      y.set(rows.offset(row, i), silu ? value / (1 + std::exp(-value)) : value);
    }
  }
}

void input_gradient(Call& call, const Rows& rows, const Array& gamma) {
  Array x = call.array("x"), dy = call.array("dy"), dx = call.array("dx"), addend = call.array("_add_to_output");
  Statistics statistics = statistics_of(call);
  x.require_packs_of(rows.pack(2)), dy.require_packs_of(rows.pack(2));
  std::vector<double> scaled(rows.length), normalized(rows.length);
  for (int64_t row = 0, start = 0; row < rows.count; ++row, start += rows.length) {
    double sum = 0, projection = 0;
    for (int64_t i = 0; i < rows.length; ++i) {
      scaled[i] = rounded(dy.get(start + i) * (gamma ? gamma.get(rows.channel(row, i)) : 1), dy.dtype);
      normalized[i] = statistics.normalized(x.get(start + i), row);
      sum += statistics.mean ? scaled[i] : 0;
      projection += scaled[i] * normalized[i];
    }
    for (int64_t i = 0; i < rows.length; ++i) {
      double value = (scaled[i] - (sum + normalized[i] * projection) / rows.length) * statistics.inverse.get(row);
      dx.set(start + i, rounded(value, dx.dtype) + (addend ? addend.get(start + i) : 0));
    }
  }
}

// Tiles of 32 rows are dealt out to blocks, whose sums are stored in the tensor's dtype before they are added up.
void weight_gradients(Call& call, const Array& gamma_gradient, const Array& beta_gradient) {
  constexpr int64_t kTile = 32, kResidentBlocks = 2 * 108;
  Array x = call.array("x"), dy = call.array("dy");
  Statistics statistics = statistics_of(call);
  Rows rows = Rows::plain(x, statistics.inverse);
  auto tiles = [&](int64_t size) { return (size + kTile - 1) / kTile; };
  int64_t blocks = std::max<int64_t>(1, std::min(tiles(rows.count), kResidentBlocks / tiles(rows.length)));
  for (int64_t column = 0; column < rows.length; ++column) {
    std::vector<double> gammas(blocks), betas(blocks);
    for (int64_t row = 0, at = column; row < rows.count; ++row, at += rows.length) {
      gammas[row / kTile % blocks] += dy.get(at) * statistics.normalized(x.get(at), row);
      betas[row / kTile % blocks] += dy.get(at);
    }
    auto store_total = [&](const Array& gradient, const std::vector<double>& parts) {
      double total = 0;
      for (double part : parts) total += rounded(part, x.dtype);
      if (gradient) gradient.set(column, total);
    };
    store_total(gamma_gradient, gammas), store_total(beta_gradient, betas);
  }
}

// The rows of layer and RMS normalization. Their weights are read in packs too.
Rows weighted_rows(Call& call, int64_t widest_pack) {
  Rows rows = Rows::plain(call.array("x"), statistics_of(call).inverse);
  for (const char* name : {"gamma", "beta", "weight"}) call.array(name).require_packs_of(rows.pack(widest_pack));
  return rows;
}

void group_norm(Call& call) {
  Rows rows = Rows::groups(call.array("x"), call.array("mean"), call.text("data_format") == "channels_last");
  Array gamma = call.array("gamma"), beta = call.array("beta");
  if (!gamma || !beta) gamma = beta = {};
  normalize(call, rows, gamma, beta, call.text("activation") == "silu");
}

void group_norm_grad(Call& call) {  // it takes no notice of the forward pass's data format and activation
  input_gradient(call, Rows::groups(call.array("x"), call.array("mean")), call.array("gamma"));
}

// The sums for beta are meant to follow those for gamma in one buffer, but their place is reckoned in the tensor's
// dtype. In float16 they therefore overwrite the second half of gamma's.
void group_norm_param_grad(Call& call) {
  Array x = call.array("x"), dy = call.array("dy"), dgamma = call.array("dgamma"), dbeta = call.array("dbeta");
  Statistics statistics = statistics_of(call);
  Rows rows = Rows::groups(x, statistics.mean);
  int64_t planes = x.size / rows.run, pack = 16 / x.item_size();
  while (rows.run % pack) pack /= 2;
  x.require_packs_of(pack), dy.require_packs_of(pack);
  if (is_half(x.dtype) && planes % 2) fail("misaligned address: group_norm_param_grad's sums for beta");
  int64_t betas = is_half(x.dtype) ? planes / 2 : planes;
  std::vector<double> sums(2 * planes);
  for (int64_t plane = 0; plane < planes; ++plane) {
    double for_gamma = 0, for_beta = 0;
    for (int64_t at = plane * rows.run; at < (plane + 1) * rows.run; ++at) {
      for_gamma += dy.get(at) * statistics.normalized(x.get(at), at / rows.length);
      for_beta += dy.get(at);
    }
    sums[plane] = for_gamma, sums[betas + plane] = for_beta;
  }
  for (int64_t channel = 0; channel < rows.channels; ++channel) {
    double for_gamma = 0, for_beta = 0;
    for (int64_t plane = channel; plane < planes; plane += rows.channels)
      for_gamma += sums[plane], for_beta += sums[betas + plane];
    dgamma.set(channel, for_gamma), dbeta.set(channel, for_beta);
  }
}

const Twin twins[] = {
    {"layer_norm", [](Call& c) { normalize(c, weighted_rows(c, 4), c.array("gamma"), c.array("beta")); }},
    {"layer_norm_grad", [](Call& c) { input_gradient(c, weighted_rows(c, 2), c.array("gamma")); }},
    {"layer_norm_param_grad", [](Call& c) { weight_gradients(c, c.array("gamma_diff"), c.array("beta_diff")); }},
    {"rms_norm", [](Call& c) { normalize(c, weighted_rows(c, 4), c.array("weight"), {}); }},
    {"rms_norm_grad", [](Call& c) { input_gradient(c, weighted_rows(c, 2), c.array("weight")); }},
    {"rms_norm_param_grad", [](Call& c) { weight_gradients(c, c.array("weight_grad"), {}); }},
    {"group_norm", group_norm},
    {"group_norm_grad", group_norm_grad},
    {"group_norm_param_grad", group_norm_param_grad},
};

}  // namespace
}  // namespace simulator
