"""Reductions over consecutive runs of one dimension."""

import math

from .._core.arguments import Number, replaced
from .._core.arguments import axis as _axis
from .._core.declare import op, ops
from .._core.errors import require
from .._core.tensor import Tensor
from .common import holds_anywhere, require_float

_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "max": -math.inf, "min": math.inf}


def _runs(lengths: Tensor | None, offsets: Tensor | None, size: int, unsafe: bool) -> Tensor:
    """Where each run starts, and the last ends."""
    if offsets is None:
        if lengths is None:
            raise RuntimeError("segment_reduce(): Either lengths or offsets must be defined.")
        offsets = ops.cat([lengths.new_zeros(*lengths.shape[:-1], 1), lengths], -1).cumsum(-1)
        fits = unsafe or not holds_anywhere(offsets[..., -1] != size)
        require(fits, "segment_reduce(): Expected all rows of lengths along axis to sum to the size of the data")
    is_broken = (offsets.diff() < 0).any() | (offsets < 0).any() | (offsets > size).any()
    require(not holds_anywhere(is_broken), "segment_reduce(): a segment has a negative length, or leaves the data")
    return offsets.long().contiguous()


@op(also=["_segment_reduce"])
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Number | None = None,
) -> Tensor:
    reduce, dim = {"amax": "max", "amin": "min"}.get(reduce, reduce), _axis(axis, len(data.shape))
    require(reduce in _NEUTRAL, f"reduce argument must be either sum, prod, mean, amax or amin, got {reduce}")
    require(indices is None, "segment_reduce(): indices based reduction is not supported yet.")
    require_float(data, "segment_reduce")
    ends = _runs(lengths, offsets, data.shape[dim], unsafe)
    require(tuple(ends.shape[:-1]) == tuple(data.shape[:dim]), "segment_reduce(): axis must be the last of the lengths")
    count, trailing = ends.shape[-1] - 1, [1] * (len(data.shape) - dim - 1)
    # Two more segments take what lies before the first and after the last.
    places = ops.arange(data.shape[dim], device=data.device).expand(data.shape[: dim + 1]).contiguous()
    index = ops.searchsorted(ends, places, right=True).reshape(*places.shape, *trailing).expand(data.shape)
    start = data.new_full(replaced(data.shape, dim, count + 2), _NEUTRAL[reduce] if initial is None else initial)
    result = start.scatter_reduce(dim, index, data, "sum" if reduce == "mean" else reduce).narrow(dim, 1, count)
    if reduce != "mean":
        return result
    sizes = ends.diff().reshape(*ends.shape[:-1], count, *trailing)
    means = result / sizes.clamp(min=1)
    return means.masked_fill(sizes == 0, math.nan) if initial is None else means
