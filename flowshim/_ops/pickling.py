"""A tensor in a pickle is a copy. One that multiprocessing sends to another process is the same memory there."""

import io
from collections.abc import Callable, Sequence
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Protocol, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._backend import flow, shared_memory
from .._core import devices
from .._core.arrays import Array, from_array, to_array
from .._core.declare import method
from .._core.dtypes import DType
from .._core.errors import refuse, require
from .._core.layouts import has_no_gaps, like_input
from .._core.memory import alias, extent_of, living, mark_exported, mark_shared, memory_of, reach_of, with_weak
from .._core.raw import bare, is_dense, retyped, strides_of, views_are_copies, window
from .._core.results import laid_out
from .._core.tensor import Memory, Tensor

Reduced = tuple[Callable[..., object], tuple[object, ...]]
Steps = tuple[int, ...]


class _Values:
    """Pickles as the array of `stored`. multiprocessing puts the tensor itself there, whatever its subclass."""

    def __init__(self, tensor: Tensor, stored: Tensor) -> None:
        self.tensor, self._stored = tensor, stored

    def __array__(self, dtype: np.dtype[np.generic] | None = None, copy: bool | None = None) -> Array:
        return np.array(to_array(self._stored), dtype, order="C")

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        return self.__array__().__reduce_ex__(protocol)


def _rebuild_tensor(
    version: int,
    array: ArrayLike | Tensor,
    dtype: DType,
    device: str,
    cls: type[Tensor],
    requires_grad: bool,
    strides: Steps | None = None,
    shape: Steps = (),
    offset: int = 0,
) -> Tensor:
    """Pickles name this function: it must stay importable as flowshim._rebuild_tensor."""
    require(version in (1, 2, 3), f"this tensor was pickled in format {version}, by a newer flowshim")
    result = array if isinstance(array, Tensor) else from_array(array, dtype, {"device": devices.usable(device)})
    if result is not array and version == 3:
        mark_shared(result)
        result = window(result, shape, strides or (), offset)
    elif result is not array:
        result = laid_out(result, strides)
    result.__class__ = cls
    return result.requires_grad_(requires_grad)


_rebuild_tensor.__module__ = "flowshim"


def _arguments(tensor: Tensor, storage: range | None, wrap: Callable[[Tensor], object]) -> tuple[object, ...]:
    """For _rebuild_tensor. `storage` is the part of the memory to keep, if the tensor's own elements will not do."""
    facts = tensor.dtype, str(tensor.device) if tensor.is_local else "cpu", type(tensor), tensor.requires_grad
    if storage is not None:
        place = tuple(strides_of(tensor)), tuple(tensor.shape), tensor.storage_offset() - storage.start
        return 3, wrap(window(tensor, [len(storage)], [1], storage.start)), *facts, *place
    if is_dense(tensor):
        return 1, wrap(bare(tensor)), *facts
    return 2, wrap(bare(tensor)), *facts, like_input([tensor], tensor.shape)


def _is_compact(tensor: Tensor) -> bool:
    return not tensor.numel() or views_are_copies(tensor) or has_no_gaps(tensor)


@method
def __reduce_ex__(self: Tensor, protocol: int) -> tuple[object, ...]:
    """As in PyTorch, a view takes all of its storage along, and keeps its place in it."""
    is_whole = _is_compact(self) and extent_of(self) == self.numel()
    arguments = _arguments(self, None if is_whole else range(extent_of(self)), lambda stored: _Values(self, stored))
    return _rebuild_tensor, arguments, dict(vars(self)) or None


def _copied(tensor: Tensor) -> Reduced:
    """Without the rest of its storage."""
    storage = None
    if not _is_compact(tensor) and reach_of(tensor) < tensor.numel():
        storage = range(tensor.storage_offset(), tensor.storage_offset() + reach_of(tensor))
    return _rebuild_tensor, _arguments(bare(tensor), storage, lambda stored: np.array(to_array(stored), order="C"))


class _OtherProcess:
    """Stands among the readers of GPU memory for the process that has a copy, where PyTorch's has the same bytes."""

    def before_write(self, counter: Memory | None) -> bool:
        if counter is None:
            return False
        refuse("writing to a GPU tensor that went to or came from another process", "each has a copy. Clone it first")


_other_process = _OtherProcess()


def _sealed(tensor: Tensor) -> Tensor:
    memory = mark_shared(tensor)
    if _other_process not in living(memory.readers):
        memory.readers = with_weak(memory.readers, _other_process)
    return tensor


def _rebuild_sealed(rebuild: Callable[..., Tensor], arguments: tuple[object, ...]) -> Tensor:
    return _sealed(rebuild(*arguments))


class _Descriptor(Protocol):
    def detach(self) -> int: ...


def _rebuild_shared(handle: _Descriptor, start: int, dtype: DType, shape: Steps, strides: Sequence[int]) -> Tensor:
    offset, spare = divmod(start, dtype.bytes)
    block = shared_memory.attach(handle.detach())[spare:]
    result = retyped(flow.from_numpy(block), dtype, shape, strides, offset)
    memory = memory_of(mark_exported(result))
    memory.extent, memory.size = block.size // dtype.bytes, block.size
    return result


def _as_it_lies(values: _Values) -> Reduced:
    """A tensor that is not in shared memory is copied."""
    tensor = values.tensor
    require(
        type(tensor) is not Tensor or tensor.is_leaf,
        "Cowardly refusing to serialize non-leaf tensor which requires_grad, since autograd does not support "
        "crossing process boundaries. Call detach() on it first.",
    )
    plain = alias(tensor)
    place = None if plain.is_cuda or views_are_copies(plain) else shared_memory.locate(plain.data_ptr())
    if place is None:
        return _copied(plain)
    _native.wait_for(plain)
    return _rebuild_shared, (DupFd(place[0]), place[1], plain.dtype, tuple(plain.shape), tuple(strides_of(plain)))


def _shared(values: _Values) -> Reduced:
    plain = alias(values.tensor)
    if not plain.is_local:
        return _as_it_lies(values)
    if plain.is_cuda:
        reduced = _as_it_lies(values)
        _sealed(plain)
        return _rebuild_sealed, reduced
    plain.share_memory_()
    return _as_it_lies(values)


ForkingPickler.register(_Values, _shared)


def dumps_batch(batch: object) -> bytes:
    """A DataLoader's worker drops its batch, so a copy is as good as shared memory, and needs no descriptor."""
    file = io.BytesIO()
    pickler = ForkingPickler(file)
    pickler.dispatch_table = {**pickler.dispatch_table, _Values: _as_it_lies}
    pickler.dump(batch)
    return file.getvalue()
