"""The pointwise parts of LSTM and GRU cells."""

from .._core import dtypes
from .._core.tensor import Tensor
from .._ops import cells
from .entry import by_composing, composed, cuda_kernel, fused, launch, packed

_ALLOWED = (dtypes.float32, dtypes.float16)


def _fit(input_gates: Tensor, hidden_gates: Tensor, state: Tensor, count: int) -> bool:
    return len(state.shape) == 2 and input_gates.shape == hidden_gates.shape == (state.shape[0], count * state.shape[1])


@cuda_kernel(cells.lstm_gates, _ALLOWED)
def lstm_gates(input_gates: Tensor, hidden_gates: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    if not _fit(input_gates, hidden_gates, cell, 4):
        return NotImplemented

    def backward(by_hidden: Tensor, by_cell: Tensor, *saved: Tensor) -> list[Tensor]:
        names = ("grad_hy", "grad_cy", "cx", "cy", "workspace")
        given = dict(zip(names, map(packed, (by_hidden, by_cell, *saved[2:]))))
        by_gates, by_earlier = launch("fused_lstm_cell_grad", given, ["grad_gates", "grad_cx"])
        return [by_gates, by_gates, by_earlier]

    inputs = [input_gates, hidden_gates, cell]
    given = dict(zip(("input_gates", "hidden_gates", "cx"), map(packed, inputs)))
    hidden, later, gates = launch("fused_lstm_cell", given, ["hy", "cy", "workspace"])
    recorded = by_composing(composed(cells.lstm_gates), 3, outputs=2)
    return fused("lstm_cell", (hidden, later), inputs, [*inputs, later, gates], backward, recorded)


@cuda_kernel(cells.gru_gates, _ALLOWED)
def gru_gates(input_gates: Tensor, hidden_gates: Tensor, hidden: Tensor) -> Tensor:
    if not _fit(input_gates, hidden_gates, hidden, 3):
        return NotImplemented

    def backward(gradient: Tensor, *saved: Tensor) -> list[Tensor]:
        given = {"grad_hy": packed(gradient), "workspace": packed(saved[-1])}
        return launch("fused_gru_cell_grad", given, ["grad_input_gates", "grad_hidden_gates", "grad_hx"])

    inputs = [input_gates, hidden_gates, hidden]
    given = dict(zip(("input_gates", "hidden_gates", "hx"), map(packed, inputs)))
    later, gates = launch("fused_gru_cell", given, ["hy", "workspace"])
    return fused("gru_cell", later, inputs, [*inputs, gates], backward, by_composing(composed(cells.gru_gates), 3))
