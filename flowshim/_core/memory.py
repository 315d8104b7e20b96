"""Which tensors share memory.

A view has a base, and autograd follows writes from either to the other. An alias, as from detach(), has only the same
bytes. A base does not know its views: one that is behind catches up when it is next used (autograd/views.py).
"""

import weakref
from collections.abc import Callable
from typing import Any

from .. import _native
from .._backend import engine
from .errors import refuse
from .raw import bare, is_dense, strides_of, views_are_copies
from .state import state
from .tensor import Memory, Tensor, TensorState, state_of

MADE_WITHOUT_GRAD = "A view was created in no_grad mode"
ONE_OF_SEVERAL = "A view is the output of a function that returns multiple views"
MADE_BY_FUNCTION = "A view was created inside a custom Function"


def sealed_error(origin: str, what: str) -> RuntimeError:
    return RuntimeError(
        f"{origin} and {what} modified inplace with grad mode enabled. Autograd cannot follow that: clone the view."
    )


def memory_of(tensor: Tensor) -> Memory:
    return (tensor._state or state_of(tensor)).memory


def base_of(tensor: Tensor) -> Tensor:
    """A view parts from a base that gets another shape, dtype or device through `.data`, and so another counter."""
    own = tensor._state
    if own is None or own.base is None or state_of(own.base).counter is not own.counter:
        return tensor
    return own.base


def is_same_window(tensor: Tensor, other: Tensor) -> bool:
    return (
        memory_of(tensor) is memory_of(other)
        and tensor.shape == other.shape
        and (
            not tensor.is_local
            or (tensor.stride(), tensor.storage_offset()) == (other.stride(), other.storage_offset())
        )
    )


def with_weak(references: list[weakref.ref[Any]] | None, value: object) -> list[weakref.ref[Any]]:
    if references is None:
        return [weakref.ref(value)]
    if len(references) % 64 == 63 and sum(ref() is None for ref in references[-32:]) > 16:
        references[:] = [ref for ref in references if ref() is not None]
    references.append(weakref.ref(value))
    return references


def living(references: list[weakref.ref[Any]] | None) -> list[Any]:
    return [value for ref in references or () if (value := ref()) is not None]


def reach_of(tensor: Tensor) -> int:
    """How many elements lie between its first and its last."""
    if is_dense(tensor) or not tensor.numel():
        return int(tensor.numel())
    return 1 + sum((size - 1) * step for size, step in zip(tensor.shape, strides_of(tensor)))


def extent_of(tensor: Tensor) -> int:
    """How many elements the tensor's memory is known to hold."""
    if not tensor.numel() or views_are_copies(tensor):
        return int(tensor.numel())
    return int(max(tensor.storage_offset() + reach_of(tensor), memory_of(tensor).extent or 0))


def mark_shared(tensor: Tensor) -> Memory:
    memory = memory_of(tensor)
    if not memory.shared:
        memory.shared, memory.extent = True, extent_of(tensor)
    return memory


def share(fresh: Tensor, source: Tensor) -> TensorState:
    """Records that a new tensor is in the source's memory."""
    own = fresh._state = TensorState()
    own.memory, own.counter = mark_shared(source), state_of(source).counter
    return own


def alias(tensor: Tensor) -> Tensor:
    mark_shared(tensor)
    return bare(tensor)


def add_view(result: Tensor, source: Tensor) -> Tensor:
    """Records that a new, local and eager tensor is a view of the source."""
    base, own = base_of(source), share(result, source)
    own.base, own.seen = base, own.counter.version
    if not engine.is_grad_enabled():
        own.sealed = MADE_WITHOUT_GRAD
    elif base is not source:
        own.sealed = state_of(source).sealed
    return result


def view(source: Tensor, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """function(source, *arguments), recorded as a view. On global and lazy tensors, OneFlow makes a copy."""
    result = function(source, *arguments)
    if not views_are_copies(source):
        return add_view(result, source)
    own, base = share(result, source), base_of(source)
    own.base, own.sealed = base, state_of(source).sealed
    own.route = (state_of(source).route if source is not base else None, function, arguments)
    state_of(base).copies = with_weak(state_of(base).copies, result)
    return result


def follow(route: Any, base: Tensor) -> Tensor:
    steps = []
    while route is not None:
        route, function, arguments = route
        steps.append((function, arguments))
    for function, arguments in reversed(steps):
        base = function(base, *arguments)
    return base


def leave_base(tensor: Tensor) -> None:
    """A view becomes a tensor of its own for autograd, in the same memory."""
    own = tensor._state
    if own is not None:
        own.base = own.route = own.sealed = None


class _StandIn(Memory):
    """The memory of a copy that stands in for a view. It could not follow a write to the original."""

    __slots__ = ()

    def before_write(self, counter: Memory | None) -> bool:
        if counter is None:
            return False
        refuse("writing to a tensor while this view() of it is in use", "it is a copy here. Clone the view")


def stand_in_for_view(copy: Tensor, source: Tensor) -> Tensor:
    own, theirs = state_of(copy), mark_shared(source)
    own.memory = own.counter = _StandIn()
    own.memory.read_only = True
    theirs.readers = with_weak(theirs.readers, own.memory)
    return copy


def tell_readers(memory: Memory, counter: Memory | None) -> None:
    """Before a write under that counter. None stands for any number of writes that nobody will be told of."""
    remaining = [reader for reader in living(memory.readers) if not reader.before_write(counter)]
    memory.readers = [weakref.ref(reader) for reader in remaining] or None


def mark_exported(tensor: Tensor) -> Tensor:
    memory = mark_shared(tensor)
    if memory.readers:
        tell_readers(memory, None)
    memory.exported = state.has_exported = True
    return tensor


def settle(tensors: list[Tensor]) -> None:
    """NumPy does not wait for OneFlow's scheduler, so an op on memory that it can see has to."""
    if state.has_exported:
        for tensor in tensors:
            if tensor._state is not None and tensor._state.memory.exported and not tensor.is_cuda:
                _native.wait_for(tensor)
