"""A row's first values, as a function of the seed and the row's number alone."""

import math
from dataclasses import dataclass

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15
_ROWS_AT_ONCE = 512  # keeps the temporaries in the CPU's cache


def _mixed(x: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _uniform(keys: np.ndarray, columns: range) -> np.ndarray:
    """In [0, 1). Each row counts from its own start in its own steps, and the counts are hashed in 32 bits."""
    x = ((keys >> np.uint64(32)).astype(np.uint32) | np.uint32(1))[:, None] * np.array(columns, np.uint32)
    x += keys.astype(np.uint32)[:, None]
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        x ^= x >> np.uint32(shift)
        x *= np.uint32(factor)
    x >>= np.uint32(8)
    return x.view(np.int32).astype(np.float32) * np.float32(2.0**-24)


@dataclass(frozen=True)
class Initializer:
    """Snapshots hold only the rows that were used, so a change to these numbers needs a new snapshot version."""

    kind: str  # "uniform" (low, high), "normal" (mean, std) or "constant" (value, unused)
    first: float
    second: float
    seed: int

    def _block(self, keys: np.ndarray, width: int) -> np.ndarray:
        if self.kind == "uniform":
            return _uniform(keys, range(width)) * np.float32(self.second - self.first) + np.float32(self.first)
        half = (width + 1) // 2
        radius = np.sqrt(-2 * np.log(1 - _uniform(keys, range(half)))) * np.float32(self.second)
        angle = _uniform(keys, range(half, 2 * half)) * np.float32(2 * math.pi)
        return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], 1)[:, :width] + np.float32(self.first)

    def rows(self, ids: np.ndarray, width: int) -> np.ndarray:
        if self.kind == "constant":
            return np.full((len(ids), width), self.first, np.float32)
        keys = _mixed(ids.astype(np.uint64) * np.uint64(_GOLDEN) + _mixed(np.array([self.seed % 2**64], np.uint64)))
        values = np.empty((len(ids), width), np.float32)
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            values[start : start + _ROWS_AT_ONCE] = self._block(keys[start : start + _ROWS_AT_ONCE], width)
        return values
