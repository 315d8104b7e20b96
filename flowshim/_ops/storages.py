"""Storages. Libraries use them to find tied weights, and old programs to make a tensor from bytes."""

from typing import Any

import numpy as np

from .._core import dtypes
from .._core.declare import ops
from .._core.memory import extent_of
from .._core.tensor import Tensor


class UntypedStorage:
    __module__ = "flowshim"

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor.detach()
        self.device = tensor.device

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, nbytes: int = 0) -> "UntypedStorage":
        """Maps the file, as safetensors asks. Unless `shared`, writes stay in this process."""
        return cls(ops.from_numpy(np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes)))

    def untyped(self) -> "UntypedStorage":
        return UntypedStorage(self._tensor)

    def __getitem__(self, index: Any) -> Any:
        items = self._elements() if isinstance(self, TypedStorage) else self._elements().view(dtypes.uint8)
        return type(self)(ops.from_numpy(items[index].numpy())) if isinstance(index, slice) else items[index].item()

    def data_ptr(self) -> int:
        tensor = self._tensor
        return int(tensor.data_ptr() - tensor.storage_offset() * tensor.dtype.bytes) if tensor.numel() else 0

    def nbytes(self) -> int:
        return int(extent_of(self._tensor) * self._tensor.dtype.bytes)

    def size(self) -> int:
        return self.nbytes()

    def __len__(self) -> int:
        return self.size()

    def _elements(self) -> Tensor:
        return self._tensor.as_strided([extent_of(self._tensor)], [1], 0)


class TypedStorage(UntypedStorage):
    __module__ = "flowshim"

    @property
    def dtype(self) -> Any:
        return self._tensor.dtype

    def size(self) -> int:
        return extent_of(self._tensor)

    def tolist(self) -> Any:
        return self._elements().tolist()

    def _new_shared(self, size: int, device: Any = None) -> "TypedStorage":
        """Copies of PyTorch's collate function ask for this. Our workers send batches by value, so any memory does."""
        return TypedStorage(self._tensor.new_empty(size))


class ByteStorage(TypedStorage):
    __module__ = "flowshim"

    @classmethod
    def from_buffer(cls, buffer: Any, *_: Any) -> TypedStorage:
        return cls(ops.frombuffer(bytearray(buffer), dtype=dtypes.uint8))


Tensor.untyped_storage = lambda self: UntypedStorage(self)
Tensor.storage = Tensor._typed_storage = lambda self: TypedStorage(self)
