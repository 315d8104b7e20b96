// One LSTM layer, in one direction.
#include "ops.h"

namespace flowshim {
namespace {

enum { kInput, kH0, kC0, kInputWeight, kHiddenWeight, kInputBias, kHiddenBias, kReverse };

struct Layer {
  kernels::Lstm sizes;
  Saved x, h0, c0, input_weight, hidden_weight, gates, h, c;

  void operator()(Backward& pass) const {
    Tensor input = x.get(), weight = hidden_weight.get();
    int64_t batch = sizes.batch, hidden = sizes.hidden, rows = sizes.steps * batch;
    Tensor first_h = h0.get(), first_c = c0.get(), activations = gates.get(), all_h = h.get(), all_c = c.get();
    kernels::Lstm layer{sizes.steps,      batch,
                        hidden,           sizes.reverse,
                        first_h.floats(), first_c.floats(),
                        weight.floats(),  activations.floats(),
                        all_h.floats(),   all_c.floats()};
    Tensor dgates = Tensor::empty({rows, 4 * hidden}), dh = clone(pass.grad(1)), dc = clone(pass.grad(2));
    kernels::lstm_backward(dgates.floats(), dh.floats(), dc.floats(), dense(pass.grad(0)).floats(), layer);
    pass.set(kH0, dh);
    pass.set(kC0, dc);
    Array flat_input(input.floats(), {rows, input.shape[2]}), by_gate = dgates.transposed(0, 1);
    if (Tensor dx = gradient_for(pass, kInput, input.shape)) {
      kernels::matmul(Array(dx.floats(), flat_input.shape), dgates, input_weight.get());
    }
    if (Tensor dw = gradient_for(pass, kInputWeight, {4 * hidden, input.shape[2]}))
      kernels::matmul(dw, by_gate, flat_input);
    if (Tensor dw = gradient_for(pass, kHiddenWeight, weight.shape)) {
      // The first step saw h0, and each other one the output of the step before.
      Array outputs(layer.h, {rows, hidden});
      kernels::matmul(dw, by_gate.sliced(1, layer.reverse ? rows - batch : 0, batch), first_h);
      kernels::matmul(dw, by_gate.sliced(1, layer.reverse ? 0 : batch, rows - batch),
                      outputs.sliced(0, layer.reverse ? batch : 0, rows - batch), 1, 1);
    }
    if (!pass.needs(kInputBias) && !pass.needs(kHiddenBias)) return;
    Tensor dbias = sum(dgates, 1, false);
    pass.set(kInputBias, dbias);
    pass.set(kHiddenBias, dbias);
  }
};

Object lstm_layer(Call& call) {
  Tensor x = call.floats(kInput), h0 = call.floats(kH0), c0 = call.floats(kC0);
  Tensor input_weight = call.floats(kInputWeight), hidden_weight = call.floats(kHiddenWeight);
  if (!call.require(x.ndim() == 3 && h0.ndim() == 2 && h0.shape == c0.shape) || h0.shape[0] != x.shape[1]) return {};
  int64_t steps = x.shape[0], batch = x.shape[1], features = x.shape[2], hidden = h0.shape[1];
  Tensor input_bias = call.optional(kInputBias, x.dtype, {4 * hidden}),
         hidden_bias = call.optional(kHiddenBias, x.dtype, {4 * hidden});
  bool reverse = call.flag(kReverse);
  if (!call.require(input_weight.shape == Dims{4 * hidden, features} &&
                    hidden_weight.shape == Dims{4 * hidden, hidden} && bool(input_bias) == bool(hidden_bias))) {
    return {};
  }
  x = dense(x), h0 = dense(h0), c0 = dense(c0), hidden_weight = dense(hidden_weight);

  Tensor gates = Tensor::empty({steps * batch, 4 * hidden});
  Tensor h = Tensor::empty({steps, batch, hidden}), c = Tensor::empty(h.shape);
  if (input_bias) kernels::add(gates, input_bias, hidden_bias);
  kernels::matmul(gates, Array(x.floats(), {steps * batch, features}), input_weight.transposed(0, 1), 1,
                  input_bias ? 1 : 0);
  kernels::Lstm layer{steps,          batch,      hidden,    reverse, h0.floats(), c0.floats(), hidden_weight.floats(),
                      gates.floats(), h.floats(), c.floats()};
  kernels::lstm(layer);

  auto last_of = [&](const Tensor& states) {
    Tensor last = Tensor::empty(h0.shape);
    kernels::copy(last, Array(states.floats() + (reverse ? 0 : steps - 1) * batch * hidden, h0.shape));
    return last;
  };
  // The backward pass reads its own copy of the outputs, so the caller may write to these.
  Tensor y = call.is_tracked() ? clone(h) : h, last_h = last_of(h), last_c = last_of(c);
  if (call.is_tracked()) {
    call.record_kernel("LstmBackward", Keeps::kInputs, {&y, &last_h, &last_c},
                       Layer{layer, Saved(x), Saved(h0), Saved(c0), Saved(input_weight), Saved(hidden_weight),
                             Saved(gates), Saved(h), Saved(c)});
  }
  return call.results({&y, &last_h, &last_c});
}

const Entries entries{{"lstm_layer", "input h0 c0 w_ih w_hh b_ih b_hh reverse", lstm_layer}};

}  // namespace
}  // namespace flowshim
