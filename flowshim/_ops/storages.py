"""Storages. Libraries use them to find tied weights, and old programs to make a tensor from bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backend import internal
from .._backend.objects import exchange_storage
from .._core import dtypes
from .._core.declare import ops
from .._core.dtypes import DType
from .._core.errors import refuse, require
from .._core.memory import alias, extent_of, mark_exported, memory_of
from .._core.raw import constant, retyped, store, views_are_copies, window
from .._core.tensor import Tensor


def _size_of(tensor: Tensor) -> int:
    """Of its storage, in bytes."""
    size = memory_of(tensor).size
    return int(extent_of(tensor) * tensor.dtype.bytes if size is None else size)


def _check_resizable(tensor: Tensor) -> None:
    memory = memory_of(tensor)
    is_fixed = memory.exported or memory.in_graph or views_are_copies(tensor)
    require(not is_fixed, "Trying to resize storage that is not resizable")


def bytes_seen_as(tensor: Tensor, dtype: DType, shape: Sequence[int], byte_strides: Sequence[int]) -> Tensor:
    """For a local tensor. Neither of the two is told of writes to the other, just as with NumPy's arrays."""
    start, item = tensor.storage_offset() * tensor.dtype.bytes, dtype.bytes
    require(
        not start % item and not any(step % item for size, step in zip(shape, byte_strides) if size > 1),
        f"the offset and strides of a {tensor.dtype} tensor must be multiples of {item} bytes to view it as {dtype}",
    )
    result = retyped(mark_exported(tensor), dtype, shape, [step // item for step in byte_strides], start // item)
    own, theirs = memory_of(mark_exported(result)), memory_of(tensor)
    own.size = max(extent_of(tensor) * tensor.dtype.bytes, _size_of(tensor))
    own.extent, own.in_graph = own.size // item, theirs.in_graph
    return result


def grow_storage(tensor: Tensor, count: int) -> None:
    """Makes room for that many elements. All tensors in the same memory move with it."""
    have = extent_of(tensor)
    if count > have:
        memory = memory_of(tensor)
        _check_resizable(tensor)
        larger = constant(0, tensor, [count])
        store(larger[:have], window(tensor, [have], [1], 0))
        internal.eager.Sync()
        exchange_storage(tensor, larger)
        memory.extent, memory.shared = count, True
    if count * tensor.dtype.bytes > _size_of(tensor):
        memory_of(tensor).size = None if count >= have else count * tensor.dtype.bytes


class UntypedStorage:
    __module__ = "flowshim"

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = alias(tensor)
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
        is_empty = not tensor.numel() or not self.nbytes()
        return 0 if is_empty else int(tensor.data_ptr() - tensor.storage_offset() * tensor.dtype.bytes)

    def nbytes(self) -> int:
        return _size_of(self._tensor)

    def resize_(self, size: int) -> "UntypedStorage":
        """A storage that shrinks keeps its memory: its tensors still point there."""
        item = self._tensor.dtype.bytes
        size *= item if isinstance(self, TypedStorage) else 1
        if self._tensor.numel():
            _check_resizable(self._tensor)
            grow_storage(self._tensor, -(-size // item))
        elif size:
            refuse("resizing the storage of a tensor with no elements", "call resize_() on the tensor")
        memory_of(self._tensor).size = size
        return self

    def share_memory_(self) -> "UntypedStorage":
        self._tensor.share_memory_()
        return self

    def is_shared(self) -> bool:
        return bool(self._tensor.is_shared())

    def size(self) -> int:
        return self.nbytes()

    def __len__(self) -> int:
        return self.size()

    def _elements(self) -> Tensor:
        return self._tensor.as_strided([self.nbytes() // self._tensor.dtype.bytes], [1], 0)


class TypedStorage(UntypedStorage):
    __module__ = "flowshim"

    @property
    def dtype(self) -> Any:
        return self._tensor.dtype

    def size(self) -> int:
        return self.nbytes() // int(self._tensor.dtype.bytes)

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
