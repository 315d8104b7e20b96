"""Rows in memory-mapped files, in the order of their first use.

A row is a plain weight until it has optimizer state. Then it gets a line with all its columns side by side, so that a
step reads and dirties one page for it.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from flowshim._backend import flow
from flowshim._core.arrays import from_array, to_array
from flowshim._core.devices import CPU
from flowshim._core.tensor import Tensor
from flowshim.embedding._mapped import MappedArray, MappedLines
from flowshim.embedding._store import WEIGHT, Columns, chunk_rows, spans

_PLAIN, _FULL = range(2)
_MOST_LINES = 2**32 - 1


class DiskStore:
    device = CPU

    def __init__(self, folder: Path, rows: int, width: int) -> None:
        self._folder, self._width = folder, width
        self._start(rows)

    def _start(self, rows: int) -> None:
        self._places = MappedArray(self._folder, np.uint32, (rows, 2))  # in each area, from 1
        self._areas = [MappedLines(self._folder, self._width, 1)]
        self.fills: dict[str, float] = {}

    def _located(self, ids: np.ndarray) -> np.ndarray:
        """For each area, the rows' places in it, or -1."""
        return self._places.take(ids).T.astype(np.int64) - 1

    def known(self, ids: np.ndarray) -> np.ndarray:
        places = self._places.take(ids)
        return (places[:, _PLAIN] | places[:, _FULL]) != 0

    def read(self, ids: np.ndarray, columns: Sequence[str]) -> list[Tensor]:
        plain, full = self._located(ids)
        has_state, numbers = full >= 0, [[WEIGHT, *self.fills].index(name) for name in columns]
        if len(ids) and has_state.all():
            values = self._areas[_FULL].take(full, numbers)
        elif len(ids) and numbers == [0] and not has_state.any():
            values = self._areas[_PLAIN].take(plain, numbers)
        else:
            values = np.empty((len(columns), len(ids), self._width), np.float32)
            for name, column in zip(columns, values):
                if name != WEIGHT:
                    column[:] = self.fills[name]
                elif len(ids):
                    column[~has_state] = self._areas[_PLAIN].take(plain[~has_state], [0])[0]
            if has_state.any():
                values[:, has_state] = self._areas[_FULL].take(full[has_state], numbers)
        return [from_array(column, flow.float32, {"device": CPU}) for column in values]

    def _put(self, area: int, ids: np.ndarray, places: np.ndarray, columns: list[np.ndarray]) -> None:
        if not len(ids):
            return
        if len(new := np.flatnonzero(places < 0)):
            if self._areas[area].count + len(new) > _MOST_LINES:
                raise OverflowError(f"a rank holds at most {_MOST_LINES} rows that were used")
            places[new] = self._areas[area].append(len(new))
        self._areas[area].put(places, columns)
        self._places.values[ids[new], area] = places[new] + 1

    def write(self, ids: np.ndarray, columns: Columns) -> None:
        given = (columns[name] for name in [WEIGHT, *self.fills][: len(columns)])
        arrays = [to_array(values) if isinstance(values, Tensor) else values for values in given]
        plain, full = self._located(ids)
        has_state = full >= 0
        if len(arrays) > 1 or has_state.all():
            self._put(_FULL, ids, full, arrays)
        elif not has_state.any():
            self._put(_PLAIN, ids, plain, arrays)
        else:
            self._put(_PLAIN, ids[~has_state], plain[~has_state], [arrays[0][~has_state]])
            self._put(_FULL, ids[has_state], full[has_state], [arrays[0][has_state]])

    def prefetch(self, ids: np.ndarray) -> None:
        plain, full = self._located(ids)
        for area, places in zip(self._areas, (plain[full < 0], full)):
            area.prefetch(places[places >= 0])

    def reset_state(self, fills: dict[str, float]) -> None:
        """A full disk raises while the weights are copied out of their lines, when all state is still there."""
        if len(self._areas) > 1 and self._areas[_FULL].count:
            for ids in spans(len(self._places.values), chunk_rows(self._width)):
                plain, full = self._located(ids)
                if (moves := full >= 0).any():
                    self._put(_PLAIN, ids[moves], plain[moves], [self._areas[_FULL].take(full[moves], [0])[0]])
            self._places.values[:, _FULL] = 0
        self._areas[1:] = [MappedLines(self._folder, self._width, 1 + len(fills))] if fills else []
        self.fills = dict(fills)

    def grow(self, rows: int) -> None:
        self._places.grow(max(rows, len(self._places.values)))

    def clear(self) -> None:
        if self._areas[_PLAIN].count or self.fills:
            self._start(len(self._places.values))

    def evict(self) -> None:
        for file in (self._places, *self._areas):
            file.evict()

    def close(self) -> None:
        """Without their mappings, the files give their blocks back."""
        vars(self).pop("_places", None)
        self._areas = []
