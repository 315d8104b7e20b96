// The fused softmaxes, and attention for inference. A row that is masked with -inf throughout becomes NaN.
#include <algorithm>

#include "../twin.h"

namespace simulator {
namespace {

void softmax(std::vector<double>& row) {
  double peak = -INFINITY, sum = 0;
  for (double value : row) peak = std::fmax(peak, value);
  for (double& value : row) sum += value = std::exp(value - peak);
  for (double& value : row) value /= sum;
}

// What comes before a softmax: scores are scaled where they are kept, and are `fill` elsewhere.
struct Masking {
  std::function<bool(int64_t)> keeps;
  double scale;
};

// Even rows are read in pairs, and so is the mask, even one that is broadcast along the row.
Masking broadcast_mask(Call& call, const Array& scores) {
  Array mask = call.array("mask");
  int64_t pack = scores.shape.back() % 2 ? 1 : 2;
  mask.require_packs_of(pack);
  auto keeps = [=](int64_t index) {
    int64_t rest = index - index % pack, offset = 0, stride = 1;
    for (size_t back = 1; back <= std::min(mask.shape.size(), scores.shape.size()); ++back) {
      int64_t size = scores.shape.end()[-back], mask_size = mask.shape.end()[-back];
      offset += rest % size % mask_size * stride;
      rest /= size, stride *= mask_size;
    }
    return mask.get<bool>(offset - offset % pack + index % pack);
  };
  return {keeps, call.real("scale_value")};
}

Masking lower_triangle(Call& call, const Array& scores) {
  int64_t rows = scores.shape.end()[-2], columns = scores.shape.back(), diagonal = call.integer("diagonal");
  auto keeps = [=](int64_t index) { return index % columns <= index / columns % rows + diagonal; };
  return {keeps, rounded(call.real("tril_scale_value"), scores.dtype)};
}

// What comes after it.
struct Dropout {
  Array mask;
  double scale = 1;

  double factor(int64_t index) const { return mask ? mask.get(index) * scale : 1; }
};

Dropout dropout_of(Call& call, const char* mask, const char* scale, Dtype dtype) {
  return call.array(mask) ? Dropout{call.array(mask), rounded(call.real(scale), dtype)} : Dropout{};
}

void forward(Call& call, const Masking& masking, double fill, const Dropout& dropout) {
  Array x = call.array("x"), y = call.array("y"), undropped = call.array("softmax_y");
  std::vector<double> row(x.shape.back());
  x.require_packs_of(row.size() % 2 ? 1 : 2);
  for (int64_t start = 0; start < x.size; start += row.size()) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = masking.keeps(start + i) ? x.get(start + i) * masking.scale : fill;
    softmax(row);
    for (size_t i = 0; i < row.size(); ++i) {
      if (undropped) undropped.set(start + i, row[i]);
      y.set(start + i, rounded(row[i], y.dtype) * dropout.factor(start + i));
    }
  }
}

void backward(Call& call, const Masking& masking, const Dropout& dropout) {
  Array y = call.array(dropout.mask ? "softmax_y" : "y"), dy = call.array("dy"), dx = call.array("dx");
  int64_t columns = dy.shape.back();
  dy.require_packs_of(columns % 2 ? 1 : 2);
  for (int64_t start = 0; start < dy.size; start += columns) {
    double projection = 0;
    for (int64_t i = start; i < start + columns; ++i) projection += y.get(i) * dy.get(i) * dropout.factor(i);
    for (int64_t i = start; i < start + columns; ++i) {
      double value = rounded((dy.get(i) * dropout.factor(i) - projection) * y.get(i), dx.dtype);
      dx.set(i, masking.keeps(i) ? value * rounded(masking.scale, dx.dtype) : 0);
    }
  }
}

void masked(Call& call) {
  Array x = call.array("x");
  Dropout dropout = dropout_of(call, "dropout_mask", "dropout_scale_value", x.dtype);
  forward(call, broadcast_mask(call, x), call.real("mask_fill_value"), dropout);
}

void masked_grad(Call& call) {
  Array dy = call.array("dy");
  backward(call, broadcast_mask(call, dy), dropout_of(call, "dropout_mask", "dropout_scale_value", dy.dtype));
}

void causal(Call& call) {
  Array x = call.array("x");
  double fill = rounded(call.real("tril_fill_value"), x.dtype);
  forward(call, lower_triangle(call, x), fill, dropout_of(call, "mask", "mask_scale_value", x.dtype));
}

void causal_grad(Call& call) {
  Array dy = call.array("dy");
  backward(call, lower_triangle(call, dy), dropout_of(call, "mask", "mask_scale_value", dy.dtype));
}

// The heads in a slice of the last dimension of a (batch, position, hidden) tensor.
struct Heads {
  Heads(Call& call, const std::string& name)
      : all(call.array(name)), first(call.integer(name + "_hidden_slice_start")) {
    int64_t end = call.integer(name + "_hidden_slice_end");
    width = ((end < 0 ? end + all.shape[2] + 1 : end) - first) / call.integer("num_heads");
  }
  // float32 is always multiplied as TF32, which has 10 bits of mantissa, whatever the settings say.
  double operator()(int64_t sample, int64_t position, int64_t head, int64_t i) const {
    int exponent;
    double value = all.get((sample * all.shape[1] + position) * all.shape[2] + first + head * width + i);
    double mantissa = std::round(std::frexp(value, &exponent) * 2048) / 2048;
    return std::ldexp(mantissa, exponent);
  }

  Array all;
  int64_t first, width;
};

void attention(Call& call) {
  Heads query(call, "query"), key(call, "key"), value(call, "value");
  Array out = call.array("out");
  int64_t keys = key.all.shape[1], written = 0;
  for (int64_t sample = 0; sample < out.shape[0]; ++sample) {
    for (int64_t position = 0; position < out.shape[1]; ++position) {
      for (int64_t head = 0; head < call.integer("num_heads"); ++head) {
        std::vector<double> weights(call.integer("causal") ? std::min(position + 1, keys) : keys);
        for (size_t k = 0; k < weights.size(); ++k) {
          for (int64_t i = 0; i < query.width; ++i)
            weights[k] += query(sample, position, head, i) * key(sample, k, head, i) / std::sqrt(query.width);
        }
        softmax(weights);
        for (int64_t i = 0; i < value.width; ++i) {
          double sum = 0;
          for (size_t k = 0; k < weights.size(); ++k) sum += weights[k] * value(sample, k, head, i);
          out.set(written++, sum);
        }
      }
    }
  }
}

const Twin twins[] = {
    {"fused_scale_mask_softmax", masked},
    {"fused_scale_mask_softmax_grad", masked_grad},
    {"fused_scale_mask_softmax_dropout", masked},
    {"fused_scale_mask_softmax_dropout_grad", masked_grad},
    {"fused_tril_scale_softmax_mask_scale", causal},
    {"fused_tril_scale_softmax_mask_scale_grad", causal_grad},
    {"fused_multi_head_attention_inference", attention},
};

}  // namespace
}  // namespace simulator
