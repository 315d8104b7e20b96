"""Adagrad."""

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim._ops.updates import adagrad_update
from flowshim.optim._idle import IdleStep
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, scalar, sparse_rows
from flowshim.optim.optimizer import ParamsT


class Adagrad(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )
        for group in self.param_groups:
            for parameter in group["params"]:
                if not getattr(parameter, "_holds_optimizer_state", False):
                    self.state[parameter] = self._first_state(parameter, group)

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return {"step": scalar(), "sum": fs.full_like(parameter, self.defaults["initial_accumulator_value"])}

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        lr = float(group["lr"]) / (1 + (advance(state) - 1) * group["lr_decay"])
        adagrad_update(
            parameter,
            grad,
            state["sum"],
            lr,
            float(group["eps"]),
            float(group["weight_decay"]),
            bool(group["maximize"]),
        )

    def _apply_sparse_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if group["weight_decay"]:
            raise RuntimeError("weight_decay option is not compatible with sparse gradients")
        where, values = sparse_rows(grad)
        rows, part = parameter[where], {"step": state["step"], "sum": state["sum"][where]}
        self._apply_rule(rows, values, part, group)
        parameter.index_put_(where, rows)
        state["sum"].index_put_(where, part["sum"])
        state["step"] = part["step"]

    def share_memory(self) -> None:
        for state in self.state.values():
            state["sum"].share_memory_()

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        return None if group["weight_decay"] else IdleStep({})
