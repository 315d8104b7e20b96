"""What the rules build their results with."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np

import flowshim as fs
from flowshim._core import dtypes
from flowshim._core.arguments import tensors_in
from flowshim._core.errors import refuse
from flowshim._core.promotion import map_tensors
from flowshim._core.tensor import Tensor
from flowshim._kinds.calls import Call, Rules
from flowshim.embedding._streamed import sizes
from flowshim.embedding._streamed.passes import realized
from flowshim.embedding._streamed.sources import Computed, InMemory, Operand, Source
from flowshim.embedding._streamed.storages import Deferred, group_of, most_of, storage_for
from flowshim.embedding._streamed.tensor import Streamed, streamed
from flowshim.nn._memory import free_host_memory

# A rule may return NotImplemented. The first are for any streamed tensor, and the second for large ones.
RULES, LARGE = Rules(), Rules()
Along = Sequence[tuple[Tensor, int | None]]  # each tensor, with the axis along which it is cut
_ROOM = 3  # times the operands, for an op that loads them whole


def is_large(tensor: Tensor) -> bool:
    """A result from a sharded table may be small here and large on another rank, and all must do the same."""
    if not isinstance(tensor, Streamed):
        return False
    storage = tensor._storage
    return tensor.nbytes > sizes.WHOLE_BYTES or (isinstance(storage, Deferred) and bool(group_of([storage.source()])))


def largest(tensors: Sequence[Tensor]) -> Streamed:
    return max((tensor for tensor in tensors if isinstance(tensor, Streamed)), key=Streamed.numel)


def plain(tensor: Tensor) -> Tensor:
    return tensor._stored() if isinstance(tensor, Streamed) else tensor


def loaded(tensors: Sequence[Streamed], name: str) -> list[Tensor]:
    """Plain copies, for an op that cannot stream."""
    large = [tensor for tensor in tensors if is_large(tensor)]
    if large and _ROOM * sum(tensor.nbytes for tensor in large) > free_host_memory():
        refuse(
            f"{name} in this form on a large table of shape {tuple(large[0].shape)}",
            "it would load the whole table, which does not fit in memory. Apply it to slices of the rows, or to those "
            "that a batch looks up. docs/large-embeddings.md lists the ops that stream",
        )
    return [tensor._stored() for tensor in tensors]


def operands(along: Along, lasts: bool = True) -> list[Operand]:
    """`lasts`: they may be read after the op has returned."""
    return [
        (x._source(axis) if isinstance(x, Streamed) and axis is not None else InMemory(plain(x), axis, lasts), axis)
        for x, axis in along
    ]


def function_of(call: Call) -> Callable[..., Tensor]:
    """For an op that gives a tensor."""
    return cast(Callable[..., Tensor], call.function)


def on_tensors(call: Call) -> Callable[..., Tensor]:
    """The call as a function of its tensors. It has no hold on those that it was made with."""
    function, blank = function_of(call), fs.empty(0, device="cpu")
    template = map_tensors((call.args, call.kwargs), lambda _: blank)

    def with_these(*tensors: Tensor) -> Tensor:
        given = iter(tensors)
        args, kwargs = map_tensors(template, lambda _: next(given))
        return function(*args, **kwargs)

    return with_these


def result_of(source: Source, axis: int, folder: Path) -> Tensor:
    if most_of([source], source.count * source.width * source.dtype.itemsize) <= sizes.WHOLE_BYTES:
        return realized(source, axis)
    return streamed(storage_for(source, folder), axis, follows=fs.is_grad_enabled())


def samples(function: Callable[..., object], along: Along) -> tuple[object, list[int]] | None:
    """What the function gives for a few rows, and the axis along which each result has them."""

    def few(tensor: Tensor, axis: int | None, count: int) -> Tensor:
        if axis is None:
            return plain(tensor)
        shape = [count if d == axis else size for d, size in enumerate(tensor.shape)]
        return fs.zeros(shape, dtype=tensor.dtype, device=tensor.device)

    with fs.no_grad():
        two, three = (function(*(few(*each, count) for each in along)) for count in (2, 3))
    axes = [
        [d for d, pair in enumerate(itertools.zip_longest(a.shape, b.shape)) if pair[0] != pair[1]]
        for a, b in zip(tensors_in([two]), tensors_in([three]))
    ]
    is_plain = all(id(result.dtype) not in dtypes.EMULATED_IDS for result in tensors_in([two]))
    return (two, [each[0] for each in axes]) if is_plain and all(len(each) == 1 for each in axes) else None


def by_chunks(function: Callable[..., Tensor], along: Along) -> Tensor:
    """For a function that makes each row of its results from that row of its operands."""
    folder = largest([tensor for tensor, _ in along])._storage.folder
    along = [(plain(tensor) if axis is None else tensor, axis) for tensor, axis in along]
    if (found := samples(function, along)) is None:
        return NotImplemented
    given, numbers = operands(along), itertools.count()

    def computed(sample: Tensor) -> Tensor:
        i = next(numbers)
        source = Computed(lambda *chunks: tensors_in([function(*chunks)])[i], given, sample, found[1][i])
        return result_of(source, found[1][i], folder)

    return map_tensors(found[0], computed)


def broadcast_axes(tensors: Sequence[Tensor], leader: Tensor, axis: int) -> list[int | None]:
    """Where each has the leader's axis, unless it is broadcast along that."""
    axes = [axis + len(tensor.shape) - len(leader.shape) for tensor in tensors]
    length = leader.shape[axis]
    for tensor, d in zip(tensors, axes):
        if d >= 0 and tensor.shape[d] not in (1, length):
            raise RuntimeError(
                f"The size of tensor a ({length}) must match the size of tensor b ({tensor.shape[d]}) at non-singleton "
                f"dimension {axis}"
            )
    return [d if d >= 0 and tensor.shape[d] == length else None for tensor, d in zip(tensors, axes)]


def pointwise(call: Call) -> Tensor:
    tensors = call.tensors
    if any(tensor.is_sparse for tensor in tensors):
        return NotImplemented
    leader = largest(tensors)
    return by_chunks(on_tensors(call), list(zip(tensors, broadcast_axes(tensors, leader, leader._window.axis))))


def taken(tensor: Streamed, axis: int, ids: np.ndarray, sparse: bool = False, padding: int | None = None) -> Tensor:
    """index_select, with the ids checked already."""
    storage, leaf = tensor._whole_storage(), tensor._own.leaf
    is_tracked = tensor.requires_grad and fs.is_grad_enabled()
    rows = None if storage is None or axis else storage.look_up(ids, is_tracked, None)
    if rows is None and (sparse or padding is not None) and storage is not None and is_tracked and leaf is not None:
        with fs.no_grad():
            rows = realized(tensor._source(0), 0, ids)
    if rows is not None:
        return leaf.attached(rows, ids, sparse, padding) if is_tracked and leaf is not None else rows
    rows = realized(tensor._source(axis), axis, ids)
    if padding is None or not rows.requires_grad:
        return rows
    return fs.where(fs.tensor(ids == padding, device=rows.device).unsqueeze(1), rows.detach(), rows)
