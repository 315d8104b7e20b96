"""Adam for sparse gradients: only the entries that have one are updated."""

import math
from typing import Any

from flowshim._core.tensor import Tensor
from flowshim._ops.updates import adam_update
from flowshim.optim._idle import IdleStep
from flowshim.optim._rule import Group, RuleOptimizer, State, fresh_state, sparse_rows
from flowshim.optim.optimizer import ParamsT


class SparseAdam(RuleOptimizer):
    def __init__(
        self, params: ParamsT, lr: float = 1e-3, betas: Any = (0.9, 0.999), eps: float = 1e-8, maximize: bool = False
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return {**fresh_state(parameter, "exp_avg", "exp_avg_sq"), "step": 0}

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        raise RuntimeError("SparseAdam does not support dense gradients, please consider Adam instead")

    def _apply_rule_to_rows(self, rows: Tensor, grad: Tensor, state: State, group: Group) -> None:
        step = state["step"] = int(state["step"]) + 1
        beta1, beta2 = group["betas"]
        eps = group["eps"] / math.sqrt(1 - beta2**step)  # it is added before the bias correction, and in Adam after
        adam_update(
            rows,
            grad,
            state["exp_avg"],
            state["exp_avg_sq"],
            None,
            float(step),
            float(group["lr"]),
            beta1,
            beta2,
            eps,
            0.0,
            False,
            bool(group["maximize"]),
        )

    def _apply_sparse_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        where, values = sparse_rows(grad)
        rows, moments = parameter[where], {name: state[name][where] for name in ("exp_avg", "exp_avg_sq")}
        part = {"step": state["step"], **moments}
        self._apply_rule_to_rows(rows, values, part, group)
        parameter.index_put_(where, rows)
        for name in moments:
            state[name].index_put_(where, part[name])
        state["step"] = part["step"]

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        return IdleStep({})
