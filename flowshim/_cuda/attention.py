"""Scaled dot-product attention. OneFlow's one kernel for it has no gradient, and takes TF32 for float32."""

import math

from .._core import dtypes
from .._core.declare import F, ops
from .._core.primitives import unchanged
from .._core.tensor import Tensor
from .._ops import attention
from .entry import cuda_kernel, fused, launch, packed


def _without_future(scores: Tensor) -> Tensor:
    """The gradient needs no mask: softmax gives zero where its result is."""
    (value,) = launch(
        "tril", {"in": packed(scores)}, ["out"], floating_fill_value=-math.inf, is_floating_fill_value=True
    )
    return fused("tril", value, [scores], [], unchanged, unchanged)


@cuda_kernel(attention.attended)
def attended(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """As in PyTorch's kernels, scores are float32, and the weights meet the values in those values' own dtype."""
    if enable_gqa:
        key, value = attention.for_each_head(query, key, value)
    if mask is not None and (is_causal or not (mask.dtype is dtypes.bool_ or dtypes.is_float(mask.dtype))):
        return NotImplemented
    wide = dtypes.widened(query.dtype)
    scores = query.to(wide) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale) @ key.to(wide).mT
    sees = None
    if is_causal:
        scores = _without_future(scores)
    elif mask is not None:  # a query that may see nothing gets zeros, where softmax would give NaN
        is_additive = mask.dtype is not dtypes.bool_
        sees = (mask != -math.inf if is_additive else mask).any(-1, True)
        scores = scores + (mask.where(sees, 0) if is_additive else ops.where(mask | ~sees, 0.0, -math.inf)).to(wide)
    mixed = F.dropout(scores.softmax(-1).to(value.dtype), dropout_p) @ value
    return mixed if sees is None else mixed * sees
