"""Complex tensors to and from NumPy, for the ops that SciPy and LAPACK compute."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.arrays import Array, array_beside, to_array
from .._core.declare import ops
from .._core.dtypes import DType
from .._core.emulation import stored
from .._core.tensor import Tensor
from .common import on_host


def values_of(tensor: Tensor) -> Array:
    """As to_array()."""
    if not tensor.is_complex():
        return to_array(tensor)
    parts = np.ascontiguousarray(to_array(stored(tensor.detach())))
    return parts.view(np.promote_types(parts.dtype, np.complex64)).reshape(tuple(tensor.shape))


def tensor_beside(array: Array, like: Tensor, dtype: DType) -> Tensor:
    """As array_beside()."""
    if not dtype.is_complex:
        return array_beside(array, like, dtype)
    values = np.array(array, np.promote_types(array.dtype, np.complex64), order="C", copy=False)
    parts = values.reshape(-1).view(values.real.dtype).reshape(*values.shape, 2)
    return ops.view_as_complex(array_beside(parts, like, dtypes.real_of(dtype))).detach()


def in_double(function: Callable[..., Any], *operands: Tensor, gives_complex: bool = False) -> Any:
    """As on_host(). Each result is real or complex as its array is, in the precision of the first operand."""
    if not gives_complex and not any(tensor.is_complex() for tensor in operands):
        return on_host(function, *operands)
    arrays = [values_of(tensor) for tensor in operands]
    with np.errstate(all="ignore"):
        result = function(*(x.astype(np.promote_types(x.dtype, "f8")) if x.dtype.kind in "fc" else x for x in arrays))
    real = dtypes.real_of(operands[0].dtype)

    def back(array: Array) -> Tensor:
        dtype = {"f": real, "c": dtypes.complex_of(real)}.get(array.dtype.kind) or dtypes.from_numpy(array.dtype)
        return tensor_beside(array, operands[0], dtype)

    return tuple(back(np.asarray(x)) for x in result) if isinstance(result, tuple) else back(np.asarray(result))


def doubled(tensor: Tensor) -> Tensor:
    return tensor.to(dtypes.complex128 if tensor.is_complex() else dtypes.float64)
