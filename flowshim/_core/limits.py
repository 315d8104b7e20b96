"""How large a tensor OneFlow's CUDA kernels can take. Many count elements in 32 bits, and none checks."""

from collections.abc import Sequence

from .._backend.objects import StockTensor
from .errors import refuse
from .tensor import Tensor

MOST_COUNTED = 2**31 - 2**23  # a loop's counter goes past the end by up to one grid of threads
MOST_STRIDED_DIMS = 16  # for more, the kernel that makes a view contiguous writes nothing


def require_countable(name: str, *counts: int) -> None:
    if max(counts) > MOST_COUNTED:
        refuse(
            f"{name} of {max(counts):,} elements on a GPU",
            f"OneFlow's kernel takes at most {MOST_COUNTED:,}. Work on parts of the tensor",
        )


def reach_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The length of the memory from a tensor's first element to its last."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, strides))


def is_out_of_reach(view: Tensor) -> bool:
    """Whether the GPU's kernel that makes it contiguous, as OneFlow does before most ops, would misplace elements."""
    if not view.is_cuda or not view.is_local or StockTensor.is_contiguous(view) or not (count := view.numel()):
        return False
    shape = view.shape
    return len(shape) > MOST_STRIDED_DIMS or max(count, reach_of(shape, StockTensor.stride(view))) > MOST_COUNTED
