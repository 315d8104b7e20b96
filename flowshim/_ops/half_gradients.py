"""Gradients in half precision, rounded at the steps where PyTorch rounds them.

Our ops compute in float32 and round once, forward and backward. For these, that would part visibly from a program's
earlier results, since PyTorch's backward pass starts from the rounded output, or rounds between its steps.
"""

from collections.abc import Callable
from typing import Any

from .._core import dtypes
from .._core.declare import ops, shortcut
from .._core.grad_mode import is_grad_enabled
from .._core.primitives import bare, needs_grad, with_gradient
from .._core.tensor import Tensor


def _stepwise(name: str, count: int, slopes: Callable[..., Any]) -> None:
    """slopes(gradient, result, *the first `count` arguments, *the others) gives a gradient for each of the first."""

    @shortcut(f"torch.{name}")
    def in_half(*args: Any, **kwargs: Any) -> Any:
        tensors, rest = args[:count], args[count:]
        if (
            not isinstance(args[0], Tensor)
            or not dtypes.is_half(args[0].dtype)
            or any(kwargs.values())
            or any(rest[1:])
        ):
            return NotImplemented
        if not all(isinstance(t, Tensor) and t.dtype is args[0].dtype and t.numel() for t in tensors) or not needs_grad(
            *tensors
        ):
            return NotImplemented
        function = getattr(ops, name)
        value = function(*map(bare, tensors), *rest)

        def backward(gradient: Tensor, result: Tensor, *saved: Tensor) -> Any:
            return slopes(gradient, function(*saved, *rest) if is_grad_enabled() else result, *saved, *rest[:1])

        return with_gradient(name, value, tensors, backward, [bare(value), *tensors])


def _softmax(gradient: Tensor, result: Tensor, _: Tensor, dim: int) -> Tensor:
    g, y = gradient.float(), result.float()
    return y * (g - (g * y).sum(dim, True))


def _log_softmax(gradient: Tensor, result: Tensor, _: Tensor, dim: int) -> Tensor:
    return gradient.float() - result.float().exp() * gradient.float().sum(dim, True)


def _pow(gradient: Tensor, result: Tensor, x: Tensor, n: Tensor) -> tuple[Tensor, Tensor]:
    by_exponent = (result * x.log()).masked_fill((x == 0) & (n >= 0), 0)
    return (gradient * (n * x ** (n - 1))).masked_fill(n == 0, 0), gradient * by_exponent


_stepwise("softmax", 1, _softmax)
_stepwise("log_softmax", 1, _log_softmax)
_stepwise("pow", 2, _pow)
_stepwise("div", 2, lambda g, _, a, b: (g / b, -g * (a / b / b)))
_stepwise("atanh", 1, lambda g, _, x: g / (1 - x * x))
_stepwise("erf", 1, lambda g, _, x: 1.1283791670955126 * (-(x * x)).exp() * g)
