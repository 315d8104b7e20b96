"""Arithmetic between tensors and numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import Number, Operand, Shape, number
from .._core.arrays import array_beside, to_array
from .._core.autograd.flats import depend_in_name
from .._core.declare import CROSSWISE, op, ops
from .._core.dtypes import bool_, is_float
from .._core.errors import require
from .._core.grad_mode import no_grad
from .._core.primitives import MOST_DIMS, bare, carried, cast, constant, copy, flat_result, is_dense, with_gradient
from .._core.promotion import BINARY, BINARY_FLOAT, UNARY_KERNEL, Promote
from .._core.state import state
from .._core.tensor import Tensor
from .checks import require_nowhere
from .common import INF, NAN, gated, on_host, with_slopes

WITH_NUMBERS = Promote(2, keep_numbers=True, on_gpu=dtypes.HALVES)
_CHOICE = Promote(2, on_gpu=(dtypes.float16,))  # `where` has no kernel for bfloat16


def _dtype(input: Operand, other: Operand) -> Any:
    return (input if isinstance(input, Tensor) else other).dtype


def _tensors(input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    like = input if isinstance(input, Tensor) else other
    return ops.broadcast_tensors(*(x if isinstance(x, Tensor) else constant(x, like) for x in (input, other)))


def _scaled(other: Operand, alpha: Any, dtype: Any) -> Operand:
    alpha = number(alpha)
    if isinstance(alpha, float) and not is_float(dtype):
        raise RuntimeError("For integral input tensors, argument alpha must not be a floating point number.")
    return other if alpha == 1 else other * (bool(alpha) if dtype is bool_ else alpha)


def _old_style(body: Any) -> Any:
    """Old programs put the factor first: add(input, alpha, other), addcmul(input, value, tensor1, tensor2)."""
    name, count = ("value", 3) if body.__name__.startswith("addc") else ("alpha", 2)
    promoted = (WITH_NUMBERS if count == 2 else Promote(count))(body)

    def run(*args: Any, **kwargs: Any) -> Any:
        if len(args) == count + 1:
            return promoted(args[0], *args[2:], **{name: args[1]}, **kwargs)
        return promoted(*args, **kwargs)

    return run


@op(method=True, inplace=True, operator="add", cast=_old_style, layout=layouts.pointwise_of(2), saves=())
def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    dtype = _dtype(input, other)
    other = _scaled(other, alpha, dtype)
    if is_float(dtype):
        return prims.add(input, other)
    return ops.logical_or(input, other) if dtype is bool_ else prims.add_integers(input, other)


@op(
    method=True,
    inplace=True,
    operator="sub",
    also=["subtract"],
    cast=_old_style,
    layout=layouts.pointwise_of(2),
    saves=(),
)
def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    dtype = _dtype(input, other)
    require(dtype is not bool_, "Subtraction, the `-` operator, with bool tensors is not supported. Use `^` or `~`.")
    return prims.sub(input, _scaled(other, alpha, dtype))


@op(saves=(), layout=layouts.pointwise_in(1, 0))
def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


@op(method=True, inplace=True, operator="mul", also=["multiply"], cast=WITH_NUMBERS, saves=CROSSWISE)
def mul(input: Operand, other: Operand) -> Tensor:
    return ops.logical_and(input, other) if _dtype(input, other) is bool_ else prims.mul(input, other)


def _nonzero_divisor(other: Tensor) -> Tensor:
    """The CPU would trap."""
    require_nowhere(is_zero := other == 0, "ZeroDivisionError")
    return other.masked_fill(is_zero, 1) if other.is_cuda else other


def _whole_quotient(input: Tensor, other: Tensor) -> Tensor:
    """Rounded toward zero, and exact for all of int64."""
    return prims.exact_quotient(input - _truncated_remainder(input, other), other)


def _truncated_remainder(input: Tensor, other: Tensor) -> Tensor:
    require(input.dtype is not bool_, "division is not implemented for 'Bool'", NotImplementedError)
    return prims.fmod(bare(input), bare(other) if is_float(other.dtype) else _nonzero_divisor(other))


def _floored(input: Tensor, other: Tensor) -> Tensor:
    rest = _truncated_remainder(input, other)
    input, other = bare(input), bare(other)
    overshoots = (rest != 0) & ((rest < 0) != (other < 0))
    if not is_float(input.dtype):
        return _whole_quotient(input, other) - cast(overshoots, input.dtype)
    quotient = ((input - rest) / other).round() - cast(overshoots, input.dtype)
    return ops.where(other == 0, input / other, quotient)


def _is_by_whole_number_on_gpu(input: Operand, other: Operand) -> bool:
    if type(other) is not int or not isinstance(input, Tensor) or not input.is_cuda or input.dtype is not dtypes.int64:
        return False
    return 0 < abs(other) < 2**63 and other != -1 and input.numel() > 0 and len(input.shape) <= MOST_DIMS


def _divide(body: Any) -> Any:
    of_number = Promote(2, to_float=True, keep_numbers=True)  # OneFlow multiplies it by a reciprocal
    exact, inverse, rounded = replace(of_number, on_gpu=dtypes.HALVES)(body), of_number(body), BINARY(body)

    def run(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
        if rounding_mode == "trunc" and is_float(dtypes.result_type(input, other)):
            with no_grad():
                whole = exact(input, other, rounding_mode=None).trunc()
            return flat_result(whole, input, other)
        if rounding_mode in ("floor", "trunc") and _is_by_whole_number_on_gpu(input, other):
            quotient = prims.truncated_quotient(input, other)
            if rounding_mode == "trunc":
                return quotient
            rest = prims.fmod(input, other)
            return quotient - cast(rest < 0 if other > 0 else rest > 0, input.dtype)
        divide = rounded if rounding_mode else exact if isinstance(input, Tensor) else inverse
        return divide(input, other, rounding_mode=rounding_mode)

    return run


@op(
    method=True,
    inplace=True,
    operator="truediv",
    also=["divide", "true_divide"],
    cast=_divide,
    layout=layouts.pointwise_of(2),
    saves=("input", "other"),
    rereads=("input", "other"),
)
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return prims.div(input, other)
    require(
        rounding_mode in ("floor", "trunc"),
        f"div expected rounding_mode to be one of None, 'trunc', or 'floor' but found '{rounding_mode}'",
    )
    if rounding_mode == "floor":
        return flat_result(_floored(*_tensors(input, other)), input, other)
    return _whole_quotient(*_tensors(input, other))


Tensor.__div__, Tensor.__rdiv__, Tensor.__idiv__ = Tensor.__truediv__, Tensor.__rtruediv__, Tensor.__itruediv__


@op(method=True, inplace=True, operator="floordiv", saves=(), layout=layouts.pointwise_of(2))
def floor_divide(input: Operand, other: Operand) -> Tensor:
    return div(input, other, rounding_mode="floor")


@op(method=True, inplace=True, cast=BINARY, saves=("input", "other"))
def fmod(input: Operand, other: Operand) -> Tensor:
    value = _truncated_remainder(*_tensors(input, other))
    return with_slopes("fmod", value, [input, other], lambda a, b: 1, lambda a, b: -div(a, b, rounding_mode="trunc"))


@op(method=True, inplace=True, operator="mod", cast=BINARY, saves=("input", "other"))
def remainder(input: Operand, other: Operand) -> Tensor:
    rest, divisor = _truncated_remainder(*_tensors(input, other)), bare(other)
    value = ops.where((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest)
    return with_slopes("remainder", value, [input, other], lambda a, b: 1, lambda a, b: -(a // b))


def _whole_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring; OneFlow would go through float32."""
    result, remaining = ops.ones_like(base), exponent.long().abs()
    vanishes = (exponent < 0) & (base.abs() != 1)
    for _ in range(int(remaining.max()).bit_length()):
        result = ops.where(remaining % 2 == 1, result * base, result)
        base, remaining = base * base, remaining // 2
    return result.masked_fill(vanishes, 0)


def _power_by_number(base: Tensor, exponent: int) -> Tensor:
    if exponent < 2:
        return base if exponent else ops.ones_like(base)
    even = _power_by_number(base * base, exponent // 2)
    return even * base if exponent % 2 else even


def _layout_of_power(input: Operand, exponent: Operand) -> layouts.Rule:
    return layouts.pointwise if isinstance(input, Tensor) else layouts.contiguous


_POWER_LAYOUT = layouts.BySettings(_layout_of_power, layouts.pointwise)


@op(
    method=True,
    inplace=True,
    operator="pow",
    cast=WITH_NUMBERS,
    saves=("input", "exponent", "result"),
    rereads=("input", "exponent", "result"),
    layout=_POWER_LAYOUT,
    autocast="cuda float32",
)
def pow_op(input: Operand, exponent: Operand) -> Tensor:
    if not is_float(_dtype(input, exponent)):
        if not isinstance(exponent, Tensor):
            require(exponent >= 0, "Integers to negative integer powers are not allowed.")
            return _power_by_number(input, int(exponent))
        return _whole_power(*_tensors(input, exponent))
    if not isinstance(exponent, Tensor):
        if exponent == 0:
            return flat_result(ops.ones_like(input), input)
        if exponent in (2, 0.5, -0.5):
            return {2: prims.square, 0.5: prims.sqrt, -0.5: prims.rsqrt}[exponent](input)
        if exponent == 1:
            return depend_in_name("pow", copy(input), [input], gives_zeros=True)
        return prims.pow(input, float(exponent))
    base, exponent = _tensors(input, exponent)
    value = cast(prims.pow(*(carried(bare(x), (dtypes.float16,)) for x in (base, exponent))), base.dtype)
    by_base, by_exponent = base.requires_grad, exponent.requires_grad

    def backward(gradient: Tensor, x: Tensor, n: Tensor, *result: Tensor) -> tuple[Tensor | None, Tensor | None]:
        is_flat = (n == 0) & (x == 0) if n.requires_grad else n == 0
        return (
            gradient * (n * x.masked_fill(is_flat, 1) ** (n - 1)) if by_base else None,
            gradient * (result[0] * x.masked_fill((x == 0) & (n >= 0), 1).log()) if by_exponent else None,
        )

    return with_gradient("pow", value, [base, exponent], backward, [base, exponent, *[value] * by_exponent])


@op(method=True, inplace=True, saves=("result",), layout=_POWER_LAYOUT)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    return pow_op(*(x.double() if isinstance(x, Tensor) else float(x) for x in (input, exponent)))


@op(method=True, inplace=True, also=["negative"], cast=UNARY_KERNEL, saves=())
def neg(input: Tensor) -> Tensor:
    require(input.dtype is not bool_, "Negation, the `-` operator, on a bool tensor is not supported. Use `~`.")
    return prims.negative(input) if is_float(input.dtype) else prims.mul(input, -1)


@op(method=True, inplace=True, also=["absolute"], cast=UNARY_KERNEL, saves=("input",))
def abs_op(input: Tensor) -> Tensor:
    if input.dtype is dtypes.float16:  # on a GPU, whose kernel keeps the sign of -0
        return prims.add(prims.abs(input), 0.0)
    return input if input.dtype is bool_ else prims.abs(input)


Tensor.__neg__, Tensor.__abs__, Tensor.__pos__ = neg, abs_op, lambda self: self


@op(method=True, inplace=True, saves=("input",), layout=layouts.pointwise, autocast="cuda float32")
def square(input: Tensor) -> Tensor:
    return pow_op(input, 2)


@op(method=True, inplace=True, cast=_old_style, layout=layouts.pointwise, saves=("tensor1", "tensor2"))
def addcmul(input: Operand, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    value = number(value) if is_float(input.dtype) else int(value)
    return input + (tensor1 if value == 1 else tensor1 * value) * tensor2


@op(method=True, inplace=True, cast=_old_style, layout=layouts.pointwise, saves=("tensor1", "tensor2"))
def addcdiv(input: Operand, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    require(is_float(input.dtype), "Integer division with addcdiv is no longer supported")
    return input + (tensor1 if value == 1 else tensor1 * number(value)) / tensor2


@op(method=True, inplace=True, cast=Promote(3, floats_only=True), saves=("input", "end", "weight"))
def lerp(input: Operand, end: Tensor, weight: Operand) -> Tensor:
    """From the nearer end, so that weights 0 and 1 give the ends exactly."""
    gap = end - input
    return ops.where(weight.abs() < 0.5, input + weight * gap, end - gap * (1 - weight))


def _extreme(input: Tensor, other: Tensor, larger: bool) -> Tensor:
    if input.dtype is bool_:
        return input | other if larger else input & other
    beats = ops.gt if larger else ops.lt
    first = bare(input)
    value = ops.where(beats(first, other) | (first != first), first, bare(other))

    def backward(gradient: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        shared = ops.where(a == b, gradient / 2, gradient)
        return shared.masked_fill(beats(b, a), 0), shared.masked_fill(beats(a, b), 0)

    return with_gradient("extreme", value, [input, other], backward, [input, other])


@op(method=True, cast=_CHOICE, saves=("input", "other"))
def maximum(input: Operand, other: Tensor) -> Tensor:
    return _extreme(input, other, larger=True)


@op(method=True, cast=_CHOICE, saves=("input", "other"))
def minimum(input: Operand, other: Tensor) -> Tensor:
    return _extreme(input, other, larger=False)


@op(method=True, cast=BINARY, saves=("input", "other"))
def fmax(input: Operand, other: Tensor) -> Tensor:
    return ops.where(other != other, input, ops.where(input != input, other, maximum(input, other)))


@op(method=True, cast=BINARY, saves=("input", "other"))
def fmin(input: Operand, other: Tensor) -> Tensor:
    return ops.where(other != other, input, ops.where(input != input, other, minimum(input, other)))


def _clamp_cast(body: Any) -> Any:
    promoted = Promote(3, keep_numbers=True, on_gpu=dtypes.HALVES)(body)
    return lambda input, min=None, max=None: promoted(input, min, max)


@op(method=True, inplace=True, also=["clip"], cast=_clamp_cast, layout=layouts.pointwise, saves=("input", "min", "max"))
def clamp(input: Operand, min: Operand = None, max: Operand = None) -> Tensor:
    require(min is not None or max is not None, "torch.clamp: At least one of 'min' or 'max' must not be None")
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        if min is None or max is None:
            return maximum(input, min) if max is None else minimum(input, max)
        between = minimum(maximum(input, min), max)
        return ops.where(min == max, ops.where(input < min, min, ops.where(input > max, max, input)), between)
    if min != min or max != max:
        return flat_result(ops.full_like(input, NAN), input)
    if min is not None and max is not None and min > max:
        return flat_result(prims.clamp(carried(bare(input), dtypes.HALVES), max, max).to(input.dtype), input)
    value = cast(prims.clamp(carried(bare(input), dtypes.HALVES), min, max), input.dtype)
    if min is None or max is None:
        return gated("clamp", value, input, lambda x: x < max if min is None else x > min)
    return gated("clamp", value, input, lambda x: (x > min) & (x < max))


@op(method=True, inplace=True, saves=("input", "min"), layout=layouts.pointwise)
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min, None)


@op(method=True, inplace=True, saves=("input", "max"), layout=layouts.pointwise)
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, None, max)


@op(method=True, inplace=True, cast=BINARY_FLOAT, saves=("input", "result"), flat_in=("input", "other"))
def copysign(input: Operand, other: Operand) -> Tensor:
    size = input.abs()
    return ops.where(other.signbit(), -size, size) + flat_result(constant(-0.0, input), other)


@op(method=True, inplace=True, cast=BINARY_FLOAT, saves=("input", "other", "result"))
def hypot(input: Operand, other: Tensor) -> Tensor:
    a, b = bare(input).abs(), bare(other).abs()
    big = maximum(a, b)
    value = ops.where(
        a.isinf() | b.isinf(), INF, big * ((minimum(a, b) / big.masked_fill(big == 0, 1)) ** 2 + 1).sqrt()
    )
    return with_slopes("hypot", value, [input, other], lambda x, y: x / hypot(x, y), lambda x, y: y / hypot(x, y))


@op(method=True, inplace=True, also=["arctan2"], cast=BINARY_FLOAT, saves=("input", "other"))
def atan2(input: Operand, other: Tensor) -> Tensor:
    def over_square(top: Tensor, y: Tensor, x: Tensor) -> Tensor:
        total = x * x + y * y
        return top / total.masked_fill(total == 0, 1)

    value = prims.atan2(*(bare(x) for x in _tensors(input, other)))
    return with_slopes(
        "atan2", value, [input, other], lambda y, x: over_square(x, y, x), lambda y, x: over_square(-y, y, x)
    )


def _layout_of_ldexp(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    """PyTorch multiplies by 2 ** other, which is contiguous, unless the exponents are integers."""
    if len(inputs) == 2 and is_float(inputs[1].dtype) and not is_dense(inputs[1]):
        inputs = [inputs[0], bare(inputs[1]).contiguous()]
    return layouts.pointwise(inputs, shape)


@op(method=True, inplace=True, layout=_layout_of_ldexp)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    dtype = dtypes.result_type(input, other)
    dtype = dtype if is_float(dtype) else state.default_dtype
    if isinstance(other, Tensor) and is_float(other.dtype):
        return input * 2.0**other
    return (input.double() * 2.0 ** ops.as_tensor(other).double()).to(dtype)


def log_of_sum(input: Tensor, other: Tensor, share: Callable[[Tensor], Tensor]) -> Tensor:
    """`share` is the logistic function, in one of its forms."""
    a, b = bare(input), bare(other)
    value = ops.where((a == b) & a.isinf(), a, maximum(a, b) + (-(a - b).abs()).exp().log1p())
    return with_slopes("logaddexp", value, [input, other], lambda x, y: share(x - y), lambda x, y: share(y - x))


@op(method=True, cast=BINARY_FLOAT, saves=("input", "other"))
def logaddexp(input: Operand, other: Tensor) -> Tensor:
    return log_of_sum(input, other, lambda gap: 1 / (1 + (-gap).exp()))  # its own derivative overflows, as PyTorch's


@op(method=True, cast=BINARY_FLOAT, saves=("input", "other"))
def logaddexp2(input: Operand, other: Tensor) -> Tensor:
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


def _times_log(name: str, input: Tensor, other: Tensor, shift: int) -> Tensor:
    log = ops.log1p if shift else ops.log
    value = (bare(input) * log(bare(other))).masked_fill((input == 0) & (other == other), 0)
    return with_slopes(
        name, value, [input, other],
        lambda x, y: ops.where((x == 0) & (y + shift <= 0), 0, log(y)), lambda x, y: x / (y + shift),
    )  # fmt: skip


@op(method=True, inplace=True, also=["special.xlogy"], cast=BINARY_FLOAT, saves=("input", "other"))
def xlogy(input: Operand, other: Operand) -> Tensor:
    return _times_log("xlogy", input, other, 0)


@op(module="torch.special", cast=BINARY_FLOAT, saves=("input", "other"))
def xlog1py(input: Operand, other: Operand) -> Tensor:
    return _times_log("xlog1py", input, other, 1)


@op(method=True, inplace=True, cast=BINARY)
def heaviside(input: Operand, values: Tensor) -> Tensor:
    return ops.where(input == 0, bare(values), cast(input > 0, input.dtype))


@op(method=True, inplace=True, host=True, layout=layouts.pointwise)
def nextafter(input: Tensor, other: Tensor) -> Tensor:

    dtype = dtypes.result_type(input, other)
    require(
        is_float(dtype) and dtype is not dtypes.bfloat16,
        f"nextafter is not implemented for {dtype}",
        NotImplementedError,
    )
    start, toward = _tensors(input.to(dtype), other.to(dtype))
    value = array_beside(np.nextafter(to_array(start), to_array(toward)), start)
    return with_slopes("nextafter", value, [start, toward], lambda a, b: a != b, None)


@op(method=True, inplace=True, cast=Promote(2, integers_only=True), host=True)
def gcd(input: Operand, other: Tensor) -> Tensor:
    return on_host(np.gcd, input, other)


@op(method=True, inplace=True, cast=Promote(2, integers_only=True), host=True)
def lcm(input: Operand, other: Tensor) -> Tensor:
    return on_host(np.lcm, input, other)
