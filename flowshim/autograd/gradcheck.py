"""Compares gradients with central differences."""

from collections.abc import Callable
from typing import Any

from .._core.arguments import tensors_in
from .._core.autograd.backward import grad
from .._core.declare import ops
from .._core.dtypes import is_inexact
from .._core.tensor import Tensor
from .functional import jacobian


class GradcheckError(RuntimeError):
    pass


def _as_real(tensor: Tensor) -> Tensor:
    return ops.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    **_: Any,
) -> bool:
    inputs = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    places = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad]
    if not places:
        raise ValueError("gradcheck expects at least one input tensor to require gradient")
    for place in places:

        def flat(x: Tensor, place: int = place) -> Tensor:
            given = ops.view_as_complex(x) if inputs[place].is_complex() else x
            outputs = tensors_in([func(*inputs[:place], given, *inputs[place + 1 :])])
            return ops.cat([_as_real(output).reshape(-1) for output in outputs if is_inexact(output.dtype)])

        point = _as_real(inputs[place])
        steps = eps * ops.eye(point.numel(), dtype=point.dtype, device=point.device).reshape(-1, *point.shape)
        numerical = ops.stack([(flat(point + step) - flat(point - step)).detach() / (2 * eps) for step in steps], 1)
        analytical = jacobian(flat, point).reshape(numerical.shape).to(numerical.dtype)
        if not analytical.allclose(numerical, rtol, atol):
            if not raise_exception:
                return False
            raise GradcheckError(
                f"Jacobian mismatch with respect to input {place},\nnumerical:{numerical}\nanalytical:{analytical}"
            )
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    inputs = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)

    def differentiable(*args: Any) -> list[Tensor]:
        return [output for output in tensors_in([func(*args)]) if output.requires_grad]

    seeds = tensors_in([grad_outputs]) or [
        ops.randn_like(output, requires_grad=True) for output in differentiable(*inputs)
    ]

    def slopes(*args: Any) -> tuple[Tensor, ...]:
        sources = [x for x in tensors_in(args[: len(inputs)]) if x.requires_grad]
        return grad(
            differentiable(*args[: len(inputs)]),
            sources,
            args[len(inputs) :],
            create_graph=True,
            materialize_grads=True,
        )

    return gradcheck(slopes, (*inputs, *seeds), **options)
