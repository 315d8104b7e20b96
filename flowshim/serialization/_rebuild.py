"""The functions that PyTorch's pickles call to make tensors."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import flowshim as fs
from flowshim._core.arrays import Array
from flowshim._core.dtypes import DType
from flowshim._core.errors import refuse, require
from flowshim._core.tensor import Parameter, Tensor
from flowshim._ops.conversions import LAYOUTS, layout
from flowshim._ops.storage_types import Storage
from flowshim.serialization._storages import span

Function = TypeVar("Function", bound=Callable[..., object])
Steps = Sequence[int]
REBUILDERS: dict[str, Callable[..., object]] = {}  # all that a checkpoint may call under weights_only


def _in(module: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        function.__module__ = module
        REBUILDERS[f"{module}.{function.__name__}"] = function
        return function

    return register


def _with_attributes(tensor: Tensor, state: object) -> Tensor:
    for part in state if isinstance(state, tuple) else (state,):  # the __dict__, and perhaps the slots
        for name, value in (part or {}).items():
            setattr(tensor, name, value)
    return tensor


@_in("torch._utils")
def _rebuild_tensor(storage: Storage, storage_offset: int, size: Steps, stride: Steps) -> Tensor:
    return _rebuild_tensor_v2(storage, storage_offset, size, stride, False, None)


@_in("torch._utils")
def _rebuild_tensor_v2(
    storage: Storage,
    storage_offset: int,
    size: Steps,
    stride: Steps,
    requires_grad: bool,
    backward_hooks: object,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    return _rebuild_tensor_v3(storage, storage_offset, size, stride, requires_grad, backward_hooks, None, metadata)


@_in("torch._utils")
def _rebuild_tensor_v3(
    storage: Storage,
    storage_offset: int,
    size: Steps,
    stride: Steps,
    requires_grad: bool,
    backward_hooks: object,
    dtype: DType,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    if not isinstance(storage, Storage):
        raise pickle.UnpicklingError(f"a tensor is made from a storage, not from {type(storage).__name__}")
    if len(size) != len(stride) or min((storage_offset, *size, *stride)) < 0:
        raise pickle.UnpicklingError("a tensor has a negative size, stride or offset")
    elements = storage._elements(dtype)
    if 0 in size:
        return elements.new_empty(size).requires_grad_(requires_grad)
    if storage_offset + span(size, stride) > elements.numel():
        raise pickle.UnpicklingError("a tensor reaches past the end of its storage")
    tensor, flags = elements.as_strided(size, stride, storage_offset).detach(), metadata or {}
    tensor = tensor.conj_physical() if flags.get("conj") else tensor
    return (-tensor if flags.get("neg") else tensor).requires_grad_(requires_grad)


@_in("torch._utils")
def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: object) -> Tensor:
    return Parameter(data, requires_grad)


@_in("torch._utils")
def _rebuild_parameter_with_state(data: Tensor, requires_grad: bool, backward_hooks: object, state: object) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), state)


@_in("torch._tensor")
def _rebuild_from_type_v2(
    func: Callable[..., Tensor], new_type: type[Tensor], args: tuple[object, ...], state: object
) -> Tensor:
    tensor = func(*args)
    if type(tensor) is not new_type:
        tensor = Tensor._make_subclass(new_type, tensor, tensor.requires_grad)
    if type(tensor).__setstate__ is Tensor.__setstate__:
        return _with_attributes(tensor, state)
    tensor.__setstate__(state)
    return tensor


@_in("torch._tensor")
def _rebuild_from_type(
    func: Callable[..., Tensor], type: type[Tensor], args: tuple[object, ...], dict: object
) -> Tensor:
    return _rebuild_from_type_v2(func, type, args, dict)


@_in("torch.serialization")
def _get_layout(name: str) -> layout:
    return LAYOUTS[name.removeprefix("torch.")]


@_in("torch._utils")
def _rebuild_sparse_tensor(layout: layout, data: tuple[Any, ...]) -> Tensor:
    if layout is LAYOUTS["sparse_coo"]:
        return fs.sparse_coo_tensor(*data[:3], is_coalesced=len(data) > 3 and data[3])
    return fs.sparse_compressed_tensor(*data, layout=layout, check_invariants=True)


@_in("torch._utils")
def _rebuild_meta_tensor_no_storage(dtype: DType, size: Steps, stride: Steps, requires_grad: bool) -> Tensor:
    return fs.empty_strided(size, stride, dtype=dtype, device="meta", requires_grad=requires_grad)


@_in("torch._utils")
def _rebuild_device_tensor_from_cpu_tensor(data: Tensor, dtype: DType, device: str, requires_grad: bool) -> Tensor:
    """For devices that have no storages, such as XLA's. None of those is here, so it stays on the CPU."""
    require(isinstance(data, Tensor), "a tensor's values are missing", pickle.UnpicklingError)
    return data.to(dtype).requires_grad_(requires_grad)


@_in("torch._utils")
def _rebuild_device_tensor_from_numpy(data: Array, dtype: DType, device: str, requires_grad: bool) -> Tensor:
    return _rebuild_device_tensor_from_cpu_tensor(fs.tensor(data, device="cpu"), dtype, device, requires_grad)


@_in("torch._utils")
def _rebuild_wrapper_subclass(
    cls: type[Tensor],
    dtype: DType,
    size: Steps,
    stride: Steps,
    storage_offset: int,
    layout: layout,
    device: fs.device,
    requires_grad: bool,
) -> Tensor:
    facts = dict(dtype=dtype, layout=layout, device=device, requires_grad=requires_grad)
    return Tensor._make_wrapper_subclass(cls, size, stride, storage_offset, **facts)


@_in("torch._utils")
def _rebuild_qtensor(*arguments: object) -> NoReturn:
    refuse("a checkpoint with quantized tensors", "dequantize them in PyTorch first")
