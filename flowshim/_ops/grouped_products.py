"""Many matrix products in one call, as mixtures of experts make them."""

import itertools

from .._core.declare import FUNCTIONAL, op, ops
from .._core.dtypes import DType, int32
from .._core.errors import require
from .._core.tensor import Tensor


def _lengths(offs: Tensor, total: int) -> list[int]:
    """Of each group, and last of what lies beyond them."""
    require(offs.dim() == 1 and offs.dtype is int32, "offs must be a one-dimensional tensor of int32")
    lengths = [stop - start for start, stop in itertools.pairwise([0, *offs.tolist(), total])]
    require(min(lengths) >= 0, f"offs must not decrease, nor go beyond the {total} elements that it divides")
    return lengths


@op("_grouped_mm")
def _products(
    input: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: DType = None
) -> Tensor:
    """`offs` holds where each group ends, in the operands that have two dimensions. What lies beyond is zero."""
    ranks = input.dim(), mat2.dim()
    require(set(ranks) <= {2, 3}, f"grouped_mm takes operands of 2 or 3 dimensions, but got {ranks[0]} and {ranks[1]}")
    require((offs is None) == (ranks == (3, 3)), "Have to provide offsets if there is a 2d matrix, and not otherwise")
    require(bias is None, "Bias not supported yet")
    require(out_dtype in (None, input.dtype), "Grouped gemm output dtype must match `mat_a` dtype")
    if offs is None:
        return input.bmm(mat2)
    if ranks == (2, 2):
        lengths = _lengths(offs, input.shape[1])
        return ops.stack([a @ b for a, b in zip(input.split(lengths, 1)[:-1], mat2.split(lengths, 0))])
    divided, stack, dim = (input, mat2, 0) if ranks == (2, 3) else (mat2, input, 1)
    require(len(offs) == len(stack), "matrix batch sizes have to match")
    *parts, beyond = divided.split(_lengths(offs, divided.shape[dim]), dim)
    products = [matrix @ part if dim else part @ matrix for part, matrix in zip(parts, stack.unbind(0))]
    rest = (input.shape[1], beyond.shape[1]) if dim else (beyond.shape[0], mat2.shape[2])
    return ops.cat([*products, input.new_zeros(rest)], dim)


@op(module=FUNCTIONAL)
def grouped_mm(
    mat_a: Tensor, mat_b: Tensor, *, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: DType = None
) -> Tensor:
    return _products(mat_a, mat_b, offs, bias, out_dtype)
