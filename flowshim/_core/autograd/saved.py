"""Tensors that are kept for the backward pass, and what a write does to them.

If PyTorch saves the tensor too, a write is an error in the backward pass, as there. But our ops may save more than
PyTorch's, and programs rely on writing to the rest. For those, the graph takes a copy just before the first write.
"""

import enum
import weakref
from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

from ... import _native
from ..._backend import C, engine, graph
from ..dtypes import bool_, is_float
from ..errors import require
from ..layouts import has_no_gaps
from ..memory import base_of, is_same_window, memory_of, with_weak
from ..raw import bare, duplicate, is_dense, restrided, strides_of, views_are_copies, window
from ..state import context
from ..tensor import Memory, Tensor, state_of
from .guards import Guard
from .notes import Notes, ensure_node, notes_for


class Policy(enum.Enum):
    STRICT = "PyTorch saves it: a write is an error, and one through `.data` is seen"
    PRIVATE = "PyTorch does not: no write is seen"
    UNDECLARED = "the op's record does not say: only a write through `.data` is seen"


class SavedTensorHooks(Protocol):
    def store(self, saved: "Saved", may_change: bool) -> Callable[[], Tensor] | None:
        """Takes the values over, and says how to get them back. `may_change`: PyTorch allows writing to them."""


class Rebinding:
    """Filled in when a tensor gets other memory through `.data`, which PyTorch's graph then sees."""

    __slots__ = ("old", "new", "next")

    def __init__(self) -> None:
        self.next: Rebinding | None = None

    def fill(self, old: Tensor, new: Tensor) -> "Rebinding":
        self.old, self.new, self.next = old, new, Rebinding()
        return self.next

    def moved(self, values: Tensor) -> Tensor:
        """The part of the new memory that corresponds to a part of the old."""
        old, new = self.old, self.new
        require(
            new.shape == old.shape and new.dtype is old.dtype and new.is_cuda == old.is_cuda,
            "a tensor that was saved for the backward pass now has another size, dtype or device",
        )
        if views_are_copies(old) or not has_no_gaps(old):
            return new if values.shape == new.shape else values
        new = restrided(new, strides_of(old))
        offset = values.storage_offset() - old.storage_offset() + new.storage_offset()
        return window(new, values.shape, strides_of(values), offset)


def raise_modified(op: str) -> NoReturn:
    raise RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace operation: "
        f"a tensor that {op} saved was written to after the forward pass. Clone it before writing."
    )


def raise_freed() -> NoReturn:
    raise RuntimeError(
        "Trying to backward through the graph a second time. Its saved values were freed by the first "
        "pass: specify retain_graph=True there if you need to backward through the graph a second time."
    )


class Saved:
    __slots__ = (
        "op", "policy", "_values", "_counter", "_version", "_rebinding", "_unpack", "_edge", "_holder", "_recast",
        "_was_written", "_later_edge", "_is_input", "guards", "_thawed", "__weakref__",
    )  # fmt: skip

    def __init__(self, op: str, tensor: Tensor, holds_node: bool = False) -> None:
        """A node keeps those of its inputs alive, and must not keep its own. Any other needs `holds_node`."""
        self.op, self.policy = op, Policy.PRIVATE
        self._edge = self._holder = None
        if tensor.requires_grad:
            placed = tensor if base_of(tensor) is tensor else tensor._in_graph()
            if graph.node_of(placed):
                self._edge = graph.edge_of(placed)
                self._holder = graph.stand_in(self._edge) if holds_node or placed is not tensor else None
        self._watch(tensor)
        self._rebinding: Rebinding | None = None
        self._unpack: Callable[[], Tensor] | None = None
        self._recast: Callable[[Tensor], Tensor] | None = None
        self._was_written = False
        self._thawed: weakref.ref[Tensor] | None = None  # the input, which may come to require a gradient
        self.guards: Sequence[Guard] = ()
        self._later_edge: tuple[graph.Edge, weakref.ref[Notes]] | None = None
        self._is_input = bool(state_of(tensor).is_saved_input)

    def _watch(self, tensor: Tensor) -> None:
        own = state_of(tensor)
        self._values: Tensor | None = bare(tensor)
        self._counter, self._version = own.counter, own.counter.version
        own.memory.readers = with_weak(own.memory.readers, self)

    @property
    def is_with_hooks(self) -> bool:
        return self._unpack is not None

    @property
    def visible(self) -> Tensor | None:
        """What is kept, unless hooks have taken it over."""
        return self._values if self._rebinding is None or self._rebinding.next is None else self._as_kept()

    def make_strict(self, source: Tensor | None) -> None:
        """`source` is the input that it is all or a part of."""
        self.policy = Policy.STRICT
        if source is not None:
            own = state_of(source)
            self._rebinding = own.rebinding = own.rebinding or Rebinding()
            may_thaw = not source.requires_grad and not views_are_copies(source)
            if may_thaw and self._values is not None and is_same_window(self._values, source):
                self._thawed = weakref.ref(source)

    def keep_uncast(self, source: Tensor) -> None:
        """For values that are a cast of the source, or a part of one. The cast is made again when they are read."""
        values = self._values
        assert values is not None
        dtype, place = values.dtype, (values.shape, strides_of(values), values.storage_offset())
        self._recast = lambda whole: window(C.cast(whole if is_dense(whole) else duplicate(whole), dtype), *place)
        self._watch(source)

    def follow_result(self, result: Tensor, shown: Tensor) -> None:
        """If it is an op's result, which was copied to the tensor that the program sees, it stands for that one."""
        if self._values is None or not is_same_window(self._values, result):
            return
        if (edge := graph.edge_of(shown)) != self._edge:  # for as long as that node lives
            self._later_edge = edge, weakref.ref(notes_for(edge))
        self._watch(shown)

    def follow_rebinding(self, tensor: Tensor, new: Tensor) -> None:
        """For an input that a recorded derivative has saved in turn, when the tensor's `.data` is set."""
        values = self._values
        if self._is_input and self._rebinding is None and values is not None and is_same_window(values, tensor):
            self._values = bare(new)

    def before_write(self, counter: Memory | None) -> bool:
        """Whether it need not be told again."""
        self._was_written = True
        if self._values is None or self.policy is Policy.STRICT:
            return True
        if self.policy is Policy.UNDECLARED and counter is not None and counter is not self._counter:
            return False
        self._values = duplicate(self._values)
        if not views_are_copies(self._values) and not self._values.is_cuda:
            _native.wait_for(self._values)  # the write may be a kernel's or NumPy's, which no scheduler holds back
        return True

    def hand_to(self, hooks: SavedTensorHooks | None, may_change: bool) -> None:
        if hooks is not None and not engine.is_tracing():
            self._unpack = hooks.store(self, may_change)
        if self._unpack is not None:
            self._values = self._rebinding = None
        elif self._values is not None and memory_of(self._values).exported:
            self.before_write(None)

    def check(self) -> None:
        if self.policy is Policy.STRICT and self._unpack is None and self._counter.version != self._version:
            raise_modified(self.op)
        for guard in self.guards:
            guard.check()

    def values(self) -> Tensor:
        """Outside autograd."""
        return self._as_kept() if self._recast is None else self._recast(self._as_kept())

    def still_has(self, earlier: Tensor) -> bool:
        """Whether what values() gave at first is what it would give now."""
        if self._recast is None:
            return self.values() is earlier
        return not self._was_written and self._as_kept() is self._values

    def _as_kept(self) -> Tensor:
        if self._unpack is not None:
            return bare(self._unpack())
        self.check()
        values, rebinding = self._values, self._rebinding
        assert values is not None
        while rebinding is not None and rebinding.next is not None:
            values, rebinding = rebinding.moved(values), rebinding.next
        return values

    def in_graph(self) -> Tensor:
        later = self._later_edge
        edge = later[0] if later is not None and later[1]() is not None else self._edge
        tensor, source = bare(self.values()), self._thawed() if self._thawed else None
        if source is not None and source.requires_grad and self._recast is None:
            placed = source._in_graph()
            edge = ensure_node(placed)
        state_of(tensor).is_saved_input = self._is_input or self._rebinding is not None
        return tensor if edge is None else graph.put_at(tensor, edge)

    def read(self) -> Tensor:
        return self.in_graph() if engine.is_grad_enabled() else self.values()


def save(op: str, tensor: Tensor, holds_node: bool = False) -> Saved:
    """For a part of an op. How strict it is, is settled when the outermost op returns."""
    saved = Saved(op, tensor, holds_node)
    if context.saves is None:
        saved.hand_to(context.saved_tensor_hooks, may_change=True)
    else:
        context.saves.append(saved)
    return saved


def save_strictly(op: str, tensor: Tensor, is_output: bool = False, holds_node: bool = False) -> Saved:
    saved = Saved(op, tensor, holds_node)
    saved.make_strict(None if is_output else tensor)
    saved.hand_to(context.saved_tensor_hooks, may_change=False)
    return saved


def settle(
    op: str, saves: list[Saved], declared: Sequence[Tensor] | None, inputs: Sequence[Tensor], fixed: Sequence[Tensor]
) -> None:
    """`declared` is what PyTorch saves of the inputs and results, if the op's record says.

    `fixed` has the results, and the inputs of which PyTorch saves a view: setting their `.data` reaches no graph.
    """
    hooks = context.saved_tensor_hooks
    strict = {id(memory_of(tensor)): tensor for tensor in declared or ()}
    visible = {id(memory_of(tensor)) for tensor in (*inputs, *fixed)} if hooks else ()
    for saved in saves:
        assert saved._values is not None
        cast_of = memory_of(saved._values).cast_of
        uncast = None if cast_of is None else cast_of()
        if uncast is not None and id(memory_of(uncast)) in strict and not hooks and not views_are_copies(uncast):
            saved.keep_uncast(uncast)
        saved.op, memory = op, id(memory_of(saved._values))
        if declared is None:
            saved.policy = Policy.UNDECLARED
        elif memory in strict:
            source = strict[memory]
            saved.make_strict(None if any(source is other for other in fixed) else source)
        saved.hand_to(hooks, may_change=memory in visible and memory not in strict)


def guard(saves: list[Saved], declared: Sequence[Tensor], reread: Sequence[Tensor], is_alike: bool) -> None:
    """After settle(). Unless the op has kept just what PyTorch does, all but `reread` is guarded: see guards.py."""
    theirs = [tensor for tensor in declared if is_float(tensor.dtype)]
    kept = [each._values for each in saves if each._values is not None]
    ours = {id(memory_of(tensor)) for tensor in kept if is_float(tensor.dtype) or tensor.dtype is bool_}
    ours -= {id(memory_of(tensor)) for tensor in declared if tensor.dtype is bool_}
    if is_alike and (not ours or ours == {id(memory_of(tensor)) for tensor in theirs}):
        return
    guards = [Guard(saves[0].op, tensor) for tensor in theirs if not any(tensor is other for other in reread)]
    for each in saves:
        each.guards = guards


def guard_for_kernel(op: str, tensor: Tensor) -> Callable[[], None]:
    return Guard(op, tensor).check


def save_for_kernel(op: str, values: Tensor, source: Tensor | None, is_declared: bool | None) -> Saved:
    """What a kernel saves, unless all that it needs is the check for writes. `values` is in the source's memory."""
    if source is not None:
        own, theirs = state_of(values), state_of(source)
        own.memory, own.counter, own.is_saved_input = theirs.memory, theirs.counter, theirs.is_saved_input
    if context.saves is not None:
        return save(op, values)
    saved, sources = Saved(op, values), [] if source is None else [source]
    settle(op, [saved], None if is_declared is None else sources * is_declared, sources, ())
    return saved
