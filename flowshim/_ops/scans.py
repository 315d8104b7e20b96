"""Running sums, products and extremes; differences and integrals along a dimension."""

from collections.abc import Callable
from typing import Any

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import axes, axis
from .._core.declare import op, ops
from .._core.errors import require
from .._core.grad_mode import is_grad_enabled
from .._core.primitives import bare, cast, constant, counting, with_gradient
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .arithmetic import log_of_sum
from .common import INF, along, named, require_float
from .reductions import accumulator, picked
from .views import slice_dim


def _scan(input: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """In log(n) rounds, each of which doubles the reach."""
    dim, reach = axis(dim, len(input.shape)), 1
    while input.shape and reach < input.shape[dim]:
        joined = combine(slice_dim(input, dim, None, -reach), slice_dim(input, dim, reach))
        input, reach = ops.cat([slice_dim(input, dim, None, reach), joined], dim), 2 * reach
    return input


@op(method=True, inplace=True, saves=(), autocast="cuda float32")
def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    dim = axis(dim, len(input.shape))
    input, dtype = accumulator(input, dtype)
    if input.numel() < 2:
        return cast(input, dtype)
    # PyTorch keeps a float64 total on CPU.
    values = bare(input).double() if dtypes.is_float(dtype) and not input.is_cuda else bare(input)
    total = cast(prims.cumsum(values, dim), dtype)
    return with_gradient("cumsum", total, [input], lambda gradient: cumsum(gradient.flip(dim), dim).flip(dim))


@op(method=True, inplace=True, saves=("input", "result"), autocast="cuda float32", rereads=())
def cumprod(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    input, dtype = accumulator(input, dtype)
    return cast(_scan(input.double() if dtypes.is_float(dtype) else input, dim, ops.mul), dtype)


def _log_add(a: Tensor, b: Tensor) -> Tensor:
    nothing = (a == -INF) & (b == -INF)  # whose gradient would be NaN
    return log_of_sum(a.masked_fill(nothing, 0), b.masked_fill(nothing, 0), Tensor.sigmoid).masked_fill(nothing, -INF)


@op(method=True, saves=("input", "result"), rereads=())
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    require_float(input, "logcumsumexp")
    if not input.requires_grad or not input.numel() or not input.shape:
        return _scan(input.double(), dim, _log_add).to(input.dtype)
    value = _scan(bare(input).double(), dim, _log_add).to(input.dtype).clone()

    def backward(gradient: Tensor, x: Tensor, total: Tensor) -> Tensor:
        """In logarithms, for the positive and the negative part of the gradient."""
        total = logcumsumexp(x, dim) if is_grad_enabled() else total
        parts = []
        for part in (gradient, -gradient):
            terms = (part.masked_fill(part <= 0, 1).log() - total).masked_fill((part <= 0) | (total == -INF), -INF)
            parts.append((logcumsumexp(terms.flip(dim), dim).flip(dim) + x).exp())
        return parts[0] - parts[1]

    return with_gradient("logcumsumexp", value, [input], backward, [input, bare(value)])


def _declare_running_extreme(name: str, combine: str) -> None:
    kind = named(name)

    @op(name, method=True, saves=("input", "result"), returns=kind)
    def running(input: Tensor, dim: int) -> Any:
        dim = axis(dim, len(input.shape))
        if input.numel() < 2:
            return kind(input, constant(0, input, input.shape, dtypes.int64))
        values = bare(input)
        is_record = (values == _scan(values, dim, getattr(ops, combine))) | values.isnan()
        places = along(counting(input.shape[dim], input), dim, len(input.shape))
        indices = _scan(ops.where(is_record, places, 0), dim, ops.maximum)
        return picked(kind, input, dim, indices)


_declare_running_extreme("cummax", "maximum")
_declare_running_extreme("cummin", "minimum")


def _layout_of_differences(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> layouts.Rule:
    if not n:
        return layouts.like_input
    return layouts.order_of_input if prepend is None and append is None else layouts.format_of_all


@op(method=True, saves=(), layout=layouts.BySettings(_layout_of_differences))
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    require(input.shape, "diff expects input to be at least one-dimensional")
    require(n >= 0, f"order must be non-negative but got {n}")
    if n:
        input = ops.cat([part for part in (prepend, input, append) if part is not None], dim)
    for _ in range(n):
        later, earlier = slice_dim(input, dim, 1), slice_dim(input, dim, None, -1)
        input = later != earlier if input.dtype is dtypes.bool_ else later - earlier
    return input


def _trapezoids(y: Tensor, x: Tensor | None, dx: Any, dim: int) -> Tensor:
    dim = axis(dim, len(y.shape))
    heights = slice_dim(y, dim, 1) + slice_dim(y, dim, None, -1)
    if x is None:
        return heights * (1 if dx is None else dx) / 2
    x = (
        along(x, dim, len(y.shape))
        if len(x.shape) == 1
        else x.reshape([1] * (len(y.shape) - len(x.shape)) + list(x.shape))
    )
    return heights * diff(x, dim=dim) / 2


@op(also=["trapz"], cast=widen_halves, saves=(), autocast="cuda float32")
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    if not y.size(dim):
        return y.sum(dim)
    return _trapezoids(y, x, dx, dim).sum(dim)


@op(cast=widen_halves, saves=(), autocast="cuda float32")
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    return _trapezoids(y, x, dx, dim).cumsum(dim)


def _slope(values: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last dimension, from the parabola through each point and its neighbours."""
    size = values.shape[-1]
    require(size > edge_order, "torch.gradient expected each dimension size to be at least edge_order+1")
    if isinstance(spacing, Tensor) and spacing.shape:
        gaps = diff(spacing)
    else:
        gaps = ops.ones(size - 1, dtype=values.dtype, device=values.device) * spacing
    chords = diff(values) / gaps
    bend = diff(chords) / (gaps[1:] + gaps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bend[..., :1] * gaps[:1], last + bend[..., -1:] * gaps[-1:]
    return ops.cat([first, chords[..., :-1] + bend * gaps[:-1], last], -1)


@op(cast=widen_halves, saves=())
def gradient(input: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    require(edge_order in (1, 2), "torch.gradient only supports edge_order=1 and edge_order=2.")
    dims = list(range(len(input.shape))) if dim is None else axes(dim, len(input.shape))
    spacings = spacing if isinstance(spacing, (list, tuple)) else [1 if spacing is None else spacing] * len(dims)
    require(len(spacings) == len(dims), "torch.gradient expected one spacing for each dimension")
    values = input if dtypes.is_inexact(input.dtype) else input.to(dtypes.or_default(None))
    return tuple(_slope(values.movedim(d, -1), each, edge_order).movedim(-1, d) for d, each in zip(dims, spacings))
