"""Elementwise primitives. Each keeps what PyTorch keeps. An operand may be a number."""

import math
from collections.abc import Callable
from typing import Any

from .. import _native
from .._backend import C
from .._core.arguments import broadcast
from .._core.autograd.flats import depend_in_name
from .._core.devices import place_of
from .._core.primitives import copy, needs_grad, unchanged
from .._core.raw import check_fits
from .._core.tensor import Tensor
from .define import Kernel, Rules, primitive

Slope = Callable[[Tensor, Tensor], Tensor]


def with_room(kernel: Kernel) -> Kernel:
    """A broadcast may be far larger than its operands, and OneFlow's scheduler aborts if it does not fit."""

    def call(*operands: Any) -> Tensor:
        if not _native.runs_host_ops_inline():
            tensors = [x for x in operands if isinstance(x, Tensor)]
            check_fits(broadcast(tensor.shape for tensor in tensors), tensors[-1].dtype, place_of(tensors[-1]))
        return kernel(*operands)

    return call


def _binary(name: str, rules: Rules) -> Kernel:
    return primitive(name, with_room(getattr(C, name)), rules)


def _by_input(name: str, slope: Slope) -> Kernel:
    return primitive(name, getattr(C, name), lambda y, x: [(x, slope, x)])


def _by_result(name: str, slope: Slope) -> Kernel:
    return primitive(name, getattr(C, name), lambda y, x: [(x, slope, y)])


def _times(gradient: Tensor, factor: Any) -> Tensor:
    return gradient * factor


def _negated(gradient: Tensor) -> Tensor:
    return -gradient


def _first_power(x: Tensor) -> Tensor:
    return depend_in_name("pow", copy(x), [x], gives_zeros=True) if needs_grad(x) else x


def _by_base(gradient: Tensor, base: Tensor, exponent: float) -> Tensor:
    return gradient * (exponent * base ** (exponent - 1))


def add_integers(a: Tensor | int, b: Tensor | int) -> Tensor:
    """For equal shapes, the CPU's kernel adds types shorter than int64 as float32, and saturates."""
    if isinstance(a, Tensor) and isinstance(b, Tensor) and a.shape == b.shape and a.dtype.bytes < 8:
        return C.sub(a, C.mul(b, -1))
    return add(a, b)


add = _binary("add", lambda y, a, b: [(a, unchanged), (b, unchanged)])
sub = _binary("sub", lambda y, a, b: [(a, unchanged), (b, _negated)])
mul = _binary("mul", lambda y, a, b: [(a, _times, b), (b, _times, a)])
div = _binary("div", lambda y, a, b: [(a, lambda g, b: g / b, b), (b, lambda g, a, b: -g * (a / b / b), a, b)])
pow = _binary("pow", lambda y, base, exponent: [(base, _by_base, base, exponent)])  # with a gradient, to a number
where = primitive(
    "where",
    with_room(C.where),
    lambda y, mask, a, b: [
        (a, lambda g, mask: g.where(mask, 0), mask),
        (b, lambda g, mask: g.masked_fill(mask, 0), mask),
    ],
)
negative = primitive("neg", C.negative, lambda y, x: [(x, _negated)], keeps_values=False)

_ERF_SLOPE = 2 / math.sqrt(math.pi)

abs = _by_input("abs", lambda g, x: g * x.sign())
square = _by_input("square", lambda g, x: g * (2 * _first_power(x)))
sqrt = _by_result("sqrt", lambda g, y: g / (2 * y))
rsqrt = _by_result("rsqrt", lambda g, y: -0.5 * g * (y * y * y))
reciprocal = _by_result("reciprocal", lambda g, y: -g * (y * y))
exp = _by_result("exp", _times)
expm1 = _by_result("expm1", lambda g, y: g * (y + 1))
log = _by_input("log", lambda g, x: g / x)
log1p = _by_input("log1p", lambda g, x: g / (x + 1))
log2 = _by_input("log2", lambda g, x: g / (x * math.log(2)))
log10 = _by_input("log10", lambda g, x: g / (x * math.log(10)))
sin = _by_input("sin", lambda g, x: g * x.cos())
cos = _by_input("cos", lambda g, x: g * -x.sin())
tan = _by_result("tan", lambda g, y: g * (1 + y * y))
asin = _by_input("asin", lambda g, x: g * (1 - x * x).rsqrt())
acos = _by_input("acos", lambda g, x: g * -(1 - x * x).rsqrt())
atan = _by_input("atan", lambda g, x: g / (x * x + 1))
sinh = _by_input("sinh", lambda g, x: g * x.cosh())
cosh = _by_input("cosh", lambda g, x: g * x.sinh())
tanh = _by_result("tanh", lambda g, y: g * (1 - y * y))
asinh = _by_input("asinh", lambda g, x: g * (x * x + 1).rsqrt())
acosh = _by_input("acosh", lambda g, x: g * (x * x - 1).rsqrt())
atanh = _by_input("atanh", lambda g, x: g / (1 - x * x))
sigmoid = _by_result("sigmoid", lambda g, y: g * (1 - y) * y)
erf = _by_input("erf", lambda g, x: _ERF_SLOPE * (-(x * x)).exp() * g)
erfc = _by_input("erfc", lambda g, x: -_ERF_SLOPE * (-(x * x)).exp() * g)
relu = _by_result("relu", lambda g, y: g.masked_fill(y <= 0, 0))
