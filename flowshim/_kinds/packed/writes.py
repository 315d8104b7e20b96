"""Writes to packed tensors, which are writes to their parts."""

from collections.abc import Sequence
from typing import cast

from ..._core.arguments import Shape, number
from ..._core.declare import ops
from ..._core.dispatch import fitted
from ..._core.errors import require
from ..._core.grad_mode import is_grad_enabled
from ..._core.tensor import Tensor
from ..._core.writes import check_writable
from ..._ops.mutation import reshape_in_place
from ..calls import RESHAPING_IN_PLACE, Call, by_body
from .conversions import converted, index_of_parts
from .tensor import RULES, Packed

RULES.composed("resize_as_ fill index_put")


def _parts_for(target: Packed, value: object) -> Tensor:
    """What the target's parts hold once it has this value."""
    if not isinstance(value, Tensor):
        value = ops.full((), number(value), dtype=target.dtype, device=target.device)
    value = converted(cast(Tensor, value), target.dtype)
    return cast(Tensor, (value.conj() if target._own.is_conj else value).resolve_conj()._parts.to(target.device))


@RULES.of("copy_")
def copy_(self: Tensor, src: object, non_blocking: bool = False) -> Tensor:
    if isinstance(self, Packed):
        self._parts.copy_(_parts_for(self, src))
        return self
    return self.copy_(src.to(self.dtype) if isinstance(src, Tensor) else ops.full((), src, dtype=self.dtype))


@RULES.of("fill_")
def fill_(input: Tensor, value: object) -> Tensor:
    require(not getattr(value, "shape", ()), "fill_ only supports 0-dimension value tensor")
    copy_(input[tuple(slice(None if step else 1) for step in input.stride())] if 0 in input.stride() else input, value)
    return input


@RULES.of("zero_")
def zero_(input: Packed) -> Tensor:
    input._parts.zero_()
    return input


@RULES.of("__setitem__")
def setitem(input: Tensor, index: object, value: object) -> None:
    if isinstance(input, Packed):
        input._parts[index_of_parts(input, index)] = _parts_for(input, value)
        return
    plain = value.to(input.dtype) if isinstance(value, Tensor) else ops.full((), value, dtype=input.dtype)
    require(isinstance(value, (Packed, complex)), "tensors used as indices must be long, int, byte or bool", IndexError)
    input[index] = plain


@RULES.of("index_put_")
def index_put_(input: Packed, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    require(
        values.dtype is input.dtype,
        f"Index put requires the source and destination dtypes match, got {input.dtype} and {values.dtype}",
    )
    if accumulate and not input.dtype.is_complex:
        return copy_(input, input.long().index_put_(indices, values.long(), True))
    input._parts.index_put_(indices, _parts_for(input, values), accumulate)
    return input


@RULES.of("as_strided_scatter")
def as_strided_scatter(
    input: Packed, src: Tensor, size: Shape, stride: Shape, storage_offset: int | None = None
) -> Tensor:
    count = input._count
    offset = None if storage_offset is None else storage_offset * count
    steps = [*(step * count for step in stride), 1]
    return input._with(input._parts.as_strided_scatter(_parts_for(input, src), [*size, count], steps, offset))


@RULES.generic(" ".join(RESHAPING_IN_PLACE))
def _reshaped_in_place(call: Call) -> Tensor:
    target = cast(Packed, call.first)

    def reshape(parts: Tensor) -> Tensor:
        return cast(Tensor, getattr(target._with(parts), call.name[:-1])(*call.args[1:], **call.kwargs)._parts)

    reshape_in_place(target._parts, reshape)
    return target


def in_place(call: Call) -> Tensor:
    """By the op that is not in place. That may save its operands, so it gets a copy of the target."""
    target, compute = call.first, call.out_of_place or getattr(ops, call.name[:-1])
    check_writable(target._parts if isinstance(target, Packed) else target)
    is_tracked = is_grad_enabled() and any(tensor.requires_grad for tensor in call.tensors)
    old = target.clone() if is_tracked else target
    result = cast(Tensor, compute(*(old if x is target else x for x in call.args), **call.kwargs))
    require(
        result.shape == target.shape,
        f"output with shape {list(target.shape)} doesn't match the broadcast shape {list(result.shape)}",
    )
    return copy_(target, fitted(result, target))


RULES.generic("index_add_ index_copy_ addbmm_")(in_place)
RULES.generic("select_scatter slice_scatter diagonal_scatter")(by_body)
