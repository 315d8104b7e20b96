"""Activation functions and softmax."""

from collections.abc import Callable

import numpy as np

from .._backend.kernels import Setting
from .._core import dtypes
from .._core.arguments import axis
from .._core.declare import ops
from .._core.dtypes import DType
from .._core.promotion import Body
from .._core.raw import bare, untracked
from .._core.tensor import Tensor
from .._ops import activations
from .entry import (
    FLOATS,
    SINGLE,
    WIDE,
    by_composing,
    composed,
    cuda_kernel,
    fused,
    is_plain_number,
    launch,
    packed,
    record_of,
)

_BUT_FLOAT16 = (*WIDE, dtypes.bfloat16)  # in which these kernels would round at each step


def _by_input(op: Body, name: str, value: Tensor, input: Tensor, arguments: tuple, **settings: Setting) -> Tensor:
    def backward(gradient: Tensor, x: Tensor) -> list[Tensor]:
        return launch(f"{name}_grad", {"x": packed(x), "dy": packed(gradient)}, ["dx"], **settings)

    recorded = by_composing(lambda x: composed(op)(x, *arguments), 1)
    return fused(record_of(op).name, value, [input], [input], backward, recorded)


def _forward(name: str, input: Tensor, **settings: Setting) -> Tensor:
    return launch(name, {"in": packed(input)}, ["out"], **settings)[0]


def _declare_plain(op: Body, name: str, allowed: tuple[DType, ...]) -> None:
    @cuda_kernel(op, allowed)
    def kernel(input: Tensor) -> Tensor:
        return _by_input(op, name, _forward(name, input), input, ())


_declare_plain(activations.silu, "silu", FLOATS)
_declare_plain(activations.hardswish, "hardswish", _BUT_FLOAT16)
_declare_plain(activations.hardsigmoid, "hardsigmoid", _BUT_FLOAT16)


@cuda_kernel(activations.gelu)
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh" and input.dtype is dtypes.float16:  # its kernel takes a rough tanh, in half precision
        return gelu(input.float(), approximate).half()
    if approximate != "none" and (approximate != "tanh" or input.dtype is dtypes.float64):  # its constant is float32's
        return NotImplemented
    name = "gelu" if approximate == "none" else "fast_gelu"
    return _by_input(activations.gelu, name, _forward(name, input), input, (approximate,))


@cuda_kernel(activations.leaky_relu, (dtypes.float32, dtypes.bfloat16))
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    if not is_plain_number(negative_slope):
        return NotImplemented
    slope = np.float32(negative_slope)
    (value,) = launch("leaky_relu", {"x": packed(input)}, ["y"], alpha=slope)
    return _by_input(activations.leaky_relu, "leaky_relu", value, input, (negative_slope,), alpha=slope)


def _declare_gradient(op: Body, name: str, **defaults: float) -> None:
    """OneFlow's forward kernel takes exp(x) - 1 or log(1 + exp(x)), which lose small results."""

    @cuda_kernel(op, WIDE)
    def kernel(input: Tensor, *args: float, **kwargs: float) -> Tensor:
        if not is_plain_number(*args, *kwargs.values()):
            return NotImplemented
        value = untracked(composed(op), bare(input), *args, **kwargs)
        settings = {**defaults, **dict(zip(defaults, args)), **kwargs}
        arguments = tuple(settings.values())
        return _by_input(op, name, value, input, arguments, **{key: float(x) for key, x in settings.items()})


_declare_gradient(activations.elu, "elu", alpha=1.0)
_declare_gradient(activations.celu, "celu", alpha=1.0)
_declare_gradient(activations.selu, "selu")
_declare_gradient(activations.softplus, "softplus", beta=1.0, threshold=20.0)


@cuda_kernel(activations.hardtanh)
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """The gradient's kernel looks for the bounds in the result, and has them in float32."""
    if not is_plain_number(min_val, max_val) or not min_val < max_val:
        return NotImplemented
    if input.dtype not in SINGLE and not all(float(x).is_integer() and abs(x) <= 256 for x in (min_val, max_val)):
        return NotImplemented
    bounds = {"min_val": float(min_val), "max_val": float(max_val)}

    def backward(gradient: Tensor, x: Tensor) -> list[Tensor]:
        return launch(
            "hardtanh_grad", {"y": _forward("hardtanh", x, **bounds), "dy": packed(gradient)}, ["dx"], **bounds
        )

    recorded = by_composing(lambda x: composed(activations.hardtanh)(x, min_val, max_val), 1)
    return fused("hardtanh", _forward("hardtanh", input, **bounds), [input], [input], backward, recorded)


def _by_result(name: str, value: Tensor, input: Tensor, slope: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    def backward(gradient: Tensor, y: Tensor) -> list[Tensor]:
        return launch(f"{name}_grad", {"y": packed(y), "dy": packed(gradient)}, ["dx"])

    return fused(name, value, [input], [value], backward, slope)


@cuda_kernel(activations.relu)
def relu(input: Tensor) -> Tensor:
    (value,) = launch("relu", {"x": packed(input)}, ["y"])
    return _by_result("relu", value, input, lambda g, y: g.masked_fill(y <= 0, 0))


@cuda_kernel(ops.sigmoid)
def sigmoid(input: Tensor) -> Tensor:
    (value,) = launch("sigmoid", {"x": packed(input)}, ["y"])
    return _by_result("sigmoid", value, input, lambda g, y: g * (1 - y) * y)


def _declare_softmax(op: Body, result: str, saved: str, slope: Callable[[Tensor, Tensor], Tensor]) -> None:
    name = record_of(op).name

    def backward(gradient: Tensor, y: Tensor) -> list[Tensor]:
        return launch(f"{name}_grad", {saved: packed(y), "dy": packed(gradient)}, ["dx"])

    @cuda_kernel(op)
    def kernel(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
        if not input.shape or dtype not in (None, *FLOATS):
            return NotImplemented
        dim, input = axis(dim, len(input.shape)), input if dtype is None else input.to(dtype)

        def turned(tensor: Tensor) -> Tensor:
            return tensor if dim == len(tensor.shape) - 1 else tensor.transpose(dim, -1)

        value = packed(turned(launch(name, {"in": packed(turned(bare(input)))}, [result])[0]))
        return fused(
            name, value, [input], [value],
            lambda g, y: turned(backward(turned(g), turned(y))[0]), lambda g, y: turned(slope(turned(g), turned(y))),
        )  # fmt: skip


_declare_softmax(activations.softmax, "out", "y", lambda g, y: y * (g - (g * y).sum(-1, True)))
_declare_softmax(activations.log_softmax, "prob", "prob", lambda g, y: g - y.exp() * g.sum(-1, True))
