"""Taking complex tensors apart, and putting them together."""

from typing import cast

import numpy as np

from ..._core import dtypes, layouts
from ..._core.arguments import Operand, number
from ..._core.autograd.emulated import with_any_gradient
from ..._core.declare import op, ops
from ..._core.dtypes import DType
from ..._core.emulation import make
from ..._core.errors import refuse, require
from ..._core.memory import stand_in_for_view
from ..._core.tensor import Tensor
from ..._ops.common import arranged_by
from ..calls import Call, Rules
from ..packed.conversions import converted, in_order
from ..packed.tensor import Packed, Packing, packed

RULES = Rules()
RULES.composed("view_as_real imag complex polar")
Halves = tuple[Tensor, Tensor]


def halves(z: Tensor) -> Halves:
    """The real and the imaginary one, to be read at once."""
    return cast(Halves, z._stored().unbind(-1))


def joined(real: Tensor, imaginary: Tensor) -> Packed:
    parts = ops.stack(ops.broadcast_tensors(real, imaginary), -1)
    if parts.dtype not in dtypes.COMPLEX_OF:
        parts = parts.float()
    return packed(parts, dtypes.COMPLEX_OF[parts.dtype])


Tensor._of_parts = staticmethod(lambda parts: packed(parts, dtypes.COMPLEX_OF[parts.dtype]))


def complex_dtype(*operands: Operand) -> DType:
    return dtypes.complex_of(dtypes.result_type(*operands, 0j))


def as_operands(*values: Operand) -> list[Operand]:
    """Tensors and Python numbers. A tensor with no dimensions moves to the others' device."""
    given = [ops.tensor(x) if isinstance(x, np.ndarray) and x.ndim else x for x in values]
    like = next((x for x in given if isinstance(x, Tensor) and x.is_cuda), None)
    return [
        number(x) if not isinstance(x, Tensor) else x if x.shape or like is None else x.to(like.device) for x in given
    ]


def promoted(*values: Operand) -> list[Tensor]:
    """As tensors of one complex dtype."""
    operands = as_operands(*values)
    dtype, device = complex_dtype(*operands), next((x.device for x in operands if isinstance(x, Tensor)), None)
    return [
        converted(x, dtype) if isinstance(x, Tensor) else ops.tensor(x, dtype=dtype, device=device) for x in operands
    ]


def in_operands_order(call: Call, result: object) -> object:
    """A pointwise result keeps the order in which its operands lie in memory."""
    if not call.operand_count or not isinstance(result, Tensor) or all(x.is_contiguous() for x in call.tensors):
        return result
    operands = [x.detach().expand(result.shape).stride() for x in call.tensors]
    return in_order(result, layouts.ordered_by(operands, result.shape))


@op(view=True)
def view_as_real(input: Tensor) -> Tensor:
    require(input.is_complex(), "view_as_real is only supported for complex tensors")
    require(
        not input.is_conj(), "view_as_real doesn't work on unresolved conjugated tensors. Call resolve_conj() first"
    )
    return input._parts.view(input._parts.shape)


@op(view=True)
def view_as_complex(input: Tensor) -> Tensor:
    require(
        input.dtype in dtypes.COMPLEX_OF, f"view_as_complex is only supported for half, float and double: {input.dtype}"
    )
    require(input.shape and input.shape[-1] == 2, "Tensor must have a last dimension of size 2")
    steps = [step for step, size in zip(input.stride()[:-1], input.shape) if size > 1]
    if input.numel() and (input.stride(-1) != 1 or input.storage_offset() % 2 or any(step % 2 for step in steps)):
        raise RuntimeError(
            "Tensor must have a last dimension with stride 1, and other strides and an offset that are even"
        )
    result = packed(input.view(input.shape), dtypes.COMPLEX_OF[input.dtype])
    result._own.base = input if input._base is None else input._base
    return result


@RULES.of("real")
def real(input: Packed) -> Tensor:
    return input._parts.select(-1, 0)


@op(view=True)
def imag(input: Tensor) -> Tensor:
    require(input.is_complex(), "imag is not implemented for tensors with non-complex dtypes.")
    half = input._parts.select(-1, 1)
    return stand_in_for_view(-half, input._parts) if input.is_conj() else half


def _half(name: str) -> property:
    def assign(self: Tensor, value: Operand) -> None:
        getattr(ops, name)(self)[...] = value

    return property(getattr(ops, name), assign)


Tensor.real, Tensor.imag = _half("real"), _half("imag")


def _require_alike(name: str, first: Tensor, second: Tensor) -> None:
    if first.dtype not in dtypes.COMPLEX_OF or second.dtype is not first.dtype:
        raise RuntimeError(
            f"{name}: Expected two Half, Float or Double tensors alike, not {first.dtype} and {second.dtype}"
        )


@op("complex", view=True)
def complex_of(real: Tensor, imag: Tensor) -> Tensor:
    _require_alike("complex", real, imag)
    return arranged_by(layouts.pointwise, [real, imag], joined(*as_operands(real, imag)))


@op(view=True)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    _require_alike("polar", abs, angle)
    size, turn = as_operands(abs.detach(), angle.detach())
    value = arranged_by(layouts.pointwise, [abs, angle], joined(size * turn.cos(), size * turn.sin()))

    def backward(gradient: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """From the result, as PyTorch's is, which therefore has the wrong sign for a negative `abs`."""
        return (gradient.conj() * z.sgn()).real, (gradient.conj() * z * 1j).real

    return with_any_gradient("polar", value, [abs, angle], backward, [value])


@RULES.of("conj")
def conj(input: Packed) -> Tensor:
    view = input._view(input._parts.view(input._parts.shape))
    view._own.is_conj = not input._own.is_conj
    return view


@RULES.of("is_conj")
def is_conj(input: Packed) -> bool:
    return input._own.is_conj


@RULES.of("conj_physical")
def conj_physical(input: Packed) -> Tensor:
    if input._own.is_conj:
        return make(Packed, Packing(input._parts, input.dtype)).clone()
    real, imaginary = input._parts.unbind(-1)
    return joined(real, -imaginary)


@RULES.of("resolve_conj")
def resolve_conj(input: Packed) -> Tensor:
    if not input._own.is_conj:
        return input
    real, imaginary = input._parts.unbind(-1)
    strides = None if input.is_contiguous() else layouts.ordered_by([input.stride()], input.shape)
    return in_order(joined(real, -imaginary), strides)


def require_real(value: Operand, name: str) -> Operand:
    if isinstance(value, complex) or (isinstance(value, Tensor) and value.is_complex()):
        refuse(f"a complex {name}", "multiply by it first")
    return value
