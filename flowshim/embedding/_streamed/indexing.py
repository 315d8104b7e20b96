"""Ops that name rows. They run on a plain tensor of just those rows, with the indices counted anew."""

import numpy as np

import flowshim as fs
from flowshim._core.arguments import axis as checked_axis
from flowshim._core.arguments import number
from flowshim._core.arrays import array_beside, to_array
from flowshim._core.errors import require
from flowshim._core.promotion import map_tensors
from flowshim._core.tensor import Tensor
from flowshim._kinds.calls import Call
from flowshim._ops.subscripts import index_items
from flowshim.embedding._streamed.results import RULES, by_chunks, function_of, is_large, plain, samples, taken
from flowshim.embedding._streamed.shapes import twin_of, view_as_twin
from flowshim.embedding._streamed.tensor import Streamed
from flowshim.embedding._streamed.writes import edit_all, edit_rows, records, require_unrecorded

Picks = dict[int, Tensor]  # the index for each dimension that has one
_MASKS = (fs.bool, fs.uint8)


def numbers(index: Tensor, count: int, wraps: bool = False, error: type[Exception] = IndexError) -> np.ndarray:
    require(
        index.dtype in (fs.int64, fs.int32),
        f"Expected tensor for argument 'indices' to have scalar type Long or Int; but got {index.dtype}",
    )
    ids = np.array(to_array(index), np.int64).ravel()
    if len(ids) and not (-count * wraps <= ids.min() and ids.max() < count):
        raise error(
            f"index out of range in self: the table has {count} rows, and ids go from {ids.min()} to {ids.max()}"
        )
    return ids % count if wraps and len(ids) else ids


def _renumbered(index: Tensor, ids: np.ndarray) -> tuple[np.ndarray, Tensor]:
    distinct, inverse = np.unique(ids, return_inverse=True)
    return distinct, array_beside(inverse.reshape(tuple(index.shape)), index)


def _boxed(tensor: Streamed, index: object) -> tuple[Streamed, Picks] | None:
    """The view that the integers and slices select, and what the tensors pick from that."""
    items = index_items(map_tensors(index, plain), tensor._sample())
    if any(type(item) is bool for item in items):
        return None
    widths = [
        0 if x is None or x is ... else x.dim() if isinstance(x, Tensor) and x.dtype in _MASKS else 1 for x in items
    ]
    basic, picks, dim, masks = list[object](), Picks(), 0, []
    for item, width in zip(items, widths):
        if isinstance(item, Tensor):
            picks.update(enumerate(item.nonzero(as_tuple=True) if item.dtype in _MASKS else [item], dim))
            masks += [(dim, item.shape)] * (item.dtype in _MASKS)
        basic += [slice(None)] * width if isinstance(item, Tensor) else [item]
        dim += tensor.dim() - sum(widths) if item is ... else 0 if type(item) is int else max(1, width)
    box = view_as_twin(tensor, twin_of(tensor)[tuple(basic)])
    for start, shape in masks:
        require(
            box.shape[start : start + len(shape)] == shape,
            f"The shape of the mask {list(shape)} does not match the shape of the indexed tensor {list(tensor.shape)}",
            IndexError,
        )
    assert isinstance(box, Streamed)
    return box, picks


def _as_index(picks: Picks) -> tuple[Tensor | slice, ...]:
    return tuple(picks.get(d, slice(None)) for d in range(max(picks) + 1))


def _is_full_mask(tensor: Tensor, index: object) -> bool:
    return isinstance(index, Tensor) and index.dtype is fs.bool and index.shape == tensor.shape and tensor.dim() > 1


@RULES.of("__getitem__")
def _getitem(input: Tensor, index: object) -> Tensor:
    if not isinstance(input, Streamed) or (boxed := _boxed(input, index)) is None:
        return NotImplemented
    box, picks = boxed
    if not picks:
        return box
    if (axis := box._window.axis) not in picks:
        picks = {d: pick.clone() for d, pick in picks.items()}
        return by_chunks(lambda chunk: chunk[_as_index(picks)], [(box, axis)]) if is_large(box) else NotImplemented
    ids = numbers(picks[axis], box.shape[axis], wraps=True)
    if list(picks) == [axis] == [0]:
        return taken(box, 0, ids).reshape(*picks[0].shape, *box.shape[1:])
    distinct, picks[axis] = _renumbered(picks[axis], ids)
    return taken(box, axis, distinct)[_as_index(picks)]


def _put(box: Streamed, picks: Picks, value: object, accumulate: bool) -> object:
    def put(part: Tensor, values: object) -> None:
        if accumulate:
            part.index_put_([picks.get(d) for d in range(max(picks) + 1)], values, True)
        else:
            part[_as_index(picks)] = values

    if (axis := box._window.axis) in picks:
        distinct, picks[axis] = _renumbered(picks[axis], numbers(picks[axis], box.shape[axis], wraps=True))
        values = map_tensors(value, plain)
        edit_rows(box, axis, distinct, lambda part: put(part, values))
    elif not isinstance(value, Tensor):
        edit_all(box, axis, lambda part: put(part, value), [])
    elif (found := samples(lambda part: part[_as_index(picks)], [(box, axis)])) is not None:
        assert isinstance(found[0], Tensor)
        along, rank = found[1][0], found[0].dim()
        shape = [box.shape[axis] if d == along else size for d, size in enumerate(found[0].shape)]
        edit_all(box, axis, put, [(value.reshape(value.shape[-rank:]).expand(shape), along)])
    else:
        return NotImplemented
    return None


@RULES.of("__setitem__")
def _setitem(input: Tensor, index: object, value: object) -> object:
    if not isinstance(input, Streamed):
        if not (isinstance(value, Streamed) and is_large(value) and isinstance(index, (slice, type(...)))):
            return NotImplemented
        input[index].copy_(value)
        return None
    if input._holds_optimizer_state:  # a LargeEmbedding takes any array of values, and bytes as ids
        if isinstance(value, (np.ndarray, list, tuple)):
            value = fs.tensor(np.asarray(value), dtype=input.dtype)
        value = value.to(input.device, input.dtype) if isinstance(value, Tensor) else value
        if isinstance(index, (np.ndarray, Tensor)) and str(index.dtype).endswith(("int8", "int16")):
            index = fs.as_tensor(index.astype(np.int64) if isinstance(index, np.ndarray) else index).long()
    is_number = not isinstance(value, Tensor) or not value.shape
    if is_number and _is_full_mask(input, index):
        input.masked_fill_(index, value)
        return None
    given = [input, *([value] if isinstance(value, Tensor) else [])]
    if (not is_large(input) and records(given)) or (boxed := _boxed(input, index)) is None:
        return NotImplemented
    box, picks = boxed
    require_unrecorded("assigning", given)
    if picks:
        return _put(box, picks, value, accumulate=False)
    if not isinstance(value, Tensor):
        box.fill_(value)
    elif not isinstance(value, Streamed) or (value._own.cell, value._window) != (box._own.cell, box._window):
        extra = max(0, value.dim() - box.dim())
        box.copy_(value.reshape(value.shape[extra:]) if extra else value)
    return None


@RULES.of("index_put_")
def _index_put_(input: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    index = tuple(slice(None) if item is None else item for item in indices)
    if not isinstance(input, Streamed) or records([input, values]) or (boxed := _boxed(input, index)) is None:
        return NotImplemented
    return input if boxed[1] and _put(*boxed, values, accumulate) is None else NotImplemented


@RULES.generic("index_select gather")
def _selected(call: Call) -> object:
    given = call.bound().arguments
    tensor, index = given["input"], plain(given["index"])
    if not isinstance(tensor, Streamed) or not tensor.shape or given.get("sparse_grad"):
        return NotImplemented
    axis, dim = tensor._window.axis, checked_axis(given["dim"], tensor.dim())
    if dim == axis:
        ids = numbers(index, tensor.shape[axis], error=IndexError if call.name == "index_select" else RuntimeError)
        distinct, renumbered = _renumbered(index, ids)
        return call.with_named(input=taken(tensor, axis, distinct), index=renumbered)
    function = function_of(call)
    if not is_large(tensor) or (call.name == "gather" and index.shape[axis : axis + 1] != (tensor.shape[axis],)):
        return NotImplemented
    along = [(tensor, axis), (index, axis if call.name == "gather" else None)]
    return by_chunks(lambda chunk, where: function(chunk, dim, where), along)


@RULES.generic("index_add_ index_copy_ index_fill_ index_reduce_ scatter_ scatter_add_ scatter_reduce_")
def _written_by_index(call: Call) -> object:
    tensor, kwargs = call.args[0], dict(call.kwargs)
    if not isinstance(tensor, Streamed) or not tensor.shape or records(call.tensors):
        return NotImplemented
    dim, index, *rest = *call.args[1:], *(kwargs.pop(name) for name in ("dim", "index") if name in kwargs)
    if checked_axis(dim, tensor.dim()) != (axis := tensor._window.axis) or not isinstance(index, Tensor):
        return NotImplemented
    distinct, index = _renumbered(plain(index), numbers(index, tensor.shape[axis], wraps=call.name == "index_fill_"))
    rest, kwargs = map_tensors((rest, kwargs), plain)
    edit_rows(tensor, axis, distinct, lambda part: call.function(part, dim, index, *rest, **kwargs))
    return tensor


@RULES.generic("add_ sub_")
def _add_sparse(call: Call) -> object:
    tensor, other = (*call.args, None)[:2]
    if not isinstance(tensor, Streamed) or not isinstance(other, Tensor) or not other.is_sparse:
        return NotImplemented
    if other.sparse_dim() != 1 or other.shape != tensor.shape or records(call.tensors):
        return NotImplemented
    alpha = number(call.kwargs.get("alpha", 1))
    return tensor.index_add_(0, other._indices()[0], other._values(), alpha=alpha if call.name == "add_" else -alpha)


def _shorten(weight: Streamed, ids: np.ndarray, max_norm: float, norm_type: float) -> None:
    storage = weight._whole_storage()
    if storage is None or storage.look_up(ids, False, (max_norm, norm_type)) is None:
        edit_rows(weight, 0, np.unique(ids), lambda rows: rows.copy_(rows.renorm(norm_type, 0, max_norm)))


@RULES.of("embedding_renorm_")
def _embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    if not isinstance(input, Streamed):
        return NotImplemented
    _shorten(input, numbers(indices, len(input), wraps=True), max_norm, norm_type)
    return input


def _padding_of(padding_idx: int | None, count: int) -> int | None:
    require(
        padding_idx is None or -count <= padding_idx < count,
        "Padding_idx must be within num_embeddings",
        AssertionError,
    )
    return None if padding_idx is None else padding_idx % count


@RULES.generic("F.embedding F.embedding_bag")
def _lookup(call: Call) -> object:
    given = call.bound().arguments
    weight, input, is_bag = given["weight"], plain(given["input"]), call.name == "F.embedding_bag"
    if not isinstance(weight, Streamed) or weight.dim() != 2:
        return NotImplemented
    require(not input.is_global, "a large table takes each rank's own ids, and no global ones", NotImplementedError)
    count, sparse = len(weight), bool(given.get("sparse")) and weight.is_leaf
    ids = numbers(input, count, error=RuntimeError if is_bag else IndexError)
    padding = _padding_of(given.get("padding_idx"), count)
    if given.get("max_norm") is not None:
        _shorten(weight, ids, given["max_norm"], given.get("norm_type", 2.0))
    if not is_bag and not given.get("scale_grad_by_freq"):
        rows = taken(weight, 0, ids, sparse, padding)
        return rows if input.dim() == 1 else rows.reshape(*input.shape, rows.shape[1])
    distinct, renumbered = _renumbered(input, ids)
    rows = taken(weight, 0, distinct, sparse, padding)
    place = int(np.searchsorted(distinct, padding)) if padding is not None and padding in distinct else None
    rows = rows if len(distinct) else fs.cat([rows, rows.new_zeros(1, rows.shape[1])])
    return call.with_named(
        input=renumbered.to(rows.device), weight=rows, padding_idx=place, max_norm=None, sparse=False
    )


RULES.composed("embedding")
