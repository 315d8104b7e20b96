"""The gradient of a streamed tensor: the rows that lookups have reached, and a file once a pass has reached all."""

import threading
from collections.abc import Callable

import numpy as np

import flowshim as fs
from flowshim._core.arrays import array_beside, from_array, to_array
from flowshim._core.declare import ops
from flowshim._core.tensor import Tensor
from flowshim._ops.sparse import SparseTensor
from flowshim.embedding._streamed import sizes
from flowshim.embedding._streamed.storages import Spill, Storage

Entries = tuple[np.ndarray, Tensor]  # row numbers, and the values of those rows


class Gradient(Storage):
    def __init__(self, of: Storage) -> None:
        self.count, self.row_shape, self.dtype, self.device = of.count, of.row_shape, of.dtype, of.device
        self.folder, self.lock = of.folder, threading.RLock()
        self.is_sparse = True  # all of it comes from lookups that asked for a sparse gradient
        self.note_pass: Callable[[int], None] = of.note_pass  # type: ignore[method-assign,assignment]
        self.clear()

    def clear(self) -> None:
        self._parts: list[Entries] = []
        self._is_summed = False
        self._spill: Spill | None = None

    def add(self, ids: np.ndarray, values: Tensor, is_of_a_pass: bool = False) -> None:
        """Ids may repeat."""
        values = values if values.device == self.device else values.to(self.device)
        with self.lock:
            if is_of_a_pass and self.count * self.width * self.dtype.itemsize > sizes.WHOLE_BYTES:
                self._spill_over()
            if self._spill is None:
                self._parts.append((ids, values))
                self._is_summed = False
            else:
                ids, values = _summed([(ids, values)])
                self._spill.write(ids, self._spill.read(ids).add_(values))

    def absorb(self, other: "Gradient") -> None:
        self.is_sparse &= other.is_sparse
        self.grow(other.count)
        for ids, values in other._parts:
            self.add(ids, values)
        for ids in other.spans() if other._spill else ():
            self.add(ids, other.read(ids), is_of_a_pass=True)

    def _spill_over(self) -> None:
        if (entries := self.entries()) is not None:
            spill = Spill(self.folder, self.count, self.row_shape, self)
            spill.write(*entries)
            self._parts, self._spill = [], spill

    def nothing(self) -> Entries:
        return np.empty(0, np.int64), fs.empty((0, *self.row_shape), dtype=self.dtype, device=self.device)

    def entries(self) -> Entries | None:
        """With rising ids, or None if it has all rows in a file."""
        with self.lock:
            if self._spill is not None:
                return None
            if not self._is_summed:
                self._parts, self._is_summed = [_summed(self._parts) if self._parts else self.nothing()], True
            return self._parts[0]

    def as_sparse(self) -> Tensor:
        """As in PyTorch, it is not coalesced."""
        parts = self._parts or [self.nothing()]
        values = fs.cat([values for _, values in parts])
        ids = array_beside(np.concatenate([ids for ids, _ in parts])[None], values, fs.int64)
        return SparseTensor(ids, values, (self.count, *self.row_shape))

    def _places(self, ids: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the ids are among those present, and where."""
        places = np.minimum(np.searchsorted(present, ids), len(present) - 1)
        found = np.flatnonzero(present[places] == ids) if len(present) else np.empty(0, np.int64)
        return found, places[found]

    def _index(self, positions: np.ndarray) -> Tensor:
        return from_array(positions, fs.int64, {"device": self.device})

    def read(self, ids: np.ndarray) -> Tensor:
        if (entries := self.entries()) is None:
            assert self._spill is not None
            return self._spill.read(ids)
        found, places = map(self._index, self._places(ids, entries[0]))
        rows = entries[1].new_zeros((len(ids), *self.row_shape))
        return rows.index_copy_(0, found, entries[1].index_select(0, places))

    def write(self, ids: np.ndarray, values: Tensor) -> None:
        """A row of zeros stays absent."""
        if (entries := self.entries()) is None:
            assert self._spill is not None
            return self._spill.write(ids, values)
        found, places = self._places(ids, entries[0])
        entries[1].index_copy_(0, self._index(places), values.index_select(0, self._index(found)))
        is_new = to_array(values).reshape(len(ids), self.width).any(1)
        is_new[found] = False
        if len(new := np.flatnonzero(is_new)):
            is_large = entries[1].nbytes + values.nbytes > sizes.WHOLE_BYTES
            self.add(ids[new], values.index_select(0, self._index(new)), is_large)

    def grow(self, count: int) -> None:
        self.count = max(count, self.count)
        if self._spill is not None:
            self._spill.grow(self.count)

    def move(self, device: fs.device) -> None:
        self.device, self._parts = device, [(ids, values.to(device)) for ids, values in self._parts]
        if self._spill is not None:
            self._spill.device = device


def _sums(values: Tensor, groups: np.ndarray, count: int) -> Tensor:
    rows = values.reshape(len(values), -1)
    return ops.sum_rows(rows, array_beside(groups, rows, fs.int64), 0, count).reshape(count, *values.shape[1:])


def _summed(parts: list[Entries]) -> Entries:
    """As in PyTorch, each lookup is summed by itself, so that equal and opposite ones cancel exactly."""
    ids, inverse = np.unique(np.concatenate([ids for ids, _ in parts]), return_inverse=True)
    with fs.no_grad():
        values = fs.cat([values for _, values in parts])
        if len(parts) > 1 and len(ids) < len(inverse):
            lookups = np.repeat(np.arange(len(parts)), [len(ids) for ids, _ in parts])
            pairs, groups = np.unique(lookups * len(ids) + inverse, return_inverse=True)
            if len(pairs) < len(inverse):
                values, inverse = _sums(values, groups, len(pairs)), pairs % len(ids)
        return ids, _sums(values, inverse, len(ids)) if len(ids) else values
