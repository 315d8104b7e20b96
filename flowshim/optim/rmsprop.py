"""RMSprop."""

from flowshim._core.tensor import Tensor
from flowshim.optim._idle import IdleStep, single
from flowshim.optim._rule import Group, RuleOptimizer, State, advance, descent, fresh_state
from flowshim.optim.optimizer import ParamsT


class RMSprop(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            alpha=alpha,
            eps=eps,
            centered=centered,
            weight_decay=weight_decay,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        optional = ["momentum_buffer"] * (group["momentum"] > 0) + ["grad_avg"] * bool(group["centered"])
        return fresh_state(parameter, "square_avg", *optional)

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        advance(state)
        grad, alpha, lr = descent(parameter, grad, group), group["alpha"], float(group["lr"])
        spread = state["square_avg"].mul_(alpha).addcmul_(grad, grad, value=1 - alpha)
        if group["centered"]:
            mean = state["grad_avg"].lerp_(grad, 1 - alpha)
            spread = spread.addcmul(mean, mean, value=-1)
        scale = spread.sqrt() + group["eps"]
        if group["momentum"] > 0:
            parameter.add_(state["momentum_buffer"].mul_(group["momentum"]).addcdiv_(grad, scale), alpha=-lr)
        else:
            parameter.addcdiv_(grad, scale, value=-lr)

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        if group["weight_decay"]:
            return None
        momentum, alpha = max(0.0, group["momentum"]), group["alpha"]
        decays = {"momentum_buffer": momentum or 1.0, "square_avg": single(alpha), "grad_avg": 1 - single(1 - alpha)}
        kept = {name: decay for name, decay in decays.items() if name in state}
        return IdleStep(kept, from_mean=-float(group["lr"]) * momentum)
