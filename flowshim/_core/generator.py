"""Generators. The CPU's gives PyTorch's stream from NumPy's Mersenne Twister; a GPU's gives a seed for each draw."""

import hashlib
import math
import secrets
import struct
import threading
from typing import Any

import numpy as np

from .._backend import engine, flow, gpu_random, gpus
from .._native import accelerated
from . import devices, dtypes
from .arrays import Array, from_array, to_array
from .errors import require
from .portable import portable
from .tensor import Tensor

DEFAULT_SEED = 67280421310721
_WORDS = 624
# PyTorch's layout: seed, words left, seeded, next word, the words, three doubles of which the second is a spare
# normal, whether it is valid, and a spare float with its flag.
_STATE = struct.Struct(f"<QiiQ{_WORDS}Qdddi4xf?3x")
_GPU_STATE = struct.Struct("<QQ")  # as PyTorch's: the seed and the offset
_BLOCK = 16


def _unsigned(seed: int) -> int:
    require(-(2**63) <= int(seed) < 2**64, f"a seed must fit 64 bits, but got {seed}", ValueError)
    return int(seed) % 2**64


def _as_state(packed: bytes) -> Tensor:
    return from_array(np.frombuffer(packed, np.uint8), dtypes.uint8, {"device": devices.CPU})


def _unpacked(state: Tensor, layout: struct.Struct) -> tuple[Any, ...]:
    is_bytes = isinstance(state, Tensor) and state.dtype is dtypes.uint8
    require(is_bytes, "RNG state must be a torch.ByteTensor", TypeError)
    require(state.numel() == layout.size, f"Expected an RNG state of {layout.size} bytes, got {state.numel()}")
    return layout.unpack(to_array(state).tobytes())


class Generator:
    __module__ = "flowshim"

    def __new__(cls, device: Any = "cpu") -> "Generator":
        is_for_gpu = cls is Generator and device is not None and devices.device(device).type == "cuda"
        return super().__new__(_GpuGenerator if is_for_gpu else cls)

    def __init__(self, device: Any = "cpu") -> None:
        self.device = devices.usable(device or "cpu")
        self._bits: Any = np.random.MT19937(0)
        self._stock: Any = None
        self._stock_draws = 0
        self.manual_seed(DEFAULT_SEED)

    def manual_seed(self, seed: int) -> "Generator":
        self._seed = _unsigned(seed)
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
        return _as_state(packed)

    def set_state(self, new_state: Tensor) -> "Generator":
        seed, left, _, _, *rest = _unpacked(new_state, _STATE)
        require(1 <= left <= _WORDS + 1, "Invalid mt19937 state")
        key = np.array(rest[:_WORDS], dtype=np.uint32)
        self._bits.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": _WORDS + 1 - left}}
        self._seed, self._spare_normal = seed, rest[_WORDS + 1] if rest[_WORDS + 3] else None
        return self

    def get_offset(self) -> int:
        raise RuntimeError("CPU Generator does not use offset")

    def set_offset(self, offset: int) -> "Generator":
        raise RuntimeError("CPU Generator does not use offset")

    def clone_state(self) -> "Generator":
        return Generator(self.device).set_state(self.get_state())

    def __reduce__(self) -> tuple[object, ...]:
        offset = self.get_offset() if self.device.type == "cuda" else None
        return portable("Generator"), (self.device,), (self._seed, offset, self.get_state())

    def __setstate__(self, state: tuple[int, int | None, Tensor] | Tensor) -> None:
        """The tensor holds the seed and the offset too. Older pickles of ours have only that."""
        self.set_state(state if isinstance(state, Tensor) else state[2])

    def _position(self) -> object:
        """It changes with every draw."""
        twister = self._bits.state["state"]
        return twister["pos"], twister["key"][0], self._spare_normal, self._stock_draws

    def _for_oneflow(self) -> Any:
        """OneFlow's own generator, for draws inside nn.Graph."""
        self._stock_draws += 1
        if self is default_generator or self in gpu_generators:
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


class _GpuGenerator(Generator):
    """Its state stays on the host, so to seed, save or restore it neither waits for the GPU nor starts it."""

    _counting = threading.Lock()

    def __init__(self, device: Any) -> None:
        index = devices.device(device).index
        self.device = devices.device(index if index is not None and index < gpus.COUNT else devices.gpu_index(device))
        self._stock_draws = 0
        self.manual_seed(DEFAULT_SEED)

    def manual_seed(self, seed: int) -> Generator:
        self._seed, self._offset, self._stock = _unsigned(seed), 0, None
        return self

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Generator:
        require(offset >= 0 and offset % 4 == 0, "offset must be a multiple of 4")
        self._offset = int(offset)
        return self

    def get_state(self) -> Tensor:
        return _as_state(_GPU_STATE.pack(self._seed, self._offset))

    def set_state(self, new_state: Tensor) -> Generator:
        seed, offset = _unpacked(new_state, _GPU_STATE)
        return self.manual_seed(seed).set_offset(offset)

    def _position(self) -> object:
        return self._seed, self._offset, self._stock_draws

    def _next_seed(self) -> int:
        with self._counting:
            position = _GPU_STATE.pack(self._seed, self._offset)
            self._offset += 4
        return int.from_bytes(hashlib.blake2b(position, digest_size=8).digest(), "little") >> 1


default_generator = Generator()
gpu_generators = tuple(Generator(index) for index in range(gpus.COUNT))
for _generator in (default_generator, *gpu_generators):
    _generator.seed()


def _chosen(generator: Generator | None, place: dict[str, Any]) -> Generator:
    """Global tensors are drawn on the host, and nn.Graph takes only the seed."""
    device = place.get("device", devices.CPU)
    if generator is None:
        return default_generator if device.type == "cpu" or engine.is_tracing() else gpu_generators[device.index]
    require(isinstance(generator, Generator), f"expected a Generator, not {type(generator).__name__}", TypeError)
    if generator.device.type != device.type and "device" in place and not engine.is_tracing():
        raise RuntimeError(f"Expected a '{device.type}' device type for generator but found '{generator.device.type}'")
    return generator


def for_kernel(generator: Generator | None, place: dict[str, Any], *, dropout: bool = False) -> Any:
    """The generator for one call of OneFlow's normal, exponential or dropout kernel, or of any inside nn.Graph."""
    source = _chosen(generator, place)
    if engine.is_tracing() or "device" not in place or not isinstance(source, _GpuGenerator):
        return source._for_oneflow()
    return gpu_random.seeded(devices.usable(place["device"]).index, source._next_seed(), dropout)


def for_host(generator: Generator | None, place: dict[str, Any]) -> Generator:
    """The stream for one tensor whose numbers are drawn on the host, wherever they go afterwards."""
    source = _chosen(generator, place)
    if not isinstance(source, _GpuGenerator):
        return source
    stream = Generator()
    stream._bits = np.random.MT19937(source._next_seed())
    return stream
