"""DLPack, by which array libraries share memory. NumPy makes the capsules, and reads those that it can."""

import ctypes
from typing import Any

import numpy as np

from .._backend import flow, internal
from .._core import devices, dtypes
from .._core.declare import method, op, ops
from .._core.errors import require
from .._core.memory import alias, mark_exported
from .._core.raw import views_are_copies
from .._core.tensor import Tensor

_CPU, _CUDA, _BFLOAT = 1, 2, 4  # DLPack's codes
_is_unused = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p), ("device_type", ctypes.c_int), ("device_index", ctypes.c_int),
        ("rank", ctypes.c_int), ("type_code", ctypes.c_uint8),
    )  # fmt: skip


class _Offer:
    """NumPy takes a capsule only from its producer."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> object:
        return self._capsule


class _Lent:
    """Describes a tensor's memory to NumPy, which only passes that on. OneFlow's own capsules crash their taker."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, width = tensor, tensor.element_size()
        item = np.dtype("u2") if tensor.dtype is dtypes.bfloat16 else dtypes.to_numpy(tensor.dtype)
        address = (tensor.view(dtypes.uint8) if tensor.dtype is dtypes.bool_ else tensor).data_ptr()
        self.__array_interface__ = {
            "data": (address or id(self), False), "shape": tuple(tensor.shape), "typestr": item.str, "version": 3,
            "strides": tuple(step * width for step in tensor.stride()),
        }  # fmt: skip


def _header(capsule: object) -> _Header:
    return _Header.from_address(_pointer(capsule, b"dltensor"))


def to_dlpack(tensor: Tensor) -> object:
    require(str(tensor.layout) == "torch.strided", "Can't export tensors with layout other than strided", BufferError)
    require(not views_are_copies(tensor), "Can't export a global or lazy tensor", BufferError)
    require(not tensor.is_conj(), "Can't export tensors with the conjugate bit set", BufferError)
    if tensor.is_cuda:
        dtypes.checked(tensor.dtype)
    elif tensor.dtype is not dtypes.bfloat16:
        return tensor.detach().numpy().__dlpack__()
    capsule = np.asarray(_Lent(mark_exported(alias(tensor)))).__dlpack__()
    internal.eager.Sync()
    header = _header(capsule)
    header.device_type, header.device_index = __dlpack_device__(tensor)
    header.type_code = _BFLOAT if tensor.dtype is dtypes.bfloat16 else header.type_code
    return capsule


@method
def __dlpack__(
    self: Tensor,
    *,
    stream: object = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    require(not self.requires_grad, "Can't export tensors that require gradient, use tensor.detach()", BufferError)
    if dl_device is not None and tuple(dl_device) != __dlpack_device__(self):
        require(copy is not False, "cannot move a tensor to another device without a copy", ValueError)
        return to_dlpack(self.to("cpu" if dl_device[0] == _CPU else dl_device[1]))
    return to_dlpack(self.clone() if copy else self)


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return (_CUDA, self.device.index) if self.is_cuda else (_CPU, 0)


def _opened(capsule: object) -> Tensor:
    require(
        _is_unused(capsule, b"dltensor"),
        "from_dlpack received an invalid capsule. Note that DLTensor capsules can be consumed only once.",
    )
    header = _header(capsule)
    if header.device_type == _CUDA:
        devices.usable(header.device_index)
    elif header.type_code != _BFLOAT:
        return ops.from_numpy(np.from_dlpack(_Offer(capsule)))  # type: ignore[arg-type]
    return mark_exported(flow.from_dlpack(capsule))


def from_dlpack(ext_tensor: object, *, device: devices.Named | None = None, copy: bool | None = None) -> Tensor:
    if isinstance(ext_tensor, Tensor):
        require(not ext_tensor.requires_grad, "Can't export tensors that require gradient, use detach()", BufferError)
        shared = ext_tensor.detach()
    else:
        shared = _opened(ext_tensor.__dlpack__() if hasattr(ext_tensor, "__dlpack__") else ext_tensor)
    result = shared.to(device, copy=bool(copy))
    require(copy is not False or result is shared, "cannot move a tensor to another device without a copy", ValueError)
    return result


@op(view=True)
def from_dlpack_op(data: object = None, *, ext_tensor: object = None, **options: Any) -> Tensor:
    """As `data`, another framework's tensor is only read, and has no say in the call."""
    return from_dlpack(data if ext_tensor is None else ext_tensor, **options)
