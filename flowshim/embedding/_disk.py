"""Rows in memory-mapped files, in the order of their first use.

A row is a plain weight until it has optimizer state. Then it gets a line with all its columns side by side, so that a
step reads one page for it.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from flowshim import _prims as prims
from flowshim._backend import flow
from flowshim._core.arrays import to_array
from flowshim._core.devices import CPU
from flowshim._core.tensor import Tensor
from flowshim.embedding._lines import Lines, Log, copy_runs
from flowshim.embedding._mapped import MappedArray
from flowshim.embedding._store import WEIGHT, Columns, chunk_rows, spans

_PLAIN, _FULL = range(2)


class DiskStore:
    device = CPU

    def __init__(self, folder: Path, rows: int, width: int) -> None:
        self._folder, self._width = folder, width
        self._start(rows)

    def _start(self, rows: int) -> None:
        self._places = MappedArray(self._folder, np.uint32, (rows, 2), is_index=True)  # in each area, from 1
        self._areas = [Lines(self._folder, rows, self._width, 1)]
        self.fills: dict[str, float] = {}

    def _located(self, ids: np.ndarray) -> np.ndarray:
        """For each area, the rows' places in it, or -1."""
        places = self._places.take(ids).T.astype(np.int64) - 1
        places[len(self._areas) :] = -1  # a forked process lacks a log that was begun later
        return places

    def known(self, ids: np.ndarray) -> np.ndarray:
        places = self._places.take(ids)
        return (places[:, _PLAIN] | places[:, len(self._areas) - 1]) != 0

    def read(self, ids: np.ndarray, columns: Sequence[str]) -> list[Tensor]:
        tensors = [prims.empty((len(ids), self._width), dtype=flow.float32, device=CPU) for _ in columns]
        arrays = {[WEIGHT, *self.fills].index(name): to_array(tensor) for name, tensor in zip(columns, tensors)}
        plain, full = self._located(ids)
        if len(rows := np.flatnonzero(full >= 0)):
            self._areas[_FULL].take(full[rows], arrays, rows)
        if len(rows := np.flatnonzero(full < 0)):
            for name, values in zip(columns, arrays.values()):
                if name == WEIGHT:
                    self._areas[_PLAIN].take(plain[rows], {0: values}, rows)
                else:
                    fill = np.full(self._width, self.fills[name], np.float32)
                    copy_runs(values, rows * self._width, fill, np.zeros_like(rows), self._width)
        return tensors

    def _put(self, area: int, ids: np.ndarray, places: np.ndarray, columns: list[np.ndarray], rows: np.ndarray) -> None:
        """Those rows of the other arguments."""
        if len(rows):
            before = places[rows]
            now = self._areas[area].put(before, columns, rows)
            moved = np.flatnonzero(now != before)
            self._places.values[ids[rows[moved]], area] = now[moved] + 1
            self._areas[area].release(before[moved][before[moved] >= 0])

    def write(self, ids: np.ndarray, columns: Columns) -> None:
        given = (columns[name] for name in [WEIGHT, *self.fills][: len(columns)])
        arrays = [np.ascontiguousarray(to_array(x) if isinstance(x, Tensor) else x, np.float32) for x in given]
        plain, full = self._located(ids)
        has_state = (full >= 0) | (len(arrays) > 1)
        self._put(_PLAIN, ids, plain, arrays, np.flatnonzero(~has_state))
        if len(rows := np.flatnonzero(has_state)) and len(arrays) == 1:
            arrays += [np.empty_like(arrays[0]) for _ in self.fills]
            self._areas[_FULL].take(full[rows], dict(enumerate(arrays[1:], 1)), rows)
        self._put(_FULL, ids, full, arrays, rows)

    def prefetch(self, ids: np.ndarray) -> None:
        plain, full = self._located(ids)
        for area, places in zip(self._areas, (plain[full < 0], full)):
            area.prefetch(places[places >= 0])

    def reset_state(self, fills: dict[str, float]) -> None:
        """A full disk raises while the weights are copied out of their lines, when all state is still there."""
        if len(self._areas) > 1 and self._areas[_FULL].count:
            for ids in spans(len(self._places.values), chunk_rows(self._width)):
                plain, full = self._located(ids)
                rows, weights = np.flatnonzero(full >= 0), np.empty((len(ids), self._width), np.float32)
                self._areas[_FULL].take(full[rows], {0: weights}, rows)
                self._put(_PLAIN, ids, plain, [weights], rows)
            self._places.values[:, _FULL] = 0
        self._areas[1:] = [Log(self._folder, len(self._places.values), self._width, 1 + len(fills))] if fills else []
        self.fills = dict(fills)

    def grow(self, rows: int) -> None:
        self._places.grow(max(rows, len(self._places.values)))

    def clear(self) -> None:
        if self._areas[_PLAIN].count or self.fills:
            rows = len(self._places.values)
            self.close()
            self._start(rows)

    def evict(self) -> None:
        for file in (self._places, *self._areas):
            file.evict()

    def close(self) -> None:
        """Without their mappings, the files give their blocks back."""
        vars(self).pop("_places", None)
        self._areas = []
