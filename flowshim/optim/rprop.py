"""Resilient backpropagation."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.optim._idle import IdleStep
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, descent, fresh_state
from flowshim.optim.optimizer import ParamsT


class Rprop(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        etas: Any = (0.5, 1.2),
        step_sizes: Any = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            etas=etas,
            step_sizes=step_sizes,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Invalid eta values: {etas[0]}, {etas[1]}")

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return {**fresh_state(parameter, "prev"), "step_size": fs.full_like(parameter, float(group["lr"]))}

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        advance(state)
        grad, (shrink, grow) = descent(parameter, grad, group), group["etas"]
        agreement = grad * state["prev"]
        factor = fs.ones_like(grad).masked_fill(agreement > 0, grow).masked_fill(agreement < 0, shrink)
        size = state["step_size"].mul_(factor).clamp_(*group["step_sizes"])
        kept = state["prev"].copy_(grad.masked_fill(agreement < 0, 0))
        parameter.addcmul_(kept.sign(), size, value=-1)

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        least, most = group["step_sizes"]
        return IdleStep({"prev": 0.0}) if least <= float(group["lr"]) <= most else None
