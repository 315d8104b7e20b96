"""Derivatives that are written for complex tensors as for real ones. Autograd itself sees only their parts."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from ..emulation import is_emulated, stored, wrapper_of
from ..raw import bare, needs_grad
from ..tensor import Tensor
from .derivatives import with_gradient

Results = TypeVar("Results", Tensor, tuple[Tensor, ...])


def outside_graph(tensor: Tensor) -> Tensor:
    """As bare(), for any kind of tensor."""
    return tensor._detached() if is_emulated(tensor) else bare(tensor)


def stored_gradient(gradient: Tensor, is_complex: bool) -> Tensor:
    """For a tensor that is complex or not. A real one takes the real part."""
    if gradient.is_complex() == is_complex:
        return stored(gradient)
    return stored(gradient + 0j if is_complex else gradient.real)


def with_any_gradient(
    name: str,
    value: Results,
    inputs: Sequence[Tensor],
    backward: Callable[..., Tensor | Sequence[Tensor | None]],
    saved: Sequence[Tensor] = (),
) -> Results:
    """As with_gradient(). The gradient by a complex input is the conjugate of the slope, times that of the result."""
    outputs: tuple[Tensor, ...] = value if isinstance(value, tuple) else (value,)
    if not needs_grad(*inputs) or not any(map(is_emulated, (*outputs, *inputs, *saved))):
        return cast(Results, with_gradient(name, value, inputs, backward, saved))
    wrappers, kinds = [wrapper_of(x) for x in (*outputs, *saved)], [x.is_complex() for x in inputs]

    def on_parts(*given: Tensor) -> list[Tensor | None]:
        found = backward(*(wrap(parts) for wrap, parts in zip(wrappers, given)))
        gradients = [found] if isinstance(found, Tensor) else found
        return [None if x is None else stored_gradient(x, kind) for x, kind in zip(gradients, kinds)]

    with_gradient(name, tuple(map(stored, outputs)), [*map(stored, inputs)], on_parts, [*map(stored, saved)])
    return value
