"""A tensor in a pickle is a copy. One that multiprocessing sends to another process is the same memory there."""

import io
from collections import OrderedDict
from collections.abc import Callable, Sequence
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._backend import flow, shared_memory
from .._core import devices
from .._core.arrays import from_array, to_array
from .._core.declare import method
from .._core.dtypes import DType, uint8
from .._core.errors import refuse, require
from .._core.layouts import has_no_gaps, like_input
from .._core.memory import alias, living, mark_exported, mark_shared, memory_of, reach_of, with_weak
from .._core.modes import ModesOff
from .._core.portable import Call, Reduced, portable
from .._core.raw import bare, is_dense, retyped, strides_of, views_are_copies, window
from .._core.results import laid_out
from .._core.tensor import Memory, Parameter, Tensor
from .storage_types import Storage, TypedStorage, UntypedStorage, class_name_of

Steps = tuple[int, ...]
Placing = Callable[[Tensor], tuple[object, int]]  # what stands for a tensor's storage, and its offset in that


def _whole_storage(tensor: Tensor) -> tuple[object, int]:
    """PyTorch cannot unpickle an untyped storage, so the dtypes that have no class of storage go as bytes."""
    item = tensor.dtype if class_name_of(tensor.dtype) else uint8
    return TypedStorage._over(tensor, item), tensor.storage_offset() if tensor.numel() else 0


def _reduce_data(tensor: Tensor, requires_grad: bool, place: Placing) -> Reduced:
    if tensor.is_meta:
        facts = tensor.dtype, tuple(tensor.shape), tensor.stride(), requires_grad
        return portable("_utils._rebuild_meta_tensor_no_storage"), facts
    with ModesOff():
        data = from_array(to_array(tensor), tensor.dtype, {"device": devices.CPU}) if tensor.is_global else tensor
        data = data.detach().resolve_conj()
    arguments = *place(data), tuple(data.shape), tuple(data.stride()), requires_grad, _no_hooks()
    if class_name_of(data.dtype):
        return portable("_utils._rebuild_tensor_v2"), arguments
    return portable("_utils._rebuild_tensor_v3"), (*arguments, data.dtype)


def attributes_of(tensor: Tensor) -> object:
    if type(tensor).__getstate__ is not Tensor.__getstate__:  # which is OneFlow's
        return tensor.__getstate__()
    subclasses = [kind for kind in type(tensor).__mro__ if not issubclass(Parameter, kind)]
    names = [name for kind in subclasses for name in vars(kind).get("__slots__", ())]
    slots = {name: getattr(tensor, name) for name in names if hasattr(tensor, name)}
    return (dict(vars(tensor)), slots) if slots else dict(vars(tensor))


def reduce_tensor(tensor: Tensor, place: Placing = _whole_storage) -> Reduced:
    """As PyTorch pickles it."""
    state = attributes_of(tensor)
    if issubclass(type(tensor), Parameter):
        return reduce_parameter(Tensor._make_subclass(Tensor, tensor), tensor.requires_grad, state)
    rebuild, arguments = _reduce_data(tensor, tensor.requires_grad, place)
    if tensor.__class__ is Tensor and not state:
        return rebuild, arguments
    kind = portable("Tensor") if tensor.__class__ is Tensor else tensor.__class__
    return portable("_tensor._rebuild_from_type_v2"), (rebuild, kind, arguments, state)


def _no_hooks() -> OrderedDict[int, object]:
    return OrderedDict()


def reduce_parameter(data: Tensor, requires_grad: bool, state: object) -> Reduced:
    arguments = data, requires_grad, _no_hooks()
    if state:
        return portable("_utils._rebuild_parameter_with_state"), (*arguments, state)
    return portable("_utils._rebuild_parameter"), arguments


@method
def __reduce_ex__(self: Tensor, protocol: int) -> Reduced:
    """As in PyTorch, a view takes all of its storage along, and keeps its place in it."""
    return reduce_tensor(self)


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
    """For our own format. Older pickles name this function: it must stay importable as flowshim._rebuild_tensor."""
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


def _is_compact(tensor: Tensor) -> bool:
    return not tensor.numel() or views_are_copies(tensor) or has_no_gaps(tensor)


def _copied(tensor: Tensor) -> Reduced:
    """Without the rest of its storage."""
    tensor = bare(tensor)
    facts = tensor.dtype, str(tensor.device) if tensor.is_local else "cpu", Tensor, False
    if not _is_compact(tensor) and reach_of(tensor) < tensor.numel():
        values = np.array(to_array(window(tensor, [reach_of(tensor)], [1], tensor.storage_offset())))
        return _rebuild_tensor, (3, values, *facts, tuple(strides_of(tensor)), tuple(tensor.shape), 0)
    values = np.array(to_array(tensor), order="C")
    if is_dense(tensor):
        return _rebuild_tensor, (1, values, *facts)
    return _rebuild_tensor, (2, values, *facts, like_input([tensor], tensor.shape))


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


def _as_it_lies(plain: Tensor) -> Reduced:
    """A tensor that is not in shared memory is copied."""
    place = None if plain.is_cuda or views_are_copies(plain) else shared_memory.locate(plain.data_ptr())
    if place is None:
        return _copied(plain)
    _native.wait_for(plain)
    return _rebuild_shared, (DupFd(place[0]), place[1], plain.dtype, tuple(plain.shape), tuple(strides_of(plain)))


def _shared(plain: Tensor) -> Reduced:
    if not plain.is_local:
        return _as_it_lies(plain)
    if plain.is_cuda:
        reduced = _as_it_lies(plain)
        _sealed(plain)
        return _rebuild_sealed, reduced
    return _as_it_lies(plain.share_memory_())


def _rebuild_storage(kind: type[Storage], elements: Tensor, item: DType) -> Storage:
    return kind._over(elements, item)


def _senders(send: Callable[[Tensor], Reduced]) -> dict[type, Callable[[Any], Any]]:
    """For a pickler's table. A tensor of any other class comes here by its storage."""

    def send_tensor(tensor: Tensor) -> tuple[object, ...]:
        require(
            tensor.is_leaf,
            "Cowardly refusing to serialize non-leaf tensor which requires_grad, since autograd does not support "
            "crossing process boundaries. Call detach() on it first.",
        )
        rebuild, arguments = send(alias(tensor))
        if type(tensor) is not Tensor or tensor.requires_grad:
            facts = tensor.dtype, "", type(tensor), tensor.requires_grad
            rebuild, arguments = _rebuild_tensor, (1, Call(rebuild, *arguments), *facts)
        return rebuild, arguments, dict(vars(tensor)) or None

    def send_storage(storage: Storage) -> Reduced:
        return _rebuild_storage, (type(storage), storage._elements(storage._tensor.dtype), storage._item)

    return {Tensor: send_tensor, Parameter: send_tensor, TypedStorage: send_storage, UntypedStorage: send_storage}


for _kind, _sender in _senders(_shared).items():
    ForkingPickler.register(_kind, _sender)
_BATCH_SENDERS = _senders(_as_it_lies)


def dumps_batch(batch: object) -> bytes:
    """A DataLoader's worker drops its batch, so a copy is as good as shared memory, and needs no descriptor."""
    file = io.BytesIO()
    pickler = ForkingPickler(file)
    pickler.dispatch_table = {**pickler.dispatch_table, **_BATCH_SENDERS}
    pickler.dump(batch)
    return file.getvalue()
