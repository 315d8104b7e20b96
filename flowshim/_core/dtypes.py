"""The dtypes, and PyTorch's rules for promoting them."""

import functools
from typing import Any

import numpy as np

from .._backend import flow, internal
from .._backend.spelling import dtype_name
from .errors import refuse
from .state import state

DType = Any

bool_, uint8, int8, int32, int64 = flow.bool, flow.uint8, flow.int8, flow.int32, flow.int64
float16, bfloat16, float32, float64 = flow.float16, flow.bfloat16, flow.float32, flow.float64
HALVES = (float16, bfloat16)

_ORDER = (bool_, uint8, int8, int32, int64, float16, bfloat16, float32, float64)
SUPPORTED = {dtype_name(dtype): dtype for dtype in _ORDER}
_RANK = {id(dtype): rank for rank, dtype in enumerate(_ORDER)}
BOOLEAN, INTEGRAL, FLOATING = range(3)
_CATEGORY = {id(d): FLOATING if d.is_floating_point else BOOLEAN if d is bool_ else INTEGRAL for d in _ORDER}
_TO_NUMPY = {id(dtype): np.dtype(name) for name, dtype in SUPPORTED.items() if dtype is not bfloat16}
_FROM_NUMPY = {np.dtype(name): dtype for name, dtype in SUPPORTED.items() if dtype is not bfloat16}

# These exist so that libraries can build their tables of dtypes; making a tensor of one is refused.
REFUSED = {
    name: getattr(internal, name)
    for name in ("int16", "uint16", "uint32", "uint64", "complex32", "complex64", "complex128")
}


class AbsentDType:
    """A dtype for which OneFlow has not even a name."""

    is_complex = False

    def __init__(self, name: str, itemsize: int = 1) -> None:
        self.name, self.itemsize = name, itemsize
        self.is_floating_point = name.startswith("float")
        self.is_signed = not name.startswith("qu")

    def __repr__(self) -> str:
        return f"torch.{self.name}"


for _name in ("qint8", "quint8", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"):
    REFUSED[_name] = AbsentDType(_name)
REFUSED["qint32"] = AbsentDType("qint32", 4)


def checked(dtype: Any) -> DType:
    """The one object that stands for a supported dtype."""
    if id(dtype) in _RANK:
        return dtype
    if dtype is float or dtype is int or dtype is bool:
        return {float: float64, int: int64, bool: bool_}[dtype]
    if not isinstance(dtype, (flow.dtype, AbsentDType)) and dtype is not complex:
        raise TypeError(f"argument 'dtype' must be torch.dtype, not {type(dtype).__name__}")
    name = "complex128" if dtype is complex else str(dtype).rpartition(".")[2]
    if name not in SUPPORTED:
        refuse(f"the dtype {name}", "OneFlow has no kernels for it")
    return SUPPORTED[name]


def or_default(dtype: Any, default: DType = None) -> DType:
    if dtype is not None:
        return checked(dtype)
    return state.default_dtype if default is None else default


def category(dtype: DType) -> int:
    return _CATEGORY[id(dtype)]


def is_float(dtype: DType) -> bool:
    return _CATEGORY[id(dtype)] == FLOATING


def is_half(dtype: DType) -> bool:
    return dtype is float16 or dtype is bfloat16


def widened(dtype: DType) -> DType:
    return float32 if is_half(dtype) else dtype


def to_numpy(dtype: DType) -> np.dtype[Any]:
    """NumPy has no bfloat16; float32 holds each of its values."""
    return _TO_NUMPY.get(id(dtype), np.dtype("float32"))


def from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype not in _FROM_NUMPY:
        if dtype.kind in "iuc" and dtype.isnative:
            refuse(f"the dtype {dtype}", "OneFlow has no kernels for it. Convert the array with astype() first")
        raise TypeError(f"can't convert np.ndarray of type {dtype}. Supported: {', '.join(map(str, _FROM_NUMPY))}.")
    return _FROM_NUMPY[dtype]


def promote_types(type1: DType, type2: DType) -> DType:
    if type1 is type2:
        return type1
    low, high = sorted((checked(type1), checked(type2)), key=lambda dtype: _RANK[id(dtype)])
    if low is uint8 and high is int8:
        refuse("mixing uint8 with int8", "the result would be int16, for which OneFlow has no kernels")
    return float32 if low is float16 and high is bfloat16 else high


def of_number(value: Any) -> DType:
    if isinstance(value, (bool, np.bool_)):
        return bool_
    if isinstance(value, (int, np.integer)):
        return int64
    if isinstance(value, (complex, np.complexfloating)):
        refuse("complex numbers", "OneFlow has no complex kernels")
    return state.default_dtype


def result_type(*operands: Any) -> DType:
    """Tensors with dimensions decide; 0-dim tensors, then numbers, count only where they are of a higher kind."""
    tiers: list[DType] = [None, None, None]
    for operand in operands:
        if isinstance(operand, flow.Tensor):
            tier, dtype = (0 if operand.shape else 1), operand.dtype
        elif operand is None:
            continue
        else:
            tier, dtype = 2, of_number(operand)
        tiers[tier] = dtype if tiers[tier] is None else promote_types(tiers[tier], dtype)
    present = [dtype for dtype in tiers if dtype is not None]
    return functools.reduce(lambda kept, next_: next_ if category(next_) > category(kept) else kept, present)


def can_cast(from_: DType, to: DType) -> bool:
    return category(checked(from_)) <= category(checked(to))


class finfo:
    def __init__(self, type: Any = None) -> None:
        dtype = or_default(type)
        if not is_float(dtype):
            raise TypeError("torch.finfo() requires a floating point input type. Use torch.iinfo to handle integers")
        info = np.finfo(to_numpy(dtype))
        self.dtype, self.bits = dtype_name(dtype), 8 * dtype.bytes
        self.eps = 2.0**-7 if dtype is bfloat16 else float(info.eps)
        self.max = (2 - self.eps) * 2.0 ** (info.maxexp - 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = float(info.tiny)
        self.resolution = 0.01 if dtype is bfloat16 else 10.0**-info.precision

    def __repr__(self) -> str:
        shown = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        return f"finfo({', '.join(f'{name}={getattr(self, name):g}' for name in shown)}, dtype={self.dtype})"


class iinfo:
    def __init__(self, type: Any) -> None:
        self.dtype = str(int64 if type is int else type).rpartition(".")[2]
        if not self.dtype.startswith(("int", "uint")):
            raise TypeError("torch.iinfo() requires an integer input type. Use torch.finfo to handle floats")
        info = np.iinfo(self.dtype)
        self.bits, self.min, self.max = info.bits, int(info.min), int(info.max)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"
