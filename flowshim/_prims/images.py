"""Convolution, pooling and sampling, of batches that are not empty. There is one setting for each spatial dimension."""

from collections.abc import Sequence

from .._backend import C
from .._core.primitives import carried, cast
from .._core.raw import constant, needs_grad
from .._core.tensor import Tensor
from .define import by_oneflow
from .large import counted
from .repeatable import back_beside, must_add_in_order, on_host

Ints = Sequence[int]


def conv(input: Tensor, weight: Tensor, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Tensor:
    kernel = getattr(C, f"conv{len(stride)}d")
    return by_oneflow("convolution", lambda x, w: kernel(x, w, None, stride, padding, dilation, groups), input, weight)


def deconv(
    input: Tensor, weight: Tensor, stride: Ints, padding: Ints, extra: Ints, dilation: Ints, groups: int
) -> Tensor:
    """There is no kernel for half types."""
    kernel = getattr(C, f"deconv{len(stride)}d")

    def run(x: Tensor, w: Tensor) -> Tensor:
        if needs_grad(x) and not w.requires_grad:  # OneFlow's node reads x for x's gradient, but keeps it only for w's
            w = w + constant(0, w).requires_grad_()
        return kernel(x, w, None, stride, padding, extra, groups, dilation)

    return cast(by_oneflow("convolution", run, carried(input), carried(weight)), input.dtype)


def _must_pool_in_order(input: Tensor, size: Ints, stride: Ints, dilation: Ints) -> bool:
    """The gradients of windows that overlap are added up."""
    overlap = any(step <= (length - 1) * gap for length, step, gap in zip(size, stride, dilation))
    return overlap and needs_grad(input) and must_add_in_order(input)


def max_pool(
    input: Tensor, size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Tensor, ...]:
    if _must_pool_in_order(input, size, stride, dilation):
        found = max_pool(on_host(input), size, stride, padding, dilation, ceil_mode)
        return tuple(back_beside(each, input) for each in found)
    kernel = counted("max_pool", getattr(C, f"max_pool{len(size)}d"))
    return tuple(by_oneflow("max_pool", lambda x: kernel(x, size, stride, padding, dilation, True, ceil_mode), input))


def avg_pool(
    input: Tensor, size: Ints, stride: Ints, padding: Ints, ceil_mode: bool, counts_padding: bool, divisor: int
) -> Tensor:
    if _must_pool_in_order(input, size, stride, [1] * len(size)):
        return back_beside(avg_pool(on_host(input), size, stride, padding, ceil_mode, counts_padding, divisor), input)
    kernel = counted("avg_pool", getattr(C, f"avg_pool{len(size)}d"))
    return by_oneflow("avg_pool", lambda x: kernel(x, size, stride, padding, ceil_mode, counts_padding, divisor), input)


def grid_sample(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """OneFlow has no second derivative for it."""
    if needs_grad(input) and must_add_in_order(input):
        return back_beside(grid_sample(on_host(input), on_host(grid), mode, padding_mode, align_corners), input)
    options = {"interpolation_mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return by_oneflow("grid_sampler", lambda x, at: C.grid_sample(x, at, **options), input, grid)
