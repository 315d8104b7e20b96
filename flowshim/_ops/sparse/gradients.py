"""Sparse tensors at either end of a backward pass. Autograd knows only their entries."""

from collections.abc import Sequence
from typing import Any

from ..._core.autograd.backward import grad
from ..._core.tensor import Tensor
from .base import Sparse, handles


def _entries(tensor: Tensor) -> Tensor:
    return tensor._entries if isinstance(tensor, Sparse) else tensor


def _seed(output: Tensor, gradient: Tensor | None) -> Tensor | None:
    return gradient.sparse_mask(output)._entries if isinstance(output, Sparse) and gradient is not None else gradient


@handles("backward")
def _backward(output: Tensor, gradient: Tensor | None = None, *args: object, **options: object) -> None:
    seed = _seed(output, gradient)
    _entries(output).backward(seed if seed is None else seed.to_dense(), *args, **options)


@handles("grad")
def _grad(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], grad_outputs: Any, **options: Any
) -> list[Tensor | None]:
    if grad_outputs is not None:
        given = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs
        grad_outputs = [_seed(output, gradient) for output, gradient in zip(outputs, given, strict=True)]
    found = grad([*map(_entries, outputs)], [*map(_entries, inputs)], grad_outputs, **options)
    return [x._as_gradient(g) if isinstance(x, Sparse) and g is not None else g for x, g in zip(inputs, found)]
