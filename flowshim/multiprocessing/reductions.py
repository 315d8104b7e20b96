"""A tensor that is sent to another process moves to shared memory, so that each side sees the other's writes."""

from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._backend import shared_memory
from flowshim._core.arrays import to_array
from flowshim._core.tensor import Parameter, Tensor
from flowshim.utils.data import get_worker_info

__all__ = ["ForkingPickler"]


def _rebuild_shared(handle: Any, offset: int, layout: tuple, kind: type, requires_grad: bool) -> Tensor:
    shape, dtype, strides = layout
    array: np.ndarray = np.ndarray(shape, dtype, shared_memory.attach(handle.detach()), offset, strides)
    return Tensor._make_subclass(kind, fs.from_numpy(array), requires_grad)


def _reduce(tensor: Tensor) -> Any:
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError(
            "Cowardly refusing to serialize non-leaf tensor which requires_grad, since autograd does not support "
            "crossing process boundaries. Call detach() on it first."
        )
    if tensor.is_sparse or tensor.is_cuda or tensor.is_global:
        return tensor.__reduce_ex__(2)
    if get_worker_info() is None:  # a DataLoader's worker drops its batch, so a copy is as good and needs no descriptor
        tensor.share_memory_()
    place = shared_memory.locate(tensor.data_ptr())
    if place is None:
        return tensor.__reduce_ex__(2)
    array, (descriptor, offset) = to_array(tensor), place
    arguments = DupFd(descriptor), offset, (array.shape, array.dtype, array.strides), type(tensor), tensor.requires_grad
    return _rebuild_shared, arguments, dict(vars(tensor)) or None


for _kind in (Tensor, Parameter):
    ForkingPickler.register(_kind, _reduce)
