"""The first few values in order, without sorting the rest."""

import numpy as np

from .._core import dtypes
from .._core.arguments import axis
from .._core.primitives import carried
from .._core.raw import bare
from .._core.tensor import Tensor
from .._ops import sorting
from .._ops.reductions import picked
from .entry import cuda_kernel, launch, packed, record_of

_MOST_IN_HEAP = 128  # for more, OneFlow sorts


@cuda_kernel(sorting.topk, None)
def topk(input: Tensor, k: int, dim: int | None = -1, largest: bool = True, sorted: bool = True) -> object:
    """On floats the kernel would pass over NaN and -inf, and give positions that do not exist."""
    dim = axis(-1 if dim is None else dim, len(input.shape))
    if not input.shape or type(k) is not int or not 0 < k <= min(input.shape[dim], _MOST_IN_HEAP):
        return NotImplemented
    keys = packed(bare(input).movedim(dim, -1))
    keys = sorting.as_integers(keys) if dtypes.is_float(keys.dtype) else carried(keys)
    (found,) = launch("top_k", {"in": keys if largest else -1 - keys}, ["out"], k=np.int32(k), sorted=True)
    return picked(record_of(sorting.topk).returns, input, dim, packed(found.movedim(-1, dim)))
