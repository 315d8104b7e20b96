"""The derivatives of writing to a view, and of a view whose base was written to. Both go by where the two lie."""

from collections.abc import Sequence
from typing import NamedTuple

from ... import _native
from ..._backend import engine
from ..memory import reach_of
from ..primitives import unchanged
from ..raw import bare, constant, counting, is_dense, strides_of, window
from ..tensor import Tensor
from .derivatives import Derivative, Gradients, derived


class _Place(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int

    def of(self, canvas: Tensor) -> Tensor:
        take = canvas.as_strided if engine.is_grad_enabled() else lambda *place: window(canvas, *place)
        return take(self.shape, self.strides, canvas.storage_offset() + self.offset)

    def may_overlap(self) -> bool:
        reach = 1
        for step, size in sorted(zip(self.strides, self.shape)):
            if size > 1 and step < reach:
                return True
            reach += step * (size - 1)
        return False


class _Frame:
    """Where a base and a view of it lie on a flat canvas that just covers both."""

    def __init__(self, base: Tensor, view: Tensor) -> None:
        start = min(base.storage_offset(), view.storage_offset())
        self.base, self.view = (_Place(x.shape, strides_of(x), x.storage_offset() - start) for x in (base, view))
        self.size = max(self.base.offset + reach_of(base), self.view.offset + reach_of(view))
        self.is_base = is_dense(base) and self.size == base.numel()

    def spread(self, gradient: Tensor) -> Tensor:
        """The base's gradient, from the view's."""
        canvas = constant(0, gradient, [self.size])
        if self.view.may_overlap():
            positions = window(counting(self.size, gradient), *self.view).reshape(-1)
            canvas = canvas.index_add(0, positions, gradient.reshape(-1))
        else:
            self.view.of(canvas).copy_(gradient)
        if self.base.may_overlap():  # elements with one address share its gradient
            positions = window(counting(self.size, gradient), *self.base).reshape(-1)
            sharers = canvas.new_zeros(self.size).index_add(0, positions, canvas.new_ones(len(positions)))
            canvas = canvas / sharers.clamp(min=1)
        return self.base.of(canvas)


class _Overwritten(Derivative):
    frame: _Frame

    def compute(self, gradients: Gradients, needed: Sequence[bool], is_owned: bool) -> Gradients:
        frame, gradient = self.frame, gradients[0]
        assert gradient is not None
        if frame.is_base:
            canvas = gradient if is_owned else gradient.clone()
        else:
            canvas = constant(0, gradient, [frame.size])
            frame.base.of(canvas).copy_(gradient)
        part = frame.view.of(canvas)
        by_value = part.clone()
        part.zero_()
        results = (canvas if frame.is_base else frame.base.of(canvas), by_value)
        return [results[place] for place in self.places]


def _zeros(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    return constant(0, gradient, shape)


def overwritten(base: Tensor, view: Tensor, value: Tensor) -> Tensor:
    """The base as it is now that the value was written to the view."""
    if not view.numel():
        return derived("CopySlices", bare(base), (base, unchanged), (value, _zeros, value.shape))
    result, derivative = bare(base), _Overwritten("CopySlices")
    derivative.frame = _Frame(base, view)
    derivative.link([result], [base, value])
    return result


@_native.accelerated
def taken_again(view: Tensor, base: Tensor) -> Tensor:
    if not view.numel():
        return derived("as_strided", bare(view), (base, _zeros, base.shape))
    return derived("as_strided", bare(view), (base, _Frame(base, view).spread))
