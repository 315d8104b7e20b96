// Layers in which some values open and close for others.
#include "ops.h"

namespace flowshim {
namespace {

Array part(const Array& x, int dim, int i, int64_t size) { return x.sliced(dim, i * size, size); }

Object glu(Call& call) {
  Tensor x = call.reals(0);
  int dim = call.dim(1, x.ndim());
  if (!call.require(x.ndim() > 0 && x.shape[dim] % 2 == 0)) return {};
  int64_t size = x.shape[dim] / 2;
  Tensor y =
      evaluate(FORMULA("glu"), x.dtype, {part(x, dim, 0, size), part(x, dim, 1, size)}, has_usual_strides(x) ? 0 : 1);
  if (call.is_tracked()) {
    call.record_kernel("GluBackward", Keeps::kInputs, {&y}, [saved = Saved(x), dim, size](Backward& pass) {
      Tensor x = saved.get(), grad = pass.grad(), dx = gradient_for(pass, 0, x.shape, x.dtype);
      kernels::apply(FORMULA("glu"), part(dx, dim, 0, size), {grad, part(x, dim, 1, size)});
      kernels::apply(FORMULA("glu'2"), part(dx, dim, 1, size), {grad, part(x, dim, 0, size), part(x, dim, 1, size)});
    });
  }
  return call.result(y);
}

Object prelu(Call& call) {
  Tensor x = call.reals(0), weight = call.tensor(1, x.dtype);
  if (!call.require(weight.ndim() <= 1 && (weight.numel() == 1 || (x.ndim() > 1 && weight.numel() == x.shape[1]))))
    return {};
  Dims along = weight.numel() == 1 ? Dims{} : weight.shape + Dims::filled(x.ndim() - 2, 1);
  Tensor y = empty_like(x, x.dtype);
  kernels::apply(FORMULA("prelu"), y, {x, dense(weight).seen_as(along)});
  if (call.is_tracked()) {
    call.record_kernel(
        "PreluBackward", Keeps::kInputs, {&y}, [first = Saved(x), second = Saved(weight, true), along](Backward& pass) {
          Tensor x = first.get(), weight = dense(second.get()), grad = pass.grad();
          if (pass.needs(0)) pass.set(0, evaluate(FORMULA("leaky_relu"), x.dtype, {grad, x, weight.seen_as(along)}));
          if (pass.needs(1))
            pass.set(1, reshape(sum_to(evaluate(FORMULA("prelu'2"), x.dtype, {grad, x}), along), weight.shape));
        });
  }
  return call.result(y);
}

// The gates are in PyTorch's order: reset, update, candidate.
Object gru_gates(Call& call) {
  Tensor own = call.reals(0), remembered = call.tensor(1, own.dtype), hidden = call.tensor(2, own.dtype);
  if (!call.require(hidden.ndim() == 2 && !is_half(own.dtype))) return {};
  int64_t size = hidden.shape[1];
  if (own.shape != hidden.shape.with(1, 3 * size) || remembered.shape != own.shape) return {};
  auto gate = [size](const Array& x, int i) { return part(x, 1, i, size); };
  Tensor gates = Tensor::empty(own.shape, own.dtype);
  kernels::apply(FORMULA("sigmoid_of_sum"), gates.sliced(1, 0, 2 * size),
                 {own.sliced(1, 0, 2 * size), remembered.sliced(1, 0, 2 * size)});
  kernels::apply(FORMULA("gru_candidate"), gate(gates, 2), {gate(own, 2), gate(gates, 0), gate(remembered, 2)});
  Tensor gap = evaluate(FORMULA("sub"), own.dtype, {hidden, gate(gates, 2)});
  Tensor y = evaluate(FORMULA("gru"), own.dtype, {gate(gates, 2), gate(gates, 1), gap});
  if (!call.is_tracked()) return call.result(y);
  call.record_kernel("GruCellBackward", Keeps::kInputs, {&y},
                     [gate, kept = Saved(gates), remembered = Saved(remembered), gap = Saved(gap)](Backward& pass) {
                       Tensor grad = pass.grad(), gates = kept.get(), by_own = Tensor::empty(gates.shape, gates.dtype);
                       kernels::apply(FORMULA("gru'"), gate(by_own, 2), {grad, gate(gates, 2), gate(gates, 1)});
                       kernels::apply(FORMULA("times_gate'"), gate(by_own, 1), {grad, gap.get(), gate(gates, 1)});
                       kernels::apply(FORMULA("times_gate'"), gate(by_own, 0),
                                      {gate(by_own, 2), gate(remembered.get(), 2), gate(gates, 0)});
                       Tensor by_remembered = clone(by_own);
                       kernels::multiply(gate(by_remembered, 2), gate(by_own, 2), gate(gates, 0));
                       pass.set(0, by_own), pass.set(1, by_remembered);
                       if (pass.needs(2)) pass.set(2, evaluate(FORMULA("mul"), grad.dtype, {grad, gate(gates, 1)}));
                     });
  return call.result(y);
}

const Entries entries{
    {"F.glu", "input dim", glu},
    {"prelu", "input weight", prelu},
    {"gru_gates", "input_gates hidden_gates hidden", gru_gates},
};

}  // namespace
}  // namespace flowshim
