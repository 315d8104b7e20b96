"""torch._utils: the functions that pickles name, and the helpers that libraries borrow."""

import itertools
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from ._core import devices
from ._core.declare import ops
from ._core.dtypes import DType
from ._core.errors import require
from ._core.state import context
from ._core.tensor import Tensor
from ._helpers import get_device_module as _get_device_module  # noqa: F401
from .serialization._rebuild import (  # noqa: F401
    _rebuild_device_tensor_from_cpu_tensor,
    _rebuild_device_tensor_from_numpy,
    _rebuild_meta_tensor_no_storage,
    _rebuild_parameter,
    _rebuild_parameter_with_state,
    _rebuild_qtensor,
    _rebuild_sparse_tensor,
    _rebuild_tensor,
    _rebuild_tensor_v2,
    _rebuild_tensor_v3,
    _rebuild_wrapper_subclass,
)


class KeyErrorMessage(str):
    """KeyError prints the repr of its message, which would put a traceback on one line."""

    __repr__ = str.__str__


class ExceptionWrapper:
    """An exception on its way to another thread or process."""

    def __init__(self, exc_info: Any = None, where: str = "in background") -> None:
        exc_info = exc_info or sys.exc_info()
        self.exc_type, self.where = exc_info[0], where
        self.exc_msg = "".join(traceback.format_exception(*exc_info))

    def reraise(self) -> NoReturn:
        message = f"Caught {self.exc_type.__name__} {self.where}.\nOriginal {self.exc_msg}"
        try:
            error = self.exc_type(KeyErrorMessage(message) if self.exc_type is KeyError else message)
        except Exception:  # it takes other arguments
            error = RuntimeError(message)
        raise error


class classproperty:
    def __init__(self, func: Callable[[type], object]) -> None:
        self.fget = getattr(func, "__func__", func)

    def __get__(self, instance: object, owner: type) -> object:
        return self.fget(owner)


def _element_size(dtype: DType) -> int:
    return int(dtype.itemsize)


def _flatten_dense_tensors(tensors: Iterable[Tensor]) -> Tensor:
    flat = [tensor.contiguous().view(-1) for tensor in tensors]
    return flat[0] if len(flat) == 1 else ops.cat(flat)


def _unflatten_dense_tensors(flat: Tensor, tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    tensors = list(tensors)
    starts = itertools.accumulate((tensor.numel() for tensor in tensors), initial=0)
    return tuple(flat.narrow(0, start, tensor.numel()).view(tensor.shape) for start, tensor in zip(starts, tensors))


def _get_available_device_type() -> str | None:
    return None if devices.cuda_problem() else "cuda"


def _get_device_index(
    device: devices.device | str | int | None, optional: bool = False, allow_cpu: bool = False
) -> int:
    if isinstance(device, int):
        return device
    named = None if device is None else devices.device(device)
    if named is not None and named.type == "cpu":
        require(allow_cpu, f"Expected a non cpu device, but got: {named}", ValueError)
        return -1
    if named is not None and named.index is not None:
        return int(named.index)
    require(optional, f"Expected a torch.device with a specified index or an integer, but got:{device}", ValueError)
    return -1 if devices.cuda_problem() else context.current_gpu
