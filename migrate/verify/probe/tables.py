"""Lets a LargeEmbedding be compared with the dense table that it took the place of."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Protocol

import numpy as np


class _Rows(Protocol):
    def cpu(self) -> _Rows: ...
    def numpy(self) -> np.ndarray: ...
    def copy_(self, source: object) -> object: ...


class _Gradient(Protocol):
    ids: np.ndarray
    values: _Rows


class Weight(Protocol):
    shape: tuple[int, int]
    grad: _Gradient | None

    def __setitem__(self, ids: np.ndarray, rows: np.ndarray) -> None: ...


class Table(Protocol):
    weight: Weight
    normalize: float | None

    def to_dense(self) -> _Rows: ...


TABLES: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()  # by the id of the weight


def is_table(module: object) -> bool:
    return any(
        kind.__name__ == "LargeEmbedding" and kind.__module__.startswith("flowshim") for kind in type(module).__mro__
    )


def as_read(table: Table, rows: np.ndarray) -> np.ndarray:
    """A table that normalizes its rows as they are read does it at other moments than the dense program."""
    if table.normalize is None or rows.ndim != 2:
        return rows
    lengths = np.linalg.norm(rows.astype(float), table.normalize, axis=1, keepdims=True)
    return (rows / np.maximum(lengths, 1e-12)).astype(rows.dtype)


def assign(table: Table, rows: np.ndarray) -> None:
    ids = np.flatnonzero((table.to_dense().numpy() != rows).any(axis=1))
    table.weight[ids] = rows[ids]


@contextlib.contextmanager
def dense_gradient(framework: ModuleType, weight: Weight) -> Iterator[object]:
    """What is written to it goes back to the table's own."""
    gradient = weight.grad
    if gradient is None:
        yield None
        return
    whole = np.zeros(weight.shape, np.float32)
    whole[gradient.ids] = gradient.values.cpu().numpy()
    yield (dense := framework.tensor(whole))
    gradient.values.copy_(framework.tensor(dense.numpy()[gradient.ids]))
