"""Arithmetic and comparisons."""

import cmath
from typing import cast

from ..._core import dtypes
from ..._core.arguments import Operand
from ..._core.autograd.emulated import with_any_gradient
from ..._core.declare import ops
from ..._core.errors import require
from ..._core.grad_mode import no_grad
from ..._core.tensor import Tensor
from ..._ops.hosted import doubled
from ..calls import Call
from ..packed.tensor import packed
from .parts import RULES, as_operands, complex_dtype, halves, joined, promoted

RULES.composed("allclose equal F.softsign F.tanhshrink")


def _is_real(value: Operand) -> bool:
    return not (value.is_complex() if isinstance(value, Tensor) else isinstance(value, complex))


def _scaled(z: Operand, by: Operand, name: str) -> Tensor:
    """Multiplies or divides both halves by something real."""
    dtype = complex_dtype(z, by)
    parts = (z.to(dtype) if isinstance(z, Tensor) else ops.tensor(z, dtype=dtype, device=by.device))._stored()
    factor = by.to(parts.dtype).unsqueeze(-1) if isinstance(by, Tensor) else by
    return packed(getattr(parts, name)(factor).contiguous(), dtype)


@RULES.of("add")
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    a, b = promoted(input, other)
    return packed((a._stored() + (b if alpha == 1 else b * alpha)._stored()).contiguous(), a.dtype)


@RULES.of("sub")
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    a, b = promoted(input, other)
    return packed((a._stored() - (b if alpha == 1 else b * alpha)._stored()).contiguous(), a.dtype)


@RULES.of("rsub")
def rsub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


@RULES.of("neg")
def neg(input: Tensor) -> Tensor:
    return _scaled(input, -1, "mul")


@RULES.of("mul")
def mul(input: Operand, other: Operand) -> Tensor:
    input, other = sorted(as_operands(input, other), key=_is_real)
    if _is_real(other) and (isinstance(input, Tensor) or isinstance(other, Tensor)):
        return _scaled(input, other, "mul")
    (a, b), (c, d) = map(halves, promoted(input, other))
    return joined(a * c - b * d, a * d + b * c)


@RULES.of("div")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    require(rounding_mode is None, "division with rounding is not implemented for complex numbers", NotImplementedError)
    input, other = as_operands(input, other)
    if _is_real(other) and isinstance(input, Tensor):
        return _scaled(input, other, "div")
    top, bottom = promoted(input, other)
    with no_grad():
        (a, b), (c, d) = halves(top), halves(bottom)
        # By the ratio of the smaller half to the larger, so that no square overflows.
        is_flat = c.abs() >= d.abs()
        larger, smaller = ops.where(is_flat, c, d), ops.where(is_flat, d, c)
        ratio = (smaller / larger).masked_fill(larger == 0, 0)
        x, y, size = ops.where(is_flat, a, b), ops.where(is_flat, b, a), larger + smaller * ratio
        value = joined((x + y * ratio) / size, ops.where(is_flat, y - x * ratio, x * ratio - y) / size)

    def backward(gradient: Tensor, top: Tensor, bottom: Tensor) -> tuple[Tensor, Tensor]:
        return gradient / bottom.conj(), -gradient * (top / bottom / bottom).conj()

    return with_any_gradient("div", value, [top, bottom], backward, [top, bottom])


@RULES.of("reciprocal")
def reciprocal(input: Tensor) -> Tensor:
    return div(1, input)


@RULES.of("square")
def square(input: Tensor) -> Tensor:
    return mul(input, input)


@RULES.of("addcmul")
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    return input + value * tensor1 * tensor2


@RULES.of("addcdiv")
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    return input + value * tensor1 / tensor2


@RULES.of("lerp")
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    return input + weight * (end - input)


@RULES.of("ldexp")
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    return input * 2.0**other


_PLAIN_POWERS = {
    1: lambda z: z.clone(), 2: square, 3: lambda z: z * z * z, -1: reciprocal, -2: lambda z: 1 / (z * z),
    0.5: lambda z: z.sqrt(), -0.5: lambda z: z.rsqrt(),
}  # fmt: skip


@RULES.of("pow")
def pow_op(input: Operand, exponent: Operand) -> Tensor:
    input, exponent = as_operands(input, exponent)
    base, power = promoted(input, exponent)
    if not isinstance(exponent, Tensor) and exponent in _PLAIN_POWERS:
        return cast(Tensor, _PLAIN_POWERS[exponent](base))
    with no_grad():
        value = (doubled(power) * doubled(base).log()).exp().to(base.dtype)
        value = value.masked_fill((base == 0) & (power.real > 0), 0).masked_fill(power == 0, 1).contiguous()

    def backward(gradient: Tensor, base: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
        by_base = (power * base ** (power - 1)).masked_fill(power == 0, 0)
        by_power = (base**power * base.log()).masked_fill((base == 0) & (power.imag == 0) & (power.real >= 0), 0)
        return gradient * by_base.conj(), gradient * by_power.conj()

    return with_any_gradient("pow", value, [base, power], backward, [base, power])


@RULES.of("float_power")
def float_power(input: Operand, exponent: Operand) -> Tensor:
    return pow_op(*(x.to(dtypes.complex128) if isinstance(x, Tensor) else x for x in (input, exponent)))


@RULES.of("abs")
def abs_op(input: Tensor) -> Tensor:
    value = ops.hypot(*halves(input.detach()))
    return with_any_gradient("abs", value, [input], lambda gradient, z: gradient * sgn(z), [input])


@RULES.of("sign")
def sgn(input: Tensor) -> Tensor:
    is_zero = input == 0
    return (input / abs_op(input).masked_fill(is_zero, 1)).masked_fill(is_zero, 0)


@RULES.of("angle")
def angle(input: Tensor) -> Tensor:
    def backward(gradient: Tensor, z: Tensor) -> Tensor:
        return (gradient * 1j / z.conj().masked_fill(z == 0, 1)).masked_fill(z == 0, 0)

    return with_any_gradient("angle", ops.atan2(*halves(input.detach())[::-1]), [input], backward, [input])


@RULES.of("eq")
def eq(input: Operand, other: Operand) -> Tensor:
    a, b = promoted(input, other)
    return (a.detach()._stored() == b.detach()._stored()).all(-1)


@RULES.of("ne")
def ne(input: Operand, other: Operand) -> Tensor:
    return ~eq(input, other)


@RULES.generic("isnan isinf isfinite")
def _in_either_half(call: Call) -> Tensor:
    found = cast(Tensor, call.function(call.first._parts.detach()))
    return found.all(-1) if call.name == "isfinite" else found.any(-1)


@RULES.of("isreal")
def isreal(input: Tensor) -> Tensor:
    return input._parts[..., 1] == 0


@RULES.of("isclose")
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    require(input.dtype is other.dtype, f"{input.dtype} did not match {other.dtype}")
    a, b = input.detach(), other.detach()
    error = (a - b).abs()
    close = (a == b) | (error.isfinite() & (error <= atol + b.abs() * rtol))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


@RULES.generic("logical_and logical_or logical_xor logical_not any all count_nonzero nonzero argwhere nonzero_static")
def _by_truth(call: Call) -> object:
    return call.function(
        *(x.bool() if isinstance(x, Tensor) and x.is_complex() else x for x in call.args), **call.kwargs
    )


@RULES.generic("nan_to_num")
def _in_each_half(call: Call) -> Tensor:
    parts = cast(Tensor, call.function(call.first._stored(), *call.args[1:], **call.kwargs))
    return packed(parts, call.first.dtype)


@RULES.generic("linspace logspace")
def _spaced(call: Call) -> Tensor:
    named = call.bound(with_defaults=True).arguments
    options, dtype = dict(named["options"]), named["dtype"] or dtypes.result_type(0j)
    require(dtypes.known(dtype).is_complex, f"{call.name}: complex ends need a complex dtype, not {dtype}")
    requires_grad = options.pop("requires_grad", False)
    start, end = (complex(named[key]) for key in ("start", "end"))
    pairs = (start.real, end.real), (start.imag, end.imag)
    values = joined(*(ops.linspace(*pair, named["steps"], dtype=dtypes.float64, **options) for pair in pairs))
    values = (values * cmath.log(named["base"])).exp() if call.name == "logspace" else values
    return values.to(dtype).requires_grad_(requires_grad)
