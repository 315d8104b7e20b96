"""To and from NumPy, with no bookkeeping."""

from typing import Any

import numpy as np

from .. import _native
from .._backend import engine, flow
from .._backend.objects import StockTensor
from . import dtypes
from .devices import CPU, place_of
from .dtypes import DType
from .emulation import is_emulated
from .known import note_values
from .pending import raise_pending
from .primitives import bare, cast, check_fits
from .raw import in_reach
from .tensor import Tensor, state_of

Array = np.ndarray[Any, Any]
_stock_numpy = StockTensor.numpy


@_native.accelerated
def to_array(tensor: Tensor) -> Array:
    """A tensor's values on the host, to be read at once. bfloat16 and float8 arrive as float32."""
    if tensor._is_stand_in and is_emulated(tensor):
        return tensor._values_on_host()
    if tensor.is_lazy:
        raise RuntimeError("this op needs a tensor's values, which do not exist yet inside nn.Graph's build()")
    if not tensor.numel():
        return np.zeros(tuple(tensor.shape), dtypes.to_numpy(tensor.dtype))
    plain = bare(tensor)
    if tensor.is_cuda:
        raise_pending()
        plain = in_reach(plain)
    if plain.dtype is dtypes.bfloat16:
        plain = cast(plain, dtypes.float32)
    return plain.to_numpy() if plain.is_local and not plain.is_cuda else _stock_numpy(plain)


@_native.accelerated
def from_array(array: Any, dtype: DType, place: dict[str, Any]) -> Tensor:
    """A tensor with a copy of the array's values."""
    with np.errstate(all="ignore"):
        array = np.asarray(array, dtype=dtypes.to_numpy(dtype), order="C")
    check_fits(array.shape, dtype, place)
    with flow._oneflow_internal.lazy_mode.guard(False):
        result = flow._C.empty(array.shape, dtype=dtypes.from_numpy(array.dtype), device=CPU)
        if array.size:
            if _native.runs_host_ops_inline():
                result.to_numpy()[...] = array
            else:
                result._copy_from_numpy(array.copy())  # OneFlow reads it later, on another thread
        result = cast(result, dtype)
        if "placement" in place:
            result = result.to_global(**place)
        elif place["device"].type != "cpu":
            result = flow._C.to(result, place["device"])
            note_values(result, array)
    if engine.is_tracing():
        state_of(result).graph_role = "constant"
    return result


def array_beside(array: Any, like: Tensor, dtype: DType = None) -> Tensor:
    dtype = like.dtype if dtype is None else dtype
    if id(dtype) in dtypes.EMULATED_IDS:
        return Tensor._of_array(np.asarray(array), dtype=dtype, **place_of(like))
    return from_array(array, dtype, place_of(like))
