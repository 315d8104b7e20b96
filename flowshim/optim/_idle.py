"""What a step does to an element whose gradient is zero, so that a large table can do it later."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_SMALLEST_EPS = 1e-20  # the sums of missed steps divide by it


def single(value: float) -> float:
    """As a float32 kernel takes it. Over thousands of steps, the rounding of a factor adds up."""
    return float(np.float32(value))


class IdleStep(NamedTuple):
    """The first of `decays` is the mean, and the last the square. With new values primed:

    mean' = decay * mean + into_mean * weight
    weight' = keep * weight + from_mean * mean - rate * mean' / (scale * sqrt(square') + eps)
    """

    decays: Mapping[str, float]
    keep: float = 1.0
    from_mean: float = 0.0
    into_mean: float = 0.0
    rate: float = 0.0
    scale: float = 0.0
    eps: float = 0.0  # 0 if there is no such term

    def changes_nothing(self) -> bool:
        moves = self.keep != 1 or self.from_mean or self.into_mean or self.rate
        return not moves and all(decay == 1 for decay in self.decays.values())


def like_adam(
    betas: tuple[float, float], lr: float, decay: float, decoupled: bool, rate: float, scale: float, eps: float
) -> IdleStep | None:
    """None if a row never comes to rest: decay passes through the moments, or the mean decays too slowly."""
    beta1, beta2 = map(float, betas)
    keep = 1 - lr * decay
    if decay and not decoupled or keep < 0.5 or eps < _SMALLEST_EPS or beta1 >= beta2 * min(beta2, keep**2):
        return None
    decays = {"exp_avg": 1 - single(1 - beta1), "exp_avg_sq": single(beta2)}
    return IdleStep(decays, single(keep), rate=rate, scale=scale, eps=eps)
