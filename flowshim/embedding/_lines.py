"""Files of lines. A line is one row's float32 columns, side by side."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from flowshim._native import accelerated
from flowshim.embedding._mapped import PAGE, MappedArray, MappedFile

_MOST_WASTE = 0.15  # of a page, for no line to lie across two
_MOST_LINES = 2**32 - 1
_SMALL_BYTES = 256 << 20  # a smaller log may be dirty all over, so its lines stay
_ROOM = 1.5  # lines in a log, for each that is in use
_LONGEST_GAP = 64 << 10  # bytes that are written again rather than passed over


@accelerated
def copy_runs(
    target: np.ndarray, target_starts: np.ndarray, source: np.ndarray, source_starts: np.ndarray, length: int
) -> None:
    """Between contiguous arrays of float32, which count as flat."""

    def runs_in(array: np.ndarray) -> np.ndarray:
        return np.ndarray((array.size - length + 1,), (np.void, 4 * length), array, strides=(4,))

    if len(target_starts):
        runs_in(target)[target_starts] = runs_in(source)[source_starts]


class Lines(MappedFile):
    """A line stays where it was appended. `rows` say where the lines are in the arrays that are given or filled."""

    def __init__(self, folder: Path, most_rows: int, width: int, columns: int) -> None:
        super().__init__(folder, 1)
        self._width, self._bytes, self.count = width, 4 * width * columns, 0
        self._per_page = PAGE // self._bytes if PAGE % self._bytes <= _MOST_WASTE * PAGE else 0
        self._map_for(min(2 * most_rows, _MOST_LINES) * self._bytes)  # so that a forked process sees later lines too

    def _map_for(self, size: int) -> None:
        self._resize(size)
        self._floats = np.frombuffer(self._map, np.float32)

    def _starts(self, places: np.ndarray) -> np.ndarray:
        """In bytes."""
        if not self._per_page:
            return places * self._bytes
        pages = places // self._per_page
        return pages * (PAGE - self._per_page * self._bytes) + places * self._bytes

    def _appended(self, count: int) -> np.ndarray:
        if self.count + count > _MOST_LINES:
            raise OverflowError(f"a rank's file holds at most {_MOST_LINES} rows")
        places = np.arange(self.count, self.count + count)
        if (end := int(self._starts(places[-1])) + self._bytes) > self._size:
            self._map_for(4 * end)
        self._reserve(end)
        self.count += count
        return places

    def take(self, places: np.ndarray, columns: Mapping[int, np.ndarray], rows: np.ndarray) -> None:
        starts, width = self._starts(places), self._width
        with self._fetching(starts, self._bytes):
            for number, values in columns.items():
                copy_runs(values, rows * width, self._floats, (starts >> 2) + number * width, width)

    def _scatter(self, target: np.ndarray, starts: np.ndarray, columns: Sequence[np.ndarray], rows: np.ndarray) -> None:
        for number, values in enumerate(columns):
            copy_runs(target, (starts >> 2) + number * self._width, values, rows * self._width, self._width)

    def _overwrite(self, places: np.ndarray, columns: Sequence[np.ndarray], rows: np.ndarray) -> None:
        with self._fetching(starts := self._starts(places), self._bytes):
            self._scatter(self._floats, starts, columns, rows)

    def put(self, places: np.ndarray, columns: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """Writes these lines, of which a new one has the place -1, and returns where they are."""
        places = places.copy()
        if len(new := np.flatnonzero(places < 0)):
            places[new] = self._appended(len(new))
            first, last = self._starts(places[new[[0, -1]]]).tolist()
            self._open_pages(first, last + self._bytes)
        self._overwrite(places, columns, rows)
        return places

    def release(self, places: np.ndarray) -> None:
        """No row is at these places any more."""

    def prefetch(self, places: np.ndarray) -> None:
        if len(places):
            self._ask_for(self._starts(places), self._bytes, for_later=True)


class Log(Lines):
    """A line that is written moves to the next free place.

    In place, a step would dirty a page for each row, all over a file that is larger than the kernel lets be dirty,
    and would wait for as many random writes. Here it writes one stretch. The stretches sweep the file, round and round.
    """

    def __init__(self, folder: Path, most_rows: int, width: int, columns: int) -> None:
        super().__init__(folder, most_rows, width, columns)
        self._is_used = MappedArray(folder, np.bool_, (0,), is_index=True)
        self._used = self._next = 0

    def _claimed(self, count: int) -> np.ndarray:
        found = [np.empty(0, np.int64)]
        while count:
            if self._next < self.count:
                stop = min(self.count, self._next + 4 * count)
                places = self._next + np.flatnonzero(~self._is_used.values[self._next : stop])[:count]
                self._next = int(places[-1]) + 1 if len(places) == count else stop
            elif self.count >= _ROOM * (self._used + count):
                self._next = 0
                continue
            else:
                self._is_used.grow(self.count + count)
                places = self._appended(count)
                self._next = self.count
            self._is_used.values[places] = True
            self._used, count = self._used + len(places), count - len(places)
            found.append(places)
        return np.concatenate(found)

    def _write_stretch(self, places: np.ndarray, columns: Sequence[np.ndarray], rows: np.ndarray) -> None:
        """One call to the kernel costs less than a fault on each page."""
        starts = self._starts(places)
        first, size = int(starts[0]), int(starts[-1] - starts[0]) + self._bytes
        if size > 4 * len(places) * self._bytes + _LONGEST_GAP:
            return self._overwrite(places, columns, rows)
        buffer = np.empty(size // 4, np.float32)
        if places[-1] - places[0] >= len(places):  # other lines lie between them
            self._transfer(os.preadv, buffer, first)  # the kernel reads ahead for this, and not for the mapping
        self._scatter(buffer, starts - first, columns, rows)
        self._transfer(os.pwritev, buffer, first)

    def _transfer(self, call: Callable[[int, list[memoryview], int], int], buffer: np.ndarray, start: int) -> None:
        done = 0
        while done < buffer.nbytes:
            done += call(self._file.fileno(), [buffer.data.cast("B")[done:]], start + done)

    def put(self, places: np.ndarray, columns: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        stays = (places >= 0) & (self.count * self._bytes < _SMALL_BYTES)
        moving, places = np.flatnonzero(~stays), places.copy()
        places[moving] = self._claimed(len(moving))
        self._overwrite(places[stays], columns, rows[stays])
        for part in np.split(moving, np.flatnonzero(np.diff(places[moving]) < 0) + 1) if len(moving) else ():
            self._write_stretch(places[part], columns, rows[part])
        return places

    def release(self, places: np.ndarray) -> None:
        self._is_used.values[places] = False
        self._used -= len(places)
