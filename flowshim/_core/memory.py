"""Which tensors share memory.

A view has a `_base`, and a `_route`: the calls that lead from the base to it, as (earlier route, function,
arguments). The base lists its views in `_views`. A `_borrowed` tensor shares memory with one that autograd does
not link it to, as after detach(). All of them have the same `_memory`.
"""

import weakref
from collections.abc import Callable
from typing import Any

from .._backend import engine, inline
from .primitives import bare, is_dense
from .state import state
from .tensor import Tensor


class Memory:
    __slots__ = ("aliases", "exported", "extent", "overwritten", "read_only", "version", "written")

    def __init__(self) -> None:
        self.version = 0
        self.written = 0  # the clock at the last in-place op
        self.overwritten = 0  # the clock at the last one that changed these very bytes
        self.exported = False  # NumPy can see it
        self.read_only = False  # it is a copy that stands in for a view
        self.extent = 0  # in elements; noted only once the owner may be out of reach
        self.aliases: list[Any] | None = None


def memory_of(tensor: Tensor) -> Memory:
    memory = tensor._memory
    if memory is None:
        memory = tensor._memory = Memory()
    return memory


def _with_weak(references: list[Any] | None, tensor: Tensor) -> list[Any]:
    if references is None:
        return [weakref.ref(tensor)]
    if len(references) % 64 == 63 and sum(ref() is None for ref in references[-32:]) > 16:
        references[:] = [ref for ref in references if ref() is not None]
    references.append(weakref.ref(tensor))
    return references


def living(references: list[Any] | None) -> list[Tensor]:
    return [tensor for ref in references or () if (tensor := ref()) is not None]


def extent_of(tensor: Tensor) -> int:
    """How many elements the tensor's memory is known to hold."""
    base = tensor if tensor._base is None else tensor._base
    if not base.numel() or views_are_copies(base):
        return int(base.numel())
    reach = base.numel() if is_dense(base) else 1 + sum((n - 1) * step for n, step in zip(base.shape, base.stride()))
    return int(max(base.storage_offset() + reach, memory_of(base).extent))


def mark_borrowed(tensor: Tensor, source: Tensor) -> Tensor:
    memory = tensor._memory = memory_of(source)
    memory.extent = memory.extent or extent_of(source)
    tensor._borrowed = True
    if source._unversioned:
        tensor._unversioned = True
    if not (source.requires_grad and source.is_leaf):  # such a leaf never leaves its memory
        memory.aliases = _with_weak(memory.aliases, tensor)
    return tensor


def alias(tensor: Tensor) -> Tensor:
    return mark_borrowed(bare(tensor), tensor)


def view(source: Tensor, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """function(source, *arguments), recorded as a view. On global and lazy tensors, OneFlow makes a copy."""
    result = function(source, *arguments)
    if source.requires_grad and not result.requires_grad and source.is_local:
        return mark_borrowed(result, source)
    base = source._base
    if base is None:
        base = source
    result._base = base
    result._route = (source._route, function, arguments)
    result._memory = memory_of(source)
    result._history = source._history
    if not (base.requires_grad and base.is_leaf):
        base._views = _with_weak(base._views, result)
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
    if tensor._base is not None:
        mark_borrowed(tensor, tensor._base)
        tensor._base = tensor._route = None


def views_are_copies(tensor: Tensor) -> bool:
    return not tensor.is_local or tensor.is_lazy or engine.is_tracing()


def mark_exported(tensor: Tensor) -> Tensor:
    memory_of(tensor).exported = True
    if not state.races and not inline.is_on():
        _expect_races()
    return tensor


def _expect_races() -> None:
    state.races = True
    state.refresh()


inline.on_leaving.append(_expect_races)
