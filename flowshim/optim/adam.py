"""Adam."""

from typing import Any

from flowshim._core.tensor import Tensor
from flowshim._ops.updates import Call, adam_update, adam_updates
from flowshim.optim._idle import IdleStep, like_adam
from flowshim.optim._rule import Group, Pending, RuleOptimizer, State, advance, fresh_state
from flowshim.optim.optimizer import ParamsT


class Adam(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return fresh_state(parameter, "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group["amsgrad"]))

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        adam_update(*self._call(parameter, grad, state, group))

    def _apply_rule_to_all(self, pending: Pending, group: Group) -> None:
        adam_updates([self._call(*each, group) for each in pending])

    def _call(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> Call:
        beta1, beta2 = group["betas"]
        return (
            parameter,
            grad,
            state["exp_avg"],
            state["exp_avg_sq"],
            state["max_exp_avg_sq"] if group["amsgrad"] else None,
            advance(state),
            float(group["lr"]),
            float(beta1),
            float(beta2),
            float(group["eps"]),
            float(group["weight_decay"]),
            bool(group["decoupled_weight_decay"]),
            bool(group["maximize"]),
        )

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        step, lr, (beta1, beta2) = float(state["step"]), float(group["lr"]), map(float, group["betas"])
        decay = float(group["weight_decay"]), group["decoupled_weight_decay"]
        idle = like_adam((beta1, beta2), lr, *decay, lr / (1 - beta1**step), (1 - beta2**step) ** -0.5, group["eps"])
        if idle is None or not group["amsgrad"]:
            return idle
        return idle._replace(decays={**idle.decays, "max_exp_avg_sq": 1.0})
