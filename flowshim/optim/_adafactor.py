"""Adafactor, which keeps the second moments of a matrix as a row and a column."""

import math
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, descent, fresh_state, scalar
from flowshim.optim.optimizer import ParamsT


def _root_mean_square(tensor: Tensor) -> float:
    return float(tensor.norm()) / math.sqrt(tensor.numel())


class Adafactor(RuleOptimizer):
    _elementwise = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: Any = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
        )
        if beta2_decay > 0 or d < 1:
            raise ValueError(f"beta2_decay must be at most 0 and d at least 1, but they are {beta2_decay} and {d}")

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        if parameter.dim() < 2:
            return fresh_state(parameter, "variance")
        *batch, rows, columns = parameter.shape
        return {
            "step": scalar(),
            "row_var": parameter.new_zeros((*batch, rows, 1)),
            "col_var": parameter.new_zeros((*batch, 1, columns)),
        }

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        step, (floor, least_scale) = advance(state), group["eps"]
        floor = fs.finfo(parameter.dtype).eps if floor is None else floor
        rate = max(least_scale, _root_mean_square(parameter)) * min(float(group["lr"]), step**-0.5)
        grad = descent(parameter, grad, group, decoupled=True)
        squares, weight = grad * grad, step ** group["beta2_decay"]
        if grad.dim() < 2:
            variance = state["variance"].lerp_(squares, weight)
        else:
            rows = state["row_var"].lerp_(squares.mean(-1, keepdim=True), weight)
            columns = state["col_var"].lerp_(squares.mean(-2, keepdim=True), weight)
            variance = rows * columns / rows.mean(-2, keepdim=True).clamp(min=floor)
        update = grad * variance.clamp(min=floor * floor).rsqrt()
        parameter.add_(update, alpha=-rate / max(1.0, _root_mean_square(update) / group["d"]))
