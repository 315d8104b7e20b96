"""Adam with the infinity norm."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, descent, fresh_state
from flowshim.optim.optimizer import ParamsT


class Adamax(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return fresh_state(parameter, "exp_avg", "exp_inf")

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        step, grad, (beta1, beta2) = advance(state), descent(parameter, grad, group), group["betas"]
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        peak = state["exp_inf"].copy_(fs.maximum(state["exp_inf"] * beta2, grad.abs() + group["eps"]))
        parameter.addcdiv_(mean, peak, value=-float(group["lr"]) / (1 - beta1**step))
