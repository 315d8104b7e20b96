"""Rows in memory-mapped files, in the order of their first use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flowshim import _prims as prims
from flowshim._backend import flow
from flowshim._core.arrays import to_array
from flowshim._core.devices import CPU
from flowshim._core.tensor import Tensor
from flowshim.embedding._store import WEIGHT, MappedArray


class DiskStore:
    device = CPU

    def __init__(self, folder: Path, rows: int, width: int) -> None:
        self._folder, self._shape = folder, (rows, width)
        self._columns: dict[str, MappedArray] = {}
        self._start()

    def _start(self) -> None:
        rows = self._shape[0]
        self._places = MappedArray(self._folder, np.uint32 if rows < 2**32 - 1 else np.int64, (rows,))  # from 1
        self._places.reserve(rows)
        self._columns = {WEIGHT: MappedArray(self._folder, np.float32, self._shape)}
        self._count = 0
        self.fills: dict[str, float] = {}

    def known(self, ids: np.ndarray) -> np.ndarray:
        return self._places.take(ids) != 0

    def read(self, ids: np.ndarray, columns: Sequence[str]) -> list[Tensor]:
        places = self._places.take(ids).astype(np.int64) - 1
        tensors = [prims.empty((len(ids), self._shape[1]), dtype=flow.float32, device=CPU) for _ in columns]
        for name, tensor in zip(columns, tensors):
            self._columns[name].take(places, to_array(tensor))
        return tensors

    def _prepare(self, name: str, start: int, stop: int) -> None:
        self._columns[name].reserve(stop)
        if self.fills.get(name):
            self._columns[name].values[start:stop] = self.fills[name]

    def write(self, ids: np.ndarray, columns: dict[str, Any]) -> None:
        places = self._places.take(ids).astype(np.int64) - 1
        new = np.flatnonzero(places < 0)
        if len(new):
            count = self._count + len(new)
            for name in self._columns:
                self._prepare(name, self._count, count)
                self._columns[name].open_pages(self._count, count)
            places[new] = np.arange(self._count, count)
            self._places.values[ids[new]] = places[new] + 1
            self._count = count
        for name, values in columns.items():
            array = to_array(values) if isinstance(values, Tensor) else values
            where = slice(self._count - len(ids), self._count) if len(new) == len(ids) else places
            self._columns[name].values[where] = array

    def reset_state(self, fills: dict[str, float]) -> None:
        for name in self.fills:
            self._columns.pop(name).close()
        self.fills = {}
        columns = {name: MappedArray(self._folder, np.float32, self._shape) for name in fills}
        for column in columns.values():  # a full disk raises here, before the table has changed any further
            column.reserve(self._count)
        self.fills = dict(fills)
        self._columns.update(columns)
        for name in fills:
            self._prepare(name, 0, self._count)

    def clear(self) -> None:
        if self._count or self.fills:
            self.close()
            self._start()

    def evict(self) -> None:
        for array in (self._places, *self._columns.values()):
            array.evict()

    def close(self) -> None:
        for array in (self._places, *self._columns.values()):
            array.close()
        self._columns = {}
