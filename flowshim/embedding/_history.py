"""The steps that an optimizer has taken, in a form that takes a row through any number of them at once.

A step without a gradient is linear in the weight and the state, but for Adam's term mean / (sqrt(square) + eps). The
linear parts multiply up as matrices. The other term sums to mean * f(square), with one function f for each step at
which a row may have been left. f is kept as a Chebyshev series, until the mean has decayed and f stops changing.
"""

import math

import numpy as np

from flowshim._core.arrays import array_beside, from_array
from flowshim._core.declare import ops
from flowshim._core.devices import CPU
from flowshim._core.dtypes import float32, int64
from flowshim._core.tensor import Tensor
from flowshim.embedding._store import WEIGHT
from flowshim.optim._idle import IdleStep

MOST_STEPS = 1 << 16  # then one pass over the rows with state lets the history start again
_BLOCK = 256
_TERMS = 16
_AT_REST = 1e-8  # of the first missed step's move
_NEGLIGIBLE = 1e-30  # smaller factors would give denormal numbers, which are slow
_NODES = (1 - np.cos(np.linspace(0, math.pi, _TERMS))) / 2
_TO_SERIES = np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * _NODES - 1, _TERMS - 1)).T

_STEP = np.dtype(
    [
        ("log", np.float64, 9),  # keep, from_mean, into_mean, three decays, rate, scale and eps
        ("replay", np.float32, 7),  # as replay_steps takes it
        ("rest", np.int64),  # the step at which a row that was left here stops moving
    ]
)
_NO_STEP = np.array([[1.0], [0], [0], [1], [1], [1]])


def _then(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The factors of two runs of steps, one after the other. As in skip_steps, the first four are a 2 x 2 matrix."""
    both: np.ndarray = first * second[[0, 0, 3, 3, 4, 5]]
    both[:4] += first[[2, 3, 0, 1]] * second[[1, 1, 2, 2]]
    return both


class History:
    """A row that is `since` a step has missed that step and all later ones. A resting row has no state of its own."""

    def __init__(self, names: tuple[str, ...] = ()) -> None:
        self.names = names  # of the columns that decay, as in IdleStep
        self.count = 0
        self.moves_resting_rows = self._has_momentum = False
        self._eps = 0.0
        self._steps = np.zeros(_BLOCK, _STEP)
        self._drift = np.zeros((_BLOCK, 1 + _TERMS), np.float32)  # as skip_steps takes it
        # The factors from each step to the end of its block, and from the end of each block until now.
        self._to_block_end, self._after_block = _NO_STEP.repeat(_BLOCK, 1), _NO_STEP.copy()
        self._moving = np.zeros((0, 3 + _TERMS))  # what is left of the mean, root and weight, and f at the nodes

    @property
    def log(self) -> np.ndarray:
        return self._steps["log"][: self.count]

    def accepts(self, step: IdleStep) -> bool:
        """The series are scaled for one eps."""
        return tuple(step.decays) == self.names and self._eps in (0, step.eps) and self.count < MOST_STEPS

    def restarted(self, names: tuple[str, ...], keeps_state: bool) -> "History":
        """For when all rows are up to date but the resting ones, for which one step stands for all so far."""
        fresh = History(names)
        if self.moves_resting_rows:
            keep, _, into_mean, *_ = self._factors(np.zeros(1, np.int64))[:, 0]
            fresh.append(np.array([keep, 0, into_mean * keeps_state, 1, 1, 1, 0, 0, 0]))
        return fresh

    def record(self, step: IdleStep) -> None:
        decays = [*step.decays.values(), 1, 1, 1][:3]
        self.append(np.array([step.keep, step.from_mean, step.into_mean, *decays, step.rate, step.scale, step.eps]))

    def append(self, line: np.ndarray) -> None:
        keep, from_mean, into_mean, first, second, third, rate, scale, eps = line.tolist()
        now = self.count
        if now + 1 == len(self._steps):
            self._steps = np.concatenate([self._steps, np.zeros_like(self._steps)])
            self._drift = np.concatenate([self._drift, np.zeros_like(self._drift)])
            self._to_block_end = np.hstack([self._to_block_end, _NO_STEP.repeat(now + 1, 1)])
        own = self._steps[now]
        for products in (self._to_block_end[:, now - now % _BLOCK : now + 1], self._after_block[:, :-1]):
            products[:] = _then(products, line[:6, None])
        if (now + 1) % _BLOCK == 0:
            self._after_block = np.hstack([self._after_block, _NO_STEP])
        root_decay = math.sqrt(third if len(self.names) > 2 else second) if eps else 1.0
        own["log"], own["replay"] = line, (keep, from_mean, first, root_decay, rate, scale, eps or 1.0)
        self.count += 1
        self.moves_resting_rows |= keep != 1 or into_mean != 0
        self._has_momentum |= bool(from_mean or rate)
        self._eps = eps or self._eps
        self._drift[now, 0] = scale * root_decay / eps if eps else 1.0
        if self.names:
            self._advance_moving(np.array([first, root_decay, keep if eps else 1.0]), rate, scale, eps)

    def _advance_moving(self, decays: np.ndarray, rate: float, scale: float, eps: float) -> None:
        moving = np.concatenate([self._moving, [[1.0] * 3 + [0.0] * _TERMS]])
        moving[:, :3] *= decays
        steps, (pull, spread, kept) = slice(self.count - len(moving), self.count), moving[:, :3].T[..., None]
        if eps:
            # In y = 1 / (c * root + 1), the term 1 / (a * root + eps) is y / (a / c * (1 - y) + eps * y).
            slopes = scale * spread / self._drift[steps, :1]
            moving[:, 3:] -= rate * pull / kept / (slopes * (1 - _NODES) + eps * _NODES)
            self._drift[steps, 1:] = moving[:, 3:] @ _TO_SERIES
        self._steps["rest"][steps] = self.count
        resting = np.logical_and.accumulate(np.abs(pull[:, 0]) <= _AT_REST * (spread * np.minimum(kept, 1))[:, 0])
        self._moving = moving[resting.sum() :]

    def _factors(self, since: np.ndarray) -> np.ndarray:
        return _then(self._to_block_end.take(since, 1), self._after_block.take(since // _BLOCK, 1))

    def catch_up(self, columns: dict[str, Tensor], since: np.ndarray, normalize: float | None) -> None:
        """In place. With `normalize`, each step began by scaling the weight to unit length."""
        weight, state = columns[WEIGHT], [columns[name] for name in self.names]
        if normalize is not None:
            if self._has_momentum:
                self._replay(weight, state, since, normalize)
            weight = weight.clone()
        factors = self._factors(since).T
        factors[np.abs(factors) < _NEGLIGIBLE] = 0
        drift = array_beside(self._drift.take(since, 0), weight) if self._eps and normalize is None else None
        ops.skip_steps(weight, *[*state, None, None, None][:3], array_beside(factors, weight), drift)

    def _replay(self, weight: Tensor, state: list[Tensor], since: np.ndarray, order: float) -> None:
        counts = np.maximum(self._steps["rest"][since] - since, 0)
        if len(due := since[counts > 0]):
            start, place = int(due.min()), {"device": CPU}
            steps = from_array(self._steps["replay"][start : self.count], float32, place)
            first, lengths = (from_array(x, int64, place) for x in (np.where(counts > 0, since - start, 0), counts))
            ops.replay_steps(weight, state[0], state[-1], steps, first, lengths, float(order))
