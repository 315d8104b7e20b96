"""Sorting, ranks, and distinct values."""

import math
from collections.abc import Sequence
from typing import Any

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import Shape, axis, integer, reduced_shape
from .._core.arrays import array_beside, to_array
from .._core.declare import op, ops
from .._core.dtypes import int64, is_float
from .._core.errors import require
from .._core.primitives import bare, can_read, carried, carrier, constant, counting, hollow, with_gradient
from .._core.raw import retyped, views_are_copies
from .._core.tensor import Tensor
from .._native import ranking
from .common import INF, NAN, holds_anywhere, named
from .indexing import true_positions
from .reductions import picked

_Sort, _TopK, _Kth, _Median, _NanMedian, _Mode = map(named, ("sort", "topk", "kthvalue", "median", "nanmedian", "mode"))
_RADIX_LENGTH = 1 << 15  # from here on, PyTorch sorts a vector of integers by radix, which is stable


def as_integers(keys: Tensor) -> Tensor:
    """Integers in the order of these floats, with both zeros equal, and every NaN last."""
    keys = carried(keys).contiguous()
    whole = dtypes.int32 if keys.dtype is dtypes.float32 else int64
    bits, bounds = retyped(keys, whole, keys.shape, keys.stride(), keys.storage_offset()), dtypes.iinfo(whole)
    return ops.where(bits < 0, bounds.min - bits, bits).masked_fill(keys.isnan(), bounds.max)


def _stable_order(input: Tensor, dim: int, descending: bool) -> Tensor:
    """NaN is the largest value, which OneFlow's kernel does not know."""
    dim = axis(dim, len(input.shape))
    if input.numel() < 2:
        return constant(0, input, input.shape, int64)
    keys = bare(input).movedim(dim, -1)
    if is_float(keys.dtype) and keys.is_cuda and not views_are_copies(keys):
        keys = as_integers(keys)
    if not is_float(keys.dtype) or not (keys.is_lazy or keys.is_cuda or holds_anywhere(keys.isnan())):
        return prims.arg_sort(keys, descending).movedim(-1, dim)
    order = prims.arg_sort(keys.masked_fill(keys.isnan(), INF), descending)
    return order.gather(-1, prims.arg_sort(keys.isnan().gather(-1, order), descending)).movedim(-1, dim)


def _ranked(input: Tensor, dim: int, method: ranking.Method, k: int, descending: bool = False) -> Tensor:
    """Where the first k values lie, or the kth. Ties fall as PyTorch's do with the plugin, and else stay in order."""
    dim = axis(dim, len(input.shape))
    if k and input.numel() > 1 and ranking.is_available() and not input.is_cuda and can_read(input):
        found = ranking.positions(to_array(input).swapaxes(dim, -1), method, k, descending)
        return array_beside(found.swapaxes(dim, -1), input, int64)
    order, skipped = _stable_order(input, dim, descending), k - 1 if method is ranking.Method.KTH else 0
    return order.narrow(dim, skipped, k - skipped).contiguous() if input.shape else order


@op(method=True, saves=(), layout=layouts.like_input)
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> Tensor:
    is_long_vector = len(input.shape) == 1 and input.numel() >= _RADIX_LENGTH
    by_radix = is_long_vector and not descending and not is_float(input.dtype) and input.dtype is not dtypes.bool_
    if stable or by_radix or not input.shape:
        return _stable_order(input, dim, descending)
    return _ranked(input, dim, ranking.Method.SORT, input.size(dim), descending)


@op(method=True, saves=("result",), returns=_Sort, layout=layouts.like_input)
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    return picked(_Sort, input, dim, argsort(input, dim, descending, stable))


@op(method=True, saves=(), layout=layouts.like_input)
def msort(input: Tensor) -> Tensor:
    return sort(input, 0).values


@op(method=True, saves=("result",), returns=_TopK)
def topk(input: Tensor, k: int, dim: int | None = -1, largest: bool = True, sorted: bool = True) -> Any:
    dim, k = axis(-1 if dim is None else dim, len(input.shape)), integer(k, "k")
    require(0 <= k <= (input.shape[dim] if input.shape else 1), "selected index k out of range")
    indices = _ranked(input, dim, ranking.Method.TOP_IN_ORDER if sorted else ranking.Method.TOP, k, largest)
    return picked(_TopK, input, dim, indices)


def _length(input: Tensor, dim: int, name: str) -> int:
    size = input.shape[axis(dim, len(input.shape))] if input.shape else 1
    require(size, f"{name}(): Expected reduction dim {dim} to have non-zero size.", IndexError)
    return int(size)


@op(method=True, saves=("result",), returns=_Kth)
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    require(
        1 <= k <= _length(input, dim, "kthvalue"), f"kthvalue(): selected number k out of range for dimension {dim}"
    )
    return picked(_Kth, input, dim, _ranked(input, dim, ranking.Method.KTH, integer(k, "k")), keepdim)


def _median(kind: Any, input: Tensor, dim: int | None, keepdim: bool, skip_nan: bool) -> Any:
    if dim is None:
        if not input.numel():
            return hollow([], input, value=NAN if is_float(input.dtype) else 0)
        middle = _median(kind, bare(input).reshape(-1), 0, False, skip_nan).values
        if not input.requires_grad:
            return middle
        equal = (input == middle) | (input.isnan() & middle.isnan())  # these share the gradient
        return with_gradient("median", middle.clone(), [input], lambda g, at: g * at / at.sum(), [equal])
    size, order = _length(input, dim, "median"), argsort(input, dim, stable=True)
    numbers = size - input.isnan().sum(dim, keepdim=True)
    rank = ((numbers - 1) // 2).clamp(min=0)
    if not skip_nan:
        rank = ops.where(numbers < size, numbers, rank)
    return picked(kind, input, dim, order.gather(dim, rank), keepdim)


@op(method=True, saves=("input", "result"), rereads=(), returns=_Median, autocast="cpu float32")
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _median(_Median, input, dim, keepdim, skip_nan=False)


@op(method=True, saves=("input", "result"), rereads=(), returns=_NanMedian)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _median(_NanMedian, input, dim, keepdim, skip_nan=True)


@op(method=True, saves=("result",), returns=_Mode)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The smallest of the most frequent values."""
    size, rows = _length(input, dim, "mode"), ops.atleast_1d(bare(input)).movedim(dim, -1)
    order = _ranked(rows, -1, ranking.Method.SORT, size)
    values = rows.gather(-1, order)
    run_ends = searchsorted(values, values, right=True)
    longest = (run_ends - searchsorted(values, values)).argmax(-1, keepdim=True)
    indices = order.gather(-1, run_ends.gather(-1, longest) - 1).movedim(-1, dim)
    return picked(_Mode, input, dim, indices if input.shape else indices[0], keepdim)


def _quantile(input: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str, skip_nan: bool) -> Tensor:
    require(
        input.dtype in (dtypes.float32, dtypes.float64), "quantile() input tensor must be either float or double dtype"
    )
    require(input.numel(), "quantile() input tensor must be non-empty")
    require(
        interpolation in ("linear", "lower", "higher", "midpoint", "nearest"),
        f"quantile() got interpolation {interpolation}",
    )
    q = ops.as_tensor(q, input.dtype, input.device)
    require(len(q.shape) <= 1, "quantile() q must be a scalar or 1D tensor")
    require(not holds_anywhere(~((q >= 0) & (q <= 1))), "quantile() q values must be in the range [0, 1]")
    dims = list(range(len(input.shape))) if dim is None else [axis(dim, len(input.shape))]
    values = sort(input.reshape(-1) if dim is None or not input.shape else input.movedim(dim, -1)).values
    last = values.shape[-1] - 1
    missing = values.isnan().sum(-1, keepdim=True)
    ranks = (
        (q.reshape(-1) * (last - missing)).clamp(min=0)
        if skip_nan
        else ops.where(missing > 0, last, q.reshape(-1) * last)
    )
    below = {"higher": ranks.ceil, "nearest": ranks.round}.get(interpolation, ranks.floor)().long()
    result = values.gather(-1, below)
    if interpolation in ("linear", "midpoint"):
        result = result.lerp(
            values.gather(-1, ranks.ceil().long()), ranks - below if interpolation == "linear" else 0.5
        )
    return result.movedim(-1, 0).reshape([*q.shape, *reduced_shape(input.shape, dims, keepdim)])


def _quantiles_innermost(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    has_several = len(inputs) == 2 and inputs[1].shape
    return layouts.strides_in_order(shape, [0, *range(len(shape) - 1, 0, -1)]) if has_several else None


@op(method=True, saves=(), layout=_quantiles_innermost)
def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    return _quantile(input, q, dim, keepdim, interpolation, skip_nan=False)


@op(method=True, saves=(), layout=_quantiles_innermost)
def nanquantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    return _quantile(input, q, dim, keepdim, interpolation, skip_nan=True)


@op(saves=())
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    require(side in (None, "left", "right"), f"torch.searchsorted(): side can only be 'left' or 'right' but got {side}")
    require(sorted_sequence.shape, "torch.searchsorted(): boundaries tensor should have positive dimension")
    dtype = carrier(dtypes.result_type(sorted_sequence, input))
    values = ops.as_tensor(input, dtype, sorted_sequence.device).detach()
    edges = bare(sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)).to(dtype)
    if len(edges.shape) > 1 and edges.shape[:-1] != values.shape[:-1]:
        raise RuntimeError(
            "torch.searchsorted(): boundaries tensor should be 1 dimension or the first N-1 dimensions of boundaries "
            f"tensor and input value tensor must match, but got {list(edges.shape)} and {list(values.shape)}"
        )
    if not values.numel() or not edges.numel():
        found = constant(0, values, values.shape, int64)
    else:
        flat = values.reshape(-1) if len(edges.shape) == 1 else values
        found = prims.searchsorted(edges, flat, False, bool(right or side == "right")).reshape(values.shape)
    return found.int() if out_int32 else found


@op(saves=())
def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    require(len(boundaries.shape) == 1, "boundaries tensor must be 1 dimension")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def _distinct(input: Tensor, dim: int | None, in_order: bool, return_inverse: bool, return_counts: bool) -> Any:
    items = bare(input).reshape(input.numel()) if dim is None else bare(input).movedim(dim, 0)
    count = items.shape[0]
    rows = items.reshape(count, math.prod(items.shape[1:]))
    order = counting(count, input)
    if in_order:
        for column in reversed(rows.unbind(1)):
            order = order[argsort(column[order], stable=True)]
    rows = rows[order]
    starts = ops.cat([constant(True, input, [min(count, 1)], dtypes.bool_), (rows[1:] != rows[:-1]).any(1)])
    firsts = true_positions(starts)
    values = items[order[firsts]]
    results = [values if dim is None else values.movedim(0, dim)]
    if return_inverse:
        inverse = ops.zeros_like(order)._put_rows(order, starts.cumsum(0) - 1)
        results.append(inverse.reshape(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(firsts.diff(append=constant(count, firsts, [1])))
    return results[0] if len(results) == 1 else tuple(results)


def _layout_of_distinct(position: int) -> layouts.Rule:
    """`dim`, the argument at that position, lies outermost."""

    def choose(*args: object, dim: object = None, **_: object) -> tuple[layouts.Rule, ...]:
        given = args[position] if len(args) > position else dim

        def rule(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
            outer = 0 if given is None else axis(integer(given, "dim"), len(shape))
            return layouts.strides_in_order(shape, sorted(range(len(shape))[::-1], key=outer.__eq__))

        return rule, layouts.contiguous, layouts.contiguous

    return layouts.BySettings(choose)


@op(method=True, saves=(), layout=_layout_of_distinct(4))
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    return _distinct(input, dim, True, return_inverse, return_counts)


@op(method=True, saves=(), layout=_layout_of_distinct(3))
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _distinct(input, dim, False, return_inverse, return_counts)
