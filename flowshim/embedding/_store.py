"""The interface of the two stores, and the memory-mapped array that both use."""

import contextlib
import math
import mmap
import os
import resource
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from flowshim._core.tensor import Tensor

WEIGHT = "weight"
CHUNK_BYTES = 16 << 20
_COLD_READS = 4
_MADV_POPULATE_WRITE = 23


def chunk_rows(width: int) -> int:
    return max(1, CHUNK_BYTES // (4 * width))


class Store(Protocol):
    """One rank's rows, by their numbers within the rank. A row has columns: its weight, and optimizer state."""

    device: Any
    fills: dict[str, float]  # the columns of optimizer state, each with the value that it starts from

    def known(self, ids: np.ndarray) -> np.ndarray:
        """Which of the rows have been written."""

    def read(self, ids: np.ndarray, columns: Sequence[str]) -> list[Tensor]:
        """Copies of known rows. Ids may repeat."""

    def write(self, ids: np.ndarray, columns: dict[str, Any]) -> None:
        """Ids are distinct, and each column is a tensor or an array. A new row must be given its weight."""

    def reset_state(self, fills: dict[str, float]) -> None: ...

    def clear(self) -> None: ...

    def close(self) -> None: ...


def known_ids(store: Store, rows: int, step: int) -> Iterator[np.ndarray]:
    """Those below `rows`, in parts of at most `step`."""
    for start in range(0, rows, step):
        ids = np.arange(start, min(rows, start + step))
        if len(ids := ids[store.known(ids)]):
            yield ids


def copy_rows(source: Store, target: Store, rows: int, width: int) -> None:
    """Into an empty store, with their optimizer state."""
    names = [WEIGHT, *source.fills]
    target.reset_state(source.fills)
    for ids in known_ids(source, rows, chunk_rows(width * len(names))):
        target.write(ids, dict(zip(names, source.read(ids, names))))


class MappedArray:
    """Zeros in a file without a name, so that nothing is left behind by a crash.

    Its blocks are reserved before they are used: writing to a mapping on a full disk would kill the process.
    """

    def __init__(self, folder: Path, dtype: Any, shape: tuple[int, ...]) -> None:
        self._folder, self._file = folder, tempfile.TemporaryFile(dir=folder)
        self._row_bytes = np.dtype(dtype).itemsize * math.prod(shape[1:])
        self._reserved = 0
        self._file.truncate(max(1, shape[0] * self._row_bytes))
        self._map = mmap.mmap(self._file.fileno(), 0)
        # Reading ahead would also bring large pages, each of which is written back whole for one changed row.
        self._map.madvise(mmap.MADV_RANDOM)
        self.values: np.ndarray = np.ndarray(shape, dtype, self._map)
        self._cold = 0

    def take(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """While rows have to come from the disk, it asks for all of them at once instead of waiting for each."""
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
        if self._cold:
            starts = rows * self._row_bytes
            for page in np.union1d(starts // mmap.PAGESIZE, (starts + self._row_bytes - 1) // mmap.PAGESIZE).tolist():
                self._map.madvise(mmap.MADV_WILLNEED, page * mmap.PAGESIZE, mmap.PAGESIZE)
        taken = self.values.take(rows, 0, out, "clip")  # the rows are in range, and "raise" would buffer
        pages_read = (resource.getrusage(resource.RUSAGE_THREAD).ru_inblock - before) * 512 / mmap.PAGESIZE
        # It stays so for a while, because a step reads its rows a second time, when they are in memory.
        self._cold = _COLD_READS if pages_read > len(rows) / 50 else max(0, self._cold - 1)
        return taken

    def reserve(self, rows: int) -> None:
        if rows > self._reserved:
            rows = min(len(self.values), rows + min(rows, CHUNK_BYTES // self._row_bytes))
            try:
                os.posix_fallocate(
                    self._file.fileno(), self._reserved * self._row_bytes, (rows - self._reserved) * self._row_bytes
                )
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror}: the table cannot grow", str(self._folder)) from None
            self._reserved = rows

    def open_pages(self, start: int, stop: int) -> None:
        """Maps fresh rows in one call, where writing them would fault on each page."""
        first = start * self._row_bytes // mmap.PAGESIZE * mmap.PAGESIZE
        with contextlib.suppress(OSError):  # Linux before 5.14
            for advice in (mmap.MADV_WILLNEED, _MADV_POPULATE_WRITE):
                self._map.madvise(advice, first, stop * self._row_bytes - first)

    def evict(self) -> None:
        """Drops the pages from the page cache, to measure a cold start."""
        self._map.flush()
        self._map.madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        self._file.close()
