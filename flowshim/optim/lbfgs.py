"""Limited-memory BFGS, with an optional line search for the strong Wolfe conditions (Nocedal and Wright, ch. 3, 7)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.optim.optimizer import Optimizer, ParamsT

_SUFFICIENT_DECREASE, _CURVATURE, _SMALLEST_BRACKET = 1e-4, 0.9, 1e-9


class _Point(NamedTuple):
    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    if a.t != b.t:
        first = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        discriminant = first * first - a.slope * b.slope
        if discriminant >= 0:
            second = math.copysign(math.sqrt(discriminant), b.t - a.t)
            if divisor := b.slope - a.slope + 2 * second:
                return min(max(b.t - (b.t - a.t) * (b.slope + second - first) / divisor, low), high)
    return (low + high) / 2


def _line_search(probe: Callable[[float], _Point], start: _Point, t: float, reach: float, budget: int) -> _Point:
    def too_high(point: _Point) -> bool:
        return point.loss > start.loss + _SUFFICIENT_DECREASE * point.t * start.slope

    def flat(point: _Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    previous, point, used = start, probe(t), 0
    while used < budget:  # lengthen the step until a minimum is enclosed
        if too_high(point) or (used > 1 and point.loss >= previous.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        longer = _cubic_minimum(previous, point, point.t + 0.01 * (point.t - previous.t), point.t * 10)
        previous, point, used = point, probe(longer), used + 1
    else:
        previous = start

    best, other = (previous, point) if previous.loss <= point.loss else (point, previous)
    stalled = False
    while used < budget and abs(best.t - other.t) * reach >= _SMALLEST_BRACKET:
        low, high = sorted((best.t, other.t))
        t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        near_end = min(high - t, t - low) < margin
        if near_end and (stalled or not low < t < high):
            t, near_end = high - margin if high - t < t - low else low + margin, False
        point, used, stalled = probe(t), used + 1, near_end
        if too_high(point) or point.loss >= best.loss:
            other = point
        elif flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.t - best.t) >= 0 else other
    return best


def _direction(grad: Tensor, state: dict[str, Any], history_size: int) -> Tensor:
    """Learns from the last step, and applies the inverse Hessian's estimate by the two-loop recursion."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    change, step = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change.dot(step)
    if curvature > 1e-10:
        for name, item in (("old_dirs", change), ("old_stps", step), ("ro", 1.0 / curvature)):
            state[name] = [*state[name], item][-history_size:]
        state["H_diag"] = curvature / change.dot(change)
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"]))
    direction, weights = -grad, []
    for change, step, inverse in reversed(history):
        weights.append(step.dot(direction) * inverse)
        direction = direction.add(change, alpha=-float(weights[-1]))
    direction = direction * state["H_diag"]
    for change, step, inverse in history:
        direction = direction.add(step, alpha=float(weights.pop() - change.dot(direction) * inverse))
    return direction


def _as_real(tensor: Tensor) -> Tensor:
    return fs.view_as_real(tensor) if tensor.is_complex() else tensor


class LBFGS(Optimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        if not lr >= 0:
            raise ValueError(f"Invalid learning rate: {lr}")
        defaults = dict(
            lr=lr,
            max_iter=max_iter,
            max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
            maximize=maximize,
        )
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS doesn't support per-parameter options (parameter groups)")

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, float, Tensor]:
        """What the closure returned, and the loss and flat gradient to minimise."""
        with fs.enable_grad():
            returned = closure()
        parameters = self._all_parameters()
        self.state[parameters[0]]["func_evals"] += 1
        grad = fs.cat(
            [_as_real(fs.zeros_like(p) if p.grad is None else p.grad.to_dense()).reshape(-1) for p in parameters]
        )
        loss = float(returned.detach() if isinstance(returned, Tensor) else returned)
        return (returned, -loss, -grad) if self.param_groups[0].get("maximize") else (returned, loss, grad)

    def _move(self, t: float, direction: Tensor) -> None:
        parameters = [_as_real(parameter) for parameter in self._all_parameters()]
        for parameter, part in zip(parameters, direction.split([p.numel() for p in parameters])):
            parameter.add_(part.reshape(parameter.shape), alpha=t)

    def _search(self, closure: Callable[[], Any], start: _Point, t: float, direction: Tensor, budget: int) -> _Point:
        saved = [(parameter, parameter.clone()) for parameter in self._all_parameters()]

        def probe(t: float) -> _Point:
            self._move(t, direction)
            _, loss, grad = self._evaluate(closure)
            for parameter, value in saved:
                parameter.copy_(value)
            return _Point(t, loss, float(grad.dot(direction)), grad)

        return _line_search(probe, start, t, float(direction.abs().max()), budget)

    def step(self, closure: Any) -> Any:  # type: ignore[override]
        with fs.no_grad():
            return self._minimise(closure, self.param_groups[0])

    def _minimise(self, closure: Callable[[], Any], group: dict[str, Any]) -> Any:
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError("only 'strong_wolfe' is supported")
        state, least = self.state[group["params"][0]], group["tolerance_change"]
        last_evaluation = state.setdefault("func_evals", 0) + group["max_eval"]
        state.setdefault("n_iter", 0)
        first, loss, grad = self._evaluate(closure)
        for iteration in range(1, group["max_iter"] + 1):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction = _direction(grad, state, group["history_size"])
            t = float(group["lr"]) * (min(1.0, 1.0 / float(grad.abs().sum())) if state["n_iter"] == 1 else 1)
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            slope = float(grad.dot(direction))
            if slope > -least:
                break
            if group["line_search_fn"]:
                budget = last_evaluation - state["func_evals"]
                t, loss, _, grad = self._search(closure, _Point(0.0, loss, slope, grad), t, direction, budget)
                state["t"] = t
            self._move(t, direction)
            if iteration == group["max_iter"]:
                break
            if not group["line_search_fn"]:
                _, loss, grad = self._evaluate(closure)
            if (
                state["func_evals"] >= last_evaluation
                or (direction * t).abs().max() <= least
                or abs(loss - state["prev_loss"]) < least
            ):
                break
        return first
