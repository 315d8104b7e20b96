// The recurrent part of an LSTM layer. Gates are in PyTorch's order: input, forget, cell, output.
#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

int64_t time_of(const Lstm& layer, int64_t step) { return layer.reverse ? layer.steps - 1 - step : step; }

const float* state_before(const Lstm& layer, int64_t step, const float* initial, const float* states) {
  return step == 0 ? initial : states + time_of(layer, step - 1) * layer.batch * layer.hidden;
}

// Samples do not depend on each other, so each thread takes some through every step without waiting for the others.
template <class F>
void for_samples(const Lstm& layer, F&& f) {
  constexpr int64_t kGroup = 8;
  parallel_for(divide_up(layer.batch, kGroup), kGroup * layer.steps * layer.hidden * layer.hidden,
               [&](int64_t begin, int64_t end) { f(begin * kGroup, std::min(layer.batch, end * kGroup)); });
}

}  // namespace

void lstm(const Lstm& layer) {
  int64_t hidden = layer.hidden;
  ScratchArray weight(DType::kFloat32, {hidden, 4 * hidden});
  copy(weight, Array(layer.weight, {4 * hidden, hidden}).transposed(0, 1));
  for_samples(layer, [&](int64_t begin, int64_t end) {
    for (int64_t step = 0; step < layer.steps; ++step) {
      int64_t now = time_of(layer, step) * layer.batch;
      matmul(Array(layer.gates + (now + begin) * 4 * hidden, {end - begin, 4 * hidden}),
             Array(state_before(layer, step, layer.h0, layer.h) + begin * hidden, {end - begin, hidden}), weight, 1, 1);
      for (int64_t n = begin; n < end; ++n) {
        float *gates = layer.gates + (now + n) * 4 * hidden, *c = layer.c + (now + n) * hidden;
        float* h = layer.h + (now + n) * hidden;
        const float* old_c = state_before(layer, step, layer.c0, layer.c) + n * hidden;
        Row{0, hidden, 0}.each([=](Spot at) INLINED {
          Vec input = sigmoid(at(gates)), forget = sigmoid(at(gates + hidden));
          Vec candidate = tanh(at(gates + 2 * hidden)), output = sigmoid(at(gates + 3 * hidden));
          Vec cell = forget * at(old_c) + input * candidate;
          at.set(gates, input);
          at.set(gates + hidden, forget);
          at.set(gates + 2 * hidden, candidate);
          at.set(gates + 3 * hidden, output);
          at.set(c, cell);
          at.set(h, output * tanh(cell));
        });
      }
    }
  });
}

void lstm_backward(float* dgates, float* dh, float* dc, const float* dy, const Lstm& layer) {
  int64_t hidden = layer.hidden;
  for_samples(layer, [&](int64_t begin, int64_t end) {
    for (int64_t step = layer.steps - 1; step >= 0; --step) {
      int64_t now = time_of(layer, step) * layer.batch;
      for (int64_t n = begin; n < end; ++n) {
        const float *gates = layer.gates + (now + n) * 4 * hidden, *c = layer.c + (now + n) * hidden;
        const float* old_c = state_before(layer, step, layer.c0, layer.c) + n * hidden;
        float* out = dgates + (now + n) * 4 * hidden;
        Row{0, hidden, 0}.each([=](Spot at) INLINED {
          Vec input = at(gates), forget = at(gates + hidden), candidate = at(gates + 2 * hidden);
          Vec output = at(gates + 3 * hidden), squashed = tanh(at(c));
          Vec dhidden = at(dh + n * hidden) + (dy ? at(dy + (now + n) * hidden) : Vec{});
          Vec dcell = at(dc + n * hidden) + dhidden * output * (1.f - squashed * squashed);
          at.set(out, dcell * candidate * input * (1.f - input));
          at.set(out + hidden, dcell * at(old_c) * forget * (1.f - forget));
          at.set(out + 2 * hidden, dcell * input * (1.f - candidate * candidate));
          at.set(out + 3 * hidden, dhidden * squashed * output * (1.f - output));
          at.set(dc + n * hidden, dcell * forget);
        });
      }
      matmul(Array(dh + begin * hidden, {end - begin, hidden}),
             Array(dgates + (now + begin) * 4 * hidden, {end - begin, 4 * hidden}),
             Array(layer.weight, {4 * hidden, hidden}));
    }
  });
}

}  // namespace flowshim::kernels
