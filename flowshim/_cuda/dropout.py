"""Dropout, with a mask of one byte for each element."""

from collections.abc import Sequence

from .._backend import C, engine, graph
from .._core.autograd.derivatives import Derivative, Gradients
from .._core.devices import place_of
from .._core.generator import for_kernel
from .._core.grad_mode import enable_grad
from .._core.raw import bare, constant, needs_grad
from .._core.state import context
from .._core.tensor import Tensor
from .._ops import dropouts
from .entry import cuda_kernel, is_plain_number, packed


class _Masked(Derivative):
    """Only OneFlow's own node gets at the mask. Masking is its own derivative."""

    holder: Tensor | None  # of that node

    def compute(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool) -> Gradients:
        given = gradients[0]
        assert given is not None and self.holder is not None
        (value,) = graph.run_stock_node(graph.node_of(self.holder), [packed(given), None], False)
        return [_joined(bare(value), given, self.holder) if engine.is_grad_enabled() else value]

    def free(self) -> None:
        self.holder, self.is_freed = None, True


def _joined(value: Tensor, input: Tensor, holder: Tensor) -> Tensor:
    if needs_grad(input):
        derivative = _Masked("native_dropout")
        derivative.link([value], [input])
        derivative.holder = holder
    return value


@cuda_kernel(dropouts.dropped)
def dropped(input: Tensor, p: float, by_channel: bool = False, alpha: bool = False) -> Tensor:
    if alpha or not is_plain_number(p) or p == 1:
        return NotImplemented

    def drop(values: Tensor) -> Tensor:
        return C.dropout(values, p, True, False, for_kernel(None, place_of(input), dropout=True))

    if not needs_grad(input):
        return drop(packed(input))
    if context.saved_tensor_hooks is not None:  # the same mask, where the hooks can have it
        return input * drop(constant(1, input, input.shape))
    with enable_grad():
        inner = drop(packed(input).requires_grad_())
    return _joined(bare(inner), input, graph.stand_in(graph.edge_of(inner)))
