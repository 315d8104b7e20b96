"""Shapes as tensors, which an exported model computes from its inputs."""

from .._core.declare import ops
from .._core.dtypes import int64
from .._core.tensor import Tensor

__all__ = ["reshape_from_tensor_shape", "shape_as_tensor"]


def shape_as_tensor(x: Tensor) -> Tensor:
    if not x.dim():
        return ops.zeros(0, dtype=int64, device="cpu")
    return ops.stack([ops.as_tensor(size, device="cpu") for size in x.shape])


def reshape_from_tensor_shape(x: Tensor, shape: Tensor) -> Tensor:
    return x.reshape(shape.unbind(0))
