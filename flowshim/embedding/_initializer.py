"""A row's first values, as a function of the seed and the row's number alone."""

import math
from dataclasses import dataclass

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15
_ROWS_AT_ONCE = 512  # keeps the temporaries in the CPU's cache


def mixed(x: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _uniform(keys: np.ndarray, count: int) -> np.ndarray:
    """In [0, 1), with a column for each key. Each key counts from its own start in its own steps, which is hashed."""
    x = np.arange(count, dtype=np.uint32)[:, None] * ((keys >> np.uint64(32)).astype(np.uint32) | np.uint32(1))
    x += keys.astype(np.uint32)
    shifted = np.empty_like(x)
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        x ^= np.right_shift(x, np.uint32(shift), out=shifted)
        x *= np.uint32(factor)
    x >>= np.uint32(8)
    values = x.view(np.int32).astype(np.float32)
    values *= np.float32(2.0**-24)
    return values


@dataclass(frozen=True)
class Initializer:
    """Snapshots hold only the rows that were used, so a change to these numbers needs a new snapshot version."""

    kind: str  # "uniform" (low, high), "normal" (mean, std) or "constant" (value, unused)
    first: float
    second: float
    seed: int

    def _block(self, keys: np.ndarray, width: int) -> np.ndarray:
        """Transposed, which gives NumPy long inner loops."""
        values = _uniform(keys, width + width % 2)
        if self.kind == "uniform":
            values *= np.float32(self.second - self.first)
        else:
            first, second = values.reshape(2, -1, len(keys))
            radius, angle = np.sqrt(-2 * np.log(1 - first)) * np.float32(self.second), second * np.float32(2 * math.pi)
            np.multiply(radius, np.cos(angle), out=first)
            np.multiply(radius, np.sin(angle), out=second)
        values += np.float32(self.first)
        return values[:width].T

    def rows(self, ids: np.ndarray, width: int) -> np.ndarray:
        if self.kind == "constant":
            return np.full((len(ids), width), self.first, np.float32)
        keys = mixed(ids.astype(np.uint64) * np.uint64(_GOLDEN) + mixed(np.array([self.seed % 2**64], np.uint64)))
        values = np.empty((len(ids), width), np.float32)
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            values[start : start + _ROWS_AT_ONCE] = self._block(keys[start : start + _ROWS_AT_ONCE], width)
        return values
