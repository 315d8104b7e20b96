"""How a CUDA kernel becomes an entry of an op's record, and gets its derivative."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from .._backend import C, engine, kernels
from .._core import dtypes, limits
from .._core.arguments import Shape, tensors_in
from .._core.autograd.backward import differentiate
from .._core.autograd.derivatives import with_gradient
from .._core.dtypes import DType
from .._core.errors import OutOfMemoryError
from .._core.promotion import Body, has_half_products, widen_halves
from .._core.raw import bare, duplicate, is_dense, needs_grad
from .._core.records import Declaration
from .._core.tensor import Tensor

Results = TypeVar("Results", Tensor, tuple[Tensor, ...])
Settings = dict[str, kernels.Setting]
Backward = Callable[..., Tensor | Sequence[Tensor | None]]

SINGLE, WIDE = (dtypes.float32,), (dtypes.float32, dtypes.float64)
FLOATS = (*WIDE, *dtypes.HALVES)
_PACK_BYTES = 32  # kernels read up to four float64 at once, and fault on an address that is no multiple


def launch(
    name: str, inputs: kernels.Inputs, outputs: Sequence[str] = (), /, **settings: kernels.Setting
) -> list[Tensor]:
    try:
        return kernels.launch(name, inputs, outputs, **settings)
    except RuntimeError as error:
        raise OutOfMemoryError(*error.args) if "CUDA out of memory" in str(error) else error from None


def record_of(op: Body) -> Declaration:
    return op._declaration  # type: ignore[attr-defined]


def are_ordinary(tensors: Sequence[Tensor]) -> bool:
    """On one GPU, with values that its kernels can count."""
    device = tensors[0].device if tensors[0].is_local else None
    return not engine.is_tracing() and all(
        x.is_cuda and x.is_local and not x.is_sparse and 0 < x.numel() <= limits.MOST_COUNTED and x.device == device
        for x in tensors
    )


def _are_of_one(allowed: Sequence[DType], floats: Sequence[Tensor]) -> bool:
    dtype = floats[0].dtype
    is_usable = dtype is not dtypes.bfloat16 or has_half_products(floats[0])  # older GPUs abort on it
    return dtype in allowed and is_usable and all(x.dtype is dtype for x in floats)


def cuda_kernel(op: Body, allowed: Sequence[DType] | None = FLOATS) -> Callable[[Body], Body]:
    """The kernel has the op's signature, and returns NotImplemented for what the body is to compute or reject.

    It is given ordinary tensors whose floats have one dtype of `allowed`; other half types arrive as float32. With
    None, it looks at the dtypes itself.
    """

    def install(kernel: Body) -> Body:
        record = record_of(op)
        composed = record.composed = record.run

        def typed(*args: object, **kwargs: object) -> object:
            floats = [x for x in tensors_in((*args, *kwargs.values())) if dtypes.is_float(x.dtype)]
            if allowed is None or (floats and _are_of_one(allowed, floats)):
                return kernel(*args, **kwargs)
            return widened(*args, **kwargs) if any(dtypes.is_half(x.dtype) for x in floats) else NotImplemented

        widened = widen_halves(typed)

        def run(*args: object, **kwargs: object) -> object:
            if args and isinstance(args[0], Tensor) and args[0].is_cuda:
                if are_ordinary(tensors_in((*args, *kwargs.values()))):
                    if (result := typed(*args, **kwargs)) is not NotImplemented:
                        return result
            return composed(*args, **kwargs)

        record.cuda, record.run = kernel, run
        return kernel

    return install


def cuda_kernel_of_lists(op: Body) -> Callable[[Body], Body]:
    """For an op that takes a list of tensors, or of calls. The kernel is asked whatever their devices are."""

    def install(kernel: Body) -> Body:
        record = record_of(op)
        composed = record.composed = record.run
        record.cuda = kernel
        record.run = lambda *args: composed(*args) if (result := kernel(*args)) is NotImplemented else result
        return kernel

    return install


def composed(op: Body) -> Body:
    """The op without its CUDA kernel."""
    body = record_of(op).composed
    assert body is not None
    return body


def is_packed(tensor: Tensor) -> bool:
    return bool(is_dense(tensor) and tensor.storage_offset() * tensor.dtype.bytes % _PACK_BYTES == 0)


def packed(tensor: Tensor | None, shape: Shape | None = None) -> Tensor:
    """As a kernel needs it: contiguous, aligned, and outside autograd. None stays None."""
    if tensor is None:
        return None  # type: ignore[return-value]
    values = bare(tensor) if is_packed(tensor) else duplicate(tensor)
    return values if shape is None else shaped(values, shape)


def shaped(fresh: Tensor, shape: Shape) -> Tensor:
    return fresh if fresh.shape == tuple(shape) else C.reshape(fresh, shape)


def fused(
    name: str,
    value: Results,
    inputs: Sequence[Tensor | None],
    saved: Sequence[Tensor | None],
    backward: Backward,
    recorded: Backward,
) -> Results:
    """As with_gradient(). Kernels have no derivatives of their gradients, so a recorded pass takes `recorded`."""

    def chosen(*arguments: Tensor) -> Tensor | Sequence[Tensor | None]:
        return (recorded if engine.is_grad_enabled() else backward)(*arguments)

    return with_gradient(name, value, inputs, chosen, saved)  # type: ignore[arg-type]


def by_composing(compute: Body, inputs: int, outputs: int = 1) -> Backward:
    """A `recorded` for fused(), where the saved tensors begin with the inputs, and compute(*inputs) is the op."""

    def backward(*arguments: Tensor) -> list[Tensor | None]:
        gradients, given = arguments[:outputs], arguments[outputs : outputs + inputs]
        places = [i for i, tensor in enumerate(given) if needs_grad(tensor)]

        def of_tracked(*tracked: Tensor) -> object:
            chosen = dict(zip(places, tracked))
            return compute(*(chosen.get(i, tensor) for i, tensor in enumerate(given)))

        found = dict(zip(places, differentiate(of_tracked, [given[i] for i in places], gradients, record=True)))
        return [found.get(i) for i in range(inputs)]

    return backward


def is_plain_number(*values: object) -> bool:
    return all(type(value) in (int, float) for value in values)


def is_complement_held(share: float) -> bool:
    """Whether 1 - share survives the rounding of `share` to float32. For 0.999 it is off by 1.3e-5 of itself."""
    return abs(np.float32(share).item() - share) <= 2e-5 * abs(1 - share)
