// Activation functions, and the terms of pointwise losses.
#include <cmath>

#include "formulas.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

constexpr double kSeluAlpha = 1.6732632423543772, kSeluScale = 1.0507009873554805;
constexpr double kRootOfTwoOverPi = 0.79788456080286536, kCubic = 0.044715;

template <class V>
V between(V x, V low, V high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

template <class V>
V log_sigmoid(V x) {
  return only_where(x < 0, x) - log1p(exp(-abs(x)));
}

// tanh(softplus(x)), with one exponential.
template <class V>
V mish_gate(V x) {
  V grown = exp(x > 20 ? like(x, 20) : x), top = grown * (grown + 2);
  return top / (top + 2);
}

template <class V>
V gelu_gate(V x) {
  return sigmoid(like(x, 2 * kRootOfTwoOverPi) * (x + like(x, kCubic) * x * x * x));
}

const Formulas formulas{
    formula<kNumbers>("relu", [](auto x) { return only_where(~(x <= 0), x); }),
    formula("relu'", [](auto g, auto y) { return only_where(~(y <= 0), g); }),
    formula("leaky_relu", [](auto values, auto x, auto slope) { return x > 0 ? values : values * slope; }),
    formula("prelu", [](auto x, auto slope) { return x > 0 ? x : x * slope; }),
    formula("prelu'2", [](auto g, auto x) { return only_where(~(x > 0), g * x); }),
    costly("gelu", [](auto x) { return x * normal_cdf(x); }),
    costly("gelu'",
           [](auto g, auto x) { return g * (normal_cdf(x) + x * like(x, kRootOfTwoOverPi / 2) * exp(-0.5f * x * x)); }),
    costly("gelu_by_tanh", [](auto x) { return x * gelu_gate(x); }),
    costly("gelu_by_tanh'",
           [](auto g, auto x) {
             auto gate = gelu_gate(x), slope = like(x, 2 * kRootOfTwoOverPi) * (1 + like(x, 3 * kCubic) * x * x);
             return g * (gate + x * gate * (1 - gate) * slope);
           }),
    costly("silu", [](auto x) { return x / (1 + exp(-x)); }),
    costly("silu'",
           [](auto g, auto x) {
             auto gate = sigmoid(x);
             return g * gate * (1 + x * (1 - gate));
           }),
    costly("mish", [](auto x) { return x * mish_gate(x); }),
    costly("mish'",
           [](auto g, auto x) {
             auto gate = mish_gate(x);
             return g * (gate + x * sigmoid(x) * (1 - gate * gate));
           }),
    costly("elu", [](auto x, auto alpha) { return x > 0 ? x : alpha * expm1(x); }),
    costly("elu'", [](auto g, auto x, auto alpha) { return x > 0 ? g : g * alpha * exp(x); }),
    costly("celu", [](auto x, auto alpha) { return x > 0 ? x : alpha * expm1(x / alpha); }),
    costly("celu'", [](auto g, auto x, auto alpha) { return x > 0 ? g : g * exp(x / alpha); }),
    costly("selu", [](auto x) { return like(x, kSeluScale) * (x > 0 ? x : like(x, kSeluAlpha) * expm1(x)); }),
    costly("selu'",
           [](auto g, auto x) { return like(x, kSeluScale) * (x > 0 ? g : g * like(x, kSeluAlpha) * exp(x)); }),
    formula("hardtanh'",
            [](auto g, auto x, auto low, auto high) { return only_where(~((x <= low) | (x >= high)), g); }),
    formula("relu6", [](auto x) { return between(x, like(x, 0), like(x, 6)); }),
    formula("relu6'", [](auto g, auto x) { return only_where(~((x <= 0) | (x >= 6)), g); }),
    formula("hardsigmoid", [](auto x) { return between(x + 3, like(x, 0), like(x, 6)) / 6; }),
    formula("hardsigmoid'", [](auto g, auto x) { return only_where(abs(x) < 3, g / 6); }),
    formula("hardswish", [](auto x) { return x * between(x + 3, like(x, 0), like(x, 6)) / 6; }),
    formula("hardswish'", [](auto g, auto x) { return only_where(~(x <= -3), x < 3 ? g * (x / 3 + 0.5f) : g); }),
    formula("threshold", [](auto x, auto least, auto value) { return x <= least ? value : x; }),
    formula("threshold'", [](auto g, auto x, auto least, auto) { return only_where(~(x <= least), g); }),
    costly("softplus", [](auto x, auto beta, auto most) { return x * beta > most ? x : log1p(exp(x * beta)) / beta; }),
    costly("softplus'",
           [](auto g, auto x, auto beta, auto most) { return x * beta > most ? g : g * sigmoid(x * beta); }),
    costly("logsigmoid", [](auto x) { return log_sigmoid(x); }),
    costly("logsigmoid'", [](auto g, auto x) { return g * sigmoid(-x); }),
    formula("softsign", [](auto x) { return x / (abs(x) + 1); }),
    formula("softsign'", [](auto g, auto x) { return g / ((abs(x) + 1) * (abs(x) + 1)); }),
    formula("hardshrink", [](auto x, auto least) { return only_where(~(abs(x) <= least), x); }),
    formula("softshrink", [](auto x, auto least) { return only_where(~(abs(x) <= least), x - least * sign(x)); }),
    formula("shrink'", [](auto g, auto x, auto least) { return only_where(~(abs(x) <= least), g); }),
    formula("dropout", [](auto x, auto kept, auto scale) { return x * (kept * scale); }),
    costly("exponential", [](auto uniform, auto rate) { return -log1p(-uniform) / rate; }),
    costly("glu", [](auto values, auto gates) { return values * sigmoid(gates); }),
    costly("glu'2",
           [](auto g, auto values, auto gates) {
             auto open = sigmoid(gates);
             return g * values * open * (1 - open);
           }),
    costly("gru_candidate", [](auto own, auto reset, auto remembered) { return tanh(own + reset * remembered); }),
    costly("sigmoid_of_sum", [](auto a, auto b) { return sigmoid(a + b); }),
    formula("gru", [](auto candidate, auto update, auto gap) { return candidate + update * gap; }),
    formula("gru'", [](auto g, auto candidate, auto update) { return g * (1 - update) * (1 - candidate * candidate); }),
    formula("times_gate'", [](auto g, auto values, auto gate) { return g * values * gate * (1 - gate); }),
    formula("determinant",
            [](auto a, auto d, auto b, auto c) {
              auto first = a * d, second = b * c;
              asm("" : "+v"(first), "+v"(second));  // a fused step would leave a rest where the two are equal
              return first - second;
            }),
    formula("normalized", [](auto x, auto mean, auto scale, auto shift) { return (x - mean) * scale + shift; }),
    formula("tanh''", [](auto gg, auto g, auto y) { return -2 * gg * g * y; }),
    formula("sigmoid''", [](auto gg, auto g, auto y) { return gg * g * (1 - 2 * y); }),
    costly("silu''",
           [](auto gg, auto g, auto x) {
             auto gate = sigmoid(x);
             return gg * g * gate * (1 - gate) * (2 + x * (1 - 2 * gate));
           }),
    costly("times_exp_of_gap", [](auto g, auto x, auto y) { return g * exp(x - y); }),
    costly("exp_of_gap", [](auto x, auto y) { return exp(x - y); }),
    formula("times_gap", [](auto g, auto x, auto y) { return g * (x - y); }),

    formula("smooth_l1",
            [](auto x, auto y, auto beta) {
              auto size = abs(x - y);
              return size < beta ? 0.5f * size * size / beta : size - 0.5f * beta;
            }),
    formula("smooth_l1'",
            [](auto g, auto x, auto y, auto beta) { return g * (abs(x - y) >= beta ? sign(x - y) : (x - y) / beta); }),
    formula("huber",
            [](auto x, auto y, auto delta) {
              auto size = abs(x - y);
              return size < delta ? 0.5f * size * size : delta * (size - 0.5f * delta);
            }),
    formula("huber'", [](auto g, auto x, auto y, auto delta) { return g * between(x - y, -delta, delta); }),
    costly("cross_entropy",
           [](auto p, auto y) {
             return (y - 1) * maximum(log1p(-p), like(p, -100)) - y * maximum(log(p), like(p, -100));
           }),
    formula("cross_entropy'",
            [](auto g, auto p, auto y) { return g * (p - y) / maximum(p * (1 - p), like(p, 1e-12)); }),
    costly("cross_entropy'2", [](auto g, auto p, auto) { return -g * log(p / (1 - p)); }),
    costly("cross_entropy_of_logit", [](auto x, auto y) { return (1 - y) * x - log_sigmoid(x); }),
    costly("cross_entropy_of_logit'", [](auto g, auto x, auto y) { return g * (sigmoid(x) - y); }),
    formula("cross_entropy_of_logit'2", [](auto g, auto x, auto) { return -g * x; }),
    costly("soft_margin", [](auto x, auto y) { return -log_sigmoid(x * y); }),
    costly("soft_margin'", [](auto g, auto x, auto y) { return -g * y * sigmoid(-x * y); }),
};

}  // namespace
}  // namespace flowshim::kernels
