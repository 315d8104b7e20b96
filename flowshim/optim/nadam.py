"""Adam with Nesterov momentum."""

from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.optim._idle import IdleStep, like_adam
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, descent, fresh_state, scalar
from flowshim.optim.optimizer import ParamsT


def _momentum(beta1: float, step: float, group: Group) -> float:
    return beta1 * (1 - 0.5 * 0.96 ** (step * group["momentum_decay"]))


class NAdam(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return {**fresh_state(parameter), "mu_product": scalar(1), **fresh_state(parameter, "exp_avg", "exp_avg_sq")}

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        step, lr, (beta1, beta2) = advance(state), float(group["lr"]), group["betas"]
        grad = descent(parameter, grad, group, group["decoupled_weight_decay"])
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        squares = state["exp_avg_sq"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        mu, next_mu = _momentum(beta1, step, group), _momentum(beta1, step + 1, group)
        state["mu_product"] = scalar(float(state["mu_product"]) * mu)
        product = float(state["mu_product"])
        scale = (squares / (1 - beta2**step)).sqrt() + group["eps"]
        parameter.addcdiv_(grad, scale, value=-lr * (1 - mu) / (1 - product))
        parameter.addcdiv_(mean, scale, value=-lr * next_mu / (1 - product * next_mu))

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        step, lr, (beta1, beta2) = float(state["step"]), float(group["lr"]), group["betas"]
        next_mu = _momentum(beta1, step + 1, group)
        rate = lr * next_mu / (1 - float(state["mu_product"]) * next_mu)
        decay = group["weight_decay"], group["decoupled_weight_decay"]
        return like_adam((beta1, beta2), lr, *decay, rate, (1 - beta2**step) ** -0.5, group["eps"])
