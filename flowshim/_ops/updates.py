"""The commonest update rules as ops, so that fused kernels can stand in. Each changes its tensors in place."""

import math
from collections.abc import Sequence

from .._core.declare import op, ops
from .._core.tensor import Tensor

Call = tuple[Tensor | float | bool | None, ...]  # the arguments of an update


def _direction(param: Tensor, grad: Tensor, weight_decay: float, maximize: bool) -> Tensor:
    grad = -grad if maximize else grad
    return grad.add(param, alpha=weight_decay) if weight_decay else grad


@op(hidden=True, view=True)
def sgd_update(
    param: Tensor,
    grad: Tensor,
    buffer: Tensor | None,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
    maximize: bool,
) -> None:
    """On its first step, the caller passes a buffer of zeros and no dampening."""
    grad = _direction(param, grad, weight_decay, maximize)
    if buffer is not None:
        buffer.mul_(momentum).add_(grad, alpha=1 - dampening)
        grad = grad.add(buffer, alpha=momentum) if nesterov else buffer
    param.add_(grad, alpha=-lr)


@op(hidden=True, view=True)
def adam_update(
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    max_exp_avg_sq: Tensor | None,
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    maximize: bool,
) -> None:
    """`step` counts this step, so it starts at 1."""
    grad = _direction(param, grad, 0 if decoupled else weight_decay, maximize)
    if decoupled and weight_decay:
        param.mul_(1 - lr * weight_decay)
    exp_avg.lerp_(grad, 1 - beta1)
    second = exp_avg_sq.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    if max_exp_avg_sq is not None:
        second = max_exp_avg_sq.copy_(ops.maximum(max_exp_avg_sq, second))
    param.addcdiv_(exp_avg, second.sqrt() / math.sqrt(1 - beta2**step) + eps, value=-lr / (1 - beta1**step))


@op(hidden=True, view=True)
def sgd_updates(calls: Sequence[Call]) -> None:
    for call in calls:
        sgd_update(*call)


@op(hidden=True, view=True)
def adam_updates(calls: Sequence[Call]) -> None:
    for call in calls:
        adam_update(*call)


@op(hidden=True, view=True)
def adagrad_update(
    param: Tensor, grad: Tensor, total: Tensor, lr: float, eps: float, weight_decay: float, maximize: bool
) -> None:
    """`lr` has its decay applied already."""
    grad = _direction(param, grad, weight_decay, maximize)
    total.addcmul_(grad, grad)
    param.addcdiv_(grad, total.sqrt() + eps, value=-lr)
