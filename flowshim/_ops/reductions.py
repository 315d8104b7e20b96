"""Sums, means, extremes and their kin."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import Dims, Shape, axis, reduced_axes, reduced_shape
from .._core.autograd.flats import depend_in_name
from .._core.declare import op, ops
from .._core.dtypes import bool_, int64, is_float
from .._core.errors import require
from .._core.known import note_range
from .._core.primitives import MOST_REDUCED_DIMS, bare, carried, cast, constant, counting, hollow, with_gradient
from .._core.promotion import has_half_products, widen_halves
from .._core.tensor import Tensor
from .common import INF, NAN, along, named, safe_root


def reduced_last(input: Tensor, dims: Sequence[int]) -> Tensor:
    """The kept dimensions, followed by one that holds all the reduced ones."""
    kept = [d for d in range(len(input.shape)) if d not in dims]
    shape = [*(input.shape[d] for d in kept), math.prod(input.shape[d] for d in dims)]
    return (input if [*kept, *dims] == sorted([*kept, *dims]) else input.permute([*kept, *dims])).reshape(shape)


def _reduce(kernel: Callable[..., Tensor], input: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    if not dims:
        return input
    if len(input.shape) <= MOST_REDUCED_DIMS:
        return kernel(input, dims, keepdim)
    lines = reduced_last(input, dims)
    return kernel(lines.reshape(-1, lines.shape[-1]), [1], False).reshape(reduced_shape(input.shape, dims, keepdim))


def accumulator(input: Tensor, dtype: Any) -> tuple[Tensor, Any]:
    """The input in the dtype that sums are formed in, and the dtype of the result."""
    dtype = dtypes.or_default(dtype, input.dtype if is_float(input.dtype) else int64)
    return input.to(dtype).to(dtypes.widened(dtype) if is_float(dtype) else int64), dtype


@op(method=True, saves=(), autocast="cuda float32")
def sum_op(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    dims = reduced_axes(dim, len(input.shape))
    is_native = (dtype is None or dtype is input.dtype) and has_half_products(input)  # as a product with ones
    input, dtype = (input, input.dtype) if is_native else accumulator(input, dtype)
    if not input.numel():
        return hollow(reduced_shape(input.shape, dims, keepdim), input, dtype=dtype)
    return cast(_reduce(prims.reduce_sum, input, dims, keepdim), dtype)


def _count(input: Tensor, dim: Dims) -> int:
    return math.prod(input.shape[d] for d in reduced_axes(dim, len(input.shape)))


@op(method=True, saves=())
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    dtype = dtypes.or_default(dtype, input.dtype)
    if not is_float(dtype):
        raise RuntimeError(
            f"mean(): could not infer output dtype. Input dtype must be a floating point dtype. Got: {dtype}"
        )
    return cast(sum_op(input, dim, keepdim, dtype=dtypes.widened(dtype)) / _count(input, dim), dtype)


@op(method=True, saves=("input",))
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return sum_op(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@op(method=True, cast=widen_halves, saves=("input",))
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return nansum(input, dim, keepdim, dtype=dtype) / sum_op(~input.isnan(), dim, keepdim)


@op(method=True, saves=("input", "result"), autocast="float32")
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    dims = reduced_axes(dim, len(input.shape))
    input, dtype = accumulator(input, dtype)
    shape = reduced_shape(input.shape, dims, keepdim)
    if not input.numel():
        return hollow(shape, input, value=1, dtype=dtype)
    factors = reduced_last(input, dims)
    if factors.shape[-1] == 1 and input.shape:
        factors = depend_in_name("prod", factors.clone(), [input], gives_zeros=True)
    while (count := factors.shape[-1]) > 1:  # in pairs, whose gradient is right at zeros too
        half = count // 2
        factors = ops.cat([factors[..., :half] * factors[..., half : 2 * half], factors[..., 2 * half :]], -1)
    return cast(factors.reshape(shape), dtype)


def _truth(input: Tensor, dim: Dims, keepdim: bool, kernel: Callable[..., Tensor], if_empty: bool) -> Tensor:
    dims = [] if isinstance(dim, (tuple, list)) and not dim else reduced_axes(dim, len(input.shape))
    dtype = dtypes.uint8 if input.dtype is dtypes.uint8 else bool_
    if not input.numel():
        return constant(if_empty, input, reduced_shape(input.shape, dims, keepdim), dtype)
    return cast(_reduce(kernel, cast(input, bool_), dims, keepdim), dtype)


@op(method=True, saves=())
def any_op(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _truth(input, dim, keepdim, prims.reduce_any, False)


@op(method=True, saves=())
def all_op(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _truth(input, dim, keepdim, prims.reduce_all, True)


@op(method=True, saves=())
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return sum_op(input != 0, dim)


def _nonempty_axes(input: Tensor, dim: Dims, name: str) -> list[int]:
    dims = reduced_axes(dim, len(input.shape))
    if any(input.shape[d] == 0 for d in dims):
        if dim is None:
            error = IndexError if name.startswith("arg") else RuntimeError
            raise error(f"{name}(): Expected reduction dim to be specified for input.numel() == 0.")
        raise IndexError(f"{name}(): Expected reduction dim {dim} to have non-zero size.")
    return dims


def _peak(input: Tensor, dims: Sequence[int], largest: bool) -> Tensor:
    """With all dimensions kept, and no gradient. OneFlow's kernels skip NaN, and start from a finite number."""
    values = carried(bare(input))
    peak = _reduce(prims.reduce_max if largest else prims.reduce_min, values, dims, True)
    if is_float(input.dtype) and dims:
        peak = ops.where(any_op(values == peak, dims, True), peak, -INF if largest else INF)
        peak = ops.where(any_op(values.isnan(), dims, True), NAN, peak)
    return cast(peak, input.dtype)


def _is_at(input: Tensor, peak: Tensor) -> Tensor:
    return (input == peak) | input.isnan() if is_float(input.dtype) else input == peak


def _extreme(input: Tensor, dim: Dims, keepdim: bool, name: str) -> Tensor:
    """Ties share the gradient."""
    dims = _nonempty_axes(input, dim, name)
    shape = reduced_shape(input.shape, dims, keepdim)
    if not input.numel():
        return hollow(shape, input)
    if not dims:
        return input
    peak = _peak(input, dims, "max" in name)

    def backward(gradient: Tensor, values: Tensor, top: Tensor) -> Tensor:
        reached = _is_at(values, top) if name in ("max", "min") else values == top
        share = gradient.reshape(top.shape) / sum_op(reached, dims, True)
        return share.where(reached, 0) if name in ("max", "min") else share * reached

    return with_gradient(name, peak.reshape(shape), [input], backward, [input, peak])


@op(method=True, saves=("input", "result"))
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme(input, dim, keepdim, "amax")


@op(method=True, saves=("input", "result"))
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme(input, dim, keepdim, "amin")


_MinMax = named("aminmax", "min max")


@op(method=True, saves=("input", "result"))
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    return _MinMax(amin(input, dim, keepdim), amax(input, dim, keepdim))


def _position(input: Tensor, dim: int | None, keepdim: bool, name: str) -> Tensor:
    """The first of the ties. OneFlow's own argmax skips NaN, and hangs in a forked worker."""
    dims = _nonempty_axes(input, dim if dim is None else axis(dim, len(input.shape)), name)
    shape = reduced_shape(input.shape, dims, keepdim)
    if not input.numel() or not dims:
        return constant(0, input, shape, int64)
    values, dim = (bare(input).reshape(-1), 0) if dim is None else (bare(input), dims[0])
    size = values.shape[dim]
    places = along(counting(size, values), dim, len(values.shape))
    candidates = ops.where(_is_at(values, _peak(values, [dim], "max" in name)), places, size)
    return _reduce(prims.reduce_min, candidates, [dim], True).reshape(shape)


@op(method=True, saves=())
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position(input, dim, keepdim, "argmax")


@op(method=True, saves=())
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position(input, dim, keepdim, "argmin")


def picked(kind: Any, input: Tensor, dim: int, indices: Tensor, keepdim: bool = True) -> Any:
    """The values at positions that the op has found itself, and so need no check on a GPU, with those positions."""
    values = input.gather(dim, note_range(indices, 0, input.shape[dim] - 1 if input.shape else 0))
    return kind(values, indices) if keepdim else kind(values.squeeze(dim), indices.squeeze(dim))


def _pointwise_if_binary(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    return layouts.pointwise(inputs, shape) if len(inputs) == 2 else None


def _declare_extreme(name: str) -> None:
    kind = named(name)

    @op(
        name,
        method=True,
        saves=("input", "dim", "other", "result"),
        returns=kind,
        layout=_pointwise_if_binary,
    )
    def extreme(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
        if other is not None or isinstance(dim, Tensor):
            return getattr(ops, f"{name}imum")(input, dim if other is None else other)
        if dim is None:
            return _extreme(input, None, False, name)
        return picked(kind, input, dim, getattr(ops, f"arg{name}")(input, dim, True), keepdim)


_declare_extreme("max")
_declare_extreme("min")


@op(method=True, also=["special.logsumexp"], cast=widen_halves, saves=("input", "result"), autocast="cuda float32")
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    input = input if is_float(input.dtype) else input.to(dtypes.or_default(None))
    if not input.numel():
        return sum_op(input, dim, keepdim) - INF
    peak = amax(bare(input), dim, keepdim=True)
    peak = peak.masked_fill(peak.isinf(), 0)  # inf - inf would be NaN
    total, kept = sum_op((bare(input) - peak).exp(), dim, keepdim).log(), peak.shape
    value = total + peak.reshape(total.shape)
    return with_gradient(
        "logsumexp", value, [input], lambda g, x, y: g.reshape(kept) * (x - y.reshape(kept)).exp(), [input, value]
    )


def _variance(input: Tensor, dim: Any, unbiased: Any, keepdim: bool, correction: Any) -> tuple[Tensor, Tensor]:
    require(is_float(input.dtype), "std and var only support floating point and complex dtypes")
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    # Measured from one of the values, so that equal values have a variance of exactly zero.
    dims = reduced_axes(dim, len(input.shape))
    origin = bare(input)[tuple(slice(1) if d in dims else slice(None) for d in range(len(input.shape)))]
    shifted = input - origin
    squares = sum_op((shifted - mean(shifted, dim, True)).square(), dim, keepdim)
    return squares / max(_count(input, dim) - correction, 0), dim


def _declare_spread(name: str, finish: Callable[[Tensor], Tensor]) -> None:
    saves = ("input", "result") if name == "std" else ("input",)

    @op(name, method=True, cast=widen_halves, saves=saves)
    def spread(
        input: Tensor, dim: Any = None, unbiased: Any = None, keepdim: bool = False, *, correction: Any = None
    ) -> Tensor:
        return finish(_variance(input, dim, unbiased, keepdim, correction)[0])

    @op(f"{name}_mean", cast=widen_halves, saves=saves)
    def with_mean(
        input: Tensor, dim: Any = None, unbiased: Any = None, keepdim: bool = False, *, correction: Any = None
    ) -> Any:
        variance, dim = _variance(input, dim, unbiased, keepdim, correction)
        return finish(variance), mean(input, dim, keepdim)


_declare_spread("var", lambda variance: variance)
_declare_spread("std", safe_root)


@op(method=True, saves=())
def trace(input: Tensor) -> Tensor:
    require(len(input.shape) == 2, f"trace: expected a matrix, but got tensor with dim {len(input.shape)}")
    return sum_op(input.diagonal())
