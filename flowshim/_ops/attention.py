"""Scaled dot-product attention."""

import math

from .._core import dtypes, layouts
from .._core.declare import FUNCTIONAL, F, op, ops
from .._core.errors import require
from .._core.primitives import counting, is_dense
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .common import INF, arranged_by

_SAVES = ("query", "key", "value")


def _has_fused_kernel(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool) -> bool:
    """Whether PyTorch would run it. Only that kernel lays the result out as the query is."""
    rank = len(query.shape)
    return (
        rank in (3, 4)
        and (mask is None or (not mask.requires_grad and len(mask.shape) in (2, rank)))
        and all(
            len(x.shape) == rank
            and x.stride(-1) == 1
            and (x.shape[:-3], x.shape[-1]) == (query.shape[:-3], query.shape[-1])
            and (enable_gqa or x.shape[-3] == query.shape[-3])
            for x in (query, key, value)
        )
    )


@op(module=FUNCTIONAL, view=True, autocast="lower", saves=_SAVES)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require(
        min(len(x.shape) for x in (query, key, value)) >= 2,
        "Expected query, key, and value to all be at least 2 dimensional",
    )
    result = attended(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if is_dense(query) or dropout_p or not _has_fused_kernel(query, key, value, attn_mask, enable_gqa):
        return result
    return arranged_by(layouts.like_input, [query], result)


def for_each_head(query: Tensor, *shared: Tensor) -> list[Tensor]:
    require(
        all(query.shape[-3] % x.shape[-3] == 0 for x in shared),
        "Number of heads in key and value must divide the number of heads in query",
    )
    return [x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in shared]


@op("_attended", hidden=True, cast=widen_halves, saves=(*_SAVES, "result"))
def attended(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if enable_gqa:
        key, value = for_each_head(query, key, value)
    scores = query * (1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale) @ key.mT
    if is_causal:
        future = counting(scores.shape[-1], scores) > counting(scores.shape[-2], scores).unsqueeze(1)
        scores = scores + ops.zeros_like(future, dtype=scores.dtype).masked_fill(future, -INF)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        if attn_mask.dtype is dtypes.bool_:
            attn_mask = ops.where(attn_mask, 0.0, -INF).to(scores.dtype)
        require(
            dtypes.is_float(attn_mask.dtype), f"Expected attn_mask dtype to be bool or float, but got {attn_mask.dtype}"
        )
        # A query that may see nothing gets zeros, where softmax would give NaN.
        hidden = (attn_mask == -INF) | future if is_causal else attn_mask == -INF
        blind = hidden.all(-1, True)
        scores = scores + attn_mask
        weights = (scores.masked_fill(blind, 0)).softmax(-1) * ~blind
    return F.dropout(weights, dropout_p) @ value
