"""OneFlow calls that autograd never sees, made safe for every dtype, for empty and global tensors."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._backend import C, engine, gpus, inline
from .._backend.objects import StockTensor, trade_storages
from . import dtypes, limits
from .arguments import Shape
from .devices import place_of
from .dtypes import DType
from .errors import OutOfMemoryError, refuse
from .tensor import Tensor, TensorState, state_of

is_dense = StockTensor.is_contiguous
strides_of = StockTensor.stride
MOST_DIMS = 6  # of OneFlow's kernels for slices
MOST_REDUCED_DIMS = 5  # OneFlow's reductions abort on more, those in its own gradients too
MOST_RANK = 20  # of any OneFlow tensor
LARGE = 1 << 24  # elements


def untracked(kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not engine.is_grad_enabled():
        return kernel(*args, **kwargs)
    engine.set_grad_enabled(False)
    try:
        return kernel(*args, **kwargs)
    finally:
        engine.set_grad_enabled(True)


def views_are_copies(tensor: Tensor) -> bool:
    return not tensor.is_local or tensor.is_lazy or engine.is_tracing()


def _sharing(alias: Tensor, source: Tensor) -> Tensor:
    theirs, own = source._state or state_of(source), TensorState()
    own.memory, own.counter = theirs.memory, theirs.counter
    alias._state = own
    return alias


def window(tensor: Tensor, shape: Shape, strides: Sequence[int], offset: int) -> Tensor:
    """Other elements of the same memory, outside autograd. The offset counts from the start of the memory."""
    check_rank(shape)
    return _sharing(C.as_strided(StockTensor.detach(tensor), shape, strides, offset), tensor)


def retyped(tensor: Tensor, dtype: DType, shape: Shape, strides: Sequence[int], offset: int) -> Tensor:
    """A window that sees the bytes as another dtype. It moves with the storage, but has a Memory of its own."""
    check_rank(shape)
    result = C.as_strided(C.empty([1], dtype=dtype, device=tensor.device), shape, strides, offset)
    trade_storages(result, C.as_strided(StockTensor.detach(tensor), [1], [1], 0))
    return result


@_native.accelerated
def bare(tensor: Tensor) -> Tensor:
    """The same memory, outside autograd. For use inside an op: memory.alias() gives one that can be handed out."""
    if tensor.is_local and not tensor.is_lazy and (offset := tensor.storage_offset()) and not engine.is_tracing():
        # OneFlow's detach forgets the offset, so views of its result would read the wrong elements.
        return window(tensor, tensor.shape, strides_of(tensor), offset)
    return _sharing(StockTensor.detach(tensor), tensor)


@_native.accelerated
def duplicate(tensor: Tensor) -> Tensor:
    """The same values in new, contiguous memory."""
    if is_dense(tensor):
        return untracked(C.identity, tensor)
    return _duplicated_in_parts(tensor) if limits.is_out_of_reach(tensor) else untracked(C.contiguous, tensor)


def split_in_two(tensor: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    size = tensor.shape[dim]
    return C.narrow(tensor, dim, 0, size // 2), C.narrow(tensor, dim, size // 2, size - size // 2)


def _duplicated_in_parts(view: Tensor) -> Tensor:
    sizes, steps = zip(*((size, step) for size, step in zip(view.shape, strides_of(view)) if size > 1))
    if len(sizes) < len(view.shape):
        return C.reshape(duplicate(window(view, sizes, steps, view.storage_offset())), view.shape)
    is_count = len(sizes) > limits.MOST_STRIDED_DIMS or view.numel() > limits.MOST_COUNTED
    dim = 0 if is_count else max(range(len(sizes)), key=lambda d: (sizes[d] - 1) * steps[d])
    return C.concat([duplicate(part) for part in split_in_two(bare(view), dim)], dim)


def in_reach(tensor: Tensor) -> Tensor:
    """The tensor, or a copy outside autograd if the GPU's kernels cannot follow its strides."""
    return duplicate(tensor) if limits.is_out_of_reach(tensor) else tensor


def restrided(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """The same values under strides that do not overlap. They are copied unless they already lie that way."""
    reach = limits.reach_of(tensor.shape, strides)
    if reach > tensor.numel() > 0:
        spread = window(constant(0, tensor, [reach]), tensor.shape, strides, 0)
        store(spread, tensor)
        return spread
    order = sorted(range(len(strides)), key=lambda d: -strides[d])
    stored = untracked(C.transpose, tensor, order) if order else tensor
    source = tensor if is_dense(stored) else duplicate(stored)
    return window(source, tensor.shape, strides, source.storage_offset())


def check_rank(shape: Shape) -> None:
    if len(shape) > MOST_RANK:
        refuse(f"a tensor of {len(shape)} dimensions", f"OneFlow takes at most {MOST_RANK}")


@functools.cache
def _host_memory() -> int:
    with open("/proc/meminfo") as lines:
        swap = sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("SwapTotal"))
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") + swap


def check_fits(shape: Shape, dtype: DType, place: dict[str, Any]) -> None:
    """OneFlow's scheduler aborts when an allocation fails."""
    check_rank(shape)
    dtypes.is_float(dtype)  # which raises for a dtype that has no kernels
    count = math.prod(shape)
    if count <= LARGE or "device" not in place:
        return
    where, size = place["device"], count * dtype.bytes
    room = _host_memory() if where.type == "cpu" else gpus.PROPERTIES[where.index].total_memory
    needs = f"a tensor of shape {list(shape)} needs {size / 2**30:.1f} GiB"
    # Libraries that search for the largest batch know the error by these words.
    needs = ("DefaultCPUAllocator: can't allocate memory: " if where.type == "cpu" else "CUDA out of memory. ") + needs
    if size > room:
        raise OutOfMemoryError(
            f"{needs}, and {where} has {room / 2**30:.1f} GiB. "
            "For an embedding table, use `flowmigrate run --large-tables DIR` or flowshim.embedding.LargeEmbedding."
        )
    if where.type == "cpu" and not _native.runs_host_ops_inline() and not engine.is_tracing():
        inline.wait_for_ops()
        try:
            np.empty(size + size // 4, np.uint8)  # allocators round up
        except MemoryError:
            raise OutOfMemoryError(f"{needs}, which the system refuses") from None


def filled(shape: Shape, value: Any, dtype: DType, place: dict[str, Any]) -> Tensor:
    check_fits(shape, dtype, place)
    value = bool(value) if dtype is dtypes.bool_ else float(value) if dtypes.is_float(dtype) else int(value)
    make = C.constant if "device" in place else C.global_constant
    return make(shape, value, dtype=dtype, **place)


@_native.accelerated
def constant(value: Any, like: Tensor, shape: Shape = (), dtype: DType = None) -> Tensor:
    return filled(shape, value, like.dtype if dtype is None else dtype, place_of(like))


@_native.accelerated
def counting(count: int, like: Tensor, dtype: DType = dtypes.int64) -> Tensor:
    """0, 1, ... count - 1, beside `like`."""
    if count <= 0:
        return constant(0, like, [0], dtype)
    if like.is_cuda:
        limits.require_countable("arange", count)
    make = C.arange if like.is_local else C.global_arange
    numbers = make(0, count, 1, dtype=dtypes.int64, **place_of(like))
    return numbers if dtype is dtypes.int64 else C.cast(numbers, dtype)


def _reach(tensor: Tensor) -> int:
    return limits.reach_of(tensor.shape, strides_of(tensor))


def windows_overlap(tensor: Tensor) -> bool:
    """Whether some dimension steps into the elements that the finer ones cover, as after unfold()."""
    if is_dense(tensor) or not tensor.numel():
        return False
    covered = 1
    for step, size in sorted(zip(strides_of(tensor), tensor.shape)):
        if size > 1 and 0 < step < covered:
            return True
        covered += (size - 1) * step
    return False


def _store_overlapping(target: Tensor, value: Tensor) -> None:
    """OneFlow refuses a target that has more elements than its memory. On CPU, the last write to each stays."""
    span = window(target, [_reach(target)], [1], target.storage_offset())
    positions = window(counting(span.numel(), target), target.shape, strides_of(target), 0)
    store(span, span._put_rows(C.reshape(duplicate(positions), [-1]), C.reshape(value, [-1])))


def store(target: Tensor, value: Tensor) -> None:
    """Copies a value of the same shape and dtype into the target's memory. In nn.Graph, it is copied at each run."""
    if engine.is_tracing():
        C.assign_local_tensor(target, bare(value))
        return
    target, value = bare(target), StockTensor.contiguous(in_reach(bare(value)))
    if not target.is_local:
        if value.is_local:
            value = value.to_global(**place_of(target))
        target, value = target.to_local(), value.to_global(placement=target.placement, sbp=target.sbp).to_local()
    if is_dense(target):
        C.assign_local_tensor(target, value)
    elif target.numel() > _reach(target):
        _store_overlapping(target, value)
    elif len(target.shape) > MOST_DIMS:
        for i in range(target.shape[0]):
            store(target[i], value[i])
    elif target.is_cuda and target.numel() > limits.MOST_COUNTED:
        dim = next(d for d, size in enumerate(target.shape) if size > 1)
        for pair in zip(split_in_two(target, dim), split_in_two(value, dim)):
            store(*pair)
    else:
        rank = len(target.shape)
        C.slice_update(target, value, [0] * rank, list(target.shape), [1] * rank, inplace=True)


def needs_grad(*tensors: Any) -> bool:
    for tensor in tensors:
        if isinstance(tensor, Tensor) and tensor.requires_grad:
            return engine.is_grad_enabled()
    return False


def can_read(tensor: Tensor) -> bool:
    """Inside nn.Graph's build there are no values yet."""
    return not tensor.is_lazy and not engine.is_tracing()
