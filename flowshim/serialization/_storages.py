"""Runs of elements as a checkpoint holds them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._core.arrays import to_array
from flowshim._core.tensor import Tensor

# PyTorch's name for each kind of storage, its dtype, and the NumPy type of its bytes.
KINDS = {
    "FloatStorage": ("float32", "f4"),
    "DoubleStorage": ("float64", "f8"),
    "HalfStorage": ("float16", "f2"),
    "BFloat16Storage": ("bfloat16", "u2"),
    "LongStorage": ("int64", "i8"),
    "IntStorage": ("int32", "i4"),
    "CharStorage": ("int8", "i1"),
    "ByteStorage": ("uint8", "u1"),
    "BoolStorage": ("bool", "b1"),
}


@dataclass(frozen=True)
class Kind:
    """What a pickle's `torch.FloatStorage` and its kin load as."""

    name: str

    def stored(self, order: str = "<") -> np.dtype:
        return np.dtype(order + KINDS[self.name][1])

    @staticmethod
    def of(dtype: Any) -> "Kind":
        return Kind(next(name for name, (short, _) in KINDS.items() if getattr(fs, short) == dtype))

    def decode(self, raw: bytes, order: str = "<") -> Tensor:
        array = np.frombuffer(raw, self.stored(order)).astype(self.stored("="), copy=False)
        if self.name == "BFloat16Storage":
            array = (array.astype(np.uint32) << 16).view(np.float32)
        return fs.tensor(array, dtype=getattr(fs, KINDS[self.name][0]), device="cpu")


def span(size: Any, stride: Any) -> int:
    """How many elements lie between a tensor's first and its last, both included."""
    return 0 if 0 in tuple(size) else 1 + sum((length - 1) * step for length, step in zip(size, stride))


class Storage:
    """The part of a tensor's memory, from `start` to `stop`, that the saved tensors use."""

    def __init__(self, tensor: Tensor, start: int, stop: int) -> None:
        self.tensor, self.start, self.stop = tensor, start, stop
        self.kind = Kind.of(tensor.dtype)

    def __len__(self) -> int:
        return self.stop - self.start

    def encode(self) -> memoryview:
        if not len(self):
            return memoryview(b"")
        array = to_array(self.tensor.as_strided((len(self),), (1,), self.start))
        if self.kind.name == "BFloat16Storage":
            array = (array.view(np.uint32) >> 16).astype(np.uint16)
        return np.ascontiguousarray(array).view(np.uint8).data
