"""PyTorch's strides for views. Those of dimensions of size 1 move no element, but they order later results."""

from collections.abc import Sequence

from .._backend.objects import exchange_data
from .arguments import Shape
from .layouts import Strides
from .raw import strides_of, views_are_copies, window
from .tensor import Tensor


def reshaped(sizes: Shape, steps: Sequence[int], shape: Shape) -> Strides:
    """For a shape that they can be viewed in. Each evenly spaced run of its dimensions is split among new ones."""
    strides, new = [1] * len(shape), len(shape) - 1
    run = used = 1
    innermost = steps[-1] if sizes else 1
    for d in reversed(range(len(sizes))):
        run *= sizes[d]
        if d == 0 or (sizes[d - 1] != 1 and steps[d - 1] != run * innermost):
            while new >= 0 and (used < run or shape[new] == 1):
                strides[new], used, new = used * innermost, used * shape[new], new - 1
            innermost, run, used = steps[d - 1], 1, 1
    return tuple(strides)


def unsqueezed(shape: Shape, strides: Sequence[int], dim: int) -> Strides:
    return (*strides[:dim], shape[dim] * strides[dim] if dim < len(shape) else 1, *strides[dim:])


def expanded(tensor: Tensor, shape: Shape) -> Strides:
    sizes, strides = list(tensor.shape), list(tensor.stride())
    if not sizes:
        return (0,) * len(shape)
    for d in reversed(range(len(shape))):
        if len(sizes) < len(shape) - d:
            sizes.insert(0, 1)
            strides.insert(0, shape[d + 1] * strides[0])
        own = d - len(shape)
        strides[own] *= sizes[own] == shape[d]
    return tuple(strides)


def can_differ(tensor: Tensor) -> bool:
    """Whether other strides could place the same elements."""
    return 1 in tuple(tensor.shape) and bool(tensor.numel()) and not views_are_copies(tensor)


def restate(fresh: Tensor, strides: Sequence[int]) -> Tensor:
    """Gives a tensor other strides that place the same elements. Autograd sees no change."""
    if tuple(strides) != strides_of(fresh):
        exchange_data(fresh, window(fresh, fresh.shape, strides, fresh.storage_offset()))
    return fresh
