"""What LSTM and GRU cells do with the products of their input and their state."""

from .._core.declare import op
from .._core.tensor import Tensor


@op(hidden=True)
def lstm_gates(input_gates: Tensor, hidden_gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The next hidden state and cell."""
    admit, forget, candidate, emit = (input_gates + hidden_gates).chunk(4, -1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


@op(hidden=True)
def gru_gates(input_gates: Tensor, hidden_gates: Tensor, hidden: Tensor) -> Tensor:
    sizes = [2 * hidden.shape[-1], hidden.shape[-1]]
    (gates, candidate), (more, remembered) = input_gates.split(sizes, -1), hidden_gates.split(sizes, -1)
    reset, update = (gates + more).sigmoid().chunk(2, -1)
    candidate = (candidate + reset * remembered).tanh()
    return candidate + update * (hidden - candidate)
