"""Ops that move, choose or join the entries of sparse tensors."""

from collections.abc import Sequence

from ..._core.arguments import axis, integer, integers, replaced
from ..._core.declare import ops
from ..._core.errors import refuse, require
from ..._core.tensor import Tensor
from ..common import value_range
from ..indexing import true_positions
from .base import Sparse, handles, through_coo
from .compressed import CompressedTensor
from .coo import SparseTensor, rows_at, summed_into


def matches(keys: Tensor, held: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """All pairs of positions at which two vectors of numbers below `count` are equal, in the order of `keys`."""
    if not keys.numel() or not held.numel():
        return keys.new_zeros(0), keys.new_zeros(0)
    if count > 8 * (len(keys) + len(held)):  # a table for each number would be mostly empty
        distinct, numbers = ops.cat([keys, held]).unique(return_inverse=True)
        keys, held, count = numbers[: len(keys)], numbers[len(keys) :], len(distinct)
    sizes = summed_into(count, held, ops.ones_like(held))
    lengths = rows_at(sizes, keys)
    left = ops.repeat_interleave(lengths)
    shifts = rows_at(sizes.cumsum(0) - sizes, keys) - (lengths.cumsum(0) - lengths)
    sorted_places = ops.arange(len(left), device=keys.device) + rows_at(shifts, left)
    return left, rows_at(held.argsort(stable=True), sorted_places)


def _with_row(coordinates: Tensor, dim: int, row: Tensor) -> Tensor:
    return ops.cat([coordinates[:dim], row[None], coordinates[dim + 1 :]])


@handles("permute")
def _permute(input: Sparse, *dims: int | Sequence[int], **named: Sequence[int]) -> Tensor:
    given = [*dims, *named.values()]
    order = [axis(d, len(input.shape)) for d in integers(given[0] if len(given) == 1 else given)]
    usual = list(range(len(input.shape)))
    require(sorted(order) == usual, f"permute: {order} is no order of {len(usual)} dimensions")
    if order == usual:
        return input
    if isinstance(input, CompressedTensor):
        first = input._batch_dims
        if order == [*usual[:first], first + 1, first, *usual[first + 2 :]]:
            return input._transposed()
        return input._in_own_layout(_permute(input._as_coo(), order))  # type: ignore[arg-type]
    count = input.sparse_dim()
    require(max(order[:count], default=-1) < count, "a sparse dimension cannot be exchanged with a dense one")
    values = input._entries.permute(0, *(d - count + 1 for d in order[count:])) if order[count:] else input._entries
    is_coalesced = input._is_coalesced and order[:count] == usual[:count]
    return SparseTensor(input._coordinates[order[:count]], values, [input.shape[d] for d in order], is_coalesced)


@handles("transpose swapaxes swapdims")
def _transpose(input: Sparse, dim0: int, dim1: int) -> Tensor:
    order = list(range(len(input.shape)))
    first, second = axis(dim0, len(order)), axis(dim1, len(order))
    if order:
        order[first], order[second] = second, first
    return _permute(input, order)


@handles("t")
def _t(input: Sparse) -> Tensor:
    require(len(input.shape) <= 2, f"t() expects a tensor with <= 2 dimensions, but self is {len(input.shape)}D")
    return _transpose(input, 0, -1)


handles("t_")(lambda input: input._take_over(_t(input)))
handles("transpose_")(lambda input, dim0, dim1: input._take_over(_transpose(input, dim0, dim1)))
handles("adjoint")(lambda input: _transpose(input, -2, -1).conj())


@handles("unsqueeze")
@through_coo
def _unsqueeze(input: SparseTensor, dim: int) -> Tensor:
    dim, count, where = axis(dim, len(input.shape) + 1), input.sparse_dim(), input._coordinates
    size = [*input.shape[:dim], 1, *input.shape[dim:]]
    if dim > count:
        return SparseTensor(where, input._entries.unsqueeze(dim - count + 1), size, input._is_coalesced)
    where = ops.cat([where[:dim], where.new_zeros(1, input._nnz()), where[dim:]])
    return SparseTensor(where, input._entries, size, input._is_coalesced)


@handles("index_select")
@through_coo
def _index_select(input: SparseTensor, dim: int, index: Tensor) -> Tensor:
    require(input.shape, "index_select() cannot be applied to a 0-dim tensor.", IndexError)
    require(len(index.shape) == 1, "index_select() argument index must be 1-D", IndexError)
    dim, count = axis(dim, len(input.shape)), input.sparse_dim()
    length, size = input.shape[dim], replaced(input.shape, dim, len(index))
    least, most = value_range(index) or (0, -1)
    require(
        -length <= least and most < length, f"index_select(): an index is out of range for size {length}", IndexError
    )
    index = index.long() % length if least < 0 else index.long()
    if dim >= count:
        values = input._entries.index_select(dim - count + 1, index)
        return SparseTensor(input._coordinates, values, size, input._is_coalesced)
    places, chosen = matches(index, input._coordinates[dim], length)
    where = _with_row(ops.take_rows(input._coordinates, chosen, 1), dim, places)
    return SparseTensor(where, rows_at(input._entries, chosen), size)


def _narrowed(input: SparseTensor, dim: int, start: int, length: int) -> SparseTensor:
    dim, count = axis(dim, len(input.shape)), input.sparse_dim()
    fits = 0 <= start and 0 <= length and start + length <= input.shape[dim]
    require(fits, f"start ({start}) + length ({length}) exceeds dimension size ({input.shape[dim]}).")
    size = replaced(input.shape, dim, length)
    if dim >= count:
        values = input._entries.narrow(dim - count + 1, start, length).clone()
        return SparseTensor(input._coordinates, values, size, input._is_coalesced)
    row = input._coordinates[dim] - start
    kept = true_positions((row >= 0) & (row < length))
    where = ops.take_rows(_with_row(input._coordinates, dim, row), kept, 1)
    return SparseTensor(where, rows_at(input._entries, kept), size, input._is_coalesced)


handles("narrow_copy")(through_coo(_narrowed))


@handles("select select_copy")
def _select(input: Sparse, dim: int, index: int) -> Tensor:
    require(input.shape, "select() cannot be applied to a 0-dim tensor.", IndexError)
    dim, index, source = axis(dim, len(input.shape)), integer(index, "index"), input._as_coo()
    length, count = input.shape[dim], source.sparse_dim()
    require(-length <= index < length, f"select(): index {index} out of range for size {length}", IndexError)
    part, size = _narrowed(source, dim, index % length, 1), [*input.shape[:dim], *input.shape[dim + 1 :]]
    where, values = part._coordinates, part._entries
    if dim >= count:
        return input._in_own_layout(SparseTensor(where, values.squeeze(dim - count + 1), size, part._is_coalesced))
    if count == 1:
        return values.sum(0, dtype=values.dtype)
    result = SparseTensor(ops.cat([where[:dim], where[dim + 1 :]]), values, size, part._is_coalesced)
    return input._in_own_layout(result) if dim < count - 2 else result


@handles("unbind")
def _unbind(input: Sparse, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_select(input, dim, i) for i in range(input.size(dim)))


def _subscript(input: Sparse, key: object) -> Tensor:
    items, result, dim = list(key) if isinstance(key, tuple) else [key], input, 0
    for position, item in enumerate(items):
        if item is None:
            result, dim = result.unsqueeze(dim), dim + 1
        elif item is Ellipsis:
            dim = len(result.shape) - sum(later is not None for later in items[position + 1 :])
        elif isinstance(item, slice) and item == slice(None):
            dim += 1
        elif hasattr(item, "__index__") and not getattr(item, "shape", ()) and not isinstance(item, bool):
            result = result.select(dim, item.__index__())
        else:
            refuse("this subscript of a sparse tensor", "use index_select() or narrow_copy()")
    return result


Sparse.__getitem__ = _subscript
Sparse.__setitem__ = lambda self, key, value: require(False, "Cannot assign to a sparse tensor", TypeError)


@handles("cat concat concatenate")
@through_coo
def _cat(tensors: Sequence[SparseTensor], dim: int = 0) -> Tensor:
    first = tensors[0]
    require(all(x.is_sparse for x in tensors), "Concatenating sparse tensors, but a dense tensor was found")
    dim, count = axis(dim, len(first.shape)), first.sparse_dim()
    for x in tensors:
        fits = len(x.shape) == len(first.shape) and replaced(x.shape, dim, 0) == replaced(first.shape, dim, 0)
        require(
            fits and x.sparse_dim() == count, f"cannot join sparse tensors of {list(first.shape)} and {list(x.shape)}"
        )
    total, start, places, values = sum(x.shape[dim] for x in tensors), 0, [], []
    for x in tensors:
        if dim < count:
            places.append(_with_row(x._coordinates, dim, x._coordinates[dim] + start))
            values.append(x._entries)
        else:
            places.append(x._coordinates)
            margins = [0, 0] * (len(x.shape) - 1 - dim) + [start, total - start - x.shape[dim]]
            values.append(ops.constant_pad_nd(x._entries, margins))
        start += x.shape[dim]
    return SparseTensor(ops.cat(places, 1), ops.cat(values), replaced(first.shape, dim, total))


handles("stack")(lambda tensors, dim=0: _cat([x.unsqueeze(dim) for x in tensors], dim))
handles("hstack")(lambda tensors: _cat(tensors, int(len(tensors[0].shape) > 1)))
handles("vstack row_stack")(lambda tensors: _cat([x if len(x.shape) > 1 else x.unsqueeze(0) for x in tensors]))
