"""The shapes of results that have sizes of their own."""

import functools
import math
from collections.abc import Sequence

from ..._core import dtypes
from ..._core.arguments import Shape, axis, broadcast, integers, replaced, sizes
from ..._core.declare import ops
from ..._core.errors import require
from ..._core.promotion import map_tensors
from ..._core.tensor import Tensor
from ..._ops.subscripts import shape_picked
from ..calls import RESHAPING_IN_PLACE, Call
from .probing import needs_values, on_twins
from .tensor import RULES, Meta, described, following

RULES.composed("hstack vstack dstack column_stack meshgrid tile F.multi_head_attention_forward")


def written(call: Call) -> Tensor:
    """An in-place op on a meta tensor has nothing to change."""
    target = call.first
    if not isinstance(target, Meta):
        raise NotImplementedError(f"Cannot copy out of meta tensor; no data! {call.name} needs its values")
    if call.name in RESHAPING_IN_PLACE:
        return target._rebind(getattr(target, call.name[:-1])(*call.args[1:], **call.kwargs))
    if call.name == "copy_" or (call.out_of_place and Call.of(call.out_of_place, (), {}, None).operand_count):
        shape = broadcast(tensor.shape for tensor in call.tensors)
        fits = shape[len(shape) - len(target.shape) :] == list(target.shape) and math.prod(shape) == target.numel()
        require(fits, f"output with shape {list(target.shape)} doesn't match the broadcast shape {shape}")
    return target


@RULES.generic("__setitem__")
def _setitem(call: Call) -> None:
    written(call)


@RULES.generic("__getitem__")
def _getitem(call: Call) -> object:
    def as_index(index: Tensor) -> Tensor:
        if index.is_meta and index.dtype in (dtypes.bool_, dtypes.uint8):
            needs_values(call)
        return ops.zeros((), dtype=index.dtype, device="cpu").expand(index.shape) if index.is_meta else index

    input = call.first
    require(input.is_meta, "indices should be either on cpu or on the same device as the indexed tensor")
    box, shape = shape_picked(input, map_tensors(call.args[1], as_index))
    return box if shape is None else following(described(shape, input.dtype), [input])


def _joined(tensors: Sequence[Tensor], shape: Shape) -> Tensor:
    return following(described(shape, functools.reduce(dtypes.promote_types, (x.dtype for x in tensors))), tensors)


@RULES.of("cat")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    shapes = [tensor.shape for tensor in tensors if tensor.shape != (0,)] or [(0,)]
    dim = axis(dim, len(shapes[0]))
    rests = {tuple(replaced(shape, dim)) for shape in shapes}
    require(len(rests) == 1, f"Sizes of tensors must match except in dimension {dim}, but got {shapes}")
    return _joined(tensors, replaced(shapes[0], dim, sum(shape[dim] for shape in shapes)))


@RULES.of("stack")
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@RULES.of("repeat")
def _repeat(input: Tensor, *counts: object, repeats: object = None) -> Tensor:
    times = sizes(counts if repeats is None else repeats)
    require(len(times) >= len(input.shape), "Number of dimensions of repeat dims can not be smaller than of tensor")
    shape = [1] * (len(times) - len(input.shape)) + list(input.shape)
    return _joined([input], [a * b for a, b in zip(shape, times)])


@RULES.generic("repeat_interleave")
def _repeat_interleave(call: Call) -> object:
    named = call.bound(with_defaults=True).arguments
    input, repeats, dim, size = (named[key] for key in ("input", "repeats", "dim", "output_size"))
    shape, dim = ([input.numel()], 0) if dim is None else (input.shape, axis(dim, len(input.shape)))
    if size is None:
        if repeats is None or (isinstance(repeats, Tensor) and repeats.is_meta):
            needs_values(call)
        size = int(ops.as_tensor(repeats, device="cpu").expand(shape[dim]).sum())
    return _joined([input], replaced(shape, dim, size))


@RULES.generic("F.layer_norm layer_norm F.rms_norm F.group_norm F.local_response_norm")
def _normalized(call: Call) -> Tensor:
    input, named = call.first, call.bound().arguments
    last = integers(named["normalized_shape"]) if "normalized_shape" in named else []
    fits = list(input.shape)[len(input.shape) - len(last) :] == last
    require(fits, f"Given normalized_shape={last}, expected input with shape [*, {last}], but got {list(input.shape)}")
    return following(described(input.shape, input.dtype), call.tensors)


@RULES.generic("F.scaled_dot_product_attention")
def _attention(call: Call) -> object:
    query, key, value = call.tensors[:3]
    require(query.shape[-1] == key.shape[-1], f"queries of {list(query.shape)} do not fit keys of {list(key.shape)}")
    shares_heads = call.bound().arguments.get("enable_gqa")
    batch = broadcast([query.shape[:-2], (*key.shape[:-3], 1) if shares_heads else key.shape[:-2]])
    return following(described([*batch, query.shape[-2], value.shape[-1]], query.dtype), call.tensors)


@RULES.generic("topk")
def _topk(call: Call) -> object:
    input, named = call.first, call.bound(with_defaults=True).arguments
    dim = axis(named["dim"], len(input.shape))
    require(0 <= named["k"] <= (input.shape or [1])[dim], "selected index k out of range")
    shape = replaced(input.shape, dim, named["k"]) if input.shape else []
    return on_twins(call, lambda x: [1] * len(x.shape), lambda _: shape, k=1)


@RULES.generic("F.pad constant_pad_nd")
def _pad(call: Call) -> Tensor:
    shape, margins = list(call.first.shape), integers(call.bound().arguments["pad"])
    require(len(margins) % 2 == 0 and len(margins) <= 2 * len(shape), f"{margins} is no padding for a shape of {shape}")
    for i, margin in enumerate(margins):
        shape[-1 - i // 2] += margin
    return _joined([call.first], sizes(shape))


@RULES.generic(" ".join(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
def _convolution(call: Call) -> object:
    input, weight = call.tensors[:2]
    rank, groups = int(call.name[-2]), call.bound(with_defaults=True).arguments["groups"]
    pair = weight.shape[0], weight.shape[1] * groups
    takes, gives = pair if "transpose" in call.name else pair[::-1]
    if len(input.shape) not in (rank + 1, rank + 2) or input.shape[-rank - 1] != takes:
        raise RuntimeError(
            f"Given groups={groups}, weight of size {list(weight.shape)}, expected input{list(input.shape)} "
            f"to have {takes} channels and {rank} dimensions after them"
        )
    leading = [*input.shape[: -rank - 1], gives]
    return _by_one_plane(call, rank, leading, groups=1, bias=None)


def _by_one_plane(call: Call, rank: int, leading: Shape, **named: object) -> object:
    """For an op that treats the dimensions before the last `rank` alike."""
    return on_twins(
        call, lambda x: [*[1] * len(x.shape[:-rank]), *x.shape[-rank:]], lambda x: [*leading, *x.shape[-rank:]], **named
    )


_POOLS = "max_pool{}d max_pool{}d_with_indices avg_pool{}d lp_pool{}d adaptive_max_pool{}d adaptive_avg_pool{}d"


@RULES.generic(" ".join(f"F.{name.format(rank)}" for name in _POOLS.split() for rank in (1, 2, 3)))
def _pooled(call: Call) -> object:
    rank = next(int(letter) for letter in call.name if letter.isdigit())
    return _by_one_plane(call, rank, call.first.shape[:-rank])


@RULES.generic("F.interpolate F.upsample F.upsample_nearest F.upsample_bilinear")
def _resized(call: Call) -> object:
    return _by_one_plane(call, max(len(call.first.shape) - 2, 1), call.first.shape[:2])
