"""The arithmetic of recurrent layers: one step of each kind, and one layer in one direction."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flowshim as fs
from flowshim._core.declare import op
from flowshim._core.promotion import Body
from flowshim._core.tensor import Tensor
from flowshim._core.transforms import indivisible
from flowshim._ops.cells import gru_gates, lstm_gates
from flowshim.nn import functional as F

State = tuple[Tensor, ...]


class Weights(NamedTuple):
    ih: Tensor
    hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    projection: Tensor | None = None


# A step takes the input already multiplied by its weight, since a layer does that for all steps at once.
def _tanh_step(projected: Tensor, state: State, weights: Weights) -> State:
    return (fs.tanh(projected + F.linear(state[0], weights.hh, weights.bias_hh)),)


def _relu_step(projected: Tensor, state: State, weights: Weights) -> State:
    return (fs.relu(projected + F.linear(state[0], weights.hh, weights.bias_hh)),)


def _where_fused(gates: Body, projected: Tensor) -> Body:
    """On the CPU PyTorch composes a step of single ops, and what it saves are theirs."""
    return gates if projected.is_cuda else inspect.unwrap(gates)


def _gru_step(projected: Tensor, state: State, weights: Weights) -> State:
    return (gru_gates(projected, F.linear(state[0], weights.hh, weights.bias_hh), state[0]),)


def _lstm_step(projected: Tensor, state: State, weights: Weights) -> State:
    gates = _where_fused(lstm_gates, projected)
    hidden, cell = gates(projected, F.linear(state[0], weights.hh, weights.bias_hh), state[1])
    return hidden if weights.projection is None else F.linear(hidden, weights.projection), cell


STEPS: dict[str, Callable[[Tensor, State, Weights], State]] = {
    "RNN_TANH": _tanh_step,
    "RNN_RELU": _relu_step,
    "GRU": _gru_step,
    "LSTM": _lstm_step,
}


def _stepwise(mode: str, input: Tensor, state: State, weights: Weights, reverse: bool) -> tuple[Tensor, State]:
    step, outputs = STEPS[mode], []
    order = slice(None, None, -1 if reverse else 1)
    for projected in F.linear(input, weights.ih, weights.bias_ih).unbind(0)[order]:
        state = step(projected, state, weights)
        outputs.append(state[0])
    return fs.stack(outputs[order]), state


_WEIGHTS = ("w_ih", "w_hh", "b_ih", "b_hh")


def _viewed_by_lstm(inputs: Sequence[Tensor]) -> tuple[str, ...]:
    """PyTorch has one kernel for the whole layer in these dtypes, and otherwise multiplies by transposed views."""
    return () if inputs[0].dtype in (fs.float32, fs.bfloat16) else _WEIGHTS


@op(hidden=True, saves=("input", *_WEIGHTS, "result"), through_views=_viewed_by_lstm, rereads=_WEIGHTS)
def lstm_layer(
    input: Tensor,
    h0: Tensor,
    c0: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """input is (steps, batch, features), h0 and c0 are (batch, hidden). Returns all outputs, the last h, the last c."""
    output, (hidden, cell) = _stepwise("LSTM", input, (h0, c0), Weights(w_ih, w_hh, b_ih, b_hh), reverse)
    return output, hidden, cell


@indivisible
def padded_layer(mode: str, input: Tensor, state: State, weights: Weights, reverse: bool) -> tuple[Tensor, State]:
    if mode == "LSTM" and weights.projection is None:
        output, *last = lstm_layer(input, *state, *weights[:4], reverse)
        return output, tuple(last)
    return _stepwise(mode, input, state, weights, reverse)


@indivisible
def packed_layer(
    mode: str, data: Tensor, state: State, weights: Weights, reverse: bool, batch_sizes: Tensor
) -> tuple[Tensor, State]:
    """Runs each stretch of steps with one batch size as a padded layer; shorter sequences keep their state."""
    stretches: list[Any] = []
    for size in batch_sizes.tolist():
        if stretches and stretches[-1][1] == size:
            stretches[-1][0] += 1
        else:
            stretches.append([1, size])
    pieces = list(zip(stretches, data.split([steps * size for steps, size in stretches])))
    order, outputs = slice(None, None, -1 if reverse else 1), []
    for (steps, size), piece in pieces[order]:
        active = tuple(part[:size] for part in state)
        output, active = padded_layer(mode, piece.reshape(steps, size, -1), active, weights, reverse)
        state = tuple(new if size == len(old) else fs.cat([new, old[size:]]) for new, old in zip(active, state))
        outputs.append(output.flatten(0, 1))
    return fs.cat(outputs[order]), state


def run_stack(
    run: Callable[..., tuple[Tensor, State]], mode: str, x: Tensor, state: State, layers: Sequence[Sequence[Weights]],
    dropout: float,
) -> tuple[Tensor, State]:  # fmt: skip
    """Each layer has weights for one direction, or for two."""
    finals: list[State] = []
    for directions in layers:
        if finals and dropout:
            x = F.dropout(x, dropout)
        outputs = []
        for reverse, weights in enumerate(directions):
            output, final = run(mode, x, tuple(part[len(finals)] for part in state), weights, bool(reverse))
            outputs.append(output)
            finals.append(final)
        x = fs.cat(outputs, -1) if len(outputs) > 1 else outputs[0]
    return x, tuple(fs.stack(parts) for parts in zip(*finals))
