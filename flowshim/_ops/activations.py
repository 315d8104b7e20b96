"""Activation functions and softmax."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import axis
from .._core.declare import FUNCTIONAL, PUBLIC, TORCH, op, ops, update
from .._core.devices import place_of
from .._core.errors import require
from .._core.primitives import MOST_REDUCED_DIMS, bare, with_gradient
from .._core.promotion import FLOATS_ONLY, UNARY_FLOAT, UNARY_KERNEL, Body, widen_halves
from .._core.tensor import Tensor
from .common import along, gated, require_float, with_slopes

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def with_inplace_flag(name: str, plain: Body, position: int, underscore: bool, saves: tuple[str, ...]) -> Body:
    """Declares F.name, which takes `inplace` after `position` other arguments, and F.name_ if PyTorch has it."""

    def function(input: Tensor, *args: Any, inplace: bool = False, **kwargs: Any) -> Tensor:
        if len(args) > position:
            args, inplace = args[:position], args[position]
        return update(input, plain, *args, **kwargs) if inplace else plain(input, *args, **kwargs)

    signature = inspect.signature(plain)
    flag = inspect.Parameter("inplace", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=False, annotation=bool)
    parameters = [*signature.parameters.values()][: 1 + position]
    function.__signature__ = signature.replace(parameters=[*parameters, flag])  # type: ignore[attr-defined]
    declared = op(name, module=FUNCTIONAL, view=True, saves=saves)(function)

    if underscore:

        @op(f"{name}_", module=FUNCTIONAL, view=True)
        def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return update(input, plain, *args, **kwargs)

    return declared


def _activation(
    settings: int = 0, *, in_torch: bool = False, underscore: bool = False, **options: Any
) -> Callable[[Body], Body]:
    def declare(body: Body) -> Body:
        options.setdefault("cast", FLOATS_ONLY)
        options.setdefault("saves", ("input",))
        plain = op(hidden=not in_torch, **options)(body)
        with_inplace_flag(body.__name__, plain, settings, underscore, options["saves"])
        if in_torch:
            PUBLIC[TORCH][f"{body.__name__}_"] = PUBLIC[FUNCTIONAL][f"{body.__name__}_"]
        return plain

    return declare


@_activation(
    in_torch=True, underscore=True, method=True, inplace=True, cast=UNARY_KERNEL, saves=("result",), flat_in=("result",)
)
def relu(input: Tensor) -> Tensor:
    require(input.dtype is not dtypes.bool_, "Boolean inputs not supported for relu")
    return prims.relu(input)


@_activation(1, underscore=True, flat_in=("input",))
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    def leaky(values: Tensor, x: Tensor) -> Tensor:
        return ops.where(x > 0, values, values * negative_slope)

    return with_gradient("leaky_relu", leaky(bare(input), bare(input)), [input], leaky, [input])


@_activation(1, underscore=True)
def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    positive = input > 0
    return ops.where(positive, input, alpha * input.masked_fill(positive, 0).expm1())


@_activation(1, in_torch=True, underscore=True)
def celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    require(alpha != 0, "ZeroDivisionError: alpha cannot be 0 for CELU")
    positive = input > 0
    return ops.where(positive, input, alpha * (input.masked_fill(positive, 0) / alpha).expm1())


@_activation(in_torch=True, underscore=True)
def selu(input: Tensor) -> Tensor:
    return _SELU_SCALE * elu(input, _SELU_ALPHA)


@_activation(2, underscore=True, cast=widen_halves, flat_in=("input",), layout=layouts.like_input)
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    require(min_val <= max_val, "min_val cannot be greater than max_val", ValueError)
    if not dtypes.is_float(input.dtype):
        return input.clamp(int(min_val), int(max_val))
    return gated("hardtanh", bare(input).clamp(min_val, max_val), input, lambda x: ~((x <= min_val) | (x >= max_val)))


@_activation(cast=UNARY_KERNEL)
def relu6(input: Tensor) -> Tensor:
    return hardtanh(input, 0, 6)


@_activation()
def hardsigmoid(input: Tensor) -> Tensor:
    return hardtanh(input + 3, 0, 6) / 6


@_activation()
def hardswish(input: Tensor) -> Tensor:
    return input * hardtanh(input + 3, 0, 6) / 6


def _silu_slope(x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return gate * (1 + x * (1 - gate))


@_activation()
def silu(input: Tensor) -> Tensor:
    plain = bare(input)
    return with_slopes("silu", plain * plain.sigmoid(), [input], _silu_slope)


@_activation()
def mish(input: Tensor) -> Tensor:
    return input * softplus(input).tanh()


@_activation(2, in_torch=True, underscore=True, cast=UNARY_KERNEL, flat_in=("input",))
def threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    return input.masked_fill(input <= (threshold if dtypes.is_float(input.dtype) else int(threshold)), value)


@_activation(3, in_torch=True, underscore=True, flat_in=("input",), layout=layouts.contiguous)
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: Any = None
) -> Tensor:
    require(lower <= upper, "Lower bound should be less than or equal to the upper bound")
    if not training:
        return leaky_relu(input, (lower + upper) / 2)
    below = input <= 0
    slopes = ops.uniform_values([int(below.sum())], dtypes.float64, place_of(input), generator, lower, upper)
    return input * ops.ones_like(input).masked_scatter(below, slopes.to(input.dtype))


@op(module=FUNCTIONAL, cast=FLOATS_ONLY, saves=("input",))
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), "approximate argument must be either none or tanh.")
    if approximate == "none":
        return 0.5 * input * (1 + (input * math.sqrt(0.5)).erf())
    return 0.5 * input * (1 + (math.sqrt(2 / math.pi) * (input + 0.044715 * input * input * input)).tanh())


@op(module=FUNCTIONAL, cast=FLOATS_ONLY, saves=("input",), autocast="cuda float32")
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    plain = bare(input)
    scaled = plain if beta == 1 else plain * beta
    value = ops.where(scaled > threshold, plain, scaled.exp().log1p() / beta)

    def gate(x: Tensor) -> Tensor:
        return (x * beta).sigmoid().masked_fill(x * beta > threshold, 1)

    def slope(x: Tensor) -> Tensor:
        return with_slopes("softplus_backward", gate(bare(x)), [x], lambda x: beta * gate(x) * (1 - gate(x)))

    return with_slopes("softplus", value, [input], slope)


@op(module=FUNCTIONAL, cast=FLOATS_ONLY, saves=("input",), rereads=(), layout=layouts.contiguous)
def logsigmoid(input: Tensor) -> Tensor:
    plain = bare(input)
    return with_slopes(
        "logsigmoid", plain.clamp(max=0) - (-plain.abs()).exp().log1p(), [input], lambda x: (-x).sigmoid()
    )


@op(module=FUNCTIONAL, cast=UNARY_FLOAT, saves=("input",), rereads=())
def softsign(input: Tensor) -> Tensor:
    return input / (input.abs() + 1)


@op(module=FUNCTIONAL, cast=UNARY_FLOAT, saves=())
def tanhshrink(input: Tensor) -> Tensor:
    return input - input.tanh()


@op(method=True, also=["F.hardshrink"], cast=FLOATS_ONLY, flat_in=("input",), saves=("input",))
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return input.masked_fill(input.abs() <= lambd, 0)


@op(module=FUNCTIONAL, cast=FLOATS_ONLY, flat_in=("input",), saves=("input",))
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    require(lambd >= 0, f"lambda must be greater or equal to 0, but found to be {lambd}.")
    return (input - lambd * input.sign()).masked_fill(input.abs() <= lambd, 0)


@op(
    method=True,
    also=["F.prelu"],
    cast=widen_halves,
    autocast="lower",
    saves=("input", "weight"),
    through_views=("weight",),
    rereads=("weight",),
    flat_in=("input", "weight"),
    layout=layouts.like_input,
)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    channels = input.shape[1] if len(input.shape) > 1 else 1
    if weight.numel() not in (1, channels):
        raise RuntimeError(f"Mismatch of parameter numbers and input channel size: {weight.numel()} and {channels}.")
    slopes = weight.reshape(()) if weight.numel() == 1 else along(weight, 1, len(input.shape))
    return ops.where(input > 0, input, input * slopes)


@op(module=FUNCTIONAL, cast=widen_halves, saves=("input",), layout=layouts.order_of_input)
def glu(input: Tensor, dim: int = -1) -> Tensor:
    require(input.shape, "glu does not support scalars because halving size must be even")
    require(input.size(dim) % 2 == 0, f"Halving dimension must be even, but dimension {dim} is size {input.size(dim)}")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def _to_dtype(body: Body) -> Body:
    run = widen_halves(body)
    return lambda input, dim, dtype=None: run(input if dtype is None else input.to(dtype), dim)


def _shifted(input: Tensor, dim: int) -> Tensor:
    values = bare(input)
    return (
        values - prims.reduce_max(values, [dim], True)
        if 0 < len(values.shape) <= MOST_REDUCED_DIMS
        else values - values.amax(dim, True)
    )


@op(
    method=True,
    also=["special.softmax"],
    cast=_to_dtype,
    saves=("result",),
    rereads=("result",),
    autocast="cuda float32",
)
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """OneFlow's CPU kernel loses NaN, and its logarithm is off by 1e-6."""
    require_float(input, "softmax")
    dim = axis(dim, len(input.shape))
    if not input.numel():
        return input
    if input.is_cuda and input.shape:
        return prims.softmax(input, dim)
    weights = _shifted(input, dim).exp()
    value = weights / weights.sum(dim, True)
    return with_gradient("softmax", value, [input], lambda g, y: y * (g - (g * y).sum(dim, True)), [value])


@op(
    method=True,
    also=["special.log_softmax"],
    cast=_to_dtype,
    saves=("result",),
    rereads=("result",),
    autocast="cuda float32",
)
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    require_float(input, "log_softmax")
    dim = axis(dim, len(input.shape))
    if not input.numel():
        return input
    if input.is_cuda and input.shape:
        return prims.log_softmax(input, dim)
    shifted = _shifted(input, dim)
    value = shifted - shifted.exp().sum(dim, True).log()
    return with_gradient("log_softmax", value, [input], lambda g, y: g - y.exp() * g.sum(dim, True), [value])


@op()
def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return output * (grad_output - (grad_output * output).sum(dim, True))


def _declare_functional(name: str, function: Body) -> None:
    @op(name, module=FUNCTIONAL, view=True, saves=("result",))
    def functional(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
        return function(input, int(len(input.shape) not in (0, 1, 3)) if dim is None else dim, dtype)


_declare_functional("softmax", softmax)
_declare_functional("log_softmax", log_softmax)
_declare_functional("softmin", lambda input, dim, dtype: softmax(-input, dim, dtype))


@op(module=FUNCTIONAL)
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    soft = softmax((logits - ops.empty_like(logits).exponential_().log()) / tau, dim)
    if not hard:
        return soft
    return ops.zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0) - soft.detach() + soft
