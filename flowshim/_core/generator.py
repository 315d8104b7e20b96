"""PyTorch's CPU stream of random numbers, drawn from NumPy's Mersenne Twister."""

import math
import secrets
import struct
from typing import Any

import numpy as np

from .._backend import flow
from .._native import accelerated
from . import devices, dtypes
from .arrays import Array, from_array, to_array
from .errors import require
from .tensor import Tensor

DEFAULT_SEED = 67280421310721
_WORDS = 624
# PyTorch's layout: seed, words left, seeded, next word, the words, three doubles of which the second is a spare
# normal, whether it is valid, and a spare float with its flag.
_STATE = struct.Struct(f"<QiiQ{_WORDS}Qdddi4xf?3x")
_BLOCK = 16


class Generator:
    __module__ = "flowshim"

    def __init__(self, device: Any = "cpu") -> None:
        self.device = devices.usable(device or "cpu")
        self._bits: Any = np.random.MT19937(0)
        self._stock: Any = None
        self._stock_draws = 0
        self.manual_seed(DEFAULT_SEED)

    def manual_seed(self, seed: int) -> "Generator":
        seed = int(seed)
        require(-(2**63) <= seed < 2**64, f"a seed must fit 64 bits, but got {seed}", ValueError)
        self._seed = seed % 2**64
        self._bits._legacy_seeding(self._seed % 2**32)
        self._spare_normal: float | None = None
        if self._stock is not None:
            self._stock.manual_seed(self._seed % 2**63)
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        twister = self._bits.state["state"]
        position, spare = twister["pos"], self._spare_normal
        packed = _STATE.pack(
            self._seed, _WORDS + 1 - position, 1, position % _WORDS, *twister["key"].tolist(),
            0, spare or 0, 0, spare is not None, 0, False,
        )  # fmt: skip
        return from_array(np.frombuffer(packed, np.uint8), dtypes.uint8, {"device": devices.CPU})

    def set_state(self, new_state: Tensor) -> "Generator":
        require(
            isinstance(new_state, Tensor) and new_state.dtype is dtypes.uint8,
            "RNG state must be a torch.ByteTensor",
            TypeError,
        )
        require(
            new_state.numel() == _STATE.size, f"Expected an RNG state of {_STATE.size} bytes, got {new_state.numel()}"
        )
        seed, left, _, _, *rest = _STATE.unpack(to_array(new_state).tobytes())
        require(1 <= left <= _WORDS + 1, "Invalid mt19937 state")
        key = np.array(rest[:_WORDS], dtype=np.uint32)
        self._bits.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": _WORDS + 1 - left}}
        self._seed, self._spare_normal = seed, rest[_WORDS + 1] if rest[_WORDS + 3] else None
        return self

    def clone_state(self) -> "Generator":
        return Generator(self.device).set_state(self.get_state())

    def __reduce__(self) -> Any:
        return Generator, (self.device,), self.get_state()

    def __setstate__(self, state: Tensor) -> None:
        self.set_state(state)

    def _position(self) -> object:
        """It changes with every draw."""
        twister = self._bits.state["state"]
        return twister["pos"], twister["key"][0], self._spare_normal, self._stock_draws

    def _for_oneflow(self) -> Any:
        """OneFlow's own generator, for draws on a GPU, across ranks or inside nn.Graph."""
        self._stock_draws += 1
        if self is default_generator:
            return None
        if self._stock is None:
            self._stock = flow.Generator("auto")
            self._stock.manual_seed(self._seed % 2**63)
        return self._stock

    def _words(self, count: int) -> Array:
        return self._bits.random_raw(count)

    def _double_words(self, count: int) -> Array:
        words = self._words(2 * count)
        return (words[0::2] << np.uint64(32)) | words[1::2]

    @accelerated
    def _uniform(self, count: int, double: bool) -> Array:
        if double:
            return (self._double_words(count) & np.uint64(2**53 - 1)).view(np.int64) * 2.0**-53
        return (self._words(count) & np.uint64(2**24 - 1)).astype(np.float32) * np.float32(2.0**-24)

    @accelerated
    def _normal(self, count: int, double: bool, in_blocks: bool = True) -> Array:
        if count < _BLOCK or not in_blocks:
            return self._normal_pairs(count)
        values = self._uniform(count, double)
        whole = count - count % _BLOCK
        _box_muller(values[:whole])
        if whole < count:  # the last block overlaps the one before, and is drawn afresh
            values[-_BLOCK:] = self._uniform(_BLOCK, double)
            _box_muller(values[-_BLOCK:])
        return values

    def _normal_pairs(self, count: int) -> Array:
        kept = [] if self._spare_normal is None else [self._spare_normal]
        turn, distance = self._uniform(2 * math.ceil(max(count - len(kept), 0) / 2), True).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log1p(-distance)), 2 * np.pi * turn
        values = np.concatenate([kept, np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()])
        self._spare_normal = float(values[count]) if len(values) > count else None
        return values[:count]

    def _below(self, count: int, span: int) -> Array:
        words = self._double_words(count) if span >= 2**28 else self._words(count)
        return (words if span >= 2**64 else words % np.uint64(span)).view(np.int64)

    @accelerated
    def _permutation(self, count: int) -> Array:
        order = list(range(count))
        steps = np.arange(max(count - 1, 0))
        for i, j in enumerate((steps + self._words(len(steps)).view(np.int64) % (count - steps)).tolist()):
            order[i], order[j] = order[j], order[i]
        return np.array(order, dtype=np.int64)


def _box_muller(values: Array) -> None:
    blocks = values.reshape(-1, 2, _BLOCK // 2)
    radius, angle = np.sqrt(-2 * np.log(1 - blocks[:, 0])), blocks[:, 1] * values.dtype.type(2 * np.pi)
    blocks[:, 0], blocks[:, 1] = radius * np.cos(angle), radius * np.sin(angle)


default_generator = Generator()
default_generator.seed()
