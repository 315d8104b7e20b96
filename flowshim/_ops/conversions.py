"""Copies, and changes of dtype, device and layout."""

from typing import Any

import numpy as np

from .. import _prims as prims
from .._backend import flow, gpus
from .._core import devices, dtypes, layouts, primitives
from .._core.arrays import array_beside, to_array
from .._core.declare import method, op
from .._core.emulation import shown_class
from .._core.errors import reject_real_torch, require
from .._core.known import could_be_index, note_copy, note_values
from .._core.limits import is_out_of_reach
from .._core.memory import alias, settle, stand_in_for_view
from .._core.modes import ModesOff
from .._core.pending import raise_pending
from .._core.portable import Reduced, reduce_constant
from .._core.primitives import cast, is_dense
from .._core.raw import bare, views_are_copies
from .._core.results import laid_out
from .._core.state import context
from .._core.tensor import Tensor
from .storages import bytes_seen_as


class Named:
    """A constant such as a memory format or a layout."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str | Reduced:
        return reduce_constant(self, self._name)

    def __deepcopy__(self, memo: object = None) -> "Named":
        return self

    __copy__ = __deepcopy__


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


_CHANNELS_LAST_RANKS = {FORMATS["channels_last"]: 4, FORMATS["channels_last_3d"]: 5}


def format_strides(like: Tensor, wanted: memory_format | None) -> layouts.Strides | None:
    """For a new tensor of the same shape. None is contiguous."""
    if wanted in _CHANNELS_LAST_RANKS:
        rank = _CHANNELS_LAST_RANKS[wanted]
        require(len(like.shape) == rank, f"required rank {rank} tensor to use {wanted._name} format")
        return layouts.channels_last_strides(like.shape)
    if wanted is FORMATS["contiguous_format"] or context.saves is not None:  # the parts of an op are contiguous
        return None
    require(wanted in (None, FORMATS["preserve_format"]), f"memory_format cannot be {wanted!r}", TypeError)
    return None if layouts.has_usual_strides(like) else layouts.like_input([like], like.shape)


def _copied(input: Tensor, strides: layouts.Strides | None) -> Tensor:
    result = laid_out(primitives.copy(input), strides)
    settle([input])
    return result


@op(method=True, view=True, layout=layouts.like_input)
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    return _copied(input, format_strides(input, memory_format))


@op(method=True, view=True)
def detach(input: Tensor) -> Tensor:
    return alias(input)


@op(function=False, method=True, view=True)
def contiguous(input: Tensor, memory_format: Any = None) -> Tensor:
    if is_contiguous(input, memory_format):
        return input
    require(memory_format is not FORMATS["preserve_format"], "preserve memory format is unsupported by contiguous()")
    return _copied(input, format_strides(input, memory_format or FORMATS["contiguous_format"]))


@method
def is_contiguous(self: Tensor, memory_format: Any = None) -> bool:
    if memory_format in _CHANNELS_LAST_RANKS:
        return len(self.shape) == _CHANNELS_LAST_RANKS[memory_format] and is_contiguous(bare(self).movedim(1, -1))
    return bool(is_dense(self) or not self.numel())


def parse_to(*args: Any, device: Any = None, dtype: Any = None, non_blocking: Any = False, **options: Any) -> Any:
    """The device, dtype, non_blocking and memory format that the arguments of to() name."""
    for argument in (*args, options.get("other"), options.get("tensor")):
        if isinstance(argument, Tensor):
            device, dtype = argument.device if argument.is_local else None, argument.dtype
        elif isinstance(argument, flow.dtype) or any(argument is t for t in (float, int, bool, complex)):
            dtype = argument
        elif isinstance(argument, (str, devices.device, int)) and not isinstance(argument, bool):
            device = argument
        elif argument is not None and not isinstance(argument, bool):
            reject_real_torch(argument)
            raise TypeError(f"to() received an invalid argument of type {type(argument).__name__}")
    device = None if device is None else devices.device(device)
    return device, dtype and dtypes.known(dtype), non_blocking, options.get("memory_format")


def _moved(input: Tensor, device: devices.device) -> Tensor:
    result = prims.to(input, device)
    if input.is_cuda:
        return note_copy(result, input)
    if could_be_index(result):
        note_values(result, to_array(input))
    return result


@op(function=False, method=True, view=True)
def to(input: Tensor, *args: Any, copy: bool = False, **options: Any) -> Tensor:
    device, dtype, _, wanted = parse_to(*args, **options)
    dtype = dtype and dtypes.checked(dtype)
    flags = [argument for argument in args if isinstance(argument, bool)]
    result = input
    if is_out_of_reach(input) and (dtype not in (None, input.dtype) or device not in (None, input.device)):
        result = input.contiguous()
    result = result if dtype is None else cast(result, dtype)
    if device is not None and (device.type != "cpu" or input.is_cuda):
        device = devices.usable(device)
        if input.is_cuda and device.type == "cpu":
            raise_pending()
        if not input.is_local:
            result = prims.to(result, device.type)
        elif device != input.device:
            result = _moved(result, device)
    if result is input:
        is_in_format = wanted in (None, FORMATS["preserve_format"]) or (
            layouts.is_channels_last(input) and len(input.shape) == _CHANNELS_LAST_RANKS[wanted]
            if wanted in _CHANNELS_LAST_RANKS
            else not layouts.is_channels_last(input)
        )
        return input if is_in_format and not copy and flags[1:] != [True] else clone(input, memory_format=wanted)
    settle([input])
    return laid_out(result, format_strides(input, wanted))


def _declare_cast(name: str, dtype: Any) -> None:
    @op(name, function=False, method=True, view=True)
    def convert(input: Tensor, memory_format: Any = None) -> Tensor:
        return input if input.dtype is dtype and not memory_format else to(input, dtype, memory_format=memory_format)


for _name, _dtype in {
    "float": dtypes.float32, "double": dtypes.float64, "half": dtypes.float16, "bfloat16": dtypes.bfloat16,
    "short": dtypes.int16, "cfloat": dtypes.complex64, "cdouble": dtypes.complex128, "chalf": dtypes.complex32,
    "long": dtypes.int64, "int": dtypes.int32, "char": dtypes.int8, "byte": dtypes.uint8, "bool": dtypes.bool_,
}.items():  # fmt: skip
    _declare_cast(_name, _dtype)


@op(function=False, method=True, view=True)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return to(input, other)


@op(function=False, method=True, view=True)
def cpu(input: Tensor, memory_format: Any = None) -> Tensor:
    return to(input, "cpu", memory_format=memory_format) if input.is_cuda or memory_format else input


@op(function=False, method=True, view=True)
def cuda(input: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Tensor:
    device = devices.device("cuda" if device is None else device)
    require(device.type == "cuda", "Invalid device, must be cuda device")
    return to(input, device, memory_format=memory_format)


def _declare_as_it_is(name: str) -> None:
    @op(name, method=True, view=True)
    def as_it_is(input: Tensor) -> Tensor:
        return input


for _name in ("positive", "conj", "resolve_conj", "resolve_neg"):
    _declare_as_it_is(_name)


@op(method=True, inplace=True, saves=(), layout=layouts.like_input)
def conj_physical(input: Tensor) -> Tensor:
    return input


@op(view=True)
def real(input: Tensor) -> Tensor:
    return input


def _reinterpreted_in_place(input: Tensor, dtype: dtypes.DType) -> Tensor:
    old, new = input.dtype.bytes, dtype.bytes
    shape, strides = list(input.shape), [step * old for step in input.stride()]
    if old != new:
        fits = shape and (shape[-1] == 1 or strides[-1] == old) and shape[-1] * old % new == 0
        require(fits, f"cannot view {input.dtype} of shape {shape} and strides {input.stride()} as {dtype}")
        shape[-1], strides[-1] = shape[-1] * old // new, new
    return bytes_seen_as(input, dtype, shape, strides)


def reinterpret(input: Tensor, dtype: Any) -> Tensor:
    """view(dtype). Of a global or lazy tensor, it is a copy."""
    if dtype is input.dtype:
        return alias(input)
    if input.shape and not input.numel():
        return input.new_empty([*input.shape[:-1], input.shape[-1] * input.dtype.bytes // dtype.bytes], dtype=dtype)
    if not views_are_copies(input):
        return _reinterpreted_in_place(input, dtype)
    array = to_array(input)
    if input.dtype is dtypes.bfloat16:
        array = np.asarray(np.array(array, order="C").view(np.uint32) >> 16, np.uint16)
    try:
        array = array.view(np.uint16 if dtype is dtypes.bfloat16 else dtypes.to_numpy(dtype))
    except ValueError as error:
        raise RuntimeError(f"cannot view {input.dtype} of shape {list(input.shape)} as {dtype}: {error}") from None
    if dtype is dtypes.bfloat16:
        array = np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return stand_in_for_view(array_beside(array, input, dtype), input)


@method
def as_subclass(self: Tensor, cls: type) -> Tensor:
    with ModesOff():
        result = self.permute(range(len(self.shape)))
    result.__class__ = shown_class(cls)
    return result


@method
def record_stream(self: Tensor, stream: Any) -> None:
    """OneFlow frees memory only after all work on it."""


@method
def pin_memory(self: Tensor, device: Any = None) -> Tensor:
    require(not self.is_cuda and not self.is_sparse, f"cannot pin '{self.type()}' only dense CPU tensors can be pinned")
    devices.usable("cuda")
    if self.is_pinned():
        return self
    if not self.numel() or not gpus.HOME_IS_VISIBLE:  # OneFlow pins through that GPU
        return clone(self)
    return prims.pin_memory(self, format_strides(self, None) or layouts.contiguous_strides(self.shape))
