"""Reading and writing at positions that tensors of indices give."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import Number, Operand, Shape, axis, integers, number, replaced, tensor_argument
from .._core.arrays import array_beside, to_array
from .._core.autograd.flats import depend_in_name
from .._core.declare import method, op, ops, update
from .._core.errors import require
from .._core.known import note_selection
from .._core.memory import settle
from .._core.pending import Rule
from .._core.primitives import (
    bare,
    carrier,
    cast,
    constant,
    hollow,
    is_dense,
    needs_grad,
    with_gradient,
)
from .._core.raw import views_are_copies
from .._core.tensor import Tensor
from .._core.writes import before_write, check_writable, note_write
from .._native import accelerated
from .checks import inside
from .common import along, on_host


def checked_index(
    index: Tensor, size: int, dim: int = 0, *, wraps: bool = False, error: type[Exception] = IndexError
) -> Tensor:
    """int64 positions inside [0, size). OneFlow would abort on others, or read zeros."""
    if tensor_argument(index, "index").dtype not in (dtypes.int64, dtypes.int32) and index.numel():
        raise RuntimeError(f"Expected dtype int32 or int64 for index, but got {index.dtype}")
    rule = Rule(-size if wraps else 0, size - 1, f"index {{}} is out of bounds for dimension {dim} with size {size}")
    index, may_be_negative = inside(cast(index, dtypes.int64), rule, error)
    return ops.where(index < 0, index + size, index) if may_be_negative else index


@op(hidden=True, saves=("index",))
def take_rows(input: Tensor, index: Tensor, dim: int = 0) -> Tensor:
    """index_select for a vector of positions that are known to be valid."""
    if not input.numel() or not index.numel():
        return hollow(replaced(input.shape, dim, index.numel()), input)
    size = input.shape[dim]
    index = index.contiguous() if index.is_cuda else index  # once, rather than for each of the two kernels
    value = note_selection(prims.take_rows(bare(input), index, dim), input)
    return with_gradient("take_rows", value, [input], lambda g, at: sum_rows(g, at, dim, size), [index])


@op(hidden=True, saves=("index",))
def sum_rows(rows: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """The transpose of take_rows, for floats."""
    if not rows.numel():
        return hollow(replaced(rows.shape, dim, size), rows)
    value = prims.sum_rows(bare(rows), index, dim, size)
    return with_gradient("sum_rows", value, [rows], lambda g, at: take_rows(g, at, dim), [index])


def _gathered(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if not index.numel():
        return hollow(index.shape, input)
    shape = input.shape
    value = prims.dim_gather(bare(input), dim, index)
    return with_gradient(
        "gather", value, [input], lambda g, at: _scattered(constant(0, g, shape), dim, at, g, True), [index]
    )


def _scattered(input: Tensor, dim: int, index: Tensor, src: Tensor, accumulate: bool) -> Tensor:
    """`src` has the shape of `index`."""
    if not index.numel():
        return input + hollow([], src) if src.requires_grad else input.clone()
    kernel = prims.scatter_add if accumulate else prims.scatter
    value = kernel(bare(input), dim, index, bare(src))
    into_input, into_src = input.requires_grad, src.requires_grad

    def backward(gradient: Tensor, at: Tensor) -> tuple[Any, Any]:
        kept = gradient
        if into_input and not accumulate:
            kept = _scattered(gradient, dim, at, constant(0, gradient, at.shape), False)
        return kept, _gathered(gradient, dim, at) if into_src else None

    return with_gradient("scatter", value, [input, src], backward, [index])


def _spread(index: Tensor, rows: Tensor, dim: int) -> Tensor:
    return along(index, dim, len(rows.shape)).expand(rows.shape)


@method
@accelerated
def _put_rows(self: Tensor, index: Tensor, rows: Tensor, dim: int = 0, accumulate: bool = False) -> Tensor:
    """index_copy or index_add for a vector of positions that are known to be valid."""
    return _scattered(self, dim, _spread(index, rows, dim), rows, accumulate)


def put_rows_directly(target: Tensor, index: Tensor, rows: Tensor, dim: int, accumulate: bool) -> bool:
    """Writes a few rows without copying the others, where autograd is not looking. Says whether it did."""
    if (
        needs_grad(target, rows)
        or views_are_copies(target)
        or not is_dense(target)
        or carrier(target.dtype) is not target.dtype
    ):
        return False
    check_writable(target)
    before_write(target)
    if rows.numel():
        kernel = prims.scatter_add if accumulate else prims.scatter
        kernel(bare(target), dim, _spread(index.clone(), rows, dim), bare(rows).clone(), inplace=True)
    note_write(target)
    settle([target])
    return True


def _vector_index(input: Tensor, dim: int, index: Tensor, wraps: bool = False) -> tuple[Tensor, int, Tensor]:
    input, dim = ops.atleast_1d(input), axis(dim, len(input.shape))
    require(len(tensor_argument(index, "index").shape) <= 1, "Index is supposed to be a vector", IndexError)
    return input, dim, checked_index(index.reshape(index.numel()), input.shape[dim], dim, wraps=wraps)


@op(method=True, saves=("index",))
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    rows, dim, index = _vector_index(input, dim, index)
    result = take_rows(rows, index, dim)
    return result if input.shape else result.reshape(())


def _rows_for(input: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, int, Tensor, Tensor]:
    input, dim, index = _vector_index(input, dim, index)
    require(
        source.dtype is input.dtype, f"self ({input.dtype}) and source ({source.dtype}) must have the same scalar type"
    )
    source, wanted = ops.atleast_1d(source), replaced(input.shape, dim, index.numel())
    require(list(source.shape) == wanted, f"source must have shape {wanted}, but has {list(source.shape)}")
    return input, dim, index, source


def _times(source: Tensor, alpha: Number) -> Tensor:
    return source if alpha == 1 else (source * alpha).to(source.dtype)


@op(method=True, saves=("index",))
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    rows, dim, index, source = _rows_for(input, dim, index, source)
    return _put_rows(rows, index, _times(source, alpha), dim, True).reshape(input.shape)


@op(method=True, saves=("index",))
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    rows, dim, index, source = _rows_for(input, dim, index, source)
    return _put_rows(rows, index, source, dim).reshape(input.shape)


@op(function=False, method=True, view=True)
def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    rows, at, positions, values = _rows_for(self, dim, index, source)
    if put_rows_directly(rows, positions, _times(values, alpha), at, True):
        return self
    return update(self, index_add, dim, index, source, alpha=alpha)


@op(function=False, method=True, view=True)
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    rows, at, positions, values = _rows_for(self, dim, index, source)
    return (
        self if put_rows_directly(rows, positions, values, at, False) else update(self, index_copy, dim, index, source)
    )


@op(method=True, inplace=True, saves=("index",), layout=layouts.like_input)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    rows, dim, index = _vector_index(input, dim, index, wraps=True)
    chosen = _put_rows(constant(0, index, [rows.shape[dim]]), index, ops.ones_like(index)) > 0
    return rows.masked_fill(along(chosen, dim, len(rows.shape)), value).reshape(input.shape)


@op(method=True, inplace=True, saves=("input", "index", "source", "result"), host=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    rows, dim, index, source = _rows_for(input, dim, index, source)
    spread = _spread(index, source, dim)
    return scatter_reduce(rows, dim, spread, source, reduce, include_self=include_self).reshape(input.shape)


def _element_index(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, int, Tensor]:
    dim = axis(dim, len(input.shape))
    input, index = ops.atleast_1d(input, tensor_argument(index, "index"))
    if index.numel():
        require(
            len(index.shape) == len(input.shape), "Index tensor must have the same number of dimensions as input tensor"
        )
        if any(d != dim and n > size for d, (n, size) in enumerate(zip(index.shape, input.shape))):
            raise RuntimeError(
                f"Expected index {list(index.shape)} to be no larger than self {list(input.shape)} "
                f"apart from dimension {dim}"
            )
    return input, dim, checked_index(index, input.shape[dim], dim, error=RuntimeError)


@op(method=True, saves=("index",))
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    return _gathered(*_element_index(input, dim, index)).reshape(index.shape)


def _element_source(input: Tensor, index: Tensor, src: Operand) -> Tensor:
    if not isinstance(src, Tensor):
        return constant(number(src), input, index.shape)
    require(src.dtype is input.dtype, "scatter(): Expected self.dtype to be equal to src.dtype")
    if not index.numel():
        return hollow(index.shape, src)
    src = ops.atleast_1d(src)
    if len(src.shape) != len(index.shape) or any(n > size for n, size in zip(index.shape, src.shape)):
        raise RuntimeError(f"Expected index {list(index.shape)} to be no larger than src {list(src.shape)}")
    return src if src.shape == index.shape else src[tuple(map(slice, index.shape))]


@op(method=True, inplace=True, saves=("index",))
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    target, dim, index = _element_index(input, dim, index)
    src = _element_source(input, index, value if src is None else src)
    require(reduce in (None, "add", "multiply"), "reduce argument must be either add or multiply.")
    if reduce == "multiply":
        return scatter_reduce(target, dim, index, src, "prod").reshape(input.shape)
    return _scattered(target, dim, index, src, reduce == "add").reshape(input.shape)


@op(method=True, inplace=True, saves=("index",), autocast="cuda widest")
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter(input, dim, index, src, reduce="add")


def _combined_on_host(combine: Any, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    def run(result: Any, at: Any, values: Any) -> Any:
        result = result.copy()
        combine.at(
            result, tuple(at if d == dim else grid for d, grid in enumerate(np.indices(at.shape, sparse=True))), values
        )
        return result

    return on_host(run, input, index, src)


def _scatter_extreme(input: Tensor, start: Tensor, dim: int, index: Tensor, src: Tensor, combine: Any) -> Tensor:
    value = _combined_on_host(combine, start, dim, index, src)

    def backward(gradient: Tensor, own: Tensor, at: Tensor, new: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        kept, won = own == result, new == _gathered(result, dim, at)
        share = gradient / _scattered(kept.to(gradient.dtype), dim, at, won.to(gradient.dtype), True)
        return kept * share, won * _gathered(share, dim, at)

    return with_gradient("scatter_reduce", value, [start, src], backward, [input, index, src, bare(value)])


def _scatter_product(start: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    def backward(gradient: Tensor, own: Tensor, at: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        zero = new == 0
        factors = new.masked_fill(zero, 1)
        others_zero = _gathered(_scattered(ops.zeros_like(own), dim, at, zero.to(own.dtype), True), dim, at) > zero
        without_zeros = _gathered(gradient * _scatter_product(own, dim, at, factors), dim, at)
        return gradient * _scatter_product(ops.ones_like(own), dim, at, new), (without_zeros / factors).masked_fill(
            others_zero, 0
        )

    value = _combined_on_host(np.multiply, start, dim, index, src)
    return with_gradient("scatter_reduce", value, [start, src], backward, [start, index, src])


@op(method=True, inplace=True, saves=("input", "index", "src", "result"), host=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Sums and means stay on the device."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    require(
        reduce in ("sum", "prod", "mean", "amax", "amin"), f"reduce must be sum, prod, mean, amax or amin, got {reduce}"
    )
    own, dim, index = _element_index(input, dim, index)
    src = _element_source(input, index, src)
    if not index.numel():
        return _scattered(own, dim, index, src, True).reshape(input.shape)
    start = own
    if not include_self:
        if reduce in ("amax", "amin"):  # any one of the new values is a neutral start
            neutral = bare(src)
        else:
            neutral = constant(reduce == "prod", src, src.shape)
        start = _scattered(own, dim, index, neutral, False)
    if reduce == "prod":
        result = depend_in_name("scatter_reduce", _scatter_product(start, dim, index, src), [start], gives_zeros=True)
    elif reduce in ("amax", "amin"):
        result = _scatter_extreme(own, start, dim, index, src, np.maximum if reduce == "amax" else np.minimum)
    else:
        result = _scattered(start, dim, index, src, True)
    if reduce == "mean":
        start, ones = constant(include_self, own, own.shape, dtypes.int32), constant(1, own, index.shape, dtypes.int32)
        counts = _scattered(start, dim, index, ones, True).clamp(min=1)
        result = result / counts if dtypes.is_float(own.dtype) else (result // counts).to(own.dtype)
    return result.reshape(input.shape)


@op(method=True, saves=("index",))
def take(input: Tensor, index: Tensor) -> Tensor:
    positions = checked_index(index.reshape(index.numel()), input.numel(), wraps=True)
    return take_rows(input.reshape(input.numel()), positions).reshape(index.shape)


@op(method=True, inplace=True, saves=("index",), layout=layouts.like_input)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    require(
        index.numel() == source.numel(),
        "put_(): Expected source and index to have the same number of elements",
        IndexError,
    )
    positions = checked_index(index.reshape(index.numel()), input.numel(), wraps=True)
    flat = _put_rows(input.reshape(input.numel()), positions, source.reshape(source.numel()), 0, accumulate)
    return flat.reshape(input.shape)


@op(method=True, saves=("indices",))
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return take(input, indices.reshape(indices.numel()))
    require(
        len(input.shape) == len(indices.shape),
        "torch.take_along_dim(): input and indices should have the same number of dimensions",
    )
    dim = axis(dim, len(input.shape))
    shape = ops.broadcast_shapes(replaced(input.shape, dim, 1), replaced(indices.shape, dim, 1))
    indices = checked_index(indices, input.shape[dim], dim, wraps=True, error=RuntimeError)
    return _gathered(input.expand(replaced(shape, dim, -1)), dim, indices.expand(replaced(shape, dim, -1)))


def true_positions(mask: Tensor) -> Tensor:
    """The flat positions of what is not zero. Their number is read back, since it is the result's size."""
    if not mask.numel():
        return constant(0, mask, [0], dtypes.int64)
    flat = cast(mask, dtypes.bool_).reshape(-1)
    if not flat.is_cuda or not flat.is_local:
        return array_beside(np.flatnonzero(to_array(flat)), mask, dtypes.int64)
    found, count = prims.argwhere(flat, dtypes.int64)
    return found[: count.item(), 0].clone()


def _layout_of_coordinates(indices: Tensor, shape: Sequence[int]) -> layouts.Rule:
    """PyTorch's are slices of one tensor, in which they lie along a last dimension."""
    count = len(integers(shape))
    operands = [[*indices.stride(), 0], [*[0] * len(indices.shape), 1]]
    return lambda _, size: layouts.ordered_by(operands, [*size, count])[:-1]


@op(saves=(), layout=layouts.BySettings(_layout_of_coordinates))
def unravel_index(indices: Tensor, shape: Any) -> tuple[Any, ...]:
    shape, indices = integers(shape), indices.long()
    return tuple(indices // max(math.prod(shape[d + 1 :]), 1) % max(shape[d], 1) for d in range(len(shape)))


def _by_coordinate(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    return layouts.strides_in_order(shape, [0, 1]) if len(shape) == 2 else None


@op(method=True, saves=(), layout=_by_coordinate)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    flat = true_positions(input)
    columns = (flat,) if len(input.shape) <= 1 else unravel_index(flat, input.shape)
    if as_tuple:
        return columns
    return ops.stack(columns, 1) if input.shape else constant(0, flat, [flat.numel(), 0])


@op(method=True, saves=(), layout=_by_coordinate)
def argwhere(input: Tensor) -> Tensor:
    return nonzero(input)


@op(method=True, saves=())
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    found = nonzero(input)[:size]
    return ops.cat([found, constant(fill_value, found, [size - found.shape[0], found.shape[1]])])


def _require_mask(mask: Tensor, name: str) -> None:
    require(tensor_argument(mask, name).dtype is dtypes.bool_, f"{name}: expected BoolTensor for mask")


@op(method=True, saves=("mask",))
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    _require_mask(mask, "masked_select")
    input, mask = ops.broadcast_tensors(input, mask)
    return take_rows(input.reshape(input.numel()), true_positions(mask))


@op(method=True, inplace=True, saves=("mask",))
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    _require_mask(mask, "masked_scatter")
    require(source.dtype is input.dtype, "masked_scatter: expected self and source to have same dtypes")
    input, mask = ops.broadcast_tensors(input, mask)
    positions = true_positions(mask)
    require(positions.numel() <= source.numel(), "Number of elements of source < number of ones in mask")
    values = source.reshape(source.numel())[: positions.numel()]
    return _put_rows(input.reshape(input.numel()), positions, values).reshape(input.shape)
