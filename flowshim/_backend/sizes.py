"""OneFlow's Size takes only Python's integers. PyTorch's reads a tensor's too, and keeps NumPy's as they are."""

import numbers
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

from . import flow
from .symbols import WORD, word_at

_PLAIN = frozenset({int})
word_at(id(flow.Size) + 21 * WORD).value |= 1 << 10  # CPython's tp_flags, and Py_TPFLAGS_BASETYPE


class _WithOtherIntegers(flow.Size):
    """OneFlow's own slices and sums would reject its items."""

    __slots__ = ()

    def __new__(cls, items: Iterable[object] = ()) -> Any:
        return new_size(cls, items)

    def __getitem__(self, index: SupportsIndex | slice) -> object:
        found = tuple(self)[index]
        return flow.Size(found) if isinstance(index, slice) else found

    def __add__(self, other: tuple[int, ...]) -> object:
        return flow.Size(tuple(self) + tuple(other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: tuple[int, ...]) -> object:
        return flow.Size(tuple(other) + tuple(self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: int) -> object:
        return flow.Size(tuple(self) * times)

    __rmul__ = __mul__


def _length(item: Any) -> object:
    try:
        return item if isinstance(item, numbers.Integral) else operator.index(item)
    except TypeError:
        raise TypeError(f"torch.Size() takes an iterable of 'int', but got a '{type(item).__name__}'") from None


def new_size(cls: type, items: Iterable[object] = (), /) -> tuple[object, ...]:
    lengths = tuple(items)
    if _PLAIN.issuperset(map(type, lengths)):
        return tuple.__new__(flow.Size, lengths)
    lengths = tuple(map(_length, lengths))
    return tuple.__new__(flow.Size if all(isinstance(item, int) for item in lengths) else _WithOtherIntegers, lengths)
