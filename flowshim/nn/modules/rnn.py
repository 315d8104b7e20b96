"""Recurrent layers and their cells."""

import math
import numbers
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.nn import functional as F
from flowshim.nn import init
from flowshim.nn._recurrence import STEPS, State, Weights, packed_layer, padded_layer, run_stack
from flowshim.nn.modules._parameters import empty_parameter
from flowshim.nn.modules.module import Module
from flowshim.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"Unknown nonlinearity '{nonlinearity}'. Select from 'tanh' or 'relu'.")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    def reset_parameters(self) -> None:
        bound = 1.0 / math.sqrt(self.hidden_size) if self.hidden_size > 0 else 0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _repr_settings(self, **usual: Any) -> str:
        changed = [
            f"{name}={getattr(self, name)}" for name, value in usual.items() if getattr(self, name, value) != value
        ]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])

    def _checked_state(self, input: Tensor, hx: Any, shapes: list[tuple[int, ...]], unbatched: bool) -> State:
        """The state with a batch dimension, which is the last but one of each of `shapes`."""
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {input.shape[-1]}"
            )
        if hx is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        state = (hx,) if len(shapes) == 1 else tuple(hx)
        for part, shape in zip(state, shapes, strict=True):
            wanted = (*shape[:-2], shape[-1]) if unbatched else shape
            if tuple(part.shape) != wanted:
                raise RuntimeError(f"Expected hidden size {wanted}, got {list(part.shape)}")
        return tuple(part.unsqueeze(-2) for part in state) if unbatched else state


def _final_state(state: State, unbatched: bool) -> Any:
    state = tuple(part.squeeze(-2) for part in state) if unbatched else state
    return state if len(state) > 1 else state[0]


class RNNBase(_Recurrent):
    mode: str
    hidden_size: int
    num_layers: int
    batch_first: bool
    dropout: float
    bidirectional: bool
    proj_size: int
    _all_weights: list[list[str]]

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if mode not in _GATES:
            raise ValueError(f"Unrecognized RNN mode: {mode}")
        if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= dropout <= 1:
            raise ValueError("dropout should be a number in range [0, 1]")
        if dropout > 0 and num_layers == 1:
            warnings.warn("dropout acts between recurrent layers, so it has no effect with num_layers=1", stacklevel=3)
        if hidden_size <= 0 or num_layers <= 0:
            raise ValueError("hidden_size and num_layers must be greater than zero")
        if proj_size and mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        if not 0 <= proj_size < hidden_size:
            raise ValueError("proj_size has to be at least zero and smaller than hidden_size")
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        self._all_weights = []
        gates, width = _GATES[mode] * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                features = width * (1 + bool(bidirectional)) if layer else input_size
                shapes = (gates, features), (gates, width), (gates,), (gates,), (proj_size, hidden_size)
                wanted = True, True, bias, bias, proj_size > 0
                own = {name + suffix: shape for name, shape, has in zip(_WEIGHT_NAMES, shapes, wanted) if has}
                for name, shape in own.items():
                    setattr(self, name, empty_parameter(shape, device, dtype))
                self._all_weights.append(list(own))
        self._flat_weights_names: list[str] = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + bool(self.bidirectional)]

    def flatten_parameters(self) -> None:
        """A hint for cuDNN, whose recurrent kernels are not used."""

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [weight for weights in self.all_weights for weight in weights]

    def __getstate__(self) -> dict:
        # PyTorch reads these from a pickled layer.
        return {**super().__getstate__(), "_flat_weights": self._flat_weights}

    def __setstate__(self, state: dict) -> None:
        cached = ("_flat_weights", "_flat_weight_refs")
        super().__setstate__({"proj_size": 0, **{name: value for name, value in state.items() if name not in cached}})
        if "_flat_weights_names" not in state:  # before PyTorch 1.4
            self._flat_weights_names = [name for names in self._all_weights for name in names]

    def _state_shapes(self, batch: Any) -> list[tuple[int, ...]]:
        widths = [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")
        return [(len(self._all_weights), batch, width) for width in widths]

    def _run_stack(self, run: Callable[..., tuple[Tensor, State]], x: Tensor, state: State) -> tuple[Tensor, State]:
        own = {name for names in self._all_weights for name in names}

        def weights(suffix: str) -> Weights:
            return Weights._make(getattr(self, x + suffix) if x + suffix in own else None for x in _WEIGHT_NAMES)

        layers = [[*map(weights, self._suffixes(layer))] for layer in range(self.num_layers)]
        return run_stack(run, self.mode, x, state, layers, self.dropout * self.training)

    def _forward_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        batch = input.batch_sizes[0]  # a tensor, so that a trace follows it
        state = self._checked_state(input.data, hx, self._state_shapes(batch), False)
        if hx is not None and input.sorted_indices is not None:
            state = tuple(part.index_select(1, input.sorted_indices) for part in state)
        output, state = self._run_stack(partial(packed_layer, batch_sizes=input.batch_sizes), input.data, state)
        if input.unsorted_indices is not None:
            state = tuple(part.index_select(1, input.unsorted_indices) for part in state)
        return PackedSequence(output, *input[1:]), _final_state(state, False)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)
        if input.dim() not in (2, 3):
            raise ValueError(f"{type(self).__name__}: Expected input to be 2D or 3D, got {input.dim()}D instead")
        unbatched = input.dim() == 2
        x = input.unsqueeze(1) if unbatched else input.transpose(0, 1) if self.batch_first else input
        if x.shape[0] == 0:
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        state = self._checked_state(x, hx, self._state_shapes(x.shape[1]), unbatched)
        x, state = self._run_stack(padded_layer, x, state)
        output = x.squeeze(1) if unbatched else x.transpose(0, 1) if self.batch_first else x
        return output, _final_state(state, unbatched)

    def extra_repr(self) -> str:
        return self._repr_settings(
            proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )


class RNN(RNNBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias
        self.weight_ih = empty_parameter((num_chunks * hidden_size, input_size), device, dtype)
        self.weight_hh = empty_parameter((num_chunks * hidden_size, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, empty_parameter(num_chunks * hidden_size, device, dtype, bias))
        self.reset_parameters()

    def _run_cell(self, mode: str, input: Tensor, hx: Any) -> Any:
        if input.dim() not in (1, 2):
            raise ValueError(f"{type(self).__name__}: Expected input to be 1D or 2D, got {input.dim()}D instead")
        unbatched = input.dim() == 1
        x = input.unsqueeze(0) if unbatched else input
        state = self._checked_state(x, hx, [(x.shape[0], self.hidden_size)] * (1 + (mode == "LSTM")), unbatched)
        weights = Weights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return _final_state(STEPS[mode](F.linear(x, weights.ih, weights.bias_ih), state, weights), unbatched)

    def extra_repr(self) -> str:
        return self._repr_settings(bias=True, nonlinearity="tanh")


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._run_cell(_plain_mode(self.nonlinearity), input, hx)


class LSTMCell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        return self._run_cell("LSTM", input, hx)


class GRUCell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._run_cell("GRU", input, hx)
