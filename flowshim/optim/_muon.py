"""Muon: momentum, made nearly orthogonal by Newton-Schulz iterations in bfloat16."""

import math
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.optim._rule import Group, RuleOptimizer, State
from flowshim.optim.optimizer import ParamsT

_SHAPE_FACTORS = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
    "spectral_unclamped": lambda rows, columns: math.sqrt(rows / columns),
}


class Muon(RuleOptimizer):
    _elementwise = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: Any = (3.4445, -4.7750, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: Any = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )
        if (adjust_lr_fn or "original") not in _SHAPE_FACTORS:
            raise ValueError(f"Adjust learning rate function {adjust_lr_fn} is not supported")
        if any(parameter.dim() != 2 for parameter in self._all_parameters()):
            raise ValueError("Muon only supports 2D parameters")

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return {"momentum_buffer": fs.zeros_like(parameter)}

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        lr, momentum, (linear, cubic, quintic) = float(group["lr"]), group["momentum"], group["ns_coefficients"]
        buffer = state["momentum_buffer"].lerp_(grad, 1 - momentum)
        tall = grad.shape[0] > grad.shape[1]
        x = (grad.lerp(buffer, momentum) if group["nesterov"] else buffer).bfloat16()
        x = (x.t() if tall else x) / x.norm().clamp(min=group["eps"])
        for _ in range(group["ns_steps"]):
            gram = x @ x.t()
            x = fs.addmm(x, fs.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
        rate = lr * _SHAPE_FACTORS[group["adjust_lr_fn"] or "original"](*parameter.shape)
        parameter.mul_(1 - lr * group["weight_decay"]).add_(x.t() if tall else x, alpha=-rate)
