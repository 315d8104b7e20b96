"""What the optimizers that update each parameter by itself have in common."""

from typing import Any

import flowshim as fs
from flowshim._core.arrays import to_array
from flowshim._core.errors import refuse
from flowshim._core.tensor import Tensor
from flowshim._native import accelerated
from flowshim.nn._rows import InChunks
from flowshim.optim._idle import IdleStep
from flowshim.optim.optimizer import Optimizer, ParamsT

Group = dict[str, Any]
State = dict[str, Any]
Pending = list[tuple[Tensor, Tensor, State]]  # parameters, each with its gradient and its state

_NOT_NEGATIVE = (
    "lr",
    "eps",
    "weight_decay",
    "momentum",
    "lr_decay",
    "initial_accumulator_value",
    "alpha",
    "rho",
    "momentum_decay",
)


def scalar(value: float = 0.0) -> Tensor:
    """A number in an optimizer's state. It stays on the host, so reading it never waits for a GPU."""
    wide = fs.get_default_dtype() == fs.float64
    return fs.tensor(float(value), dtype=fs.float64 if wide else fs.float32, device="cpu")


@accelerated
def advance(state: State) -> float:
    """Counts one more step, and returns the count."""
    step = state["step"]
    if not isinstance(step, Tensor) or step.is_cuda:
        step = state["step"] = scalar(float(step))
    count = to_array(step)  # the tensor's own memory
    count += 1
    return float(count)


def fresh_state(parameter: Tensor, *names: str) -> State:
    return {"step": scalar(), **{name: fs.zeros_like(parameter) for name in names}}


def descent(parameter: Tensor, grad: Tensor, group: Group, decoupled: bool = False) -> Tensor:
    """The gradient after `maximize` and weight decay. Decoupled decay shrinks the parameter instead."""
    grad, decay = -grad if group["maximize"] else grad, group.get("weight_decay", 0)
    if decay and decoupled:
        parameter.mul_(1 - float(group["lr"]) * decay)
    elif decay:
        grad = grad.add(parameter, alpha=decay)
    return grad


def sparse_rows(grad: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
    """Where a sparse gradient has entries, as an index, and their sums."""
    grad = grad.coalesce()
    return tuple(grad.indices().unbind(0)), grad.values()


def _as_complex(state: State, halves: Tensor) -> State:
    return {
        name: fs.view_as_complex(x).detach() if isinstance(x, Tensor) and x.shape == halves.shape else x
        for name, x in state.items()
    }


class RuleOptimizer(Optimizer):
    _elementwise = True  # so the rule can be applied to some rows of a table alone

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        for name in _NOT_NEGATIVE:
            value = defaults.get(name, 0)
            if not isinstance(value, tuple) and not value >= 0:
                raise ValueError(f"Invalid {'learning rate' if name == 'lr' else name + ' value'}: {value}")
        for i, beta in enumerate(defaults.get("betas", ())):
            if not 0 <= beta < 1:
                raise ValueError(f"Invalid beta parameter at index {i}: {beta}")
        if defaults.get("differentiable"):
            refuse("differentiable=True", "an optimizer's step is not recorded for autograd")
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # an old checkpoint lacks the newer options
            for name, default in self.defaults.items():
                group.setdefault(name, default)

    def _rule_state(self, parameter: Tensor, group: Group) -> State:
        raise NotImplementedError

    def _apply_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        raise NotImplementedError

    def _first_state(self, parameter: Tensor, group: Group) -> State:
        if not parameter.dtype.is_complex:
            return self._rule_state(parameter, group)
        halves = fs.view_as_real(parameter.detach())
        return _as_complex(self._rule_state(halves, group), halves)

    def _apply_rule_to_halves(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """A complex number is updated as two real ones."""
        halves = fs.view_as_real(parameter.detach())
        seen = {
            name: fs.view_as_real(x) if isinstance(x, Tensor) and x.is_complex() else x for name, x in state.items()
        }
        changed = dict(seen)
        self._apply_rule(halves, fs.view_as_real(grad.resolve_conj()), changed, group)
        state.update(_as_complex({name: x for name, x in changed.items() if x is not seen.get(name)}, halves))

    def _apply_rule_to_all(self, pending: Pending, group: Group) -> None:
        """For those on GPUs, where one launch may serve many."""
        for each in pending:
            self._apply_rule(*each, group)

    def _apply_sparse_rule(self, parameter: Tensor, grad: Tensor, state: State, group: Group) -> None:
        raise RuntimeError(
            f"{type(self).__name__} does not support sparse gradients, please consider SparseAdam instead"
        )

    def _apply_rule_to_rows(self, rows: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """Updates some rows of a table, given densely with their part of the state."""
        self._apply_rule(rows, grad, state, group)

    def _idle_step(self, state: State, group: Group) -> IdleStep | None:
        """What the step that has just made this state did where the gradient was zero. None if it has no such form."""
        return None

    def step(self, closure: Any = None) -> Any:
        loss = None
        if closure is not None:
            with fs.enable_grad():
                loss = closure()
        with fs.no_grad():
            for group in self.param_groups:
                on_gpus: Pending = []
                for parameter in group["params"]:
                    if parameter._is_stand_in and isinstance(parameter, InChunks) and parameter._step(self, group):
                        continue
                    if (grad := parameter.grad) is not None:
                        state = self.state.get(parameter, {})
                        if not state and (state := self._first_state(parameter, group)):
                            self.state[parameter] = state
                        if parameter._is_stand_in and parameter.is_complex():
                            self._apply_rule_to_halves(parameter, grad, state, group)
                        elif grad.is_sparse:
                            self._apply_sparse_rule(parameter, grad, state, group)
                        elif grad.is_cuda and not parameter._is_stand_in:
                            on_gpus.append((parameter, grad, state))
                        else:
                            self._apply_rule(parameter, grad, state, group)
                if on_gpus:
                    self._apply_rule_to_all(on_gpus, group)
        return loss
