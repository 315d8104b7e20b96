"""A pass over the rows that ends in plain tensors. Its derivative is another pass, so no chunk is kept."""

from collections.abc import Callable, Sequence

import numpy as np

import flowshim as fs
from flowshim._core.arguments import replaced
from flowshim._core.autograd.saved import raise_freed
from flowshim._core.errors import refuse
from flowshim._core.primitives import with_gradient
from flowshim._core.state import context
from flowshim._core.tensor import Tensor
from flowshim.embedding._streamed import sizes
from flowshim.embedding._streamed.sources import Evaluation, Operand, Source, chunks_of, placed, within
from flowshim.embedding._streamed.storages import chunks, group_of, hold, most_of

Partial = Callable[..., Sequence[Tensor]]  # takes a chunk's ids, and then the operands' chunks


class _Pass:
    """The chunks' results are joined along `axis`, or without one summed."""

    def __init__(self, partial: Partial, operands: Sequence[Operand], axis: int | None, ids: np.ndarray | None) -> None:
        self._partial, self._axis, self._ids, self._autocast = partial, axis, ids, context.autocast
        self._operands: Sequence[Operand] | None = operands
        self.sources = [source for source, _ in operands]
        self.count = next(source.count for source, along in operands if along is not None) if ids is None else len(ids)
        self.ends = [end for source in within(self.sources, lambda x: x.requires_grad) for end in source.ends]
        self._lengths: list[int] = []

    def _results(self, positions: np.ndarray, evaluation: Evaluation) -> Sequence[Tensor]:
        ids = positions if self._ids is None else self._ids[positions]
        given = chunks_of(self._operands or (), ids, evaluation)
        with context.changed(autocast=self._autocast):
            return self._partial(ids, *given)

    def forward(self, keeps_length: bool) -> list[Tensor]:
        axis, parts, totals = self._axis, [], list[Tensor]()
        for ids in chunks(self.count, self.sources):
            results = self._results(ids, Evaluation())
            self._lengths.append(0 if axis is None else results[0].shape[axis])
            if axis is None:
                wide = [x.to(fs.promote_types(x.dtype, fs.float32)) if x.is_floating_point() else x for x in results]
                totals = [total + x for total, x in zip(totals, wide)] or wide
            elif keeps_length:
                totals = totals or [x.new_empty(replaced(x.shape, axis, self.count)) for x in results]
                for total, x in zip(totals, results):
                    total.narrow(axis, int(ids[0]), len(ids)).copy_(x)
            else:
                parts.append([x.clone() for x in results])  # a view would keep its chunk
        if axis is None:
            return [total.to(x.dtype, copy=True) for total, x in zip(totals, results)]
        return totals or [fs.cat(each, axis) for each in zip(*parts)]

    def backward(self, gradient: Tensor) -> list[Tensor | None]:
        """Of the first result."""
        if self._operands is None:
            raise_freed()
        if (current := context.passes[-1]).create_graph:
            refuse("create_graph=True through a pass over a large table", "its derivative is not recorded")
        totals: dict[int, Tensor] = {}
        for ids, length, stop in zip(chunks(self.count, self.sources), self._lengths, np.cumsum(self._lengths)):
            (evaluation := Evaluation(apart=True)).totals = totals
            # Or else the node that is running would gather what each chunk saves.
            with fs.enable_grad(), context.changed(saves=None, saved_tensor_hooks=None):
                result = self._results(ids, evaluation)[0]
            if not result.requires_grad:
                continue
            part = gradient if self._axis is None else gradient.narrow(self._axis, int(stop) - length, length)
            found = fs.autograd.grad(result, [leaf for leaf, _ in evaluation.leaves], part, allow_unused=True)
            for (_, deliver), each in zip(evaluation.leaves, found):
                if each is not None:
                    deliver(each)
        gradients = [totals.get(id(end)) for end in self.ends]
        if not current.retain_graph:
            self._operands, self.sources, self.ends = None, [], []
        return gradients


def folded(
    partial: Partial,
    operands: Sequence[Operand],
    axis: int | None,
    ids: np.ndarray | None = None,
    keeps_length: bool = False,
) -> list[Tensor]:
    """Only the first result has a gradient."""
    run = _Pass(partial, operands, axis, ids)
    with fs.no_grad():
        results = run.forward(keeps_length)
    if run.ends and fs.is_grad_enabled() and results[0].is_floating_point():
        hold(run, run.sources)
        results[0] = with_gradient("a pass over a large table", results[0], run.ends, run.backward)
    return results


def realized(source: Source, axis: int, ids: np.ndarray | None = None) -> Tensor:
    """These rows, or all, as a plain tensor that has them along that axis."""
    if ids is None:
        is_one_chunk = most_of([source], source.count * source.cost) <= sizes.WHOLE_BYTES
    else:  # ranks that ask for different rows cannot go through them in step
        is_one_chunk = len(ids) * source.cost <= sizes.WHOLE_BYTES or group_of([source]) is not None
    if not is_one_chunk:
        return folded(lambda _, rows: [rows], [(source, axis)], axis, ids, keeps_length=True)[0]
    rows = source.rows(np.arange(source.count) if ids is None else ids)
    return placed(rows, axis).clone(memory_format=fs.contiguous_format)
