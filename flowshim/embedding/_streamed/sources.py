"""Values that give any of their rows on demand. No later write changes one."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

import flowshim as fs
from flowshim._core.arrays import array_beside
from flowshim._core.dtypes import DType
from flowshim._core.primitives import unchanged, with_gradient
from flowshim._core.state import context
from flowshim._core.tensor import Tensor
from flowshim.embedding._streamed.windows import Window

Deliver = Callable[[Tensor], None]


class Evaluation:
    """Of one chunk. A backward pass computes it again `apart` from the graph, and delivers the gradients itself."""

    def __init__(self, apart: bool = False) -> None:
        self.apart = apart
        self.leaves: list[tuple[Tensor, Deliver]] = []
        self.totals: dict[int, Tensor] = {}  # the gradients of the plain operands, by their id
        self._known: dict[tuple[int, int, bool], tuple[np.ndarray, Tensor]] = {}

    def rows(self, source: "Source", ids: np.ndarray) -> Tensor:
        key = id(source), id(ids), fs.is_grad_enabled()
        if key not in self._known:
            self._known[key] = ids, source._rows(ids, self)
        return self._known[key][1]

    def watched(self, value: Tensor, deliver: Deliver) -> Tensor:
        self.leaves.append((value.detach().requires_grad_(), deliver))
        return self.leaves[-1][0]


class Source:
    def __init__(self, count: int, row_shape: Sequence[int], like: "Like", inputs: Sequence["Source"] = ()) -> None:
        self.count, self.row_shape, self.inputs = count, tuple(row_shape), tuple(inputs)
        self.dtype: DType = like.dtype
        self.device: fs.device = like.device
        self.width = max(1, math.prod(row_shape))
        self.cost: int = max([self.width * self.dtype.itemsize, *(x.cost for x in inputs)])  # bytes, to make one row
        self.requires_grad: bool = any(source.requires_grad for source in inputs)
        self.ends: list[Tensor] = []  # the plain tensors by which it joins autograd's graph
        self.keeps_row_numbers = True  # a row is made from its inputs' rows of the same number

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        raise NotImplementedError

    def rows(self, ids: np.ndarray) -> Tensor:
        return Evaluation().rows(self, ids)


class Like(Protocol):
    @property
    def dtype(self) -> DType: ...
    @property
    def device(self) -> fs.device: ...


def within(sources: Sequence[Source], goes_into: Callable[[Source], bool] = lambda _: True) -> list[Source]:
    found: dict[int, Source] = {}
    waiting = list(sources)
    while waiting:
        if id(source := waiting.pop()) not in found and goes_into(source):
            found[id(source)] = source
            waiting += source.inputs
    return list(found.values())


class Detached(Source):
    def __init__(self, source: Source) -> None:
        super().__init__(source.count, source.row_shape, source, [source])
        self.requires_grad = False

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        with fs.no_grad():
            return evaluation.rows(self.inputs[0], ids)


class Overwritten(Source):
    """A result that was written to outside autograd. Its gradient goes where the old one's would have gone."""

    def __init__(self, new: Source, old: Source) -> None:
        super().__init__(new.count, new.row_shape, new, [new, old])

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        rows = evaluation.rows(self.inputs[0], ids)
        if not fs.is_grad_enabled():
            return rows
        return with_gradient("overwritten", rows.clone(), [evaluation.rows(self.inputs[1], ids)], unchanged)


class Windowed(Source):
    """A view's elements, with one of its axes first."""

    def __init__(self, source: Source, window: Window, axis: int) -> None:
        super().__init__(window.shape[axis], window.shape[:axis] + window.shape[axis + 1 :], source, [source])
        self._window, self._axis = window, axis
        self.keeps_row_numbers = window.keeps_row_numbers(axis, source.width)
        if not window.follows_rows(axis, source.width):
            touched = min(window.strides[axis], source.width) + window.reach_across(axis)
            self.cost = max(self.width * self.dtype.itemsize, source.cost * touched // source.width)

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        if not len(ids) or 0 in self.row_shape:
            return evaluation.rows(self.inputs[0], ids[:0]).reshape(len(ids), *self.row_shape)
        cut = self._window.cut(ids, self._axis, self.inputs[0].width)
        return first(cut.take(evaluation.rows(self.inputs[0], cut.rows)), self._axis)


def first(tensor: Tensor, axis: int) -> Tensor:
    return tensor.movedim(axis, 0) if axis else tensor


def placed(rows: Tensor, axis: int) -> Tensor:
    return rows.movedim(0, axis) if axis else rows


def _private_copy(tensor: Tensor) -> Tensor:
    """What was expanded stays so."""
    if tensor.is_sparse or 0 not in tensor.stride():
        return tensor.clone()
    return tensor[tuple(slice(None if step else 1) for step in tensor.stride())].clone().expand(tensor.shape)


class InMemory(Source):
    """A plain operand. Without an axis, every chunk takes all of it."""

    def __init__(self, tensor: Tensor, axis: int | None, lasts: bool = True) -> None:
        value = _private_copy(tensor) if lasts else tensor
        self._value, self._is_cut = first(value, axis or 0), axis is not None
        count, *row_shape = self._value.shape if self._is_cut else (0,)
        super().__init__(count, row_shape, tensor)
        self.requires_grad = self._value.requires_grad and fs.is_grad_enabled()
        self.ends = [self._value] * self.requires_grad

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        value, totals = self._value, evaluation.totals
        if self._is_cut:
            where = array_beside(ids, value, fs.int64)
            is_run = len(ids) and (np.diff(ids) == 1).all()
            value = value.narrow(0, int(ids[0]), len(ids)) if is_run else value.index_select(0, where)
        if not (evaluation.apart and self.requires_grad and fs.is_grad_enabled()):
            return value

        def deliver(gradient: Tensor) -> None:
            if id(self._value) not in totals:
                totals[id(self._value)] = gradient.new_zeros(self._value.shape)
            total = totals[id(self._value)]
            total.index_add_(0, where, gradient) if self._is_cut else total.add_(gradient)

        return evaluation.watched(value, deliver)


Operand = tuple[Source, int | None]  # and where the function wants the rows' axis


def chunks_of(operands: Sequence[Operand], ids: np.ndarray, evaluation: Evaluation) -> list[Tensor]:
    return [placed(evaluation.rows(source, ids), axis or 0) for source, axis in operands]


class Computed(Source):
    """A function of its operands' chunks. `sample` is what it gave for a few rows, which lie along `axis`."""

    def __init__(self, function: Callable[..., Tensor], operands: Sequence[Operand], sample: Tensor, axis: int) -> None:
        count = next(source.count for source, along in operands if along is not None)
        super().__init__(count, first(sample, axis).shape[1:], sample, [source for source, _ in operands])
        self._function, self._operands, self._axis = function, operands, axis
        self._autocast = context.autocast
        self.requires_grad &= sample.dtype.is_floating_point

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        chunks = chunks_of(self._operands, ids, evaluation)
        with context.changed(autocast=self._autocast):
            return first(self._function(*chunks), self._axis)


class Joined(Source):
    """The rows of one source after those of another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        super().__init__(sum(source.count for source in sources), sources[0].row_shape, sources[0], sources)
        self.keeps_row_numbers = False

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        starts = np.cumsum([0, *(source.count for source in self.inputs)])
        owners = np.searchsorted(starts, ids, "right") - 1
        parts = [evaluation.rows(source, ids[owners == i] - starts[i]) for i, source in enumerate(self.inputs)]
        return fs.cat(parts).index_select(
            0, array_beside(np.argsort(np.argsort(owners, kind="stable")), parts[0], fs.int64)
        )
