"""Connectionist temporal classification."""

from typing import Any

import numpy as np

from .._core import dtypes
from .._core.arguments import integers
from .._core.arrays import array_beside, to_array
from .._core.declare import FUNCTIONAL, op, ops
from .._core.errors import require
from .._core.primitives import bare
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .common import INF, reduce_loss

_NEVER = -1e30  # stands in for -inf, whose gradient would be NaN


def _with_blanks(targets: Tensor, lengths: list[int], blank: int) -> Any:
    labels = to_array(targets)
    rows = np.split(labels, np.cumsum(lengths)[:-1]) if labels.ndim == 1 else labels
    states = np.full((len(lengths), 2 * max(lengths) + 1), blank)
    for state, row, length in zip(states, rows, lengths, strict=True):
        require(0 <= length <= len(row), f"a target of length {length} does not fit the targets given")
        state[1 : 2 * length : 2] = row[:length]
    return states


@op(module=FUNCTIONAL, cast=widen_halves, autocast="float32")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    is_batched = len(log_probs.shape) == 3
    scores = (log_probs if is_batched else log_probs.unsqueeze(1)).double()
    steps, batch, classes = scores.shape
    durations, lengths = integers(input_lengths), integers(target_lengths)
    require(len(durations) == len(lengths) == batch, "input_lengths and target_lengths must be of size batch_size")
    require(all(0 <= n <= steps for n in durations), f"Expected input_lengths to have value at most {steps}")
    require(0 <= blank < classes, "blank must be in label range")
    states = _with_blanks(targets, lengths, blank)
    width = states.shape[1]
    may_skip = np.zeros(states.shape, bool)
    may_skip[:, 2:] = states[:, 2:] != states[:, :-2]
    skip = array_beside(np.where(may_skip, 0, _NEVER), scores)
    running = array_beside(np.arange(steps)[:, None, None] < np.array(durations)[:, None], scores, dtypes.bool_)
    emitted = scores.clamp(min=_NEVER).gather(2, array_beside(states, scores, dtypes.int64).expand(steps, batch, width))
    reached = array_beside(np.where(np.arange(width) == 0, 0, _NEVER), scores).expand(batch, width)
    for step, emission in zip(range(max(durations)), emitted):
        before = ops.constant_pad_nd(reached, (2, 0), _NEVER)
        arriving = ops.stack([reached, before[:, 1:-1], before[:, :-2] + skip]).logsumexp(0)
        reached = ops.where(running[step], arriving + emission, reached)
    ends = array_beside(2 * np.array(lengths)[:, None] + np.arange(2), scores, dtypes.int64)
    losses = -ops.constant_pad_nd(reached, (1, 0), _NEVER).gather(1, ends).logsumexp(1)
    # PyTorch's gradient takes the input for the result of log_softmax, and so has exp(log_probs) added.
    mass = ops.where(running, scores, _NEVER).exp().sum((0, 2))
    losses = (
        (losses + (mass - bare(mass)))
        .masked_fill(losses > -_NEVER / 2, 0 if zero_infinity else INF)
        .to(log_probs.dtype)
    )
    if reduction == "mean":
        losses = losses / array_beside(np.maximum(lengths, 1), losses)
    return reduce_loss(losses if is_batched else losses[0], reduction)
