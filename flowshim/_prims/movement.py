"""Primitives that move values, or look at them otherwise. On local, eager tensors the first four give views."""

import builtins
import itertools
from collections.abc import Sequence
from typing import Any

from .._backend import C
from .._core.arguments import Shape
from .._core.autograd.derivatives import derived
from .._core.primitives import oneflow_records, unchanged
from .._core.raw import constant, needs_grad, store, untracked, window
from .._core.tensor import Tensor
from .define import primitive
from .large import counted

Bounds = Sequence[int]


def _padded(gradient: Tensor, shape: Shape, starts: Bounds, stops: Bounds, steps: Bounds) -> Tensor:
    whole = constant(0, gradient, shape)
    store(_cut(whole, starts, stops, steps), gradient)
    return derived("pad", whole, (gradient, slice, starts, stops, steps)) if needs_grad(gradient) else whole


def _cut(tensor: Tensor, starts: Bounds, stops: Bounds, steps: Bounds) -> Tensor:
    return C.slice(tensor, starts, stops, steps, True)


def _pinned(tensor: Tensor, strides: Bounds) -> Tensor:
    """OneFlow's own reads a view as if it were contiguous."""
    memory = C.empty([tensor.numel()], dtype=tensor.dtype, device=tensor.device, pin_memory=True)
    result = window(memory, tensor.shape, strides, 0)
    store(result, tensor)
    return result


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


reshape = primitive("view", C.reshape, lambda y, x, _: [(x, lambda g, shape: g.reshape(shape), x.shape)], False)
transpose = primitive(
    "permute", C.transpose, lambda y, x, order: [(x, lambda g, back: g.permute(back), _inverse(order))], False
)
slice = primitive("slice", _cut, lambda y, x, *bounds: [(x, _padded, x.shape, *bounds)], False)
expand = primitive("expand", C.expand, lambda y, x, _: [(x, unchanged)])  # OneFlow's own fails in half precision
flip = primitive("flip", counted("flip", C.flip), lambda y, x, dims: [(x, lambda g: g.flip(dims))], False)
to = primitive("to_copy", C.to, lambda y, x, _: [(x, lambda g, device: g.to(device), x.device)], False)
pin_memory = primitive("clone", _pinned, lambda y, x, _: [(x, unchanged)])


def _part(gradient: Tensor, dim: int, start: int, end: int) -> Tensor:
    return gradient[(builtins.slice(None),) * dim + (builtins.slice(start, end),)]


def concat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    if not needs_grad(*tensors) or oneflow_records(tensors[0]):
        return C.concat(tensors, dim)
    ends = list(itertools.accumulate(tensor.shape[dim] for tensor in tensors))
    rules: list[Any] = [(tensor, _part, dim, end - tensor.shape[dim], end) for tensor, end in zip(tensors, ends)]
    return derived("cat", untracked(C.concat, tensors, dim), *rules)
