"""The few OneFlow calls on which the core itself rests, made safe for every dtype, for empty and global tensors."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from .._backend import C, engine, flow
from .._backend.objects import StockTensor
from . import dtypes
from .arguments import Shape
from .devices import place_of
from .dtypes import DType
from .errors import OutOfMemoryError
from .tensor import Tensor

is_dense = StockTensor.is_contiguous
dense = StockTensor.contiguous
_LARGE = 1 << 26
MOST_DIMS = 6  # of OneFlow's kernels for slices
MOST_REDUCED_DIMS = 5  # OneFlow's reductions abort on more, those in its own gradients too


def bare(tensor: Tensor) -> Tensor:
    """The same memory, outside autograd, with no record of the link."""
    detached = StockTensor.detach(tensor)
    if tensor.is_local and not tensor.is_lazy and (offset := tensor.storage_offset()) and not engine.is_tracing():
        # OneFlow's detach forgets the offset, so views of its result would read the wrong elements.
        return C.as_strided(detached, tensor.shape, tensor.stride(), offset)
    return detached


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    if tensor.dtype is dtype:
        return tensor
    if not dtypes.is_float(dtype) and tensor.requires_grad:
        tensor = bare(tensor)
    return C.cast(tensor, dtype)


def copy(tensor: Tensor) -> Tensor:
    return C.identity(tensor) if is_dense(tensor) else C.contiguous(tensor)


@functools.cache
def _host_memory() -> int:
    with open("/proc/meminfo") as lines:
        swap = sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("SwapTotal"))
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") + swap


def check_fits(shape: Shape, dtype: DType, place: dict[str, Any]) -> None:
    """OneFlow aborts when an allocation fails."""
    count = math.prod(shape)
    if count > _LARGE and "device" in place:
        where = place["device"]
        room = _host_memory() if where.type == "cpu" else flow.cuda.get_device_properties(where.index).total_memory
        if count * dtype.bytes > room:
            raise OutOfMemoryError(
                f"a tensor of shape {list(shape)} needs {count * dtype.bytes / 2**30:.1f} GiB, and {where} has "
                f"{room / 2**30:.1f} GiB. For an embedding table, use flowshim.embedding.LargeEmbedding."
            )


def filled(shape: Shape, value: Any, dtype: DType, place: dict[str, Any]) -> Tensor:
    check_fits(shape, dtype, place)
    value = bool(value) if dtype is dtypes.bool_ else float(value) if dtypes.is_float(dtype) else int(value)
    return (C.constant if "device" in place else C.global_constant)(shape, value, dtype=dtype, **place)


def constant(value: Any, like: Tensor, shape: Shape = (), dtype: DType = None) -> Tensor:
    return filled(shape, value, like.dtype if dtype is None else dtype, place_of(like))


def counting(count: int, like: Tensor, dtype: DType = dtypes.int64) -> Tensor:
    """0, 1, ... count - 1, beside `like`."""
    if count <= 0:
        return constant(0, like, [0], dtype)
    make = C.arange if like.is_local else C.global_arange
    return cast(make(0, count, 1, dtype=dtypes.int64, **place_of(like)), dtype)


def carrier(dtype: DType) -> DType:
    """A dtype that holds each value of this one, and for which all kernels that move data exist."""
    if dtypes.is_half(dtype):
        return dtypes.float32
    return dtypes.int32 if dtype is dtypes.bool_ or dtype is dtypes.uint8 or dtype is dtypes.int8 else dtype


def carried(tensor: Tensor) -> Tensor:
    return cast(tensor, carrier(tensor.dtype))


def store(target: Tensor, value: Tensor) -> None:
    """Copies a value of the same shape and dtype into the target's memory, unseen by autograd."""
    target, value = bare(target), dense(bare(value))
    if not target.is_local:
        if value.is_local:
            value = value.to_global(**place_of(target))
        target, value = target.to_local(), value.to_global(placement=target.placement, sbp=target.sbp).to_local()
    if is_dense(target):
        C.assign_local_tensor(target, value)
    elif len(target.shape) > MOST_DIMS:
        for i in range(target.shape[0]):
            store(target[i], value[i])
    else:
        rank = len(target.shape)
        C.slice_update(target, value, [0] * rank, list(target.shape), [1] * rank, inplace=True)


def needs_grad(*tensors: Any) -> bool:
    return any(isinstance(t, Tensor) and t.requires_grad for t in tensors) and engine.is_grad_enabled()


def with_gradient(
    name: str, value: Any, inputs: Sequence[Any], backward: Callable[..., Any], saved: Sequence[Tensor] = ()
) -> Any:
    """Joins a fresh result, or a tuple of them, to its inputs in OneFlow's graph.

    backward(*output_gradients, *saved) returns one gradient, or None, for each input. It must hold no tensor
    in its closure: an in-place op may make that object stand for another value. Written with differentiable
    ops on the saved inputs, it gives higher derivatives too.
    """
    if not needs_grad(*inputs):
        return value
    wanted = [i for i, tensor in enumerate(inputs) if isinstance(tensor, Tensor) and tensor.requires_grad]
    layouts = [(inputs[i].shape, inputs[i].dtype, place_of(inputs[i])) for i in wanted]
    handover = [(value, saved)]  # emptied, so that the node does not keep its own output alive

    def forward(context: Any, *_: Tensor) -> Any:
        result, to_save = handover.pop()
        context.save_for_backward(*to_save)
        return result

    def differentiate(context: Any, *output_gradients: Tensor) -> tuple[Tensor, ...]:
        gradients = backward(*output_gradients, *context.saved_tensors)
        if not isinstance(gradients, (tuple, list)):
            gradients = (gradients,)
        return tuple(
            filled(shape, 0, dtype, place) if gradients[i] is None else cast(_summed_to(gradients[i], shape), dtype)
            for i, (shape, dtype, place) in zip(wanted, layouts)
        )

    return engine.apply_function(name, forward, differentiate, *(inputs[i] for i in wanted))


def _summed_to(gradient: Tensor, shape: Shape) -> Tensor:
    return gradient if gradient.shape == shape else gradient.sum_to_size(shape)


def flat_result(value: Tensor, *inputs: Any) -> Tensor:
    """A result whose gradient is zero: a step function, or anything made from empty tensors."""
    count = len(inputs)
    if not dtypes.is_float(value.dtype):
        return value
    return with_gradient("constant", value, inputs, lambda _: (None,) * count)


def hollow(shape: Shape, *inputs: Any, value: Any = 0, dtype: DType = None) -> Tensor:
    """The result of an op on empty tensors, for which OneFlow's kernels abort or leave memory unset."""
    like = next(tensor for tensor in inputs if isinstance(tensor, Tensor))
    return flat_result(constant(value, like, shape, dtype), *inputs)


def can_read(tensor: Tensor) -> bool:
    """Inside nn.Graph's build there are no values yet."""
    return not tensor.is_lazy and not engine.is_tracing()
