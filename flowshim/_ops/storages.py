"""The memory behind a tensor: its size, how it grows, and how it is seen as another dtype."""

from collections.abc import Sequence

from .._backend import internal
from .._backend.objects import exchange_storage
from .._core.dtypes import DType
from .._core.errors import require
from .._core.memory import extent_of, mark_exported, memory_of
from .._core.raw import constant, retyped, store, views_are_copies, window
from .._core.tensor import Tensor


def nbytes_of(tensor: Tensor) -> int:
    """Of its storage, in bytes."""
    size = memory_of(tensor).size
    return int(extent_of(tensor) * tensor.dtype.bytes if size is None else size)


def is_resizable(tensor: Tensor) -> bool:
    memory = memory_of(tensor)
    return not (memory.exported or memory.in_graph or views_are_copies(tensor))


def check_resizable(tensor: Tensor) -> None:
    require(is_resizable(tensor), "Trying to resize storage that is not resizable")


def bytes_seen_as(tensor: Tensor, dtype: DType, shape: Sequence[int], byte_strides: Sequence[int]) -> Tensor:
    """For a local tensor. Neither of the two is told of writes to the other, just as with NumPy's arrays."""
    start, item = tensor.storage_offset() * tensor.dtype.bytes, dtype.bytes
    require(
        not start % item and not any(step % item for size, step in zip(shape, byte_strides) if size > 1),
        f"the offset and strides of a {tensor.dtype} tensor must be multiples of {item} bytes to view it as {dtype}",
    )
    result = retyped(mark_exported(tensor), dtype, shape, [step // item for step in byte_strides], start // item)
    own, theirs = memory_of(mark_exported(result)), memory_of(tensor)
    own.size = max(extent_of(tensor) * tensor.dtype.bytes, nbytes_of(tensor))
    own.extent, own.in_graph = own.size // item, theirs.in_graph
    return result


def grow_storage(tensor: Tensor, count: int) -> None:
    """Makes room for that many elements. All tensors in the same memory move with it."""
    have = extent_of(tensor)
    if count > have:
        memory = memory_of(tensor)
        check_resizable(tensor)
        larger = constant(0, tensor, [count])
        store(larger[:have], window(tensor, [have], [1], 0))
        internal.eager.Sync()
        exchange_storage(tensor, larger)
        memory.extent, memory.shared = count, True
    if count * tensor.dtype.bytes > nbytes_of(tensor):
        memory_of(tensor).size = None if count >= have else count * tensor.dtype.bytes
