"""Stochastic gradient descent."""

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim._ops.updates import Call, sgd_update, sgd_updates
from flowshim.optim._idle import IdleStep
from flowshim.optim._rule import Group, Pending, RuleOptimizer, State, sparse_rows
from flowshim.optim.optimizer import ParamsT


class SGD(RuleOptimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        return {"momentum_buffer": None} if group["momentum"] else {}

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        sgd_update(*self._call(parameter, grad, state, group))

    def _apply_rule_to_all(self, pending: Pending, group: Group) -> None:
        sgd_updates([self._call(*each, group) for each in pending])

    def _call(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> Call:
        buffer, dampening = None, group["dampening"]
        if group["momentum"]:
            buffer = state.get("momentum_buffer")
            if buffer is None:
                buffer = state["momentum_buffer"] = fs.zeros_like(parameter)
                dampening = 0
            elif buffer.is_sparse:  # earlier gradients were sparse
                buffer = state["momentum_buffer"] = buffer.to_dense()
        return (
            parameter,
            grad,
            buffer,
            float(group["lr"]),
            float(group["momentum"]),
            float(dampening),
            float(group["weight_decay"]),
            bool(group["nesterov"]),
            bool(group["maximize"]),
        )

    def _apply_sparse_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if group["weight_decay"]:
            raise RuntimeError("weight_decay option is not compatible with sparse gradients")
        momentum, buffer = float(group["momentum"]), state.get("momentum_buffer")
        if momentum and buffer is not None and not buffer.is_sparse:
            self._apply_rule(parameter, grad.to_dense(), state, group)
            return
        grad = -grad if group["maximize"] else grad
        if momentum:
            if buffer is None:
                buffer = state["momentum_buffer"] = grad.detach().clone()
            else:  # coalesced, or it would grow with every step
                buffer.copy_((buffer * momentum).add(grad, alpha=1 - float(group["dampening"])).coalesce())
            grad = grad.add(buffer, alpha=momentum) if group["nesterov"] else buffer
        if parameter.is_sparse:
            parameter.add_(grad, alpha=-float(group["lr"]))
            return
        if grad.sparse_dim() == 1 and not grad.is_cuda:  # on a GPU, the order of such sums would vary
            parameter.index_add_(0, grad._indices()[0], grad._values(), alpha=-float(group["lr"]))
            return
        where, values = sparse_rows(grad)
        parameter.index_put_(where, parameter[where].add_(values, alpha=-float(group["lr"])))

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        lr, momentum = float(group["lr"]), float(group["momentum"])
        decay = float(group["weight_decay"])
        if not momentum:
            return IdleStep({name: 1.0 for name in state if name == "momentum_buffer"}, 1 - lr * decay)
        taken = decay * (1 - group["dampening"])
        on_weight, on_buffer = (decay + momentum * taken, momentum**2) if group["nesterov"] else (taken, momentum)
        return IdleStep({"momentum_buffer": momentum}, 1 - lr * on_weight, -lr * on_buffer, taken)
