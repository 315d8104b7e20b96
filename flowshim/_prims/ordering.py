"""A stable sort along the last dimension, of keys without NaN."""

import math

from .._backend import C
from .._core import dtypes
from .._core.primitives import carried, cast
from .._core.raw import counting, split_in_two
from .._core.tensor import Tensor
from .indexed import dim_gather, scatter
from .without_gradient import outside_autograd, searchsorted

# The GPU's kernel sizes its buffer in int32. It holds each key and a position twice, and a little more.
MOST_BUFFER_BYTES = 2**31 - 2**20


@outside_autograd
def arg_sort(keys: Tensor, descending: bool) -> Tensor:
    keys = carried(keys)
    if not keys.is_cuda or 2 * (keys.dtype.bytes + 4) * keys.numel() <= MOST_BUFFER_BYTES:
        return cast(C.arg_sort(keys, "DESCENDING" if descending else "ASCENDING"), dtypes.int64)
    rows = C.reshape(keys, [math.prod(keys.shape[:-1]), keys.shape[-1]])
    if rows.shape[0] > 1:
        return C.reshape(C.concat([arg_sort(part, descending) for part in split_in_two(rows, 0)], 0), keys.shape)
    if descending:
        rows = C.negative(rows) if dtypes.is_float(rows.dtype) else C.sub(-1, rows)
    return C.reshape(_merged(*split_in_two(C.reshape(rows, [-1]), 0)), keys.shape)


def _merged(early: Tensor, late: Tensor) -> Tensor:
    """The ascending order of two vectors in a row. A key's rank is that in its own, plus that among the other's."""
    orders = [arg_sort(part, False) for part in (early, late)]
    early, late = (dim_gather(part, 0, order) for part, order in zip((early, late), orders))
    ranks = [
        C.add(searchsorted(other, own, False, own is late), counting(own.numel(), own))
        for own, other in ((early, late), (late, early))
    ]
    places = C.concat([orders[0], C.add(orders[1], early.numel())], 0)
    return scatter(places, 0, C.concat(ranks, 0), places)
