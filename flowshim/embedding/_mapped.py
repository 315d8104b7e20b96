"""Arrays in files without a name, so that they take no anonymous memory and a crash leaves nothing behind."""

import contextlib
import ctypes
import math
import mmap
import os
import resource
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

PAGE = mmap.PAGESIZE
_LONGEST_RUN = 32  # pages. The kernel cuts a longer request short
_SAMPLE = 16  # rows that are read to learn whether the rest are in memory
_COLD_READS = 4
_WORTH_A_THREAD = 256  # requests
_MOST_IN_MEMORY = 96 << 20  # bytes, of all indexes together
_MOST_RESERVED_AHEAD = 16 << 20
_MADV_POPULATE_WRITE = 23
_PIDFD_OPEN, _PROCESS_MADVISE, _MOST_RANGES = 434, 440, 1024
_indexes: "weakref.WeakValueDictionary[int, MappedArray]" = weakref.WeakValueDictionary()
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


class MappedFile:
    """It starts as zeros. Blocks are reserved before use: writing to a mapping on a full disk kills the process."""

    def __init__(self, folder: Path, pages_at_once: int, in_memory: bool = False) -> None:
        self._folder, self._grain, self._is_in_memory = folder, pages_at_once, in_memory
        self._file = open(os.memfd_create("index"), "r+b") if in_memory else self._on_disk()
        self._size = self._reserved = self._cold = 0

    def _on_disk(self) -> BinaryIO:
        self._folder.mkdir(parents=True, exist_ok=True)  # a program may have cleared it
        return tempfile.TemporaryFile(dir=self._folder)

    def _resize(self, size: int) -> None:
        self._size = max(size, PAGE)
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

    def _ask_for(self, starts: np.ndarray, length: int, for_later: bool = False) -> None:
        """Starts to read these bytes from the disk. Asking costs the kernel microseconds a page, so a thread helps."""
        grain = self._grain * PAGE
        inner = (starts + offset for offset in (*range(0, length, grain), length - 1))
        grains = np.unique(np.concatenate([*inner]) // grain)
        is_first = (np.diff(grains, prepend=-2) > 1) | (grains * self._grain % _LONGEST_RUN == 0)
        firsts = grains[is_first] * grain
        lengths = np.minimum(np.diff(np.flatnonzero(is_first), append=len(grains)) * grain, self._size - firsts)
        mapping, address = self._map, self._address

        def ask(part: slice) -> None:
            if not _ask_in_batches(np.column_stack([firsts[part] + address, lengths[part]])):
                for first, size in zip(firsts[part].tolist(), lengths[part].tolist()):
                    mapping.madvise(mmap.MADV_WILLNEED, first, size)

        if len(firsts) < _WORTH_A_THREAD:
            return ask(slice(None))
        own = 0 if for_later else len(firsts) // 2
        (helper := threading.Thread(target=ask, args=[slice(own, None)])).start()
        if own:
            ask(slice(own))
            helper.join()

    @contextlib.contextmanager
    def _fetching(self, starts: np.ndarray, length: int) -> Iterator[None]:
        """While rows have to come from the disk, it asks for all of them at once instead of waiting for each."""
        if len(starts) * -(-length // PAGE) <= _SAMPLE:
            yield
            return
        before = _blocks_read()
        if not self._cold:
            np.frombuffer(self._map, np.uint8).take(starts[:: max(1, len(starts) // _SAMPLE)])
        if self._cold or _blocks_read() > before:
            self._ask_for(starts, length)
        yield
        pages = (_blocks_read() - before) * 512 / PAGE
        # It stays so for a while, because a step reads its rows a second time, when they are in memory.
        self._cold = _COLD_READS if pages > min(len(starts) / 50, _SAMPLE) else max(0, self._cold - 1)

    def _open_pages(self, start: int, stop: int) -> None:
        """Maps fresh pages in one call, where writing them would fault on each."""
        first = start // PAGE * PAGE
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


class MappedArray(MappedFile):
    """All its blocks are reserved. Short rows are read from the disk many pages at a time.

    A step writes all over an index, and the kernel would write all of it back again and again. So while indexes are
    small, they are in shared memory, where a forked process sees them as it sees the files.
    """

    def __init__(self, folder: Path, dtype: DTypeLike, shape: tuple[int, ...], is_index: bool = False) -> None:
        self._dtype, self._row_shape = np.dtype(dtype), shape[1:]
        self._row_bytes = self._dtype.itemsize * math.prod(shape[1:])
        super().__init__(folder, _LONGEST_RUN if self._row_bytes <= 16 else 1, is_index)
        self.grow(shape[0])

    def _has_room_in_memory(self, size: int) -> bool:
        if size <= self._reserved:
            return True
        _indexes[id(self)] = self
        others = [reference() for reference in _indexes.valuerefs()]  # a copy, since threads may add to it
        return size + sum(x._reserved for x in others if x and x._is_in_memory and x is not self) <= _MOST_IN_MEMORY

    def grow(self, rows: int) -> None:
        if self._is_in_memory and not self._has_room_in_memory(rows * self._row_bytes):
            file = self._on_disk()
            file.write(self._map[:] if self._size else b"")
            file.flush()
            self._file.close()
            self._file, self._is_in_memory, self._size, self._reserved = file, False, 0, 0
        if rows * self._row_bytes > self._size or not self._size:
            self._resize(max(rows * self._row_bytes, 2 * os.fstat(self._file.fileno()).st_size))
        self._reserve(rows * self._row_bytes)
        self.values: np.ndarray = np.ndarray((rows, *self._row_shape), self._dtype, self._map)

    def take(self, rows: np.ndarray) -> np.ndarray:
        if self._is_in_memory:
            return self.values.take(rows, 0)
        with self._fetching(rows * self._row_bytes, self._row_bytes):
            return self.values.take(rows, 0)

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
