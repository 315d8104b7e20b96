"""Averaged stochastic gradient descent."""

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, descent, scalar
from flowshim.optim.optimizer import ParamsT


class ASGD(RuleOptimizer):
    _elementwise = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return {"step": scalar(), "eta": scalar(group["lr"]), "mu": scalar(1), "ax": fs.zeros_like(parameter)}

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        step, lr, eta = advance(state), float(group["lr"]), float(state["eta"])
        grad = descent(parameter, grad, group)
        parameter.mul_(1 - group["lambd"] * eta).add_(grad, alpha=-eta)
        state["ax"].lerp_(parameter, float(state["mu"]))
        state["eta"] = scalar(lr / (1 + group["lambd"] * lr * step) ** group["alpha"])
        state["mu"] = scalar(1 / max(1, step - group["t0"]))
