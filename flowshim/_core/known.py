"""What the host knows of the integers on a GPU, because it sent them there. A check that this settles costs nothing."""

import numpy as np
from numpy.typing import NDArray

from . import dtypes
from .memory import memory_of, with_weak
from .raw import is_dense, strides_of, views_are_copies
from .tensor import Memory, Tensor

Integers = NDArray[np.int64]
_MOST_KEPT = 1 << 16  # elements. Of more, only the least and the greatest are noted
_MOST_SCANNED = 1 << 24


class _Known:
    """Holds until the memory is written to."""

    __slots__ = ("values", "is_whole", "is_stale", "__weakref__")

    def __init__(self, values: Integers, is_whole: bool) -> None:
        """`values` are the memory's own if `is_whole`, and otherwise two that enclose them."""
        self.values, self.is_whole, self.is_stale = values, is_whole, False

    def before_write(self, counter: Memory | None) -> bool:
        self.is_stale = True
        return True


def could_be_index(tensor: Tensor) -> bool:
    is_long = tensor.dtype is dtypes.int64 or tensor.dtype is dtypes.int32
    return is_long and tensor.is_cuda and not views_are_copies(tensor) and tensor.numel() > 0


def _attach(fresh: Tensor, values: Integers, is_whole: bool) -> None:
    bounds = dtypes.iinfo(fresh.dtype)
    if is_dense(fresh) and (bounds.bits == 64 or bounds.min <= values.min() <= values.max() <= bounds.max):
        memory = memory_of(fresh)
        memory.known = _Known(values, is_whole)
        memory.readers = with_weak(memory.readers, memory.known)


def note_values(fresh: Tensor, values: Integers) -> None:
    if could_be_index(fresh) and values.size <= _MOST_KEPT:
        _attach(fresh, values.astype(np.int64, order="C").reshape(-1), is_whole=True)
    elif could_be_index(fresh) and values.size <= _MOST_SCANNED:
        note_range(fresh, int(values.min()), int(values.max()))


def note_range(fresh: Tensor, low: int, high: int) -> Tensor:
    if could_be_index(fresh) and -(2**63) <= low <= high < 2**63:
        _attach(fresh, np.array([low, high], np.int64), is_whole=False)
    return fresh


def _knowledge(tensor: Tensor) -> _Known | None:
    known = tensor._state and tensor._state.memory.known
    return known if isinstance(known, _Known) and not known.is_stale and could_be_index(tensor) else None


def _seen_by(tensor: Tensor, known: _Known) -> Integers:
    if not known.is_whole:
        return known.values
    steps = [step * known.values.itemsize for step in strides_of(tensor)]
    start = tensor.storage_offset() * known.values.itemsize
    return np.ndarray(tuple(tensor.shape), np.int64, known.values, start, steps)


def note_copy(fresh: Tensor, source: Tensor) -> Tensor:
    """For a copy or a cast."""
    if (known := _knowledge(source)) is not None:
        values = _seen_by(source, known)
        if known.is_whole:
            note_values(fresh, values)
        else:
            note_range(fresh, *values.tolist())
    return fresh


def note_selection(fresh: Tensor, source: Tensor) -> Tensor:
    """For some of the source's values, in any order."""
    if (found := known_range(source)) is not None:
        note_range(fresh, *found)
    return fresh


def known_range(tensor: Tensor, ignored: int | None = None) -> tuple[int, int] | None:
    """Two numbers that enclose all its values but `ignored`."""
    if (known := _knowledge(tensor)) is None:
        return None
    values = _seen_by(tensor, known)
    if ignored is not None and known.is_whole:
        values = values[values != ignored]
    return (int(values.min()), int(values.max())) if values.size else (0, 0)
