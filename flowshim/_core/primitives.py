"""The few differentiable operations on which the core itself rests. The others are in _prims."""

from collections.abc import Sequence
from typing import Any

from .._backend import C, engine, graph
from .._native import accelerated
from . import dtypes
from .arguments import Shape
from .autograd.derivatives import derived, with_gradient
from .autograd.notes import ensure_node
from .dtypes import DType
from .known import note_copy
from .raw import (
    MOST_DIMS,
    MOST_REDUCED_DIMS,
    bare,
    can_read,
    check_fits,
    constant,
    counting,
    duplicate,
    filled,
    is_dense,
    needs_grad,
    restrided,
    untracked,
)
from .tensor import Tensor

__all__ = [
    "MOST_DIMS", "MOST_REDUCED_DIMS", "bare", "can_read", "carried", "carrier", "cast", "check_fits", "constant",
    "copy",
    "counting", "filled", "flat_result", "hollow", "is_dense", "needs_grad", "with_gradient", "with_strides",
]  # fmt: skip


def unchanged(gradient: Tensor) -> Tensor:
    """Enough for a cast or a broadcast too: a node brings each gradient to its input's dtype and shape."""
    return gradient


def oneflow_records(tensor: Tensor) -> bool:
    """OneFlow knows best how to spread the gradient of a global tensor, and nn.Graph optimises its own."""
    return not tensor.is_local or engine.is_tracing()


@accelerated
def cast(tensor: Tensor, dtype: DType) -> Tensor:
    if tensor.dtype is dtype:
        return tensor
    if dtypes.is_float(dtype) and needs_grad(tensor):
        if oneflow_records(tensor):
            return C.cast(tensor, dtype)
        return derived("to_copy", untracked(C.cast, tensor, dtype), (tensor, unchanged))
    if dtype is dtypes.uint8 and tensor.is_cuda and dtypes.is_float(tensor.dtype):
        tensor = untracked(C.cast, tensor, dtypes.int64)  # as in PyTorch, so that -1 wraps around. A GPU would give 0
    value = untracked(C.cast, tensor, dtype)
    return note_copy(value, tensor) if tensor.is_cuda else value


@accelerated
def copy(tensor: Tensor) -> Tensor:
    """Contiguous."""
    if not needs_grad(tensor):
        return note_copy(duplicate(tensor), tensor) if tensor.is_cuda else duplicate(tensor)
    return C.identity(tensor) if oneflow_records(tensor) else derived("clone", duplicate(tensor), (tensor, unchanged))


def with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """For a tensor that nobody else holds. The result may share its memory, and takes its place in the graph."""
    value = restrided(tensor, strides)
    return graph.put_at(value, ensure_node(tensor._in_graph())) if needs_grad(tensor) else value


def carrier(dtype: DType) -> DType:
    """A dtype that holds each value of this one, and for which all kernels that move data exist."""
    if dtypes.is_half(dtype):
        return dtypes.float32
    return dtypes.int32 if dtype is dtypes.bool_ or dtype is dtypes.uint8 or dtype is dtypes.int8 else dtype


def carried(tensor: Tensor, on_gpu: Sequence[DType] = ()) -> Tensor:
    """`on_gpu` names further dtypes that the kernel takes there."""
    return tensor if tensor.dtype in on_gpu and tensor.is_cuda else cast(tensor, carrier(tensor.dtype))


def flat_result(value: Tensor, *inputs: Any) -> Tensor:
    """A result whose gradient is zero: a step function."""
    count = len(inputs)
    if not dtypes.is_float(value.dtype):
        return value
    return with_gradient("constant", value, inputs, lambda _: (None,) * count)


def hollow(shape: Shape, *inputs: Any, value: Any = 0, dtype: DType = None) -> Tensor:
    """The result of an op on empty tensors, for which OneFlow's kernels abort or leave memory unset."""
    like = next(tensor for tensor in inputs if isinstance(tensor, Tensor))
    result = constant(value, like, shape, dtype)
    if not dtypes.is_float(result.dtype):
        return result
    shapes = [tensor.shape if needs_grad(tensor) else None for tensor in inputs]
    return with_gradient("constant", result, inputs, lambda g: [s if s is None else hollow(s, g) for s in shapes])
