"""Tensors in memory that other processes can map."""

import threading
import weakref

import numpy as np
from numpy.typing import NDArray

from .._backend import flow, internal, shared_memory
from .._backend.objects import exchange_storage
from .._core import dtypes
from .._core.arrays import to_array
from .._core.declare import method
from .._core.errors import refuse
from .._core.memory import extent_of, mark_exported, memory_of
from .._core.raw import retyped
from .._core.tensor import Tensor


def _keep_with(block: NDArray[np.uint8], tensor: Tensor) -> None:
    weakref.finalize(block, id, tensor).atexit = False


@method
def share_memory_(self: Tensor) -> Tensor:
    """The whole storage moves, with all tensors in it. As in PyTorch, NumPy's arrays stay behind."""
    if not self.is_local or self.is_lazy:
        refuse("sharing the memory of a global or lazy tensor", "share a local one")
    if self.is_cuda or not self.numel() or self.is_shared():
        return self
    memory = memory_of(self)
    if memory.in_graph:
        refuse("moving an nn.Graph's tensor to shared memory", "clone it, or share it before the graph first runs")
    size = max(extent_of(self) * self.dtype.bytes, memory.size or 0)
    block = shared_memory.allocate(size)
    moved = flow.from_numpy(block)
    # Arrays may point at the old bytes, and so may a kernel on the thread that put the tensor into a queue.
    if memory.exported or threading.current_thread() is not threading.main_thread():
        _keep_with(block, moved)
    values = to_array(retyped(mark_exported(self), dtypes.uint8, [size], [1], 0))
    internal.eager.Sync()
    exchange_storage(self, moved, copy=(values.data, block.data))
    return self


@method
def is_shared(self: Tensor) -> bool:
    return bool(self.is_cuda or (self.is_local and shared_memory.locate(self.data_ptr())))
