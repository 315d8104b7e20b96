"""The dtypes, and PyTorch's rules for promoting them."""

import functools
from typing import Any, cast

import numpy as np

from .._backend import flow, internal
from .._backend.spelling import dtype_name
from .errors import NeedsEmulation, refuse
from .float8 import FLOAT8_FORMATS
from .state import state

DType = Any

bool_, uint8, int8, int32, int64 = flow.bool, flow.uint8, flow.int8, flow.int32, flow.int64
float16, bfloat16, float32, float64 = flow.float16, flow.bfloat16, flow.float32, flow.float64
HALVES = (float16, bfloat16)

_ORDER = (bool_, uint8, int8, int32, int64, float16, bfloat16, float32, float64)
SUPPORTED = {dtype_name(dtype): dtype for dtype in _ORDER}
BOOLEAN, INTEGRAL, FLOATING, COMPLEX = range(4)
_TO_NUMPY = {id(dtype): np.dtype(name) for name, dtype in SUPPORTED.items() if dtype is not bfloat16}
_FROM_NUMPY = {np.dtype(name): dtype for name, dtype in SUPPORTED.items() if dtype is not bfloat16}


class AbsentDType:
    """A dtype for which OneFlow has not even a name."""

    __module__ = "flowshim"
    is_complex = False

    def __init__(self, name: str, itemsize: int = 1) -> None:
        self.name, self.itemsize, self.bytes = name, itemsize, itemsize
        self.is_floating_point = name.startswith("float")
        self.is_signed = not name.startswith("qu") and not name.endswith("fnu")

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that it passes for a torch.dtype
        return cast(type, flow.dtype)

    def __repr__(self) -> str:
        return f"torch.{self.name}"


CLASSES: tuple[DType, ...] = (flow.dtype, AbsentDType)
int16, uint16, uint32, uint64 = internal.int16, internal.uint16, internal.uint32, internal.uint64
complex32, complex64, complex128 = internal.complex32, internal.complex64, internal.complex128
UNSIGNED = (uint16, uint32, uint64)
PART_OF = {complex32: float16, complex64: float32, complex128: float64}
COMPLEX_OF = {part: whole for whole, part in PART_OF.items()}
FLOAT8 = {name: AbsentDType(name) for name in FLOAT8_FORMATS}
# OneFlow has no kernels for these. Their tensors are made of others, in _kinds.
EMULATED = {dtype_name(dtype): dtype for dtype in (int16, *UNSIGNED, *PART_OF)} | FLOAT8
EMULATED_IDS = frozenset(map(id, EMULATED.values()))
# These exist so that libraries can build their tables of dtypes; making a tensor of one is refused.
REFUSED = {name: AbsentDType(name) for name in ("qint8", "quint8", "quint4x2", "quint2x4", "float4_e2m1fn_x2")}
REFUSED["qint32"] = AbsentDType("qint32", 4)

_PROMOTION = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
_RANK = {id(dtype): rank for rank, dtype in enumerate(_PROMOTION)}
_IS_FLOAT = {id(dtype): dtype.is_floating_point for dtype in _ORDER}
_CATEGORY = {
    id(d): COMPLEX if d.is_complex else FLOATING if d.is_floating_point else BOOLEAN if d is bool_ else INTEGRAL
    for d in (*_ORDER, *EMULATED.values())
}
_OF_PYTHON = {float: float64, int: int64, bool: bool_, complex: complex128}


def known(dtype: object) -> DType:
    """The one object that stands for a dtype, be it emulated."""
    if id(dtype) in _CATEGORY:
        return dtype
    if type(dtype) is type and dtype in _OF_PYTHON:
        return _OF_PYTHON[dtype]
    if not isinstance(dtype, flow.dtype):
        raise TypeError(f"argument 'dtype' must be torch.dtype, not {type(dtype).__name__}")
    name = str(dtype).rpartition(".")[2]
    if name not in SUPPORTED and name not in EMULATED:
        refuse(f"the dtype {name}", "OneFlow has no kernels for it")
    return (SUPPORTED | EMULATED)[name]


def checked(dtype: object) -> DType:
    """The same, for a dtype that OneFlow has kernels for."""
    if id(dtype) in _IS_FLOAT:
        return dtype
    dtype = known(dtype)
    if id(dtype) in EMULATED_IDS:
        raise NeedsEmulation(dtype)
    return dtype


def or_default(dtype: Any, default: DType = None) -> DType:
    if dtype is not None:
        return checked(dtype)
    return state.default_dtype if default is None else default


def category(dtype: DType) -> int:
    return _CATEGORY[id(dtype)]


def is_float(dtype: DType) -> bool:
    """Most bodies ask this early, so that none hands an emulated dtype to OneFlow."""
    try:
        return _IS_FLOAT[id(dtype)]
    except KeyError:
        raise NeedsEmulation(dtype) from None


def is_inexact(dtype: DType) -> bool:
    """Floating point or complex."""
    return dtype.is_complex or is_float(dtype)


def is_half(dtype: DType) -> bool:
    return dtype is float16 or dtype is bfloat16


def widened(dtype: DType) -> DType:
    return float32 if is_half(dtype) else dtype


def to_numpy(dtype: DType) -> np.dtype[Any]:
    """NumPy has no bfloat16; float32 holds each of its values."""
    return _TO_NUMPY.get(id(dtype), np.dtype("float32"))


def from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype not in _FROM_NUMPY:
        if dtype.name in EMULATED and dtype.isnative and dtype.kind in "iuc":
            raise NeedsEmulation(EMULATED[dtype.name])
        raise TypeError(f"can't convert np.ndarray of type {dtype}. Supported: {', '.join(map(str, _FROM_NUMPY))}.")
    return _FROM_NUMPY[dtype]


def promote_types(type1: DType, type2: DType) -> DType:
    if type1 is type2:
        return type1
    pair = known(type1), known(type2)
    if id(pair[0]) not in _RANK or id(pair[1]) not in _RANK:
        return _promote_unranked(*sorted(pair, key=category))
    low, high = sorted(pair, key=lambda dtype: _RANK[id(dtype)])
    if low is uint8 and high is int8:
        return int16
    return float32 if low is float16 and high is bfloat16 else high


def _promote_unranked(low: DType, high: DType) -> DType:
    if low is high:
        return low
    if type(low) is AbsentDType or type(high) is AbsentDType:
        raise RuntimeError(f"Promotion for Float8 Types is not supported, attempted to promote {low} and {high}")
    if high.is_complex:
        return complex_of(promote_types(real_of(low), real_of(high)))
    if not high.is_floating_point:
        raise RuntimeError(f"Promotion for uint16, uint32, uint64 types is not supported: {low} and {high}")
    return high


def real_of(dtype: DType) -> DType:
    return PART_OF[dtype] if dtype.is_complex else dtype


def complex_of(dtype: DType) -> DType:
    if dtype.is_complex:
        return dtype
    if dtype is not bfloat16 and dtype not in COMPLEX_OF:
        raise RuntimeError(f"{dtype} has no complex counterpart")
    return COMPLEX_OF.get(dtype, complex64)


def of_number(value: Any) -> DType:
    if isinstance(value, (bool, np.bool_)):
        return bool_
    if isinstance(value, (int, np.integer)):
        return int64
    if isinstance(value, (complex, np.complexfloating)):
        raise NeedsEmulation(complex_of(state.default_dtype))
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
            is_complex = isinstance(operand, (complex, np.complexfloating))
            tier, dtype = 2, complex_of(state.default_dtype) if is_complex else of_number(operand)
        tiers[tier] = dtype if tiers[tier] is None else promote_types(tiers[tier], dtype)
    return functools.reduce(_over_lower_tier, [dtype for dtype in reversed(tiers) if dtype is not None])


def _over_lower_tier(lower: DType, kept: DType) -> DType:
    if category(lower) <= category(kept):
        return kept
    return complex_of(kept) if lower.is_complex and kept.is_floating_point else lower


def can_cast(from_: DType, to: DType) -> bool:
    return category(known(from_)) <= category(known(to))


class finfo:
    def __init__(self, type: Any = None) -> None:
        dtype = state.default_dtype if type is None else real_of(known(type))
        if not dtype.is_floating_point:
            raise TypeError("torch.finfo() requires a floating point input type. Use torch.iinfo to handle integers")
        if (small := FLOAT8_FORMATS.get(str(dtype).removeprefix("torch."))) is not None:
            self.dtype, self.bits, self.eps, self.resolution = dtype.name, 8, 2.0**-small.mantissa_bits, 1.0
            self.max, self.tiny, self.smallest_normal = small.greatest, small.least_normal, small.least_normal
            self.min = -self.max if dtype.is_signed else self.tiny
            return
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


for _class in CLASSES:
    _class.to_real, _class.to_complex = real_of, complex_of
flow.dtype.is_signed = property(lambda dtype: dtype is not bool_ and not dtype_name(dtype).startswith("u"))
