"""The one way in which an in-place op changes a tensor.

Outside autograd the bytes are overwritten. Inside it, OneFlow's graph may have saved them, and knows nothing of
views. So the new value of the whole base is computed out of place, the base's Python object is made to stand for
that value, and its views are taken again. The graph keeps the old bytes. Only where someone else can see the
memory (NumPy, a detached alias) are they overwritten as well.
"""

from collections.abc import Callable
from typing import Any

from .._backend import C, engine, flow
from .._backend.objects import StockTensor, exchange
from . import history
from .errors import refuse
from .memory import follow, living, memory_of, views_are_copies
from .primitives import bare, copy, counting, is_dense, needs_grad, store, with_gradient
from .state import state
from .tensor import Parameter, Tensor


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def check_writable(target: Tensor) -> None:
    base = base_of(target)
    if base.requires_grad and base.is_leaf and engine.is_grad_enabled():
        what = "a leaf Variable" if base is target else "a view of a leaf Variable"
        raise RuntimeError(f"{what} that requires grad is being used in an in-place operation.")
    if target._memory is not None and target._memory.read_only:
        refuse(
            "writing through this view()",
            "the tensor's strides differ from PyTorch's, so it is a copy. Call contiguous() before view()",
        )


def has_repeated_elements(tensor: Tensor) -> bool:
    return not is_dense(tensor) and any(step == 0 and size > 1 for step, size in zip(tensor.stride(), tensor.shape))


def is_shared(tensor: Tensor) -> bool:
    """Whether a write must reach this very memory."""
    base = base_of(tensor)
    if base._borrowed or isinstance(base, Parameter) or not is_dense(base):
        return True
    memory = base._memory
    return memory is not None and (memory.exported or any(t._memory is memory for t in living(memory.aliases)))


def note_write(target: Tensor, overwritten: bool = True) -> None:
    """Every write to a tensor's memory is followed by this."""
    if not base_of(target)._unversioned:
        memory = memory_of(target)
        memory.version += 1
        memory.written = state.clock = state.clock + 1
        if overwritten:
            memory.overwritten = state.clock


def positions_in_base(target: Tensor) -> Tensor:
    base = base_of(target)
    return follow(target._route, C.reshape(counting(base.numel(), base), base.shape))


def become(tensor: Tensor, value: Tensor) -> None:
    """`tensor` takes over a fresh value, with its place in the graph."""
    exchange(tensor, value)
    tensor._history = value._history
    tensor._hooks = None
    if tensor.retains_grad and tensor.requires_grad:
        StockTensor.retain_grad(tensor)


def _retake_views(base: Tensor) -> None:
    for view in living(base._views):
        if view._base is base:
            become(view, follow(view._route, base))
            view._history, view._memory = base._history, base._memory


def _scattered(target: Tensor, value: Tensor) -> Tensor:
    base = target._base
    positions = positions_in_base(target).reshape(-1)
    return base.reshape(-1)._put_rows(positions, value.reshape(-1)).reshape(base.shape).clone()


def write(
    target: Tensor, value: Tensor, fresh: bool = False, whole: Callable[[Tensor, Tensor], Tensor] | None = None
) -> None:
    """Gives the target a value of its own shape, dtype and device.

    `fresh` says that nobody else holds the value. `whole` is a quicker way to the new value of the target's base.
    """
    check_writable(target)
    if not target.numel():
        return
    if has_repeated_elements(target):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a single memory "
            "location. Please clone() the tensor before performing the operation."
        )
    base = base_of(target)
    tracked = needs_grad(base, value)
    if not tracked and not views_are_copies(target):
        overlaps = not fresh and value._memory is not None and value._memory is target._memory
        store(target, copy(bare(value)) if overlaps else value)
        note_write(target)
        return
    producer = value._history if fresh else None
    if base is not target:
        new = (whole or _scattered)(target, value)
    else:
        new = value if fresh else value.clone()
    if engine.is_tracing():
        _write_traced(base, new, tracked)
    elif not tracked:
        store(base, new)
        note_write(base)
    elif is_shared(base):
        store(*((base, new) if views_are_copies(base) else (target, copy(bare(value)))))
        note_write(base)
        in_place = with_gradient("copy_", bare(base), [new], lambda gradient: gradient)
        in_place._history = new._history
        become(base, in_place)
    else:
        note_write(base, overwritten=False)
        version = memory_of(base).version
        base._memory = memory_of(new)
        base._memory.version = version
        become(base, new)
    _retake_views(base)
    if producer is not None:
        producer[history.CLOCK] = state.clock  # an in-place op may read the old value of its own target


def _write_traced(base: Tensor, new: Tensor, tracked: bool) -> None:
    """In nn.Graph, a parameter or buffer is assigned at each run; any other tensor is just a name for a value."""
    if base._lives_in_graph or (base.is_lazy and not base._is_graph_state):
        become(base, new)
    elif tracked:
        refuse("a differentiable write to a buffer inside nn.Graph", "detach the value first")
    else:
        C.assign_local_tensor(base, bare(new))


def _mark_graph_state() -> None:
    tracing = flow.framework.graph_build_util
    build = tracing.build_graph_state

    def build_and_mark(*args: Any) -> Tensor:
        variable = build(*args)
        variable._is_graph_state = True
        return variable

    tracing.build_graph_state = build_and_mark


_mark_graph_state()
