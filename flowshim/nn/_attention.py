"""Multi-head attention as a function of its weights."""

import math
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim._core.transforms import indivisible


def additive_mask(mask: Tensor | None, name: str, dtype: Any) -> Tensor | None:
    """A mask to add to the scores: True, which means "do not attend", becomes -inf."""
    if mask is None or mask.is_floating_point():
        return mask
    if mask.dtype != fs.bool:
        raise AssertionError(f"only bool and floating types of {name} are supported")
    return fs.zeros_like(mask, dtype=dtype).masked_fill(mask, -math.inf)


def _merged_mask(
    attn_mask: Tensor | None, padding: Tensor | None, sizes: tuple[int, int, int, int], dtype: Any
) -> Tensor | None:
    """One mask that broadcasts to `sizes`: batch, heads, queries, keys."""
    batch, heads, queries, keys = sizes
    mask, padding = additive_mask(attn_mask, "attn_mask", dtype), additive_mask(padding, "key_padding_mask", dtype)
    if mask is not None:
        shapes = (queries, keys), (batch * heads, queries, keys)
        if tuple(mask.shape) not in shapes:
            raise RuntimeError(f"The shape of attn_mask is {tuple(mask.shape)}, but should be one of {shapes}.")
        mask = mask.reshape(sizes if mask.dim() == 3 else (1, 1, queries, keys))
    if padding is None:
        return mask
    if tuple(padding.shape) != (batch, keys):
        raise AssertionError(f"expecting key_padding_mask shape of {(batch, keys)}, but got {tuple(padding.shape)}")
    padding = padding.reshape(batch, 1, 1, keys)
    return padding if mask is None else mask + padding


@indivisible
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    F: Any = fs.nn.functional  # imported late, since it imports this
    if query.dim() not in (2, 3) or not query.dim() == key.dim() == value.dim():
        raise AssertionError(
            f"query, key and value must all be 2-D or all 3-D, but are {query.dim()}-D, {key.dim()}-D, {value.dim()}-D"
        )
    if is_causal and attn_mask is None:
        raise RuntimeError("Need attn_mask if specifying the is_causal hint.")
    self_attention, unbatched = query is key and key is value, query.dim() == 2
    if unbatched:
        query, key, value = query.unsqueeze(1), key.unsqueeze(1), value.unsqueeze(1)
        key_padding_mask = None if key_padding_mask is None else key_padding_mask.unsqueeze(0)
    length, batch, width = query.shape
    if width != embed_dim_to_check:
        raise AssertionError(f"was expecting embedding dimension of {embed_dim_to_check}, but got {width}")
    if width % num_heads:
        raise AssertionError(f"embed_dim {width} not divisible by num_heads {num_heads}")
    if tuple(key.shape[:2]) != tuple(value.shape[:2]):
        raise AssertionError(f"key shape {key.shape} does not match value shape {value.shape}")
    head_width = width // num_heads

    if self_attention and not use_separate_proj_weight:
        q, k, v = F.linear(query, in_proj_weight, in_proj_bias).chunk(3, -1)
    else:
        weights: Any = (q_proj_weight, k_proj_weight, v_proj_weight)
        if not use_separate_proj_weight and in_proj_weight is not None:
            weights = in_proj_weight.chunk(3)
        biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        q, k, v = map(F.linear, (query, key, value), weights, biases)

    def by_head(x: Tensor, learned: Tensor | None = None, static: Tensor | None = None) -> Tensor:
        if static is not None:
            return static.reshape(batch, num_heads, static.shape[1], head_width)
        if learned is not None:
            x = fs.cat([x, learned.expand(1, batch, width)])
        return x.reshape(x.shape[0], batch, num_heads, head_width).permute(1, 2, 0, 3)

    q, k, v = by_head(q), by_head(k, bias_k, static_k), by_head(v, bias_v, static_v)
    if add_zero_attn:
        k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
    added_keys = (bias_k is not None) + bool(add_zero_attn)
    causal = bool(is_causal) and key_padding_mask is None and not need_weights
    sizes = batch, num_heads, length, k.shape[2] - added_keys
    mask = None if causal else _merged_mask(attn_mask, key_padding_mask, sizes, q.dtype)
    if mask is not None and added_keys:
        mask = F.pad(mask, (0, added_keys))

    dropout_p, attention = dropout_p if training else 0.0, None
    if need_weights:
        scores = fs.matmul(q * math.sqrt(1.0 / head_width), k.transpose(-2, -1))
        attention = F.softmax(scores if mask is None else scores + mask, dim=-1)
        if dropout_p > 0:
            attention = F.dropout(attention, dropout_p)
        mixed = fs.matmul(attention, v)
        attention = attention.mean(1) if average_attn_weights else attention
        attention = attention.squeeze(0) if unbatched else attention
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout_p, causal)
    output = F.linear(mixed.permute(2, 0, 1, 3).reshape(length, batch, width), out_proj_weight, out_proj_bias)
    return output.squeeze(1) if unbatched else output, attention
