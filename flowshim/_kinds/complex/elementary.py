"""The elementary functions. The formulas are Kahan's, which follow the sign of zero along the branch cuts."""

import math
from collections.abc import Callable

from ..._core.autograd.emulated import with_any_gradient
from ..._core.declare import ops
from ..._core.grad_mode import no_grad
from ..._core.tensor import Tensor
from .parts import RULES, Halves, halves, joined, promoted

Formula = Callable[[Tensor, Tensor], Halves]
_LARGEST_FOR_TANH = 40  # beyond it the result is 1 to double precision, and sinh would overflow


def _declare(name: str, formula: Formula, slope: Callable[[Tensor], Tensor], in_double: bool = True) -> None:
    @RULES.of(name)
    def function(input: Tensor) -> Tensor:
        with no_grad():
            parts = halves(input)
            value = joined(*formula(*(half.double() if in_double else half for half in parts))).to(input.dtype)
        return with_any_gradient(name, value, [input], lambda gradient, z: gradient * slope(z).conj(), [input])


def _swapped(formula: Formula) -> Formula:
    """Makes a circular function of a hyperbolic one, and the other way round."""
    return lambda x, y: (lambda pair: (pair[1], pair[0]))(formula(y, x))


def _times_sine(size: Tensor, angle: Tensor) -> Tensor:
    """On the real axis it is zero, even beside infinity."""
    return ops.where(angle == 0, angle, size * angle.sin())


def _exp(x: Tensor, y: Tensor) -> Halves:
    size = x.exp()
    return size * y.cos(), _times_sine(size, y)


def _expm1(x: Tensor, y: Tensor) -> Halves:
    return x.expm1() * y.cos() - 2 * (y / 2).sin().square(), _times_sine(x.exp(), y)


def _log(base: float) -> Formula:
    return lambda x, y: (ops.hypot(x, y).log() / math.log(base), ops.atan2(y, x) / math.log(base))


def _log1p(x: Tensor, y: Tensor) -> Halves:
    near = (x * (2 + x) + y * y).log1p() / 2
    return ops.where(ops.hypot(x, y) < 0.5, near, ops.hypot(1 + x, y).log()), ops.atan2(y, 1 + x)


def _sqrt(x: Tensor, y: Tensor) -> Halves:
    larger = (x.abs() / 2 + ops.hypot(x, y) / 2).sqrt()
    smaller = (y.abs() / (2 * larger)).masked_fill(larger == 0, 0)
    return ops.where(x >= 0, larger, smaller), ops.where(x >= 0, smaller, larger).copysign(y)


def _sinh(x: Tensor, y: Tensor) -> Halves:
    return x.sinh() * y.cos(), _times_sine(x.cosh(), y)


def _cosh(x: Tensor, y: Tensor) -> Halves:
    return x.cosh() * y.cos(), _times_sine(x.sinh(), y)


def _tanh(x: Tensor, y: Tensor) -> Halves:
    tangent, sine = y.tan(), x.clamp(-_LARGEST_FOR_TANH, _LARGEST_FOR_TANH).sinh()
    secant = 1 + tangent.square()
    bottom = 1 + secant * sine.square()
    return secant * (1 + sine.square()).sqrt() * sine / bottom, tangent / bottom


def _asin(x: Tensor, y: Tensor) -> Halves:
    (a, b), (c, d) = _sqrt(x.neg() + 1, y.neg()), _sqrt(x + 1, y)
    return ops.atan2(x, a * c - b * d), (a * d - b * c).asinh()


def _acos(x: Tensor, y: Tensor) -> Halves:
    (a, b), (c, d) = _sqrt(x.neg() + 1, y.neg()), _sqrt(x + 1, y)
    return 2 * ops.atan2(a, c), (c * b - d * a).asinh()


def _acosh(x: Tensor, y: Tensor) -> Halves:
    (a, b), (c, d) = _sqrt(x - 1, y), _sqrt(x + 1, y)
    return (a * c + b * d).asinh(), 2 * ops.atan2(b, c)


def _atanh(x: Tensor, y: Tensor) -> Halves:
    size = x.abs()
    real = (4 * size / ((1 - size).square() + y * y)).log1p() / 4
    return real.copysign(x), ops.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2


_declare("exp", _exp, lambda z: z.exp(), in_double=False)
_declare("expm1", _expm1, lambda z: z.exp())
_declare("exp2", lambda x, y: _exp(x * math.log(2), y * math.log(2)), lambda z: z.exp2() * math.log(2))
_declare("log", _log(math.e), lambda z: z.reciprocal())
_declare("log2", _log(2), lambda z: 1 / (z * math.log(2)))
_declare("log10", _log(10), lambda z: 1 / (z * math.log(10)))
_declare("log1p", _log1p, lambda z: 1 / (z + 1))
_declare("sqrt", _sqrt, lambda z: z.rsqrt() / 2, in_double=False)
_declare("sinh", _sinh, lambda z: z.cosh(), in_double=False)
_declare("cosh", _cosh, lambda z: z.sinh(), in_double=False)
_declare("tanh", _tanh, lambda z: 1 - z.tanh().square())
_declare("sin", _swapped(_sinh), lambda z: z.cos(), in_double=False)
_declare("cos", lambda x, y: _cosh(-y, x), lambda z: -z.sin(), in_double=False)
_declare("tan", _swapped(_tanh), lambda z: 1 + z.tan().square())
_declare("asin", _asin, lambda z: (1 - z * z).rsqrt())
_declare("acos", _acos, lambda z: -(1 - z * z).rsqrt())
_declare("atan", _swapped(_atanh), lambda z: 1 / (1 + z * z))
_declare("asinh", _swapped(_asin), lambda z: (z * z + 1).rsqrt())
_declare("acosh", _acosh, lambda z: (z + 1).rsqrt() * (z - 1).rsqrt())
_declare("atanh", _atanh, lambda z: 1 / (1 - z * z))


@RULES.of("rsqrt")
def rsqrt(input: Tensor) -> Tensor:
    return 1 / input.sqrt()


@RULES.of("sigmoid")
def sigmoid(input: Tensor) -> Tensor:
    is_left = input.real < 0
    small = ops.where(is_left, input, -input).exp()
    return ops.where(is_left, small, 1) / (1 + small)


@RULES.of("silu")
def silu(input: Tensor) -> Tensor:
    return input * sigmoid(input)


@RULES.of("F.silu")
def functional_silu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.copy_(silu(input.clone())) if inplace else silu(input)


@RULES.of("sinc")
def sinc(input: Tensor) -> Tensor:
    is_zero = input == 0
    turned = input.masked_fill(is_zero, 1) * math.pi
    return (turned.sin() / turned).masked_fill(is_zero, 1)


@RULES.of("logaddexp")
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    a, b = promoted(input, other)
    is_less = a.real < b.real
    larger, smaller = ops.where(is_less, b, a), ops.where(is_less, a, b)
    return larger + (smaller - larger).exp().masked_fill(smaller.real == -math.inf, 0).log1p()
