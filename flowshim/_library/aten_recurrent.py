"""aten's recurrent ops, which layers that manage their own weights call as `torch._VF.lstm` and the like."""

import functools
from collections.abc import Sequence

from .._core.declare import F
from .._core.errors import require
from .._core.tensor import Tensor
from .._core.transforms import Function
from ..nn._recurrence import STEPS, State, Weights, packed_layer, padded_layer, run_stack

Hidden = Tensor | Sequence[Tensor]


def _state(hx: Hidden, *leading: int) -> State:
    """`leading` are the sizes before the last, which would otherwise be broadcast or left unread."""
    state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
    for part in state:
        require(tuple(part.shape[:-1]) == leading, f"Expected a hidden state that starts {leading}, got {part.shape}")
    return state


def _layers(params: Sequence[Tensor], has_biases: bool, count: int, bidirectional: bool) -> list[list[Weights]]:
    directions, least = 1 + bidirectional, 4 if has_biases else 2
    each, left = divmod(len(params), count * directions)
    require(not left and each in (least, least + 1), "got an incorrect number of RNN parameters")
    groups = [params[start : start + each] for start in range(0, len(params), each)]
    flat = [Weights(*group[:least], projection=group[least] if each > least else None) for group in groups]  # type: ignore[misc]
    return [flat[start : start + directions] for start in range(0, len(flat), directions)]


def _padded(
    mode: str, input: Tensor, hx: Hidden, params: Sequence[Tensor], has_biases: bool, num_layers: int, dropout: float,
    train: bool, bidirectional: bool, batch_first: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    layers, x = _layers(params, has_biases, num_layers, bidirectional), input.transpose(0, 1) if batch_first else input
    x, state = run_stack(padded_layer, mode, x, _state(hx, sum(map(len, layers)), x.shape[1]), layers, dropout * train)
    return x.transpose(0, 1) if batch_first else x, *state


def _packed(
    mode: str, data: Tensor, batch_sizes: Tensor, hx: Hidden, params: Sequence[Tensor], has_biases: bool,
    num_layers: int, dropout: float, train: bool, bidirectional: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    run = functools.partial(packed_layer, batch_sizes=batch_sizes)
    layers = _layers(params, has_biases, num_layers, bidirectional)
    data, state = run_stack(
        run, mode, data, _state(hx, sum(map(len, layers)), int(batch_sizes[0])), layers, dropout * train
    )
    return data, *state


def _cell(
    mode: str, input: Tensor, hx: Hidden, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None, b_hh: Tensor | None
) -> Hidden:
    state = STEPS[mode](F.linear(input, w_ih, b_ih), _state(hx, *input.shape[:-1]), Weights(w_ih, w_hh, b_ih, b_hh))
    return state if mode == "LSTM" else state[0]


FORMS: dict[str, Function] = {
    mode.lower() + suffix: functools.partial(form, mode)
    for mode in STEPS
    for suffix, form in ((".input", _padded), (".data", _packed), ("_cell", _cell))
}
