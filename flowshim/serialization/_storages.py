"""Runs of elements as a checkpoint holds them. Their bytes go straight between the file and the tensor's memory."""

from collections.abc import Sequence
from typing import IO

import numpy as np
from numpy.typing import NDArray

import flowshim as fs
from flowshim._backend import flow
from flowshim._core import dtypes
from flowshim._core.arrays import to_array
from flowshim._core.dtypes import DType
from flowshim._core.emulation import stored
from flowshim._core.memory import mark_shared
from flowshim._core.raw import retyped
from flowshim._core.tensor import Tensor
from flowshim._ops.storage_types import Storage, StorageType, TypedStorage, UntypedStorage, class_name_of
from flowshim.nn._rows import placement

Bytes = NDArray[np.uint8]
Kind = StorageType | type[UntypedStorage]  # what a checkpoint says that a storage holds
_CHUNK = 1 << 20
_KEPT_IN_A_FILE = 128 << 20


def dtype_of(kind: Kind) -> DType:
    return dtypes.known(getattr(kind, "dtype", dtypes.uint8))


def bytes_of(run: Tensor) -> Bytes:
    """The memory of a contiguous tensor on the CPU."""
    if not run.numel():
        return np.empty(0, np.uint8)
    run = stored(run)
    return to_array(retyped(run, dtypes.uint8, [run.nbytes], [1], run.storage_offset() * run.element_size()))


def read_elements(file: IO[bytes], dtype: DType, count: int, is_big_endian: bool = False) -> Tensor:
    if count * dtype.itemsize > _KEPT_IN_A_FILE and (large := placement()) is not None:  # it may be a dense table
        elements = mapped_elements(large._room_for(count * dtype.itemsize), dtype)
    else:
        elements = fs.empty(count, dtype=dtype, device="cpu")
    target, done = bytes_of(elements), 0
    while done < target.size:
        chunk = file.read(min(_CHUNK, target.size - done))
        if not chunk:
            raise EOFError("it ends inside a storage")
        target[done : done + len(chunk)] = np.frombuffer(chunk, np.uint8)
        done += len(chunk)
    if is_big_endian:
        target.view(f"u{dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize}").byteswap(inplace=True)
    return elements


def mapped_elements(mapping: Bytes, dtype: DType) -> Tensor:
    if id(dtype) in dtypes.EMULATED_IDS:
        return mapped_elements(mapping, dtypes.uint8).view(dtype)
    elements = retyped(flow.from_numpy(mapping), dtype, [mapping.size // dtype.itemsize], [1], 0)
    mark_shared(elements)
    return elements


def span(size: Sequence[int], stride: Sequence[int]) -> int:
    """How many elements lie between a tensor's first and its last, both included."""
    return 0 if 0 in tuple(size) else 1 + sum((length - 1) * step for length, step in zip(size, stride))


class Run:
    """The part of a tensor's memory, from `start` to `stop`, that the saved tensors use."""

    def __init__(self, tensor: Tensor, start: int, stop: int, is_typed: bool = True) -> None:
        self.tensor, self.start, self.stop = tensor, start, stop
        self.class_name = class_name_of(tensor.dtype) if is_typed else None

    @staticmethod
    def of(storage: Storage) -> "Run":
        is_typed = isinstance(storage, TypedStorage)
        elements = storage._elements() if is_typed else storage._elements(storage._tensor.dtype)
        return Run(elements, 0, elements.numel(), is_typed)

    def __len__(self) -> int:
        """As the checkpoint counts: an untyped storage in bytes."""
        return int((self.stop - self.start) * (1 if self.class_name else self.tensor.element_size()))

    @property
    def location(self) -> str:
        return str(self.tensor.device)

    def encode(self) -> memoryview:
        return bytes_of(self.tensor.as_strided((self.stop - self.start,), (1,), self.start).cpu()).data
