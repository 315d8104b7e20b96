"""Double precision for real and complex tensors alike, as the ops that LAPACK computes need it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.arrays import Array, array_beside, to_array
from .._core.tensor import Tensor
from .common import on_host


def in_double(function: Callable[..., Any], *operands: Tensor, gives_complex: bool = False) -> Any:
    """As on_host(). Each result is real or complex as its array is, in the precision of the first operand."""
    if not gives_complex and not any(tensor.is_complex() for tensor in operands):
        return on_host(function, *operands)
    arrays = [to_array(tensor) for tensor in operands]
    with np.errstate(all="ignore"):
        result = function(*(x.astype(np.promote_types(x.dtype, "f8")) if x.dtype.kind in "fc" else x for x in arrays))
    real = dtypes.real_of(operands[0].dtype)

    def back(array: Array) -> Tensor:
        dtype = {"f": real, "c": dtypes.complex_of(real)}.get(array.dtype.kind) or dtypes.from_numpy(array.dtype)
        return array_beside(array, operands[0], dtype)

    return tuple(back(np.asarray(x)) for x in result) if isinstance(result, tuple) else back(np.asarray(result))


def doubled(tensor: Tensor) -> Tensor:
    return tensor.to(dtypes.complex128 if tensor.is_complex() else dtypes.float64)
