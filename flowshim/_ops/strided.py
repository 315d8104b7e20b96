"""Views that are given by their strides. OneFlow's own gradients for these are wrong in places."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backend import flow
from .._core import dtypes, layouts, memory
from .._core.arguments import axis, integer, integers, replaced, sizes
from .._core.arrays import Array, array_beside
from .._core.declare import op, ops
from .._core.errors import refuse, require
from .._core.memory import extent_of
from .._core.primitives import constant, needs_grad, with_gradient
from .._core.raw import views_are_copies, window
from .._core.tensor import Tensor
from .views import empty_view, slice_dim

Geometry = tuple[Sequence[int], Sequence[int], int]  # sizes, strides, offset


def _positions(shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
    grids = np.ix_(*(np.arange(size) * step for size, step in zip(shape, strides)))
    return np.asarray(sum(grids, offset)).reshape(-1)


def _summed_at(gradient: Tensor, positions: Array, count: int) -> Tensor:
    index = array_beside(positions, gradient, dtypes.int64)
    return constant(0, gradient, [count])._put_rows(index, gradient.reshape(-1), accumulate=True)


def _restrided(input: Tensor, arrange: Callable[[Sequence[int]], Geometry]) -> Tensor:
    """arrange(the input's strides) gives the view's geometry, with an offset from the input's first element."""
    shape, count = input.shape, input.numel()
    packed = arrange([int(np.prod(shape[d + 1 :])) for d in range(len(shape))])
    if views_are_copies(input):
        index = array_beside(_positions(*packed), input, dtypes.int64)
        return ops.take_rows(input.reshape(-1), index).reshape(packed[0])
    size, strides, offset = arrange(input.stride())
    value = window(input, size, strides, input.storage_offset() + offset)
    return with_gradient("restride", value, [input], lambda g: _summed_at(g, _positions(*packed), count).reshape(shape))


def arranged(input: Tensor, arrange: Callable[[Sequence[int]], Geometry]) -> Tensor:
    if input._is_stand_in:
        return input._arranged(arrange)
    shape = arrange([0] * len(input.shape))[0]
    return memory.view(input, _restrided, arrange) if all(shape) else empty_view(input, shape)


@op(method=True, view=True)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    shape = input.shape
    first, second = axis(dim1, len(shape)), axis(dim2, len(shape))
    require(first != second, f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    row, column = max(-offset, 0), max(offset, 0)
    length = max(0, min(shape[first] - row, shape[second] - column))
    rest = [d for d in range(len(shape)) if d not in (first, second)]
    return arranged(
        input,
        lambda steps: (
            [*(shape[d] for d in rest), length],
            [*(steps[d] for d in rest), steps[first] + steps[second]],
            row * steps[first] + column * steps[second],
        ),
    )


@op(function=False, method=True, view=True)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    dim, shape = axis(dimension, len(input.shape)), input.shape
    length = shape[dim] if shape else 1
    require(0 <= size <= length, f"maximum size for tensor at dimension {dim} is {length} but size is {size}")
    require(step > 0, f"step is {step} but must be > 0")
    if not shape:
        return input.reshape(1)[:size]
    windows = [*replaced(shape, dim, (length - size) // step + 1), size]
    return arranged(input, lambda steps: (windows, [*replaced(steps, dim, steps[dim] * step), steps[dim]], 0))


def _window(input: Tensor, size: Sequence[int], strides: Sequence[int], shift: int) -> Tensor:
    start = input.storage_offset()
    own = (input.shape, input.stride(), start)

    def backward(gradient: Tensor) -> Tensor:
        seen, held = _positions(size, strides, start + shift), _positions(*own)
        total = _summed_at(gradient, seen, int(max(seen.max(), held.max())) + 1)
        shares = array_beside(np.bincount(held)[held], gradient)
        return (ops.take_rows(total, array_beside(held, gradient, dtypes.int64)) / shares).reshape(own[0])

    return with_gradient("as_strided", window(input, size, strides, start + shift), [input], backward)


@op(method=True, view=True)
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    shape, steps = sizes(size), integers(stride, "stride")
    require(len(shape) == len(steps), "mismatch in length of strides and shape")
    require(all(step >= 0 for step in steps), f"as_strided: Negative strides are not supported, got strides: {steps}")
    if not all(shape):
        return empty_view(input, shape)
    if views_are_copies(input):
        refuse("as_strided on a global tensor or inside nn.Graph", "such tensors have no strides")
    start = input.storage_offset() if storage_offset is None else integer(storage_offset, "storage_offset")
    reach = start + 1 + sum((n - 1) * step for n, step in zip(shape, steps))
    if start < 0 or reach > extent_of(input) or not input.numel():
        raise RuntimeError(
            f"setStorage: sizes {shape}, strides {steps} and storage offset {start} are out of bounds "
            f"for storage of {extent_of(input)} elements"
        )
    return memory.view(input, _window, shape, steps, start - input.storage_offset())


def _scattered(input: Tensor, src: Tensor, part: Callable[[Tensor], Tensor]) -> Tensor:
    result = input.clone()
    target = part(result)
    require(
        target.shape == src.shape, f"expected src to have the size of the slice, {target.shape}, but got {src.shape}"
    )
    target.copy_(src)
    return result


@op(method=True, saves=(), layout=layouts.like_input_with_gaps)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _scattered(input, src, lambda x: x.select(dim, index))


@op(method=True, saves=(), layout=layouts.like_input_with_gaps)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return _scattered(input, src, lambda x: slice_dim(x, dim, start, end, step))


@op(method=True, saves=(), layout=layouts.like_input_with_gaps)
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _scattered(input, src, lambda x: x.diagonal(offset, dim1, dim2))


@op(method=True, saves=())
def as_strided_scatter(input: Tensor, src: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    if needs_grad(input):
        refuse("the gradient of as_strided_scatter by its input", "PyTorch's own disagrees with finite differences")
    if input._base is None and input.is_contiguous() and not input.storage_offset():
        return _scattered(input, src, lambda x: x.as_strided(size, stride, storage_offset))
    # The strides speak of the input's memory, so that is what is copied.
    start = input.storage_offset() if storage_offset is None else storage_offset
    whole = _scattered(input.as_strided([extent_of(input)], [1], 0), src, lambda x: x.as_strided(size, stride, start))
    return whole.as_strided(input.shape, input.stride(), input.storage_offset())


def _declare_copying(name: str, method: bool = False) -> None:
    @op(f"{name}_copy", method=method, saves=())
    def copying(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(input, "reshape" if name == "view" and not isinstance(args[0], flow.dtype) else name)(
            *args, **kwargs
        )


_VIEWS = "as_strided diagonal expand permute select split split_with_sizes squeeze t transpose unbind unfold unsqueeze"
for _name in (*_VIEWS.split(), "view"):
    _declare_copying(_name)
_declare_copying("narrow", method=True)


@op(saves=())
def alias_copy(input: Tensor) -> Tensor:
    return input
