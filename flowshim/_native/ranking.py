"""Calls src/kernels/ranking.cpp on NumPy arrays."""

import ctypes
import enum
import functools
from collections.abc import Callable
from ctypes import c_bool, c_int, c_int64, c_void_p

import numpy as np
from numpy.typing import NDArray

from .. import _native


class Method(enum.IntEnum):
    SORT = 0
    TOP = 1
    TOP_IN_ORDER = 2
    KTH = 3


def is_available() -> bool:
    return _native.plugin is not None


@functools.cache
def _kernel() -> Callable[..., bool]:
    kernel = ctypes.PyDLL(_native.plugin.__spec__.origin).flowshim_rank_rows
    kernel.argtypes = [c_void_p, c_void_p, c_bool, c_int64, c_int64, c_int, c_int64, c_bool]
    kernel.restype = c_bool
    return kernel


def positions(rows: NDArray[np.generic], method: Method, k: int, descending: bool) -> NDArray[np.int64]:
    """Where the first k values lie along the last dimension, or for KTH the last of them alone."""
    floats, length = rows.dtype.kind == "f", rows.shape[-1]
    if not 0 < k <= length:
        raise ValueError(f"cannot take {k} of {length} values")
    keys = np.ascontiguousarray(rows, np.float64 if floats else np.int64)
    found = np.empty((*rows.shape[:-1], 1 if method is Method.KTH else k), np.int64)
    if not _kernel()(found.ctypes.data, keys.ctypes.data, floats, keys.size // length, length, method, k, descending):
        raise MemoryError(f"there is no room to rank {length} values")
    return found
