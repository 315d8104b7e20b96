"""Kernels that count in 32 bits on a GPU: a larger tensor is taken in parts, or refused."""

import math
from collections.abc import Sequence

from .._backend import C
from .._core import limits
from .._core.arguments import reduced_shape
from .._core.raw import in_reach, split_in_two
from .._core.tensor import Tensor
from .define import Kernel


def counted(name: str, kernel: Kernel) -> Kernel:
    """For a kernel whose result is no larger than its arguments."""

    def call(first: Tensor, *others: object) -> Tensor:
        if first.is_cuda:
            limits.require_countable(name, *(x.numel() for x in (first, *others) if isinstance(x, Tensor)))
        return kernel(first, *others)

    return call


def reduced_in_parts(kernel: Kernel) -> Kernel:
    def call(input: Tensor, dims: Sequence[int], keepdim: bool = False) -> Tensor:
        if not input.is_cuda or input.numel() <= limits.MOST_COUNTED:
            return kernel(input, dims, keepdim)
        kept = reduced_shape(input.shape, dims, True)
        sizes = input.shape if 2 * math.prod(kept) <= limits.MOST_COUNTED else kept  # so that two results can be joined
        outer = next(d for d, size in enumerate(sizes) if size > 1)
        joined = C.concat([call(in_reach(part), dims, True) for part in split_in_two(input, outer)], outer)
        result = kernel(joined, [outer], True) if outer in dims else joined
        return C.reshape(result, reduced_shape(input.shape, dims, keepdim))

    return call
