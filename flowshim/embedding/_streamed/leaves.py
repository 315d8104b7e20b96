"""A streamed leaf's part in autograd. The graph knows a plain tensor of one element in its place: the anchor."""

import threading
import weakref
from collections.abc import Callable
from typing import Protocol

import numpy as np

import flowshim as fs
from flowshim._core.arrays import array_beside, from_array, to_array
from flowshim._core.autograd.passes import Pass
from flowshim._core.errors import refuse
from flowshim._core.primitives import bare, with_gradient
from flowshim._core.state import context
from flowshim._core.tensor import Tensor
from flowshim.distributed._group import ProcessGroup
from flowshim.embedding._streamed.gradients import Entries, Gradient
from flowshim.embedding._streamed.sources import Evaluation, Source
from flowshim.embedding._streamed.storages import Cell, Storage
from flowshim.nn._rows import InChunks

Hook = Callable[[Tensor], Tensor | None]


class Shaper(Protocol):
    def __call__(self, gradient: Gradient) -> Tensor:
        """The tensor that shows a gradient as the leaf shows its storage."""


def own_gradient(tensor: Tensor | None) -> Gradient | None:
    """Its storage, if it is a Gradient and the tensor shows all of it."""
    storage = tensor._whole_storage() if tensor is not None and isinstance(tensor, InChunks) else None
    return storage if isinstance(storage, Gradient) else None


def entries_of(grad: Tensor, like: Storage) -> Entries | None:
    if (gradient := own_gradient(grad)) is None and grad.is_sparse and grad.sparse_dim() == 1:
        (gradient := Gradient(like)).add(np.array(to_array(grad._indices()[0])), grad._values())
    return None if gradient is None else gradient.entries()


class Leaf:
    def __init__(self, cell: Cell, shown: Shaper) -> None:
        self.cell, self.shown = cell, shown
        with fs.inference_mode(False):
            self.anchor = fs.zeros(1, dtype=fs.float32, device="cpu", requires_grad=True)
        own = weakref.ref(self)
        self.anchor.register_hook(lambda _: None if (leaf := own()) is None else leaf._finish(context.passes[-1]))
        self.hooks: dict[int, Hook] = {}
        self.accumulation_hooks: dict[int, Callable[[], object]] = {}
        self.captured = threading.local()  # `grad`, for autograd.grad()
        self.was_read = self.is_frozen = False
        self._grad: Tensor | None = None
        self._unshared: Tensor | None = None  # this rank's part, which has yet to be averaged with the others'
        self._arriving: weakref.WeakKeyDictionary[Pass, Gradient] = weakref.WeakKeyDictionary()
        self._lock = threading.RLock()

    def attached(self, rows: Tensor, ids: np.ndarray, sparse: bool = False, padding: int | None = None) -> Tensor:
        """Joins fresh rows of the storage to the graph."""

        def backward(gradient: Tensor) -> None:
            if padding is None:
                return self.receive(ids, gradient, sparse)
            kept = np.flatnonzero(ids != padding)
            self.receive(ids[kept], gradient.index_select(0, array_beside(kept, gradient, fs.int64)), sparse)

        self.was_read = True
        return with_gradient("embedding", rows, [self.anchor], backward)

    def receive(self, ids: np.ndarray, values: Tensor, sparse: bool = False, is_of_a_pass: bool = False) -> None:
        current, storage = context.passes[-1], self.cell.storage
        if current.create_graph and values.requires_grad and (storage.is_strict or not current.accumulates):
            refuse("create_graph=True for the gradient of a large table", "it is kept outside the graph")
        with self._lock:
            if current not in self._arriving:
                self._arriving[current] = Gradient(storage)
            arriving = self._arriving[current]
        arriving.is_sparse &= sparse
        arriving.add(ids, bare(values), is_of_a_pass)

    def _tensor_of(self, gradient: Gradient) -> Tensor:
        return gradient.as_sparse() if gradient.is_sparse else self.shown(gradient)

    def _finish(self, current: Pass) -> None:
        with self._lock, fs.no_grad():
            if (arrived := self._arriving.pop(current, None)) is None or (self.is_frozen and current.accumulates):
                return
            grad = self._tensor_of(arrived)
            for hook in list(self.hooks.values()):
                if (changed := hook(grad)) is not None and changed is not grad:
                    grad = changed.detach().clone()
            if not current.accumulates:
                self.captured.grad = grad
                return
            storage = self.cell.storage
            if storage.group is None:
                self._grad = self._sum(self._grad, grad)
            else:
                self._unshared = self._sum(self._unshared, grad)
            (self.cell.home or storage).note_backward()
            for after in list(self.accumulation_hooks.values()):
                after()

    @staticmethod
    def _sum(held: Tensor | None, grad: Tensor) -> Tensor:
        if held is None:
            return grad
        if (total := own_gradient(held)) and (more := own_gradient(grad)):
            total.before_write()
            total.absorb(more)
            return held
        return grad.add_(held) if held.is_sparse and not grad.is_sparse else held.add_(grad)

    @property
    def grad(self) -> Tensor | None:
        storage = self.cell.storage
        with self._lock:
            if storage.group is not None and (self.was_read or self._unshared is not None):
                own, self._unshared, self.was_read = self._unshared, None, False
                with fs.no_grad():
                    if (mean := self.averaged(own, storage.group)) is not None:
                        self._grad = self._sum(self._grad, mean)
            if gradient := own_gradient(self._grad):
                gradient.grow(storage.count)
            return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self._grad, self._unshared = grad, None

    def move(self, device: fs.device) -> None:
        def moved(grad: Tensor | None) -> Tensor | None:
            if gradient := own_gradient(grad):
                gradient.move(device)
            return grad if grad is None or gradient else grad.to(device)

        self._grad, self._unshared = moved(self._grad), moved(self._unshared)

    def averaged(self, grad: Tensor | None, group: ProcessGroup) -> Tensor | None:
        """Over the ranks, as DistributedDataParallel does it. Each rank gets all of it."""
        storage, label = self.cell.storage, "averaging a large table's gradient"
        entries = None if grad is None else entries_of(grad, storage)
        own = grad is not None and (grad.is_sparse, entries and (entries[0], np.array(to_array(entries[1]))))
        if not (given := [each for each in group._gather(label, own) if each]):
            return None
        mean, place = Gradient(storage), {"device": storage.device}
        mean.is_sparse = all(is_sparse for is_sparse, _ in given)
        if all(rows for _, rows in given):
            for _, (ids, values) in given:
                mean.add(ids, from_array(values / group.size(), storage.dtype, place))
            return self._tensor_of(mean)
        if grad is None or entries:
            (whole := Gradient(storage)).add(*(entries or mean.nothing()))
            grad = self.shown(whole)
        for ids in mean.spans():
            part = grad[int(ids[0]) : int(ids[-1]) + 1]
            total = sum(group._gather(label, np.array(to_array(part))))
            mean.add(ids, from_array(total / group.size(), storage.dtype, place), is_of_a_pass=True)
        return self.shown(mean)


class Tracked(Source):
    """A leaf's rows, whose gradients go to it."""

    def __init__(self, source: Source, leaf: Leaf) -> None:
        super().__init__(source.count, source.row_shape, source, [source])
        self.requires_grad, self.ends, self._leaf = True, [leaf.anchor], leaf
        leaf.was_read = True

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        rows, leaf = evaluation.rows(self.inputs[0], ids), self._leaf
        if not fs.is_grad_enabled():
            return rows
        if evaluation.apart:
            return evaluation.watched(rows, lambda gradient: leaf.receive(ids, gradient, is_of_a_pass=True))
        return leaf.attached(rows.clone(), ids)
