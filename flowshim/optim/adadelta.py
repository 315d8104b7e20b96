"""Adadelta."""

from flowshim._core.tensor import Tensor
from flowshim.optim._idle import IdleStep, single
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, descent, fresh_state
from flowshim.optim.optimizer import ParamsT


class Adadelta(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            capturable=capturable,
            foreach=foreach,
            differentiable=differentiable,
        )

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return fresh_state(parameter, "square_avg", "acc_delta")

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        advance(state)
        grad, rho, eps = descent(parameter, grad, group), group["rho"], group["eps"]
        squares = state["square_avg"].mul_(rho).addcmul_(grad, grad, value=1 - rho)
        delta = (state["acc_delta"] + eps).sqrt() / (squares + eps).sqrt() * grad
        state["acc_delta"].mul_(rho).addcmul_(delta, delta, value=1 - rho)
        parameter.add_(delta, alpha=-float(group["lr"]))

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        decays = dict.fromkeys(("square_avg", "acc_delta"), single(group["rho"]))
        return None if group["weight_decay"] else IdleStep(decays)
