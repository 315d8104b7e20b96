"""use_deterministic_algorithms. A GPU's threads add and write in any order, so the CPU then runs those kernels."""

from .._core import devices, dtypes
from .._core.precision import deterministic
from .._core.primitives import cast
from .._core.raw import views_are_copies
from .._core.tensor import Tensor
from .movement import to


def must_repeat(tensor: Tensor) -> bool:
    return deterministic["all"] and tensor.is_cuda and not views_are_copies(tensor)


def must_add_in_order(addends: Tensor) -> bool:
    return must_repeat(addends) and dtypes.is_float(addends.dtype)


def on_host(tensor: Tensor) -> Tensor:
    return to(cast(tensor, dtypes.widened(tensor.dtype)), devices.CPU)


def back_beside(result: Tensor, input: Tensor) -> Tensor:
    moved = to(result, input.device)
    return cast(moved, input.dtype) if dtypes.is_half(input.dtype) and dtypes.is_float(moved.dtype) else moved
