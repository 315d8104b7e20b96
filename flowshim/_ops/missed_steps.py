"""Takes rows of a table through an optimizer's steps that they missed. embedding/_history.py makes the numbers."""

import numpy as np

from .._core.arrays import array_beside, to_array
from .._core.declare import linalg, op, ops
from .._core.tensor import Tensor


def _chebyshev(series: Tensor, x: Tensor) -> Tensor:
    """Clenshaw's recurrence, with a series for each row."""
    nearer, further, doubled = ops.zeros_like(x), ops.zeros_like(x), 2 * x
    for term in range(series.shape[1] - 1, 0, -1):
        nearer, further = (series[:, term : term + 1] - further).addcmul_(doubled, nearer), nearer
    return (series[:, :1] - further).addcmul_(x, nearer)


def _times(factor: Tensor, values: Tensor) -> Tensor:
    """A term that is absent stays so beside an infinite value."""
    return (factor * values).masked_fill_(factor == 0, 0)


@op(hidden=True, view=True)
def skip_steps(
    weight: Tensor,
    mean: Tensor | None,
    second: Tensor | None,
    third: Tensor | None,
    factors: Tensor,
    drift: Tensor | None,
) -> None:
    """All missed steps at once, in place.

    factors: for each row, weight to weight, mean to weight, weight to mean, and the decays of the three others.
    drift: for each row a scale, and a series in y = 1 / (scale * sqrt(square) + 1), the square being the last given.
    """
    keep, from_mean, into_mean, *decays = factors.split(1, 1)
    if drift is not None and mean is not None and second is not None:
        y = (drift[:, :1] * (second if third is None else third).sqrt() + 1).reciprocal()
        weight.addcmul_(mean * y, _chebyshev(drift[:, 1:], 2 * y - 1))
    if mean is None:
        weight.mul_(keep)
    else:
        pushed = _times(into_mean, weight)
        weight.mul_(keep).add_(_times(from_mean, mean))
        mean.mul_(decays[0]).add_(pushed)
    for column, decay in zip((second, third), decays[1:]):
        if column is not None:
            column.mul_(decay)


@op(hidden=True, view=True)
def replay_steps(
    weight: Tensor, mean: Tensor, square: Tensor, steps: Tensor, first: Tensor, counts: Tensor, order: float
) -> None:
    """Missed steps one by one, with the weight scaled to unit length before each. Only the weight is changed.

    steps: on the host, a line for each of keep, from_mean, the mean's decay, the root's decay, rate, scale and eps.
    first, counts: for each row, the first of those lines that it takes, and how many.
    """
    lines, starts, lengths, root = to_array(steps), to_array(first), to_array(counts), square.abs().sqrt()
    for step in range(int(lengths.max(initial=0))):
        own = np.column_stack([lines[np.minimum(starts + step, len(lines) - 1)], step < lengths])
        keep, from_mean, decay, root_decay, rate, scale, eps, is_due = array_beside(own, weight).split(1, 1)
        moved = weight * (keep / linalg.vector_norm(weight, order, 1, True).clamp(min=1e-12)) + from_mean * mean
        mean, root = mean * decay, root * root_decay
        weight.copy_(ops.where(is_due > 0, moved - rate * mean / (scale * root + eps), weight))
