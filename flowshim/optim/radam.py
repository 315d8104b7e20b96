"""Rectified Adam."""

import math
from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.optim._idle import IdleStep, like_adam
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, descent, fresh_state
from flowshim.optim.optimizer import ParamsT


def _rectifier(beta2: float, step: float) -> float:
    """0 in the first steps, which go by the mean alone."""
    correction, longest = 1 - beta2**step, 2 / (1 - beta2) - 1
    length = longest - 2 * step * beta2**step / correction  # of the simple moving average that this one is like
    if length <= 5:
        return 0.0
    return math.sqrt((length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length) * correction)


class RAdam(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return fresh_state(parameter, "exp_avg", "exp_avg_sq")

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        step, lr, (beta1, beta2) = advance(state), float(group["lr"]), group["betas"]
        grad = descent(parameter, grad, group, group["decoupled_weight_decay"])
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        squares = state["exp_avg_sq"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        rate, rectifier = lr / (1 - beta1**step), _rectifier(beta2, step)
        if rectifier:
            parameter.addcdiv_(mean, squares.sqrt() + group["eps"], value=-rate * rectifier)
        else:
            parameter.add_(mean, alpha=-rate)

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        step, lr, (beta1, beta2) = float(state["step"]), float(group["lr"]), group["betas"]
        rate, rectifier = lr / (1 - beta1**step), _rectifier(beta2, step)
        decay = group["weight_decay"], group["decoupled_weight_decay"]
        idle = like_adam((beta1, beta2), lr, *decay, rate * rectifier, 1.0, group["eps"])
        return idle if idle is None or rectifier else idle._replace(from_mean=-rate * beta1)
