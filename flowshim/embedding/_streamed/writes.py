"""Writing to a streamed tensor."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import flowshim as fs
from flowshim._core.arguments import broadcast, number, tensor_argument
from flowshim._core.arrays import array_beside, from_array, to_array
from flowshim._core.emulation import make, replace_data
from flowshim._core.errors import refuse, require
from flowshim._core.tensor import Parameter, Tensor
from flowshim._kinds.calls import Call
from flowshim.embedding._streamed.leaves import own_gradient
from flowshim.embedding._streamed.originals import Original
from flowshim.embedding._streamed.results import Along, broadcast_axes, on_tensors, operands, plain
from flowshim.embedding._streamed.sources import Computed, Evaluation, Source, chunks_of, within
from flowshim.embedding._streamed.storages import Cell, Deferred, Storage, chunks, hold, storage_for
from flowshim.embedding._streamed.tensor import Handle, Streamed
from flowshim.nn._rows import placement, require_fixed_rows

RANDOM_FILLS = "uniform_ normal_ random_ exponential_ cauchy_ geometric_ log_normal_ bernoulli_".split()
_OVERWRITES = {*RANDOM_FILLS, "copy_", "fill_", "zero_"}
_NORMAL_BLOCK = 16  # PyTorch turns uniform values into normal ones in blocks of this many
_FILLS = {"uniform_": (("from_", "from", "a"), ("to", "b")), "normal_": (("mean",), ("std",))}


def records(tensors: Sequence[Tensor]) -> bool:
    """Whether autograd must follow a write to the first."""
    if not fs.is_grad_enabled():
        return False
    target = tensors[0]
    if target.requires_grad and (target.is_leaf or (isinstance(target, Streamed) and target._own.leaf is not None)):
        what = "a leaf Variable" if target.is_leaf else "a view of a leaf Variable"
        raise RuntimeError(f"{what} that requires grad is being used in an in-place operation.")
    return any(tensor.requires_grad for tensor in tensors)


def require_unrecorded(name: str, tensors: Sequence[Tensor]) -> None:
    if records(tensors):
        refuse(f"the gradient of {name} on a large table, or on a result of its size", "do it under no_grad()")


def _edit(
    target: Streamed, storage: Storage, axis: int, ids: np.ndarray, change: Callable[[Tensor], object], overwrites: bool
) -> None:
    cut = target._window.with_a_dimension().cut(ids, axis, storage.width)
    if overwrites and cut.is_all_of_the_rows:
        rows = fs.zeros((len(ids), *storage.row_shape), dtype=storage.dtype, device=storage.device)
    else:
        rows = storage.read_to_write(cut.rows)
    change(part := cut.take(rows))
    if cut.positions is not None:
        rows.view(-1)[array_beside(cut.positions, rows, fs.int64)] = part
    if overwrites and cut.is_all_of_the_rows and storage.group is not None and storage.is_strict:
        # The first rank's values count, as under DistributedDataParallel.
        own = None if storage.group.rank() else np.array(to_array(rows))
        rows = from_array(storage.group._gather("filling a large table", own)[0], rows.dtype, {"device": rows.device})
    storage.write(cut.rows, rows)


def _writable(target: Streamed) -> Storage:
    if any(step == 0 and size > 1 for step, size in zip(target._strides, target.shape)):
        raise RuntimeError("unsupported operation: more than one element of the written-to tensor refers to one place")
    return target._own.cell.writable()


def edit_rows(target: Streamed, axis: int, ids: np.ndarray, change: Callable[[Tensor], object]) -> None:
    """`change` writes to a plain tensor that has just those distinct positions along the axis."""
    storage = _writable(target)
    with storage.lock, fs.no_grad():
        storage.before_write()
        _edit(target, storage, axis, ids, change, overwrites=False)


class _Write:
    """Holds what a write reads of its own target at other rows than it is writing."""


def edit_all(
    target: Streamed,
    axis: int,
    function: Callable[..., object],
    others: Along,
    name: str = "",
    exempt: object = None,
) -> None:
    """function(target, *others), a chunk at a time. `exempt` is a result that will not be read again."""
    if not target.numel():
        return
    storage, window = _writable(target), target._window.with_a_dimension()
    with storage.lock, fs.no_grad():
        given, write = operands(others, lasts=False), _Write()
        sources = [source for source, _ in given]
        is_shifted = not window.keeps_row_numbers(axis, storage.width)
        hold(write, [source for source in within(sources) if is_shifted or not source.keeps_row_numbers])
        storage.before_write(exempt)
        storage.note_pass(target.numel() // storage.width)
        sizing = [target._source(axis), *sources]
        for ids in chunks(window.shape[axis], sizing, _NORMAL_BLOCK if name in RANDOM_FILLS else 1):
            parts = chunks_of(given, ids, Evaluation())

            def change(part: Tensor, parts: list[Tensor] = parts) -> None:
                function(part if target.shape else part.view(()), *parts)

            _edit(target, storage, axis, ids, change, name in _OVERWRITES)


def _spent(source: Tensor, target: Streamed) -> Deferred | None:
    """The storage of a result that is about to become the target's value, so that the target can stand for it."""
    if not isinstance(source, Streamed) or not isinstance(storage := source._storage, Deferred):
        return None
    is_alike = (source.shape, source.dtype, source.device) == (target.shape, target.dtype, target.device)
    is_whole = target._whole_storage() and source._window.is_all_of(storage.count, storage.row_shape)
    return storage if is_alike and is_whole and not storage.source().requires_grad else None


def _starts_anew(call: Call, storage: Storage) -> bool:
    given, options = call.args[1:], call.kwargs
    if call.name in _FILLS:
        first, second = (
            given[i] if i < len(given) else next((options[name] for name in names if name in options), i)
            for i, names in enumerate(_FILLS[call.name])
        )
        return storage.start_anew(call.name[:-1], number(first), number(second), options.get("generator"))
    if call.name in ("fill_", "zero_"):
        return storage.start_anew("constant", number(next(iter((*given, *options.values())), 0)), 0, None)
    return False


def _on_present_rows(call: Call, target: Streamed, others: Along) -> bool:
    """Scaling or clipping a gradient leaves its absent rows as they are."""
    gradient = own_gradient(target)
    if gradient is None or call.name in RANDOM_FILLS or any(axis is not None for _, axis in others):
        return False
    gradient.before_write()
    if call.name == "zero_":
        gradient.clear()
        return True
    function, given = on_tensors(call), [plain(tensor) for tensor, _ in others]
    entries = gradient.entries()
    if entries is None or function(entries[1].new_zeros(1, *gradient.row_shape), *given).any():
        return False
    function(entries[1], *given)
    return True


def replace_value(target: Streamed, name: str, make_source: Callable[[int], Source]) -> None:
    """A write that autograd follows, or that need not be made yet, is a new result in the old one's place."""
    storage, window = target._storage, target._window
    is_whole = target.shape and window.is_all_of(storage.count, storage.row_shape, window.axis)
    if not is_whole or storage.is_table or storage.is_exported or target._own.cell.home is not None:
        refuse(f"the gradient of {name} on a large table, or on a part of a result of its size", "use no_grad()")
    target._own.cell.storage = storage_for(make_source(window.axis), storage.folder)
    target._own.cell.version += 1
    target._own.window = window
    for tensor in (target, target._base):
        if isinstance(tensor, Streamed) and tensor.is_floating_point() and fs.is_grad_enabled():
            tensor._own.follows, tensor._own.leaf = True, None


def in_place(call: Call) -> Tensor:
    """Of a pointwise op, a copy or a fill."""
    target, *rest = tensors = call.tensors
    assert isinstance(target, Streamed)
    shape = broadcast(tensor.shape for tensor in tensors)
    if shape[len(shape) - len(target.shape) :] != list(target.shape) or len(shape) > len(target.shape):
        return NotImplemented  # the op's own checks decide
    storage, window, function = target._storage, target._window, on_tensors(call)
    others = list(zip(rest, broadcast_axes(rest, target, window.axis) if target.shape else [None] * len(rest)))
    if target._own.window is None and not storage.is_strict and _starts_anew(call, storage):
        return target
    if call.name in RANDOM_FILLS:
        require_fixed_rows(target, call.name)
    is_unmade = isinstance(storage, Deferred) and not storage.source().requires_grad and target._own.leaf is None
    is_unmade &= bool(target.shape) and window.is_all_of(storage.count, storage.row_shape, window.axis)
    if records(tensors) or (is_unmade and call.name not in RANDOM_FILLS):
        require(call.name not in RANDOM_FILLS, f"{call.name} on a large result needs no_grad()", NotImplementedError)

        def updated(axis: int) -> Source:
            sample = fs.zeros([1 if d == axis else n for d, n in enumerate(target.shape)], dtype=target.dtype)
            given = operands([(target, axis), *others])
            return Computed(lambda old, *x: function(old.clone(), *x), given, sample.to(target.device), axis)

        replace_value(target, call.name, updated)
    elif not _on_present_rows(call, target, others):
        spent = _spent(rest[0], target) if call.name == "copy_" else None
        edit_all(target, window.axis, function, others, call.name, spent)
        if spent is not None:
            rest[0]._own.cell.storage = Deferred(target._storage.source(), spent.folder)
    return target


@contextlib.contextmanager
def keeping_hooks(tensor: Tensor) -> Iterator[None]:
    """Round a change of its storage, which gives the object another leaf."""
    leaf = tensor._own.leaf if isinstance(tensor, Streamed) and tensor.is_leaf else None
    yield
    if leaf is None or not (leaf.hooks or leaf.accumulation_hooks):
        return
    if not isinstance(tensor, Streamed):
        refuse("taking a large table that has hooks back into memory", "add the hooks afterwards")
    fresh = tensor._as_leaf()
    fresh.hooks, fresh.accumulation_hooks = leaf.hooks, leaf.accumulation_hooks


def _take_cell(target: Streamed, cell: Cell) -> None:
    target._own.cell = cell
    if target._own.leaf is not None:
        target._own.leaf.cell = cell


def assign(target: Streamed, data: Tensor) -> None:
    """`target.data = data`. A table keeps its store, and takes the values."""
    storage, cell = target._whole_storage(), target._own.cell
    if storage is not None and not storage.is_strict and isinstance(data, np.ndarray):
        target.detach().copy_(data)
        return
    is_streamed = isinstance(tensor_argument(data, "data"), Streamed)
    if is_streamed and data._own.cell is cell and data._window == target._window:
        return
    if storage is not None and not storage.is_strict:
        if data.shape != target.shape:
            raise ValueError(f"cannot copy a weight of shape {tuple(data.shape)} into a table of {tuple(target.shape)}")
        target.detach().copy_(data.detach())
        return
    is_alike = (data.shape, data.dtype) == (target.shape, target.dtype) and not data.is_meta
    if is_alike and is_streamed and data._whole_storage() and data._storage.is_table and storage is not None:
        return _take_cell(target, data._own.cell)
    if storage is None or not storage.is_table or not is_alike or not isinstance(target, Parameter):
        with keeping_hooks(target):
            replace_data(target, data)
            if isinstance(target, Parameter) and (large := placement()) is not None:
                large._adopt(target)
        return
    with storage.lock:
        _take_cell(target, Cell(storage))
        old, cell = weakref.ref(cell), target._own.cell
        if (aliases := old()) is not None:  # as in PyTorch, they keep the old values
            aliases.let_go()
        target._move(data.device)
        shares = is_streamed and data._window.is_all_of(data._storage.count, data._storage.row_shape)
        shares = shares and not data._storage.is_exported and not data._own.cell.is_in_the_graph
        written = make(Streamed, Handle(cell))
        edit_all(written, 0, Tensor.copy_, [(data, 0)], "copy_", _spent(data, written))
        if shares and not data._storage.is_table:
            data._own.cell.storage = storage
            _take_cell(target, data._own.cell)
        elif not is_streamed:
            storage.original = Original(data)
            if type(data) is Tensor and not data.requires_grad:
                replace_data(data, written)  # so it too goes on showing the table


Streamed._assign = assign
