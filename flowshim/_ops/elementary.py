"""Elementary functions of one tensor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.declare import op, ops
from .._core.dtypes import is_float
from .._core.primitives import bare, cast, flat_result, with_gradient
from .._core.promotion import FLOATS_ONLY, UNARY_FLOAT, UNARY_KERNEL, Promote
from .._core.tensor import Tensor
from .common import INF, NAN, named, on_host, with_slopes

Function = Callable[[Tensor], Tensor]
_ROUNDS_ONCE = Promote(to_float=True, on_gpu=dtypes.HALVES)


def _declare(name: str, kernel: Function, *also: str, saves: str = "input", autocast: str | None = None) -> None:
    @op(name, method=True, inplace=True, also=also, cast=_ROUNDS_ONCE, saves=(saves,), autocast=autocast)
    def function(input: Tensor) -> Tensor:
        return kernel(input)


_declare("exp", prims.exp, saves="result", autocast="cuda float32")
_declare("expm1", prims.expm1, "special.expm1", saves="result", autocast="cuda float32")
_declare("exp2", lambda x: ops.pow(2.0, x), "special.exp2", saves="result")
_declare("log", prims.log, autocast="cuda float32")
_declare("log1p", prims.log1p, "special.log1p", autocast="cuda float32")
_declare("log2", prims.log2, autocast="cuda float32")
_declare("log10", prims.log10, autocast="cuda float32")
_declare("sqrt", prims.sqrt, saves="result")
_declare("rsqrt", prims.rsqrt, saves="result", autocast="cuda float32")
_declare("reciprocal", prims.reciprocal, saves="result", autocast="cuda float32")
_declare("sin", prims.sin)
_declare("cos", prims.cos)
_declare("tan", prims.tan, saves="result", autocast="cuda float32")
_declare("asin", prims.asin, "arcsin", autocast="cuda float32")
_declare("acos", prims.acos, "arccos", autocast="cuda float32")
_declare("atan", prims.atan, "arctan")
_declare("sinh", prims.sinh, autocast="cuda float32")
_declare("cosh", prims.cosh, autocast="cuda float32")
_declare("tanh", prims.tanh, "F.tanh", saves="result")
_declare("asinh", prims.asinh, "arcsinh")
_declare("acosh", prims.acosh, "arccosh")
_declare("atanh", prims.atanh, "arctanh")
_declare("sigmoid", prims.sigmoid, "special.expit", "F.sigmoid", saves="result")
_declare("erf", prims.erf, "special.erf")
_declare("erfc", prims.erfc, "special.erfc")
_declare("deg2rad", lambda x: x * (math.pi / 180))
_declare("rad2deg", lambda x: x * (180 / math.pi))


def _declare_rounding(name: str, kernel: Function, *also: str) -> None:
    @op(name, method=True, inplace=True, also=also, cast=UNARY_KERNEL, saves=())
    def rounding(input: Tensor) -> Tensor:
        return flat_result(kernel(bare(input)), input) if is_float(input.dtype) else input


_declare_rounding("floor", prims.floor)
_declare_rounding("ceil", prims.ceil)
_declare_rounding("trunc", prims.trunc, "fix")


@op(method=True, inplace=True, also=["special.round"], cast=UNARY_KERNEL, saves=())
def round_op(input: Tensor, *, decimals: int = 0) -> Tensor:
    if not is_float(input.dtype):
        return input
    values, scale = bare(input), 10.0 ** abs(decimals)
    if decimals:
        values = prims.rint(values * scale) / scale if decimals > 0 else prims.rint(values / scale) * scale
    return flat_result(values if decimals else prims.rint(values), input)


@op(method=True, inplace=True, cast=FLOATS_ONLY, saves=())
def frac(input: Tensor) -> Tensor:
    return input - bare(input).trunc()


@op(method=True, inplace=True, also=["sgn"], cast=UNARY_KERNEL, saves=())
def sign(input: Tensor) -> Tensor:
    if input.dtype is dtypes.bool_:
        return input
    return flat_result(cast(input > 0, input.dtype) - cast(input < 0, input.dtype), input)


@op(method=True, cast=UNARY_FLOAT, saves=())
def angle(input: Tensor) -> Tensor:
    return flat_result((cast(input < 0, input.dtype) * math.pi).masked_fill(input.isnan(), NAN), input)


@op(method=True, inplace=True, also=["special.sinc"], cast=UNARY_FLOAT, saves=("input",))
def sinc(input: Tensor) -> Tensor:
    turned = input.double().masked_fill(input == 0, 1) * math.pi
    return ops.where(input == 0, 1 - (input * math.pi) ** 2 / 6, (turned.sin() / turned).to(input.dtype))


@op(method=True, inplace=True, also=["special.logit"], cast=UNARY_FLOAT, saves=("input",))
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    chance = bare(input)
    if eps is not None:
        chance = ops.where(chance < eps, eps, ops.where(chance > 1 - eps, 1 - eps, chance))
    low, outside = (0, NAN) if eps is None else (eps, 0)
    return with_slopes(
        "logit", (chance / (1 - chance)).log(), [input],
        lambda x: (1 / (x * (1 - x))).masked_fill((x < low) | (x > 1 - low), outside),
    )  # fmt: skip


@op(method=True, inplace=True, saves=("input",), layout=layouts.pointwise)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if not is_float(input.dtype):
        return input
    limits = dtypes.finfo(input.dtype)
    result = ops.where(input.isnan(), nan or 0.0, input)
    result = ops.where(input == INF, limits.max if posinf is None else posinf, result)
    return ops.where(input == -INF, limits.min if neginf is None else neginf, result)


_Frexp = named("frexp", "mantissa exponent")


@op(method=True, saves=("result",), host=True, layout=layouts.pointwise)
def frexp(input: Tensor) -> Any:
    mantissa, exponent = on_host(np.frexp, input)
    return _Frexp(
        with_gradient("frexp", mantissa, [input], lambda g, e: g / 2.0 ** e.double(), [exponent.clone()]), exponent
    )
