"""The interface of the two stores, and the memory-mapped array that both use."""

import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from flowshim._core.tensor import Tensor

WEIGHT = "weight"
CHUNK_BYTES = 16 << 20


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

    def write(self, ids: np.ndarray, columns: dict[str, Tensor]) -> None:
        """Ids are distinct. A new row must be given its weight."""

    def reset_state(self, fills: dict[str, float]) -> None: ...

    def clear(self) -> None: ...

    def close(self) -> None: ...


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
        self.values = np.ndarray(shape, dtype, self._map)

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

    def evict(self) -> None:
        """Drops the pages from the page cache, to measure a cold start."""
        self._map.flush()
        self._map.madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        self._file.close()
