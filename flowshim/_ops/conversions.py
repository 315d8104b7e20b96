"""Copies, and changes of dtype, device and layout."""

from typing import Any

import numpy as np

from .._backend import C, flow, shared_memory
from .._core import devices, dtypes, primitives
from .._core.arrays import array_beside, to_array
from .._core.declare import method, op, ops
from .._core.errors import refuse, reject_real_torch, require
from .._core.memory import alias, memory_of, views_are_copies
from .._core.modes import OverridesOff
from .._core.primitives import cast, is_dense
from .._core.tensor import Tensor


class Named:
    """A constant such as a memory format or a layout."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class memory_format(Named):
    __module__ = "flowshim"


class layout(Named):
    __module__ = "flowshim"


FORMATS = {n: memory_format(n) for n in ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")}
FORMATS["legacy_contiguous_format"] = FORMATS["contiguous_format"]
LAYOUTS = {
    n: layout(n) for n in ("strided", "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged")
}
Tensor.layout = LAYOUTS["strided"]


def _derived(result: Tensor, source: Tensor) -> Tensor:
    if result.requires_grad:
        result._history = source._history
    return result


@op(method=True, saves=())
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    return primitives.copy(input)


@op(method=True, view=True)
def detach(input: Tensor) -> Tensor:
    return alias(input)


@op(function=False, method=True, view=True)
def contiguous(input: Tensor, memory_format: Any = None) -> Tensor:
    """Every memory format is stored as the contiguous one: the values are the same."""
    return input if is_dense(input) or not input.numel() else _derived(C.contiguous(input), input)


@method
def is_contiguous(self: Tensor, memory_format: Any = None) -> bool:
    if memory_format in (FORMATS["channels_last"], FORMATS["channels_last_3d"]):
        rank = 4 if memory_format is FORMATS["channels_last"] else 5
        return len(self.shape) == rank and self.movedim(1, -1).is_contiguous()
    return bool(is_dense(self) or not self.numel())


def parse_to(*args: Any, device: Any = None, dtype: Any = None, non_blocking: Any = False, **options: Any) -> Any:
    """The device, dtype, non_blocking and memory format that the arguments of to() name."""
    for argument in (*args, options.get("other"), options.get("tensor")):
        if isinstance(argument, Tensor):
            device, dtype = argument.device if argument.is_local else None, argument.dtype
        elif isinstance(argument, (flow.dtype, dtypes.AbsentDType)) or any(argument is t for t in (float, int, bool)):
            dtype = argument
        elif isinstance(argument, (str, devices.device, int)) and not isinstance(argument, bool):
            device = argument
        elif argument is not None and not isinstance(argument, bool):
            reject_real_torch(argument)
            raise TypeError(f"to() received an invalid argument of type {type(argument).__name__}")
    device = None if device is None else devices.device(device)
    return device, dtype and dtypes.checked(dtype), non_blocking, options.get("memory_format")


@op(function=False, method=True, view=True)
def to(input: Tensor, *args: Any, copy: bool = False, **options: Any) -> Tensor:
    device, dtype, _, _ = parse_to(*args, **options)
    flags = [argument for argument in args if isinstance(argument, bool)]
    result = input if dtype is None else cast(input, dtype)
    if device is not None and (device.type != "cpu" or input.is_cuda):
        device = devices.usable(device)
        if not input.is_local:
            result = C.to(result, device.type)
        elif device != input.device:
            result = C.to(result, device)
    if result is input:
        return clone(input) if copy or flags[1:] == [True] else input
    return _derived(result, input)


def _declare_cast(name: str, dtype: Any) -> None:
    @op(name, function=False, method=True, view=True)
    def convert(input: Tensor, memory_format: Any = None) -> Tensor:
        return input if input.dtype is dtype else to(input, dtype)


for _name, _dtype in {
    "float": dtypes.float32, "double": dtypes.float64, "half": dtypes.float16, "bfloat16": dtypes.bfloat16,
    "short": dtypes.REFUSED["int16"], "cfloat": dtypes.REFUSED["complex64"], "cdouble": dtypes.REFUSED["complex128"],
    "chalf": dtypes.REFUSED["complex32"],
    "long": dtypes.int64, "int": dtypes.int32, "char": dtypes.int8, "byte": dtypes.uint8, "bool": dtypes.bool_,
}.items():  # fmt: skip
    _declare_cast(_name, _dtype)


@op(function=False, method=True, view=True)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return to(input, other)


@op(function=False, method=True, view=True)
def cpu(input: Tensor, memory_format: Any = None) -> Tensor:
    return to(input, "cpu") if input.is_cuda else input


@op(function=False, method=True, view=True)
def cuda(input: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Tensor:
    device = devices.device("cuda" if device is None else device)
    require(device.type == "cuda", "Invalid device, must be cuda device")
    return to(input, device)


@op(method=True, view=True, also=["resolve_conj", "resolve_neg", "conj"])
def positive(input: Tensor) -> Tensor:
    return input


@op(method=True, inplace=True, saves=())
def conj_physical(input: Tensor) -> Tensor:
    return input


@op(view=True)
def real(input: Tensor) -> Tensor:
    return input


def reinterpret(input: Tensor, dtype: Any) -> Tensor:
    """view(dtype). The memory is shared where NumPy can express both sides."""
    if dtype is input.dtype:
        return alias(input)
    if input.shape and not input.numel():
        return input.new_empty([*input.shape[:-1], input.shape[-1] * input.dtype.bytes // dtype.bytes], dtype=dtype)
    array = to_array(input)
    if input.dtype is dtypes.bfloat16:
        array = np.asarray(np.array(array, order="C").view(np.uint32) >> 16, np.uint16)
    try:
        array = array.view(np.uint16 if dtype is dtypes.bfloat16 else dtypes.to_numpy(dtype))
    except ValueError as error:
        raise RuntimeError(f"cannot view {input.dtype} of shape {list(input.shape)} as {dtype}: {error}") from None
    if dtype is dtypes.bfloat16:
        array = np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    if dtypes.bfloat16 in (dtype, input.dtype) or input.is_cuda or views_are_copies(input):
        result = array_beside(array, input, dtype)
        memory_of(result).read_only = True
        return result
    return ops.from_numpy(input.detach().numpy().view(array.dtype))


@method
def as_subclass(self: Tensor, cls: type) -> Tensor:

    with OverridesOff():
        result = self.view(self.shape)
    result.__class__ = cls
    return result


@method
def share_memory_(self: Tensor) -> Tensor:

    if self.is_cuda or self.is_shared() or not self.numel():
        return self
    if self.dtype is dtypes.bfloat16:
        refuse("sharing the memory of a bfloat16 tensor", "NumPy cannot hold one")
    shared = shared_memory.allocate(self.nbytes).view(dtypes.to_numpy(self.dtype)).reshape(self.shape)
    shared[...] = to_array(self)
    self.data = ops.from_numpy(shared)

    return self


@method
def is_shared(self: Tensor) -> bool:
    return bool(self.is_cuda or (self.is_local and shared_memory.locate(self.data_ptr())))


@method
def record_stream(self: Tensor, stream: Any) -> None:
    """OneFlow frees memory only after all work on it."""


@method
def pin_memory(self: Tensor, device: Any = None) -> Tensor:
    devices.usable("cuda")
    return C.pin_memory(self)
