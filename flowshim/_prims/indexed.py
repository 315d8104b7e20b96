"""Reading and writing along one dimension, at valid int64 positions, in any dtype and outside autograd.

On a GPU, `dim_gather` and `dim_scatter` give each thread 512 elements, so other kernels do the larger jobs.
"""

import functools
import math

from .._backend import C
from .._backend.objects import StockTensor
from .._core import dtypes, layouts, limits
from .._core.primitives import carried, cast
from .._core.raw import constant, counting, store, strides_of, views_are_copies, window
from .._core.tensor import Tensor
from .define import Kernel
from .elementwise import add_integers
from .repeatable import back_beside, must_add_in_order, must_repeat, on_host
from .without_gradient import outside_autograd

_FEW = 1 << 13  # elements. Up to here, one launch with too few threads costs less than working out flat positions
_FLOAT16 = (dtypes.float16,)
_MOST_DIMS = 8  # that the kernels of gather and scatter take
_dense = StockTensor.contiguous


@outside_autograd
def take_rows(input: Tensor, index: Tensor, dim: int) -> Tensor:
    return cast(C.gather(carried(input, (*dtypes.HALVES, dtypes.bool_, dtypes.int8)), index, dim), input.dtype)


@outside_autograd
def sum_rows(rows: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """Not for int64. The GPU's kernel adds half types in float32."""
    if must_add_in_order(rows):
        return back_beside(sum_rows(on_host(rows), on_host(index), dim, size), rows)
    return cast(C.unsorted_segment_sum(carried(rows, dtypes.HALVES), index, dim, size), rows.dtype)


def _is_many(index: Tensor) -> bool:
    return index.is_cuda and index.numel() > _FEW and not views_are_copies(index)


def _as_vector(index: Tensor, dim: int, whole: Tensor) -> Tensor | None:
    """The vector that `index` is expanded from, if it names whole rows of `whole`."""
    if not index.is_cuda or views_are_copies(index):
        return None
    strides = strides_of(index)
    for d, (size, step) in enumerate(zip(index.shape, strides)):
        if d != dim and (size != whole.shape[d] or (size > 1 and step)):
            return None
    return _dense(window(index, [index.shape[dim]], [strides[dim]], index.storage_offset()))


def _flat_positions(index: Tensor, dim: int, whole: Tensor) -> Tensor:
    steps = layouts.contiguous_strides(whole.shape)
    is_deep = len(index.shape) > _MOST_DIMS  # a GPU's arithmetic has the same limit
    positions = _flat(index) if is_deep else index
    positions = positions if steps[dim] == 1 else C.mul(positions, steps[dim])
    for d, size in enumerate(index.shape):
        if d != dim and size > 1:
            offsets = C.mul(counting(size, index), steps[d]) if steps[d] > 1 else counting(size, index)
            if is_deep:
                positions = C.reshape(positions, [-1, size, math.prod(index.shape[d + 1 :])])
            trailing = 1 if is_deep else len(index.shape) - d - 1
            positions = C.add(positions, C.reshape(offsets, [size, *[1] * trailing]))
    return _flat(positions)


def _goes_flat(index: Tensor) -> bool:
    return len(index.shape) > _MOST_DIMS or _is_many(index)


def _flat(tensor: Tensor) -> Tensor:
    return C.reshape(_dense(tensor), [tensor.numel()])


@outside_autograd
def dim_gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if (vector := _as_vector(index, dim, input)) is not None:
        return take_rows(input, vector, dim)
    if _goes_flat(index):
        return C.reshape(take_rows(_flat(input), _flat_positions(index, dim, input), 0), index.shape)
    return cast(C.dim_gather(carried(input, _FLOAT16), dim, index), input.dtype)


def _by_host(kernel: Kernel, input: Tensor, dim: int, index: Tensor, src: Tensor, inplace: bool) -> Tensor:
    result = back_beside(kernel(on_host(input), dim, on_host(index), on_host(src)), input)
    if inplace:
        store(input, result)
    return result


@outside_autograd
def scatter(input: Tensor, dim: int, index: Tensor, src: Tensor, inplace: bool = False) -> Tensor:
    """`src` has the shape of `index`. In place, `input` is contiguous and of its own carrier's dtype."""
    if must_repeat(input):
        return _by_host(scatter, input, dim, index, src, inplace)
    if input.is_cuda:
        limits.require_countable("scatter", index.numel())
    vector = _as_vector(index, dim, input) if dim == 0 and len(input.shape) <= _MOST_DIMS else None
    if vector is None and not _goes_flat(index):
        result = C.scatter(carried(input, _FLOAT16), dim, index, carried(src, _FLOAT16), inplace=inplace)
        return cast(result, input.dtype)
    if vector is None:
        target, vector, src = _flat(input), _flat_positions(index, dim, input), _flat(src)
    else:
        target, src = _dense(input), _dense(src)
    return C.reshape(C.tensor_scatter_nd_update(target, C.reshape(vector, [-1, 1]), src, inplace), input.shape)


@outside_autograd
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, inplace: bool = False) -> Tensor:
    """As scatter. A GPU adds atomically only in float32, float64 and int32."""
    if must_add_in_order(input):
        return _by_host(scatter_add, input, dim, index, src, inplace)
    if input.is_cuda:
        limits.require_countable("scatter_add", index.numel())
    is_long = input.dtype is dtypes.int64 and input.is_cuda
    # Adding a tensor of sums touches all of `input`, which does not pay for a few rows of a large table.
    is_flat = len(index.shape) > _MOST_DIMS or (_is_many(index) and input.numel() <= 64 * index.numel())
    if not is_long and not is_flat:
        return cast(C.scatter_add(carried(input), dim, index, carried(src), inplace=inplace), input.dtype)
    sums = _sums_of_longs(input, dim, index, src) if is_long else _sums(input, dim, index, carried(src))
    total = cast((C.add if dtypes.is_float(sums.dtype) else add_integers)(carried(input), sums), input.dtype)
    if inplace:
        store(input, total)
    return total


def _sums(like: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """What scatter_add adds to each element of `like`."""
    if (vector := _as_vector(index, dim, like)) is not None:
        return sum_rows(src, vector, dim, like.shape[dim])
    if not _goes_flat(index):
        return C.scatter_add(constant(0, src, like.shape), dim, index, src)
    return C.reshape(sum_rows(_flat(src), _flat_positions(index, dim, like), 0, like.numel()), like.shape)


def _sums_of_longs(like: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Digit by digit in float64, with digits so short that no sum is rounded."""
    bits, parts = 53 - index.shape[dim].bit_length(), []
    for place in range(0, 64, bits):
        digits = src if place + bits >= 64 else C.fmod(src, 1 << bits)
        sums = cast(_sums(like, dim, index, cast(digits, dtypes.float64)), dtypes.int64)
        parts.append(C.mul(sums, 1 << place) if place else sums)
        if digits is not src:
            src = C.floor_divide(src, 1 << bits)  # by a number it is exact, and rounds toward zero as fmod does
    return functools.reduce(C.add, parts)
