"""The one way in which an in-place op changes a tensor.

The bytes are overwritten, after the graph has copied any that it must keep (autograd/saved.py). If autograd is
following, the base's Python object is then made to stand for a new C++ tensor in the same memory, with a new node.
Only a tensor that nobody else can see takes over the memory of its new value instead, which saves a copy.
"""

from collections.abc import Callable
from typing import Any

from .._backend import engine, flow
from .autograd import windows
from .autograd.derivatives import derived
from .autograd.notes import become
from .autograd.views import catch_up, from_base
from .errors import refuse
from .memory import base_of, follow, living, memory_of, sealed_error, settle, tell_readers
from .primitives import unchanged
from .raw import bare, constant, counting, duplicate, is_dense, needs_grad, store, strides_of, views_are_copies
from .tensor import Parameter, Tensor, state_of


def check_writable(target: Tensor, value: Tensor | None = None) -> None:
    own, base = target._state, base_of(target)
    if needs_grad(target, base, value):
        if own is not None and own.sealed and base is not target:
            raise sealed_error(own.sealed, "is being")
        if (target.requires_grad or base.requires_grad) and base.is_leaf:
            what = "a leaf Variable" if base is target else "a view of a leaf Variable"
            raise RuntimeError(f"{what} that requires grad is being used in an in-place operation.")
    if own is not None and own.memory.read_only:
        refuse("writing through this view()", "it is a copy here. Call contiguous() before view(), or clone the view")


def has_repeated_elements(tensor: Tensor) -> bool:
    return not is_dense(tensor) and any(step == 0 and size > 1 for step, size in zip(strides_of(tensor), tensor.shape))


def before_write(target: Tensor) -> None:
    """Every write to a tensor's bytes lies between this and note_write()."""
    own = target._state
    if own is not None and own.memory.readers:
        tell_readers(own.memory, own.counter)


def note_write(target: Tensor) -> None:
    counter = state_of(target).counter
    counter.version = (counter.version or 0) + 1


def _zeros(gradient: Tensor) -> Tensor:
    return constant(0, gradient, gradient.shape)


def as_read_by_write(target: Tensor) -> Tensor:
    """The old values, for an in-place op. In PyTorch their gradient goes round a view's own node, and its hooks."""
    base = base_of(target)
    return from_base(target) if base is not target and needs_grad(base) and not views_are_copies(target) else target


def with_write(target: Tensor, value: Tensor, replaces: bool = False) -> Tensor:
    """The target's base in the graph, once the target holds the value. `replaces`: the old one stays, to no effect."""
    base = base_of(target)
    if base is not target:
        return windows.overwritten(base, target, value)
    return derived("copy", bare(base), *[(base, _zeros)] * replaces, (value, unchanged))


def rejoin(target: Tensor, written: Tensor) -> None:
    """After a write, with what with_write() gave before it."""
    become(base_of(target), written)
    catch_up(target)


def _can_move(target: Tensor, value: Tensor) -> bool:
    return (
        not memory_of(target).shared
        and not memory_of(value).shared
        and not isinstance(target, Parameter)
        and not target.storage_offset()
        and is_dense(value)
        and strides_of(target) == strides_of(value)
    )


def _move_in(target: Tensor, value: Tensor) -> None:
    """The graph keeps the old bytes."""
    note_write(target)
    own, theirs = state_of(target), state_of(value)
    writes = (own.counter.earlier or 0) + (own.counter.version or 0)
    theirs.counter.earlier = writes - (theirs.counter.version or 0)
    theirs.memory.exact_layout = own.memory.exact_layout
    own.memory, own.counter, own.rebinding = theirs.memory, theirs.counter, None
    become(target, value)


def write(
    target: Tensor,
    value: Tensor,
    fresh: bool = False,
    replaces: bool = False,
    whole: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> None:
    """Gives the target a value of its own shape, dtype and device.

    `fresh` says that nobody else holds the value. `whole` is a quick way to the new value of the target's base, for
    where views are copies.
    """
    check_writable(target, value)
    if has_repeated_elements(target):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a single memory "
            "location. Please clone() the tensor before performing the operation."
        )
    tracked = needs_grad(base_of(target), value)
    if views_are_copies(target) and target.numel():
        _write_to_copy(target, value, tracked, whole or _scattered)
    elif tracked and fresh and target.numel() and _can_move(target, value):
        _move_in(target, value)
    else:
        written = with_write(target, value, replaces) if tracked else None  # the value may be a view of the same base
        before_write(target)
        if target.numel():
            store(target, duplicate(value) if memory_of(value) is memory_of(target) else value)
        note_write(target)
        if written is not None:
            rejoin(target, written)
        settle([target, value])


def _scattered(target: Tensor, value: Tensor) -> Tensor:
    base = base_of(target)
    positions = follow(state_of(target).route, counting(base.numel(), base).reshape(base.shape)).reshape(-1)
    return base.reshape(-1)._put_rows(positions, value.reshape(-1)).reshape(base.shape).clone()


def _write_to_copy(target: Tensor, value: Tensor, tracked: bool, whole: Callable[[Tensor, Tensor], Tensor]) -> None:
    """On a global tensor, or in nn.Graph. The whole base is computed anew, and its views are taken again."""
    base = base_of(target)
    new = value.clone() if base is target else whole(target, value)
    role = state_of(base).graph_role
    if not engine.is_tracing():
        before_write(base)
        store(base, new)
        note_write(base)
        if tracked:
            become(base, with_write(base, new))
    elif role == "constant" or (base.is_lazy and role != "variable"):  # just a name for a value
        become(base, new)
    elif tracked:
        refuse("a differentiable write to a buffer inside nn.Graph", "detach the value first")
    else:
        store(base, new)
    for view in living(state_of(base).copies):
        if base_of(view) is base:
            become(view, follow(state_of(view).route, base))


def _mark_graph_state() -> None:
    tracing = flow.framework.graph_build_util
    build = tracing.build_graph_state

    def build_and_mark(name: str, source: Tensor, *args: Any) -> Tensor:
        variable = build(name, source, *args)
        state_of(source).graph_role, state_of(variable).graph_role = "source", "variable"
        memory_of(source).in_graph = True
        return variable

    tracing.build_graph_state = build_and_mark


_mark_graph_state()
