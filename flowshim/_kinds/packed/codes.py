"""The values of the narrow dtypes, to and from the parts that hold them. All of it runs on the tensor's device."""

import functools

import numpy as np

from ..._core import dtypes
from ..._core.arrays import Array, array_beside
from ..._core.declare import ops
from ..._core.dtypes import DType, float32, int32, int64, uint8
from ..._core.errors import refuse
from ..._core.float8 import FLOAT8_FORMATS, Format
from ..._core.grad_mode import is_grad_enabled
from ..._core.primitives import with_gradient
from ..._core.tensor import Tensor
from ..._ops.conversions import FORMATS
from .tensor import Packed, packed


def wide_dtype(dtype: DType) -> DType:
    """One with kernels that holds each value. The upper half of uint64 is negative there."""
    return float32 if dtype.is_floating_point else int32 if dtype.itemsize == 2 else int64


@functools.cache
def _values(small: Format) -> Array:
    return np.array([small.value_of(code) for code in range(256)], np.float32)


@functools.cache
def _codes(small: Format) -> Array:
    """For each upper half of a float32, and whether the lower is zero: that is all that decides the rounding."""
    keys = np.arange(1 << 17, dtype=np.uint32)
    with np.errstate(invalid="ignore"):
        values = (keys >> 1 << 16 | keys & 1).view(np.float32).astype(np.float64)
    steps, sizes = np.array([small.size_of(code) for code in range(small.last_finite + 2)]), np.abs(values)
    below, above = (np.searchsorted((steps[:-1] + steps[1:]) / 2, sizes, side) for side in ("left", "right"))
    codes, is_lost = np.where(below % 2 == 0, below, above), np.isnan(values)  # ties go to the even code
    if not small.is_signed:  # here they go up, and so does all above the least number
        codes = np.where(is_lost, small.nan, np.maximum(above, sizes > small.least_normal))
    elif small.has_negative_zero:
        codes = np.where(is_lost, small.nan, codes.clip(max=small.last_finite + small.has_infinity))
        codes += 128 * np.signbit(values)
    else:
        codes = np.where(is_lost | (codes > small.last_finite), small.nan, codes + 128 * ((values < 0) & (codes > 0)))
    return codes.astype(np.uint8)


def _without_gradient(value: Tensor, source: Tensor) -> Tensor:
    """A float8 weight may be used, and the backward pass that reaches it is refused."""
    if not (source.requires_grad and is_grad_enabled()):
        return value
    anchor = value.new_zeros((), requires_grad=True)
    return with_gradient(
        "to_copy", value, [anchor], lambda _: refuse(f"a gradient through {source.dtype}", "detach the tensor first")
    )


def decoded(tensor: Packed) -> Tensor:
    """In its wide dtype."""
    dtype, parts = tensor.dtype, tensor._parts
    if dtype.is_floating_point:
        table = array_beside(_values(FLOAT8_FORMATS[dtype.name]), parts, float32)
        return _without_gradient(table.take(parts[..., 0].long()), tensor)
    if dtype.itemsize == 2:
        high = parts[..., 1].to(dtypes.int8 if dtype.is_signed else None)
        return parts[..., 0].int().add(high.int(), alpha=256)
    values = parts[..., 0].to(int64, copy=True)
    return values.add(values < 0, alpha=1 << 32) if dtype is dtypes.uint32 else values


def as_plain(tensor: Packed, dtype: DType) -> Tensor:
    values = decoded(tensor)
    if tensor.dtype is dtypes.uint64 and dtype.is_floating_point:
        upper = values.bitwise_right_shift(1).bitwise_and((1 << 63) - 1)
        halved = upper.bitwise_or(values.bitwise_and(1)).to(dtypes.widened(dtype))  # the last bit decides ties
        values = ops.where(values < 0, halved * 2, values.to(halved.dtype))
    return values.to(dtype)


def _bytes_of(values: Tensor, dtype: DType) -> Tensor:
    """Those of a copy in that dtype, the lowest first, in one more dimension."""
    return values.unsqueeze(-1).to(dtype, copy=True, memory_format=FORMATS["contiguous_format"]).view(uint8)


def _float8_codes(values: Tensor, small: Format) -> Tensor:
    first, second, third, fourth = _bytes_of(values, float32).unbind(-1)
    keys = ((first != 0) | (second != 0)).int().add(third.int(), alpha=2).add(fourth.int(), alpha=512)
    return array_beside(_codes(small), values, uint8).take(keys.long())


def encoded(source: Tensor, dtype: DType) -> Packed:
    """From a plain tensor. Integers wrap around."""
    values = source.detach()
    if dtype.is_floating_point:
        result = packed(_float8_codes(values, FLOAT8_FORMATS[dtype.name]).unsqueeze(-1).clone(), dtype)
        result._own.asks_for_grad = source.requires_grad and is_grad_enabled()
        return result
    if dtype is dtypes.uint64 and values.is_floating_point():
        values = values.double()
        values = ops.where(values >= 2.0**63, values - 2.0**64, values)
    if dtype.itemsize == 2:
        return packed(_bytes_of(values, int32)[..., :2].clone(), dtype)
    values = values.to(int64)
    return packed(values.unsqueeze(-1).to(int32 if dtype is dtypes.uint32 else int64, copy=True), dtype)
