"""Special functions. Most come from SciPy, on the host."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import layouts
from .._core.declare import SPECIAL, TORCH, op, ops, special
from .._core.errors import refuse, require
from .._core.primitives import bare
from .._core.promotion import BINARY_FLOAT, UNARY_FLOAT
from .._core.tensor import Tensor
from .common import INF, NAN, on_host, with_slopes

_ROOT_PI = math.sqrt(math.pi)


_BY_RESULT = ("i0e", "i1", "i1e", "erfcx", "ndtri", "log_ndtr")  # PyTorch's derivatives of these read it


def _scipy(name: str) -> Callable[..., Any]:
    """SciPy is slow to import, so that waits for the first call."""
    return lambda *arrays: getattr(importlib.import_module("scipy.special"), name)(*arrays)


def _declare(
    name: str, function: Any, slope: Any = None, *also: str, module: str = SPECIAL, autocast: str | None = None
) -> None:
    """With no slope, the result has no gradient, as in PyTorch."""
    compute = _scipy(function) if isinstance(function, str) else function

    @op(
        name,
        module=module,
        also=also,
        method=module == TORCH,
        inplace=module == TORCH,
        autocast=autocast,
        cast=UNARY_FLOAT,
        host=True,
        saves=("input", "result") if name in _BY_RESULT else ("input",),
    )
    def unary(input: Tensor) -> Tensor:
        value = on_host(compute, input)
        return value if slope is None else with_slopes(name, value, [input], slope)


def _i1_slope(x: Tensor, zeroth: Tensor, first: Tensor) -> Tensor:
    return ops.where(x == 0, 0.5, zeroth - first / x.masked_fill(x == 0, 1))


def _digamma(x: Any) -> Any:
    return np.where((x < 0) & (x == np.floor(x)), NAN, _scipy("digamma")(x))


_declare("lgamma", "gammaln", lambda x: x.digamma(), "special.gammaln", module=TORCH)
_declare("digamma", _digamma, lambda x: polygamma(1, x), "special.digamma", "special.psi", module=TORCH)
_declare(
    "erfinv",
    "erfinv",
    lambda x: _ROOT_PI / 2 * x.erfinv().square().exp(),
    "special.erfinv",
    module=TORCH,
    autocast="cuda float32",
)
_declare("i0", "i0", lambda x: special.i1(x), "special.i0", module=TORCH)
_declare("i0e", "i0e", lambda x: special.i1e(x) - x.sign() * special.i0e(x))
_declare("i1", "i1", lambda x: _i1_slope(x, x.i0(), special.i1(x)))
_declare("i1e", "i1e", lambda x: _i1_slope(x, special.i0e(x) - x.sign() * special.i1e(x), special.i1e(x)))
_declare("erfcx", "erfcx", lambda x: 2 * x * special.erfcx(x) - 2 / _ROOT_PI)
_declare("ndtri", "ndtri", lambda x: math.sqrt(2 * math.pi) * (special.ndtri(x).square() / 2).exp())
_declare("log_ndtr", "log_ndtr", lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2)))
_declare("airy_ai", lambda x: _scipy("airy")(x)[0])
_declare("spherical_bessel_j0", lambda x: np.where(np.isinf(x), 0, np.sinc(x / np.pi)))
_declare("bessel_j0", "j0", lambda x: -special.bessel_j1(x))
_declare("bessel_j1", "j1", lambda x: _i1_slope(x, special.bessel_j0(x), special.bessel_j1(x)))
_declare("bessel_y0", "y0", lambda x: -special.bessel_y1(x))
_declare("bessel_y1", "y1", lambda x: special.bessel_y0(x) - special.bessel_y1(x) / x)
_declare("modified_bessel_i0", "i0", lambda x: special.i1(x))
_declare("modified_bessel_i1", "i1", lambda x: _i1_slope(x, x.i0(), special.i1(x)))
_declare("modified_bessel_k0", "k0", lambda x: -special.modified_bessel_k1(x))
_declare("modified_bessel_k1", "k1", lambda x: -special.modified_bessel_k0(x) - special.modified_bessel_k1(x) / x)
_declare("scaled_modified_bessel_k0", "k0e")
_declare("scaled_modified_bessel_k1", "k1e")


@op(module=SPECIAL, saves=(), layout=layouts.pointwise)
def ndtr(input: Tensor) -> Tensor:
    return 0.5 * (1 + (input * math.sqrt(0.5)).erf())


@op(module=SPECIAL, cast=UNARY_FLOAT, saves=("input",))
def entr(input: Tensor) -> Tensor:
    plain = bare(input)
    return with_slopes("entr", (-ops.xlogy(plain, plain)).masked_fill(plain < 0, -INF), [input], lambda x: -1 - x.log())


def _polygamma_values(n: int, x: Any) -> Any:
    if n == 0:
        return _digamma(x)
    return (-1) ** (n + 1) * math.factorial(n) * _scipy("zeta")(n + 1, x)


@op("polygamma", function=False, method=True, inplace=True, cast=UNARY_FLOAT, saves=("input",), host=True)
def polygamma_of(input: Tensor, n: int) -> Tensor:
    require(n >= 0, "polygamma(n, x) does not support negative n.")
    value = on_host(functools.partial(_polygamma_values, n), input)
    return with_slopes("polygamma", value, [input], lambda x: polygamma_of(x, n + 1))


@op(also=["special.polygamma"], saves=("input",), host=True, layout=layouts.pointwise)
def polygamma(n: int, input: Tensor) -> Tensor:
    return polygamma_of(input, n)


@op(
    method=True,
    inplace=True,
    also=["special.multigammaln"],
    cast=UNARY_FLOAT,
    saves=("input",),
    host=True,
    layout=layouts.contiguous,
)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    require(p >= 1, "p has to be greater than or equal to 1")
    return functools.reduce(ops.add, ((input - i / 2).lgamma() for i in range(p))) + p * (p - 1) / 4 * math.log(math.pi)


def _no_slope(name: str) -> Callable[..., Any]:
    return lambda *_: refuse(f"the derivative of {name} by its first argument", "PyTorch has none either")


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ((a - 1) * x.log() - x - a.lgamma()).exp()


@op(method=True, inplace=True, also=["special.gammainc"], cast=BINARY_FLOAT, host=True)
def igamma(input: Any, other: Tensor) -> Tensor:
    return with_slopes(
        "igamma", on_host(_scipy("gammainc"), input, other), [input, other], _no_slope("igamma"), _gamma_density
    )


@op(method=True, inplace=True, also=["special.gammaincc"], cast=BINARY_FLOAT, host=True)
def igammac(input: Any, other: Tensor) -> Tensor:
    value = on_host(_scipy("gammaincc"), input, other)
    return with_slopes("igammac", value, [input, other], _no_slope("igammac"), lambda a, x: -_gamma_density(a, x))


@op(module=SPECIAL, cast=BINARY_FLOAT, host=True)
def zeta(input: Any, other: Any) -> Tensor:
    value = on_host(_scipy("zeta"), input, other)
    return with_slopes("zeta", value, [input, other], _no_slope("zeta"), lambda s, q: -s * zeta(s + 1, q))


def _declare_polynomial(
    name: str, first: Callable[[Any], Any], step: Callable[..., Any], shifted: bool = False
) -> None:
    """step(x, k, P[k], P[k - 1]) gives P[k + 1]; P[0] is 1."""

    def evaluate(x: Any, n: Any) -> Any:
        x, n = np.broadcast_arrays(2 * x - 1 if shifted else x, n.astype(np.int64))
        previous, current = np.ones_like(x), first(x)
        result = np.where(n < 0, 0, np.where(n == 0, previous, current))
        for k in range(1, int(n.max(initial=0))):
            previous, current = current, step(x, k, current, previous)
            result = np.where(n > k, current, result)
        return result

    @op(name, module=SPECIAL, cast=BINARY_FLOAT, host=True)
    def polynomial(input: Any, n: Any) -> Tensor:
        return on_host(evaluate, input, n)


for _kind, _first in {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}.items():
    for _prefix in ("", "shifted_"):
        _declare_polynomial(
            f"{_prefix}chebyshev_polynomial_{_kind}", _first, lambda x, k, p, q: 2 * x * p - q, bool(_prefix)
        )
_declare_polynomial("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * x * p - 2 * k * q)
_declare_polynomial("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * p - k * q)
_declare_polynomial(
    "laguerre_polynomial_l", lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)
)
_declare_polynomial("legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))
