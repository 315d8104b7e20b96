"""Connectionist temporal classification."""

from typing import Any

import numpy as np

from .._core import dtypes
from .._core.arguments import integers
from .._core.arrays import Array, array_beside, from_array, to_array
from .._core.declare import FUNCTIONAL, op, ops
from .._core.devices import CPU
from .._core.errors import refuse, require
from .._core.grad_mode import is_grad_enabled
from .._core.primitives import bare, with_gradient
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .common import INF, reduce_loss


def _with_blanks(targets: Tensor, lengths: list[int], blank: int) -> Any:
    labels = to_array(targets)
    rows = np.split(labels, np.cumsum(lengths)[:-1]) if labels.ndim == 1 else labels
    states = np.full((len(lengths), 2 * max(lengths) + 1), blank)
    for state, row, length in zip(states, rows, lengths, strict=True):
        require(0 <= length <= len(row), f"a target of length {length} does not fit the targets given")
        state[1 : 2 * length : 2] = row[:length]
    return states


def _reachable(scores: Tensor, states: Array, durations: list[int]) -> Tensor:
    """[step, sample, state]: the log-probability of all paths that end there. A finished sample stands still."""
    steps, (batch, width) = scores.shape[0], states.shape
    may_skip = np.zeros(states.shape, bool)
    may_skip[:, 2:] = states[:, 2:] != states[:, :-2]
    skip = array_beside(np.where(may_skip, 0, -INF), scores)
    running = array_beside(np.arange(steps)[:, None, None] < np.array(durations)[:, None], scores, dtypes.bool_)
    emitted = scores.gather(2, array_beside(states, scores, dtypes.int64).expand(steps, batch, width))
    reached = [array_beside(np.where(np.arange(width) == 0, 0, -INF), scores).expand(batch, width)]
    for is_running, emission in zip(running, emitted):
        before = ops.constant_pad_nd(reached[-1], (2, 0), -INF)
        arriving = ops.stack([reached[-1], before[:, 1:-1], before[:, :-2] + skip]).logsumexp(0)
        reached.append(ops.where(is_running, arriving + emission, reached[-1]))
    return ops.stack(reached[1:])


def _mirror(count: int, lengths: Any) -> Array:
    """[sample, place]: reverses the first `length` places of each sample, and leaves the rest."""
    places, ends = np.arange(count), np.array(lengths)[:, None]
    return np.where(places < ends, ends - 1 - places, places)


def _slopes(
    scores: Tensor, forward: Tensor, losses: Tensor, states: Array, durations: list[int], lengths: list[int]
) -> Tensor:
    """PyTorch takes the input for the result of log_softmax, so its gradient has exp(log_probs) added."""
    by_time, by_state = (
        _mirror(scores.shape[0], durations).T[..., None],
        _mirror(states.shape[1], 2 * np.array(lengths) + 1),
    )
    in_time, in_state = (array_beside(x, scores, dtypes.int64) for x in (by_time, by_state[None]))
    backward = _reachable(scores.take_along_dim(in_time, 0), np.take_along_axis(states, by_state, 1), durations)
    through = forward + backward.take_along_dim(in_time, 0).take_along_dim(in_state, 2)
    labels = array_beside(states, scores, dtypes.int64).expand(through.shape)
    unused = array_beside(np.arange(states.shape[1]) > 2 * np.array(lengths)[:, None], scores, dtypes.bool_)
    shares = (through + losses.unsqueeze(1) - scores.gather(2, labels)).exp().masked_fill(unused, 0)
    finished = array_beside(
        np.arange(scores.shape[0])[:, None, None] >= np.array(durations)[:, None], scores, dtypes.bool_
    )
    return scores.exp().scatter_add(2, labels, -shares).masked_fill(finished, 0)


@op(hidden=True)
def path_losses(scores: Tensor, states: Tensor, durations: Tensor, lengths: Tensor, zero_infinity: bool) -> Tensor:
    """The loss of each sample. The three tables are on the CPU."""
    labels, steps, counts = np.array(states.tolist()), durations.tolist(), lengths.tolist()
    forward = _reachable(bare(scores), labels, steps)
    ends = array_beside(2 * np.array(counts)[:, None] + np.arange(2), scores, dtypes.int64)
    losses = -ops.constant_pad_nd(forward[-1], (1, 0), -INF).gather(1, ends).logsumexp(1)
    dropped = losses.isinf() & zero_infinity

    def backward(gradient: Tensor, scores: Tensor, forward: Tensor, losses: Tensor, dropped: Tensor) -> Tensor:
        if is_grad_enabled():
            refuse("a second derivative of ctc_loss", "PyTorch has none either")
        slopes = _slopes(scores, forward, losses, labels, steps, counts)
        return (slopes * gradient.unsqueeze(1)).masked_fill(dropped.unsqueeze(1), 0)

    saved = [scores, forward, losses, dropped]
    return with_gradient("ctc_loss", losses.masked_fill(dropped, 0), [scores], backward, saved)


@op(module=FUNCTIONAL, cast=widen_halves, saves=("log_probs", "targets", "result"), autocast="float32")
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
    scores = log_probs if is_batched else log_probs.unsqueeze(1)
    steps, batch, classes = scores.shape
    durations, lengths = integers(input_lengths), integers(target_lengths)
    require(len(durations) == len(lengths) == batch, "input_lengths and target_lengths must be of size batch_size")
    require(all(0 <= n <= steps for n in durations), f"Expected input_lengths to have value at most {steps}")
    require(0 <= blank < classes, "blank must be in label range")
    tables = _with_blanks(targets, lengths, blank), np.array(durations), np.array(lengths)
    losses = path_losses(scores, *(from_array(x, dtypes.int64, {"device": CPU}) for x in tables), bool(zero_infinity))
    if reduction == "mean":
        losses = losses / array_beside(np.maximum(lengths, 1), losses)
    return reduce_loss(losses if is_batched else losses[0], reduction)
