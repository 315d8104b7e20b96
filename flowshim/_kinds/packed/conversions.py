"""Packed tensors to and from other dtypes, devices, NumPy and Python, and the views that are theirs alone."""

import warnings
from typing import cast

import numpy as np

from ..._backend import flow
from ..._core import dtypes, layouts
from ..._core.arguments import Shape, integer, integers, sizes
from ..._core.arrays import Array
from ..._core.declare import ops
from ..._core.dtypes import DType
from ..._core.errors import require
from ..._core.grad_mode import is_grad_enabled
from ..._core.results import laid_out
from ..._core.tensor import Tensor
from ..._ops.conversions import FORMATS, parse_to
from ..._ops.subscripts import index_items
from ..._ops.views import inferred
from .codes import as_plain, decoded, encoded
from .tensor import PARTS, RULES, Packed, packed

_CONTIGUOUS = FORMATS["contiguous_format"]


def converted(tensor: Tensor, dtype: DType) -> Tensor:
    """Between any two dtypes."""
    if tensor.dtype is dtype:
        return tensor
    if isinstance(tensor, Packed) and tensor.dtype.is_complex:
        if dtype.is_complex:
            return packed(tensor._stored().to(dtypes.real_of(dtype)), dtype)
        if dtype is dtypes.bool_:
            return cast(Tensor, tensor._parts.any(-1))
        warnings.warn("Casting complex values to real discards the imaginary part", stacklevel=2)
        return converted(tensor.real.clone(), dtype)
    if isinstance(tensor, Packed):
        is_whole = dtypes.category(dtype) <= dtypes.INTEGRAL
        plain = dtypes.real_of(dtype) if dtype.is_complex or dtype not in PARTS else dtypes.float32
        return converted(decoded(tensor) if is_whole else as_plain(tensor, plain), dtype)
    if dtype.is_complex:
        real = tensor.to(dtypes.real_of(dtype))
        return packed(ops.stack([real, ops.zeros_like(real)], -1), dtype)
    return encoded(tensor, dtype) if dtype in PARTS else tensor.to(dtype)


def in_order(fresh: Tensor, strides: layouts.Strides | None) -> Tensor:
    """A tensor that nobody else holds, under these strides."""
    if strides is None or strides == fresh.stride():
        return fresh
    return laid_out(fresh.contiguous(), strides)


def _strides_for(like: Tensor, wanted: object) -> layouts.Strides | None:
    if wanted in (FORMATS["channels_last"], FORMATS["channels_last_3d"]):
        rank = 4 if wanted is FORMATS["channels_last"] else 5
        require(len(like.shape) == rank, f"required rank {rank} tensor to use {wanted} format")
        return layouts.channels_last_strides(like.shape)
    return None if wanted is _CONTIGUOUS or like.is_contiguous() else layouts.ordered_by([like.stride()], like.shape)


@RULES.of("clone")
def clone(input: Packed, *, memory_format: object = None) -> Tensor:
    parts = input._stored() if input._own.is_conj else input._parts
    result = in_order(packed(parts.clone(memory_format=_CONTIGUOUS), input.dtype), _strides_for(input, memory_format))
    return result.requires_grad_() if input._own.asks_for_grad and is_grad_enabled() else result


@RULES.of("contiguous")
def contiguous(input: Packed, memory_format: object = None) -> Tensor:
    return input if input.is_contiguous(memory_format) else clone(input, memory_format=memory_format or _CONTIGUOUS)


@RULES.of("to")
def to(input: Tensor, *args: object, copy: bool = False, **options: object) -> Tensor:
    device, dtype, _, wanted = parse_to(*args, **options)
    result = converted(input, dtype or input.dtype)
    if not isinstance(result, Packed):
        result = result.to(device)
    elif (parts := result._parts.to(device)) is not result._parts:
        result = result._with(parts.contiguous())
    if result is not input:
        return in_order(result, _strides_for(input, wanted))
    is_in_format = wanted in (None, FORMATS["preserve_format"]) or input.is_contiguous(wanted)
    wants_copy = copy or [flag for flag in args if isinstance(flag, bool)][1:] == [True]
    return input if is_in_format and not wants_copy else input.clone(memory_format=wanted)


@RULES.of("detach")
def detach(input: Packed) -> Tensor:
    return input._detached()


def _reinterpreted(input: Tensor, dtype: DType) -> Tensor:
    require(not input.is_conj(), "view(dtype) is not supported for conjugate view tensors. Call resolve_conj() first")
    part, count = PARTS.get(dtype, (dtype, 1))
    parts = input._parts.detach() if isinstance(input, Packed) else input.detach().unsqueeze(-1)
    if input.dtype.itemsize != dtype.itemsize:
        shape, size = list(input.shape), input.dtype.itemsize
        fits = shape and (shape[-1] < 2 or input.stride(-1) == 1) and shape[-1] * size % dtype.itemsize == 0
        require(fits, f"cannot view {input.dtype} of shape {shape} and strides {input.stride()} as {dtype}")
        parts = parts.flatten(-2).view(part).unflatten(-1, (shape[-1] * size // dtype.itemsize, count))
    parts = parts.view(part)
    return packed(parts.detach(), dtype) if dtype in PARTS else parts.squeeze(-1).detach()


@RULES.of("view")
def view(input: Packed, *shape: object, size: object = None, dtype: DType = None) -> Tensor:
    if dtype is not None or (len(shape) == 1 and isinstance(shape[0], flow.dtype)):
        return _reinterpreted(input, dtypes.known(dtype or shape[0]))
    wanted = inferred(integers(shape if size is None else size), input.numel())
    return input._view(input._parts.view(*wanted, input._count))


@RULES.of("as_strided")
def as_strided(input: Packed, size: Shape, stride: Shape, storage_offset: int | None = None) -> Tensor:
    count = input._count
    offset = None if storage_offset is None else integer(storage_offset, "storage_offset") * count
    return input._view(
        input._parts.as_strided([*sizes(size), count], [*(n * count for n in integers(stride)), 1], offset)
    )


def index_of_parts(tensor: Packed, index: object) -> tuple[object, ...]:
    """The same index, which leaves the last dimension whole."""
    items = index_items(index, tensor._parts)
    return (*items, *([] if any(item is Ellipsis for item in items) else [...]), slice(None))


@RULES.of("__getitem__")
def getitem(input: Tensor, index: object) -> Tensor:
    require(isinstance(input, Packed), "tensors used as indices must be long, int, byte or bool tensors", IndexError)
    parts = input._parts[index_of_parts(input, index)]
    return input._view(parts) if parts._is_view() else input._with(packed(parts, input.dtype)._parts)


def numpy_dtype(dtype: DType) -> np.dtype[np.generic]:
    has_one = not dtype.is_floating_point and dtype is not dtypes.complex32
    require(has_one, f"Got unsupported ScalarType {dtype}: NumPy has no such dtype", TypeError)
    return np.dtype(str(dtype).removeprefix("torch."))


@RULES.of("numpy")
def numpy(input: Packed, *, force: bool = False) -> Array:
    require(
        force or not input._own.is_conj, "Can't call numpy() on Tensor that has conjugate bit set. Use resolve_conj()"
    )
    dtype, parts = numpy_dtype(input.dtype), input.resolve_conj()._parts.numpy(force=force)
    return cast(Array, parts.view(dtype)[..., 0]) if parts.size else np.zeros(tuple(input.shape), dtype)


@RULES.of("real conj resolve_conj resolve_neg")
def _itself(input: Packed) -> Tensor:
    return input
