"""Arithmetic, comparisons and activations."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

import flowshim as fs

from ._graph import BOOL, FLOAT32, INT64, Graph, Operand, Value, expect
from ._table import TRANSLATIONS, translates

_SAME_IN_ONNX = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Neg Reciprocal Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)


@translates("clamp clamp_min")
def clamp(g: Graph, input: Value, low: Operand | None = None, high: Operand | None = None, *, like: np.dtype) -> Value:
    input = g.cast(input, like)
    if like == FLOAT32 and not any(isinstance(limit, Value) for limit in (low, high)):
        limits = (-math.inf if low is None else low), (math.inf if high is None else high)
        return g.op("Clip", input, *(g.cast(limit, like) for limit in limits))
    for kind, limit in (("Max", low), ("Min", high)):
        input = input if limit is None else extreme(kind, g, input, limit, like=like)
    return input


def _unary(formula: Callable[[Graph, Value], Value]) -> Callable[..., Value]:
    return lambda g, input, inplace=False, *, like: formula(g, g.cast(input, like))


def _by(kind: str, **settings: object) -> Callable[[Graph, Value], Value]:
    return lambda g, x: g.op(kind, x, shape=None, **settings)


def _rounded(kind: str) -> Callable[[Graph, Value], Value]:
    return lambda g, x: g.op(kind, x) if x.dtype.kind == "f" else x


def _truncated(g: Graph, x: Value) -> Value:
    return g.where(x < 0, g.op("Ceil", x), g.op("Floor", x), x.dtype) if x.dtype.kind == "f" else x


_hard_sigmoid = _by("HardSigmoid", alpha=1 / 6, beta=0.5)
_FORMULAS: dict[str, Callable[[Graph, Value], Value]] = {
    **{kind.lower(): _by(kind) for kind in _SAME_IN_ONNX.split()},
    **{kind.lower(): _rounded(kind) for kind in ("Floor", "Ceil")},
    "trunc": _truncated,
    "frac": lambda g, x: x - _truncated(g, x),
    "square": lambda g, x: x * x,
    "rsqrt": lambda g, x: 1 / g.op("Sqrt", x),
    "log2": lambda g, x: g.op("Log", x) / math.log(2),
    "log10": lambda g, x: g.op("Log", x) / math.log(10),
    "log1p": lambda g, x: g.op("Log", x + 1),
    "expm1": lambda g, x: g.op("Exp", x) - 1,
    "exp2": lambda g, x: g.op("Exp", x * math.log(2)),
    "erfc": lambda g, x: 1 - g.op("Erf", x),
    "relu F.relu": lambda g, x: g.op("Relu", x) if x.dtype.kind == "f" else clamp(g, x, 0, like=x.dtype),
    "relu6 F.relu6": lambda g, x: clamp(g, x, 0, 6, like=x.dtype),
    "selu F.selu": _by("Selu"),
    "silu F.silu": lambda g, x: x * g.op("Sigmoid", x),
    "mish F.mish": lambda g, x: x * g.op("Tanh", g.op("Softplus", x)),
    "hardsigmoid F.hardsigmoid": _hard_sigmoid,
    "hardswish F.hardswish": lambda g, x: x * _hard_sigmoid(g, x),
    "F.softsign": _by("Softsign"),
    "F.logsigmoid": lambda g, x: -g.op("Softplus", -x),
    "F.tanhshrink": lambda g, x: x - g.op("Tanh", x),
}
for _names, _formula in _FORMULAS.items():
    translates(_names)(_unary(_formula))


@translates("round")
def _round(g: Graph, input: Value, *, decimals: int) -> Value:
    return g.op("Round", input * 10.0**decimals) / 10.0**decimals if decimals else _rounded("Round")(g, input)


@translates("add")
def _add(g: Graph, input: Operand, other: Operand, *, alpha: Operand, like: np.dtype) -> Value:
    a, b = g.cast(input, like), g.cast(other, like)
    return a | b if like == BOOL else a + (b if alpha == 1 else b * alpha)


@translates("sub")
def _sub(g: Graph, input: Operand, other: Operand, *, alpha: Operand, like: np.dtype) -> Value:
    return g.cast(input, like) - (other if alpha == 1 else g.cast(other, like) * alpha)


@translates("mul")
def _mul(g: Graph, input: Operand, other: Operand, *, like: np.dtype) -> Value:
    if all(type(x) is int or (isinstance(x, Value) and x.equals is not None) for x in (input, other)):
        return g.cast(g.product([input, other]), like)  # type: ignore[list-item]
    return g.cast(input, like) & other if like == BOOL else g.cast(input, like) * other


@translates("remainder")
def remainder(g: Graph, input: Operand, other: Operand, *, like: np.dtype) -> Value:
    a, b = g.cast(input, like), g.cast(other, like)
    if like.kind != "f":
        return g.op("Mod", a, b)
    rest = g.op("Mod", a, b, fmod=1)
    return g.where(rest * g.op("Sign", b) < 0, rest + b, rest, like)


@translates("div")
def _div(g: Graph, input: Operand, other: Operand, *, rounding_mode: str | None = "floor", like: np.dtype) -> Value:
    a = g.cast(input, like)
    if rounding_mode == "floor":
        whole = (a - remainder(g, a, other, like=like)) / other
        return _rounded("Round")(g, whole)
    return _truncated(g, a / other) if rounding_mode else a / other


@translates("pow")
def _pow(g: Graph, input: Operand, exponent: Operand, *, like: np.dtype) -> Value:
    return g.op("Pow", g.cast(input, like), g.cast(exponent, like))


def extreme(kind: str, g: Graph, input: Operand, other: Operand, *, like: np.dtype) -> Value:
    a, b = g.cast(input, like), g.cast(other, like)
    if like.kind == "f":
        return g.op(kind, a, b)
    if like == BOOL:
        return a | b if kind == "Max" else a & b
    return g.where(a > b if kind == "Max" else a < b, a, b, like)


def _common_dtype(*operands: Operand) -> np.dtype:
    probes = [
        fs.ones([1] * min(x.rank, 1), dtype=getattr(fs, x.dtype.name)) if isinstance(x, Value) else x for x in operands
    ]
    return np.dtype(str(fs.result_type(*probes)).rpartition(".")[2])


def _compared(kinds: str, is_negated: bool, g: Graph, input: Operand, other: Operand) -> Value:
    sizes = [x.equals if isinstance(x, Value) else None for x in (input, other)]
    if sizes[0] is not None and sizes[0] == sizes[1]:
        return g.constant(("Equal" in kinds) != is_negated)
    dtype = _common_dtype(input, other)
    pair = [
        g.cast(g.cast(x, dtype), INT64 if dtype.itemsize < 4 and dtype.kind != "f" else dtype) for x in (input, other)
    ]
    holds = functools.reduce(operator.or_, [g.op(kind, *pair) for kind in kinds.split()])
    return ~holds if is_negated else holds


def _logical(kind: str, g: Graph, *operands: Operand) -> Value:
    return g.op(kind, *(g.cast(x, BOOL) for x in operands))


def _bitwise(kind: str, g: Graph, *operands: Operand, like: np.dtype) -> Value:
    return g.op(kind if like == BOOL else f"Bitwise{kind}", *(g.cast(x, like) for x in operands))


for _name, _kinds in dict(eq="Equal", ne="Equal", lt="Less", gt="Greater", le="Less Equal", ge="Greater Equal").items():
    TRANSLATIONS[_name] = functools.partial(_compared, _kinds, _name == "ne")
for _kind in ("And", "Or", "Xor", "Not"):
    TRANSLATIONS[f"logical_{_kind.lower()}"] = functools.partial(_logical, _kind)
    TRANSLATIONS[f"bitwise_{_kind.lower()}"] = functools.partial(_bitwise, _kind)


@translates("isnan")
def is_nan(g: Graph, input: Value) -> Value:
    return g.op("IsNaN", input if input.dtype.kind == "f" else g.cast(input, FLOAT32))


@translates("isinf")
def _is_inf(g: Graph, input: Value) -> Value:
    return g.op("IsInf", input if input.dtype == np.float64 else g.cast(input, FLOAT32))


@translates("nan_to_num")
def _nan_to_num(g: Graph, input: Value, nan: float | None, posinf: float | None, neginf: float | None) -> Value:
    if input.dtype.kind != "f":
        return input
    largest = float(np.finfo(input.dtype).max)
    result = g.where(input > largest, largest if posinf is None else posinf, input, input.dtype)
    result = g.where(input < -largest, -largest if neginf is None else neginf, result, input.dtype)
    return g.where(is_nan(g, input), nan or 0, result, input.dtype)


@translates("where")
def _where(g: Graph, condition: Value, input: Operand | None, other: Operand | None, *, like: np.dtype) -> object:
    if input is None or other is None:
        return TRANSLATIONS["nonzero"](g, condition, as_tuple=True)
    return g.where(g.cast(condition, BOOL), input, other, like)


@translates("F.gelu")
def _gelu(g: Graph, input: Value, approximate: str) -> Value:
    if g.opset >= 20:
        return g.op("Gelu", input, approximate=approximate)
    if approximate == "tanh":
        return input * (g.op("Tanh", (input + input * input * input * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return input * (g.op("Erf", input / math.sqrt(2)) + 1) * 0.5


@translates("F.softplus")
def _softplus(g: Graph, input: Value, beta: float, threshold: float) -> Value:
    return g.where(input * beta > threshold, input, g.op("Softplus", input * beta) / beta, input.dtype)


@translates("prelu")
def _prelu(g: Graph, input: Value, weight: Value) -> Value:
    return g.op("PRelu", input, g.reshape(weight, [-1] + [1] * (input.rank - 2)))


@translates("F.dropout F.dropout1d F.dropout2d F.dropout3d F.alpha_dropout F.feature_alpha_dropout dropout")
def _dropout(g: Graph, input: Value, p: float, training: bool, inplace: bool = False) -> Value:
    expect(not training or not p, "it draws random numbers")
    return input


def _with_slope(kind: str) -> Callable[..., Value]:
    return lambda g, input, alpha, inplace=False: g.op(kind, input, alpha=float(alpha))


for _name, _kind in dict(leaky_relu="LeakyRelu", elu="Elu", celu="Celu").items():
    translates(f"{_name} F.{_name}")(_with_slope(_kind))
TRANSLATIONS.update(
    {
        "rsub": lambda g, input, other, *, alpha, like: _sub(g, other, input, alpha=alpha, like=like),
        "floor_divide": _div,
        "fmod": lambda g, a, b, *, like: g.op("Mod", g.cast(a, like), g.cast(b, like), fmod=1),
        "maximum": functools.partial(extreme, "Max"),
        "minimum": functools.partial(extreme, "Min"),
        "clamp_max": lambda g, input, high, *, like: clamp(g, input, None, high, like=like),
        "F.hardtanh": lambda g, input, low, high, inplace, *, like: clamp(g, input, low, high, like=like),
        "F.threshold": lambda g, x, limit, value, inplace: g.where((x > limit) | is_nan(g, x), x, value, x.dtype),
        "addcmul": lambda g, input, a, b, *, value, like: g.cast(a, like) * b * value + input,
        "addcdiv": lambda g, input, a, b, *, value, like: g.cast(a, like) / b * value + input,
        "lerp": lambda g, input, end, weight: input + (end - input) * weight,
        "isfinite": lambda g, input: ~(is_nan(g, input) | _is_inf(g, input)),
        "Tensor.where": lambda g, input, condition, other, *, like: _where(g, condition, input, other, like=like),
        "masked_fill": lambda g, input, mask, value: g.where(mask, value, input, input.dtype),
    }
)
