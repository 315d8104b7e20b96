"""The streamed tensor as an object. Its ops are answered by answer.py."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

import flowshim as fs
from flowshim._backend import flow
from flowshim._core import printing
from flowshim._core.arrays import to_array
from flowshim._core.autograd.notes import RemovableHandle, add_hook
from flowshim._core.emulation import Function, make
from flowshim._core.errors import refuse, require
from flowshim._core.portable import Reduced
from flowshim._core.tensor import Parameter, Tensor, state_of
from flowshim._kinds.base import Kind
from flowshim._ops.pickling import Placing, attributes_of, reduce_parameter, reduce_tensor
from flowshim.distributed._group import ProcessGroup
from flowshim.embedding._streamed.gradients import Gradient
from flowshim.embedding._streamed.leaves import Hook, Leaf, Tracked, own_gradient
from flowshim.embedding._streamed.passes import realized
from flowshim.embedding._streamed.sources import Detached, Overwritten, Source, Windowed
from flowshim.embedding._streamed.storages import Cell, Deferred, Spill, Storage, chunks
from flowshim.embedding._streamed.windows import Window
from flowshim.nn._rows import AfterSaving, InChunks

if TYPE_CHECKING:
    from flowshim.optim._rule import Group, RuleOptimizer


@dataclass
class Handle:
    cell: Cell
    window: Window | None = None  # None is all of the storage, which may grow
    leaf: Leaf | None = None  # its own, or that of the leaf of which it is a view
    follows: bool = False  # it is no leaf: gradients pass through it
    requires_grad: bool = False  # of a leaf, or a view of one
    base: Tensor | None = None


class StreamedBackward:
    """The `grad_fn` of a streamed result. The graph gets a node only when a plain tensor is made from it."""

    next_functions = ()

    def name(self) -> str:
        return type(self).__name__


class Streamed(Kind, InChunks):
    __slots__ = ()
    _noun = "large table's"
    retains_grad = False
    output_nr = 0
    # Set by the files that build on this one.
    _answer_first: Callable[[Function, Sequence[object], Mapping[str, object]], object]
    _assign: Callable[["Streamed", Tensor], None]

    @property
    def _own(self) -> Handle:
        return cast(Handle, state_of(self).payload)

    @property
    def _storage(self) -> Storage:
        return self._own.cell.storage

    @property
    def _window(self) -> Window:
        return self._own.window or Window.over(self._storage.count, self._storage.row_shape)

    @property
    def shape(self) -> fs.Size:
        window, storage = self._own.window, self._storage
        return flow.Size((storage.count, *storage.row_shape) if window is None else window.shape)

    dtype = property(lambda self: self._storage.dtype)
    device = property(lambda self: self._storage.device)
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_leaf = property(lambda self: not (self._own.follows and self.requires_grad))
    grad_fn = property(lambda self: None if self.is_leaf else StreamedBackward())
    _strides = property(lambda self: self._window.strides)  # type: ignore[assignment]
    _version = property(lambda self: self._own.cell.version)
    _base = property(lambda self: self._own.base)
    _holds_optimizer_state = property(lambda self: not self._storage.is_strict)  # type: ignore[assignment]
    _gains_rows = property(lambda self: self._own.window is None and self._storage.gains_rows)
    _is_in_a_table = property(lambda self: self._storage.is_table)

    def _is_view(self) -> bool:
        return self._own.base is not None

    def storage_offset(self) -> int:
        return self._window.offset

    def is_pinned(self) -> bool:
        return False

    is_shared = is_pinned

    def _whole_storage(self) -> Storage | None:
        """Its storage, if it shows all of it and in the same shape."""
        storage, window = self._storage, self._own.window
        if window is None:
            return storage
        has_shape = window.shape == (storage.count, *storage.row_shape)
        return storage if has_shape and window.is_all_of(storage.count, storage.row_shape) else None

    def _source(self, axis: int) -> Source:
        """Its value now, with that axis first."""
        own, source = self._own, self._storage.source()
        is_tracked = self.requires_grad and fs.is_grad_enabled()
        if source.requires_grad and not (is_tracked and own.leaf is None):
            source = Detached(source)
        if is_tracked and own.leaf is not None:
            source = Tracked(source, own.leaf)
        elif is_tracked and own.cell.overwritten is not None:
            source = Overwritten(source, own.cell.overwritten.source())
        return source if not axis and self._whole_storage() else Windowed(source, self._window.with_a_dimension(), axis)

    def _sample(self) -> Tensor:
        """A plain tensor of its dtype, device and rank."""
        return fs.zeros([1] * len(self.shape), dtype=self.dtype, device=self.device)

    def _stored(self) -> Tensor:
        axis = self._window.axis
        values = realized(self._source(axis), axis)
        return values if self.shape else values.reshape(()).clone()

    def _wrapper(self) -> Callable[[Tensor], Tensor]:
        return lambda plain: plain

    def _values_on_host(self) -> np.ndarray:
        with fs.no_grad():
            return to_array(self._stored())

    def _detached(self) -> Tensor:
        return make(self._kind, Handle(self._own.cell, self._own.window))

    def _copy_of_data(self, memo: dict[int, object]) -> Tensor:
        storage, source = self._storage, self._storage.source()
        if id(self._own.cell) not in memo or isinstance(self, Parameter):  # other aliases stay aliases
            memo[id(self._own.cell)] = Cell(Deferred(Detached(source), storage.folder))
        return make(Streamed, Handle(cast(Cell, memo[id(self._own.cell)]), self._window))

    def _view(self, window: Window) -> Tensor:
        own = self._own
        follows = fs.is_grad_enabled() and (self.requires_grad or own.follows)
        base = self if own.base is None else own.base
        return make(Streamed, Handle(own.cell, window, own.leaf if follows else None, follows, follows, base))

    def _set_data(self, data: Tensor) -> None:
        Streamed._assign(self, data)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    # Autograd

    def _get_requires_grad(self) -> bool:
        if (own := self._own).follows and own.leaf is None:
            return own.cell.is_in_the_graph
        return own.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if bool(requires_grad) != self.requires_grad:
            require(self.is_leaf, "you can only change requires_grad flags of leaf variables.")
            require(self.is_floating_point(), "only Tensors of floating point dtype can require gradients")
            self._own.follows = False
            self._as_leaf().is_frozen = not requires_grad
            self._own.requires_grad = bool(requires_grad)
        return self

    requires_grad = property(_get_requires_grad, lambda self, on: self.requires_grad_(on))

    def _as_leaf(self) -> Leaf:
        if not self.is_leaf:
            refuse("a hook or a gradient on a view of a large table, or on a result of its size", "use the table's own")
        if (own := self._own).leaf is None:
            kind, window = Streamed if self._storage.is_strict else RowGradient, own.window
            own.leaf = Leaf(own.cell, lambda gradient: make(kind, Handle(Cell(gradient), window)))
        return own.leaf

    def _get_grad(self) -> Tensor | None:
        own = self._own
        return None if own.leaf is None or own.follows else own.leaf.grad

    def _set_grad(self, grad: Tensor | None) -> None:
        if grad is not None and (grad.shape, grad.dtype, grad.is_cuda) != (self.shape, self.dtype, self.is_cuda):
            raise RuntimeError(
                f"attempting to assign a gradient of size {list(grad.shape)} and dtype {grad.dtype} to a tensor of "
                f"size {list(self.shape)} and dtype {self.dtype}. They must match, and so must the device."
            )
        if grad is not None or (self._own.leaf is not None and self.is_leaf):
            self._as_leaf().grad = grad

    grad = _grad = property(_get_grad, _set_grad, lambda self: self._set_grad(None))

    def register_hook(self, hook: Hook) -> RemovableHandle:
        require(self.requires_grad, "cannot register a hook on a tensor that doesn't require gradient")
        return add_hook(self._as_leaf().hooks, hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        require(self.requires_grad, "cannot register a hook on a tensor that doesn't require gradient")
        own = weakref.ref(self)
        return add_hook(self._as_leaf().accumulation_hooks, lambda: None if (tensor := own()) is None else hook(tensor))

    def retain_grad(self) -> None:
        self._as_leaf()

    def detach_(self) -> Tensor:
        return self.requires_grad_(False) if self.is_leaf else self._rebind(self._detached())

    def _in_autograd(self) -> Tensor:
        return self._as_leaf().anchor

    def _as_gradient(self, gradient: Tensor) -> Tensor:
        leaf = self._as_leaf()
        found = vars(leaf.captured).pop("grad", None)
        return leaf.shown(Gradient(self._storage)) if found is None else found

    # For optimizers, modules and checkpoints

    def _step(self, optimizer: "RuleOptimizer", group: "Group") -> bool:
        self._own.cell.pinned = None
        storage = self._whole_storage()
        return storage is not None and storage.step(self, optimizer, group)

    def _move(self, device: fs.device) -> None:
        if (storage := self._storage).is_table:
            storage.move(device)
            if self._own.leaf is not None:
                self._own.leaf.move(device)

    def _is_replicated(self) -> bool:
        return self._storage.group is None and self._storage.is_strict

    def _take_from_first(self, group: ProcessGroup) -> None:
        data = cast(Streamed, self._detached())
        for ids in chunks(len(self), [data._source(0)]):
            part = data[int(ids[0]) : int(ids[-1]) + 1]
            fs.distributed.broadcast(values := part._stored(), group=group, group_src=0)
            if group.rank():
                part.copy_(values)

    def _average_gradient(self, group: ProcessGroup) -> None:
        leaf = self._as_leaf()
        with fs.no_grad():
            leaf.grad = leaf.averaged(leaf.grad, group)

    def _reduced(self, place: Placing | None, afterwards: AfterSaving) -> Reduced:
        """Without a place in a checkpoint, it is an ordinary pickle, and so a copy."""
        if isinstance(self, Parameter):
            return reduce_parameter(self._detached(), self.requires_grad, attributes_of(self))
        cell = self._own.cell
        if place is not None and self._whole_storage() and not self.requires_grad and not vars(self):
            cell.write_home()
            if (reduced := (cell.home or cell.storage).reduced(afterwards)) is not None:
                return reduced
        plain = self._in_a_file().requires_grad_(self.requires_grad)
        plain.__class__ = self.__class__
        vars(plain).update(vars(self))
        return reduce_tensor(plain) if place is None else reduce_tensor(plain, place)

    def __reduce_ex__(self, protocol: int) -> Reduced:  # type: ignore[override]
        return self._reduced(None, [])

    # As memory

    def _in_a_file(self) -> Tensor:
        """A plain copy, which takes no anonymous memory where NumPy has its dtype."""
        with fs.no_grad():
            if self.is_cuda or self.dtype is fs.bfloat16 or not self.shape:
                return self._stored()
            axis = self._window.axis
            return fs.from_numpy(Spill.of(self._source(axis), self._storage.folder).array()).movedim(0, axis)

    def _shared_array(self) -> np.ndarray | None:
        """One that sees the tensor's writes, and whose writes the tensor sees."""
        storage, window = self._storage, self._window
        is_in_use = isinstance(storage, Spill) or 2 * self.numel() >= storage.count * storage.width
        if self.is_cuda or self.dtype is fs.bfloat16 or not is_in_use or not self._is_replicated() or not self.numel():
            return None
        whole = self._own.cell.array()
        steps = [step * whole.itemsize for step in window.strides]
        return np.lib.stride_tricks.as_strided(whole.reshape(-1)[window.offset :], window.shape, steps)

    def _as_array(self) -> np.ndarray:
        if (array := self._shared_array()) is None:
            is_small = self.nbytes <= 1 << 20
            array = self._values_on_host() if is_small else to_array(self._in_a_file())
            array.flags.writeable = False  # a write would not reach the table
        return array

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        array = self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)
        return cast(np.ndarray, array.copy() if copy else array)

    def _pinned(self, what: str) -> Tensor:
        """A plain tensor over its memory, which stays where it is until the optimizer's next step."""
        if (array := self._shared_array()) is None:
            self._refuse_memory(what)
        self._own.cell.pinned = array
        return fs.from_numpy(array)

    def _refuse_memory(self, what: str, *_: object, **__: object) -> NoReturn:
        refuse(f"{what} on a large table", "its rows are not in one block of this process's memory. Use a clone()")

    def _meta_repr(self) -> NoReturn:
        """It is the first thing that nn.Graph asks of a parameter."""
        refuse("a large table in nn.Graph", "run the model eagerly")

    def data_ptr(self) -> int:
        return int(self._pinned("data_ptr()").data_ptr())

    def untyped_storage(self) -> object:
        return self._pinned("untyped_storage()").untyped_storage()

    def storage(self) -> object:
        return self._pinned("storage()").storage()

    _typed_storage = storage
    share_memory_ = functools.partialmethod(_refuse_memory, "share_memory_()")
    set_ = functools.partialmethod(_refuse_memory, "set_()")
    resize_ = functools.partialmethod(_refuse_memory, "resize_()")
    __dlpack__ = functools.partialmethod(_refuse_memory, "DLPack")

    def _text(self, tensor_contents: str | None) -> str:
        if not self._storage.is_readable:
            return f"<a closed table of shape {tuple(self.shape)}>"
        with fs.no_grad():
            axis, count = self._window.axis, printing._options.edgeitems
            if not self.shape or self.numel() <= printing._options.threshold or self.shape[axis] <= 2 * count:
                values = to_array(self)
            else:  # the rows in between are not shown
                edges = realized(self._source(axis), axis, np.r_[:count, self.shape[axis] - count : self.shape[axis]])
                filler = int(printing._options.threshold) * 2 * count // edges.numel() + 1
                values = np.take(to_array(edges), np.r_[:count, [0] * filler, count : 2 * count], axis)
        contents = functools.partial(printing.show_values, values)
        return printing.with_notes(self, lambda indent: tensor_contents or contents(indent), printing.notes_on(self))


class RowGradient(Streamed):
    """A LargeEmbedding's: `values[i]` is the gradient of row `ids[i]`, and all other rows have zeros."""

    __slots__ = ()

    def _entries(self) -> tuple[np.ndarray, Tensor]:
        gradient = own_gradient(self)
        return (gradient and gradient.entries()) or (np.arange(len(self)), self)

    ids = property(lambda self: self._entries()[0])
    values = property(lambda self: self._entries()[1], lambda self, values: self._entries()[1].copy_(values))


def streamed(storage: Storage, axis: int | None = None, follows: bool = False) -> Streamed:
    """All of a storage. Without an axis for its rows, the tensor grows with it."""
    window = None if axis is None else Window.over(storage.count, storage.row_shape, axis)
    return make(Streamed, Handle(Cell(storage), window, follows=follows))
