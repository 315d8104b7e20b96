"""Arrays in files without a name, so that they take no anonymous memory and a crash leaves nothing behind."""

import contextlib
import ctypes
import math
import mmap
import os
import resource
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

_PAGE = mmap.PAGESIZE
_LONGEST_RUN = 32  # pages. The kernel cuts a longer request short
_SAMPLE = 16  # rows that are read to learn whether the rest are in memory
_COLD_READS = 4
_MOST_RESERVED_AHEAD = 16 << 20
_MOST_WASTE = 0.15  # of a page, for no line to lie across two
_MADV_POPULATE_WRITE = 23
_PIDFD_OPEN, _PROCESS_MADVISE, _MOST_RANGES = 434, 440, 1024
_syscall = ctypes.CDLL(None).syscall


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


def _ask_in_batches(ranges: np.ndarray) -> bool:
    """One call lets the disk's driver queue many reads at once. Linux allows it from 6.13."""
    if (process := _syscall(_PIDFD_OPEN, os.getpid(), 0)) < 0:
        return False
    try:
        for batch in np.split(ranges, range(_MOST_RANGES, len(ranges), _MOST_RANGES)):
            address, count = ctypes.c_void_p(batch.ctypes.data), ctypes.c_size_t(len(batch))
            if _syscall(_PROCESS_MADVISE, process, address, count, mmap.MADV_WILLNEED, 0) < 0:
                return False
        return True
    finally:
        os.close(process)


class _MappedFile:
    """It starts as zeros. Blocks are reserved before use: writing to a mapping on a full disk kills the process."""

    def __init__(self, folder: Path, pages_at_once: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)  # a program may have cleared it
        self._folder, self._file, self._grain = folder, tempfile.TemporaryFile(dir=folder), pages_at_once
        self._size = self._reserved = self._cold = 0

    def _resize(self, size: int) -> None:
        self._size = max(size, _PAGE)
        self._file.truncate(self._size)
        self._map = mmap.mmap(self._file.fileno(), 0)
        # Reading ahead would also bring large pages, each of which is written back whole for one changed row.
        self._map.madvise(mmap.MADV_RANDOM)
        self._address = np.frombuffer(self._map, np.uint8).ctypes.data

    def _reserve(self, size: int) -> None:
        if size > self._reserved:
            size = min(self._size, size + min(size, _MOST_RESERVED_AHEAD))
            try:
                os.posix_fallocate(self._file.fileno(), self._reserved, size - self._reserved)
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror}: the table cannot grow", str(self._folder)) from None
            self._reserved = size

    def _ask_for(self, starts: np.ndarray, length: int) -> None:
        """Starts to read these bytes from the disk, and does not wait."""
        grain = self._grain * _PAGE
        inner = (starts + offset for offset in (*range(0, length, grain), length - 1))
        grains = np.unique(np.concatenate([*inner]) // grain)
        is_first = (np.diff(grains, prepend=-2) > 1) | (grains * self._grain % _LONGEST_RUN == 0)
        firsts = grains[is_first] * grain
        lengths = np.minimum(np.diff(np.flatnonzero(is_first), append=len(grains)) * grain, self._size - firsts)
        if not _ask_in_batches(np.column_stack([firsts + self._address, lengths])):
            for first, size in zip(firsts.tolist(), lengths.tolist()):
                self._map.madvise(mmap.MADV_WILLNEED, first, size)

    def _fetched(self, starts: np.ndarray, length: int, read: Callable[[], np.ndarray]) -> np.ndarray:
        """While rows have to come from the disk, it asks for all of them at once instead of waiting for each."""
        if len(starts) <= _SAMPLE and length <= _PAGE:
            return read()
        before = _blocks_read()
        if not self._cold:
            np.frombuffer(self._map, np.uint8).take(starts[:: max(1, len(starts) // _SAMPLE)])
        if self._cold or _blocks_read() > before:
            self._ask_for(starts, length)
        values = read()
        pages = (_blocks_read() - before) * 512 / _PAGE
        # It stays so for a while, because a step reads its rows a second time, when they are in memory.
        self._cold = _COLD_READS if pages > min(len(starts) / 50, _SAMPLE) else max(0, self._cold - 1)
        return values

    def _open_pages(self, start: int, stop: int) -> None:
        """Maps fresh pages in one call, where writing them would fault on each."""
        first = start // _PAGE * _PAGE
        with contextlib.suppress(OSError):  # Linux before 5.14
            for advice in (mmap.MADV_WILLNEED, _MADV_POPULATE_WRITE):
                self._map.madvise(advice, first, stop - first)

    def evict(self) -> None:
        """Drops the pages from the page cache, to measure a cold start."""
        self._map.flush()
        self._map.madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()


class MappedArray(_MappedFile):
    """All its blocks are reserved. Short rows are read from the disk many pages at a time."""

    def __init__(self, folder: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        self._dtype, self._row_shape = np.dtype(dtype), shape[1:]
        self._row_bytes = self._dtype.itemsize * math.prod(shape[1:])
        super().__init__(folder, _LONGEST_RUN if self._row_bytes <= 16 else 1)
        self.grow(shape[0])

    def grow(self, rows: int) -> None:
        if rows * self._row_bytes > self._size or not self._size:
            self._resize(max(rows * self._row_bytes, 2 * self._size))
        self._reserve(rows * self._row_bytes)
        self.values: np.ndarray = np.ndarray((rows, *self._row_shape), self._dtype, self._map)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._fetched(rows * self._row_bytes, self._row_bytes, lambda: self.values.take(rows, 0))

    def put(self, rows: np.ndarray, values: np.ndarray | float) -> None:
        if len(rows) > _SAMPLE and (np.diff(rows) == 1).all():
            self._open_pages(int(rows[0]) * self._row_bytes, (int(rows[-1]) + 1) * self._row_bytes)
            self.values[rows[0] : rows[-1] + 1] = values
        else:
            self.values[rows] = values

    def seen_anew(self) -> np.ndarray:
        """An array that lives for as long as any view of it."""
        self._map.madvise(mmap.MADV_NORMAL)
        return np.ndarray(self.values.shape, self._dtype, self._map)


class MappedLines(_MappedFile):
    """Lines of float32 columns, which are appended. Where that wastes little, no line lies across two pages."""

    def __init__(self, folder: Path, width: int, columns: int) -> None:
        super().__init__(folder, 1)
        self._width, self._bytes, self.count = width, 4 * width * columns, 0
        self._per_page = _PAGE // self._bytes if _PAGE % self._bytes <= _MOST_WASTE * _PAGE else 0

    def _starts(self, places: np.ndarray) -> np.ndarray:
        if not self._per_page:
            return places * self._bytes
        pages, within = np.divmod(places, self._per_page)
        return pages * _PAGE + within * self._bytes

    def append(self, count: int) -> np.ndarray:
        """The places of the new lines."""
        places = np.arange(self.count, self.count + count)
        start, last = self._starts(places[[0, -1]]).tolist()
        if (end := last + self._bytes) > self._size:
            self._resize(4 * end)
            # Each item is a column of a line, and one starts at every fourth byte.
            item = np.dtype((np.void, 4 * self._width))
            self._columns: np.ndarray = np.ndarray((self._size // 4 - self._width + 1,), item, self._map, strides=(4,))
        self._reserve(end)
        self._open_pages(start, end)
        self.count += count
        return places

    def take(self, places: np.ndarray, columns: list[int]) -> np.ndarray:
        """Of shape (columns, places, width)."""
        starts = self._starts(places)
        where = starts // 4 + self._width * np.array(columns)[:, None]
        taken = self._fetched(starts, self._bytes, lambda: self._columns[where])
        return taken.view(np.float32).reshape(len(columns), len(places), self._width)

    def put(self, places: np.ndarray, columns: list[np.ndarray]) -> None:
        """The first columns of these lines."""
        starts = self._starts(places)

        def write() -> np.ndarray:
            for column, values in enumerate(columns):
                items = np.ascontiguousarray(values, np.float32).view(self._columns.dtype)
                self._columns[starts // 4 + column * self._width] = items[:, 0]
            return starts

        self._fetched(starts, self._bytes, write)

    def prefetch(self, places: np.ndarray) -> None:
        if len(places):
            self._ask_for(self._starts(places), self._bytes)

    def evict(self) -> None:
        if self.count:
            super().evict()
