"""Convolutions. Each is checked and brought to one form, which `convolve` or `deconvolve` computes."""

import math
from collections.abc import Sequence
from typing import Any

from .. import _prims as prims
from .._core import dtypes, layouts, limits
from .._core.arguments import Shape, integer, repeated, tensor_argument
from .._core.declare import op, ops
from .._core.errors import require
from .._core.primitives import hollow
from .._core.promotion import widen_halves_on_cpu
from .._core.state import state
from .._core.tensor import Tensor
from .common import along

CONVOLUTION: dict[str, Any] = {
    "cast": widen_halves_on_cpu,
    "autocast": "lower",
    "saves": ("input", "weight"),
    "one_node": True,
}
Ints = list[int]


def _with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    return result if bias is None else result + along(bias, 1, len(result.shape))


@op(hidden=True, view=True)
def convolve(
    input: Tensor, weight: Tensor, bias: Tensor | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Tensor:
    """Batched and not empty, with 2 or 3 spatial dimensions."""
    return _with_bias(prims.conv(input, weight, stride, padding, dilation, groups), bias)


@op(hidden=True, view=True)
def deconvolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    return _with_bias(prims.deconv(input, weight, stride, padding, output_padding, dilation, groups), bias)


def _check(name: str, input: Tensor, weight: Tensor, bias: Any, rank: int, groups: int, transposed: bool) -> int:
    """Returns the number of output channels."""
    shapes = f"weight of size {list(tensor_argument(weight, name).shape)}"
    if len(input.shape) not in (rank + 1, rank + 2):
        raise RuntimeError(
            f"Expected {rank + 1}D (unbatched) or {rank + 2}D (batched) input to {name}, "
            f"but got input of size: {list(input.shape)}"
        )
    require(len(weight.shape) == rank + 2 and all(weight.shape[2:]), f"{name} cannot take a {shapes}")
    require(
        groups > 0 and weight.shape[0] % groups == 0,
        f"Given groups={groups}, the first dimension of {shapes} must be a multiple",
    )
    taken, made = weight.shape[1] * groups, weight.shape[0]
    taken, made = (made, taken) if transposed else (taken, made)
    if input.shape[-rank - 1] != taken:
        raise RuntimeError(
            f"Given groups={groups}, {shapes}, expected input{list(input.shape)} to have {taken} channels, "
            f"but got {input.shape[-rank - 1]} channels instead"
        )
    if bias is not None and bias.shape != (made,):
        raise RuntimeError(
            f"Given {shapes}, expected bias to be 1-dimensional with {made} elements, but got size {list(bias.shape)}"
        )
    for other in (weight, bias):
        if other is not None and other.dtype is not input.dtype:
            raise RuntimeError(f"Input type ({input.dtype}) and weight or bias type ({other.dtype}) should be the same")
    return int(made)


def _run(
    kernel: Any, input: Tensor, weight: Tensor, bias: Any, shape: Ints, settings: list[tuple[Ints, int]], groups: int
) -> Tensor:
    """`shape` is the result's, without the batch. Each setting comes with its value for an added dimension."""
    rank = len(shape) - 1
    require(
        min(shape[1:]) > 0, f"Kernel size can't be greater than actual input size: the output would have size {shape}"
    )
    batch, dtype = list(input.shape[: -rank - 1]), input.dtype
    if not input.numel() or not weight.numel():
        result = hollow(batch + shape, input, weight)
        return result if bias is None else result + along(bias, len(batch), len(result.shape))
    if input.is_cuda:
        limits.require_countable("a convolution", input.numel(), weight.numel(), math.prod(batch + shape))
    if not dtypes.is_float(dtype):
        input, weight, bias = input.double(), weight.double(), None if bias is None else bias.double()
    if not batch:
        input = input.unsqueeze(0)
    if rank == 1:
        input, weight = input.unsqueeze(2), weight.unsqueeze(2)
    result = kernel(
        input, weight, bias, *([neutral, *values] if rank == 1 else values for values, neutral in settings), groups
    )
    return (result if batch and rank > 1 else result.reshape(batch + shape)).to(dtype)


def _layout(rank: int) -> layouts.Rule:
    """PyTorch convolves a batch, and a sequence as a contiguous image of one row."""

    def rule(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
        input, weight = inputs[:2]
        if rank == 1:
            if not layouts.is_channels_last_with(weight, 2):
                return None
            return layouts.channels_last_strides_without([1, *shape][-3:], 2)[-len(shape) :]
        if len(shape) == rank + 2:
            return layouts.format_of_input_or_weight(inputs, shape)
        is_last = layouts.is_channels_last_with(input, 0) or layouts.is_channels_last(weight)
        return layouts.channels_last_strides_without(shape, 0) if is_last else None

    return rule


def _layout_of_transposed_volume(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints | int = 1,
    padding: Ints | int = 0,
    output_padding: Ints | int = 0,
    groups: int = 1,
    dilation: Ints | int = 1,
) -> layouts.Rule:
    """Of PyTorch's kernels for it, only oneDNN's keeps channels last. This is when PyTorch picks that."""
    steps, shape, kernel = repeated(stride, 3, "stride"), [1, *input.shape][-5:], weight.shape[-2:]
    fits = all(extra < step for extra, step in zip(repeated(output_padding, 3, "output_padding"), steps))
    is_dense_product = max(*steps, *repeated(dilation, 3, "dilation"), *kernel, state.threads) == 1 and shape[0] < 16
    is_large = groups > 1 or min(kernel) > 3 or shape[0] > 1 or math.prod(shape[:4]) > 20480
    keeps = input.is_cuda or (input.dtype is dtypes.float32 and fits and is_large and not is_dense_product)
    return _layout(3) if keeps else layouts.contiguous


def _is_no_batch(inputs: Sequence[Tensor]) -> bool:
    """PyTorch then adds a dimension to the input, and takes it from the result."""
    return len(inputs[0].shape) < len(inputs[1].shape)


def _viewed(inputs: Sequence[Tensor]) -> tuple[str, ...]:
    return ("input",) * _is_no_batch(inputs)


def _declare(rank: int) -> None:
    @op(
        f"conv{rank}d",
        also=[f"F.conv{rank}d"],
        through_views=_viewed,
        ends_in_view=_is_no_batch,
        rereads=("input", "weight"),
        layout=_layout(rank),
        **CONVOLUTION,
    )
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        groups = integer(groups, "groups")
        channels = _check(f"conv{rank}d", input, weight, bias, rank, groups, False)
        stride, dilation = repeated(stride, rank, "stride"), repeated(dilation, rank, "dilation")
        reach = [d * (k - 1) for d, k in zip(dilation, weight.shape[2:])]
        if isinstance(padding, str):
            require(padding in ("same", "valid"), f"Invalid padding string: '{padding}'")
            require(padding == "valid" or max(stride) == 1, "padding='same' is not supported for strided convolutions")
            if padding == "same" and any(n % 2 for n in reach):
                input = ops.constant_pad_nd(input, [extra for n in reversed(reach) for extra in (0, n % 2)])
            padding = [n // 2 for n in reach] if padding == "same" else 0
        padding = repeated(padding, rank, "padding")
        require(
            min(*stride, *dilation) > 0 and min(padding) >= 0,
            "stride and dilation must be positive, and padding not negative",
        )
        size = [(n + 2 * p - r - 1) // s + 1 for n, p, r, s in zip(input.shape[-rank:], padding, reach, stride)]
        return _run(
            convolve, input, weight, bias, [channels, *size], [(stride, 1), (padding, 0), (dilation, 1)], groups
        )

    layout = layouts.BySettings(_layout_of_transposed_volume) if rank == 3 else _layout(rank)

    @op(
        f"conv_transpose{rank}d",
        also=[f"F.conv_transpose{rank}d"],
        through_views=_viewed,
        ends_in_view=_is_no_batch,
        rereads=("weight",),
        layout=layout,
        **CONVOLUTION,
    )
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tensor:
        groups = integer(groups, "groups")
        channels = _check(f"conv_transpose{rank}d", input, weight, bias, rank, groups, True)
        stride, dilation = repeated(stride, rank, "stride"), repeated(dilation, rank, "dilation")
        padding, extra = repeated(padding, rank, "padding"), repeated(output_padding, rank, "output_padding")
        require(
            min(*stride, *dilation) > 0 and min(*padding, *extra) >= 0,
            "stride and dilation must be positive, and padding not negative",
        )
        require(
            all(e < max(s, d) for e, s, d in zip(extra, stride, dilation)),
            "output padding must be smaller than either stride or dilation",
        )
        size = [
            (n - 1) * s - 2 * p + d * (k - 1) + e + 1
            for n, k, s, p, d, e in zip(input.shape[-rank:], weight.shape[2:], stride, padding, dilation, extra)
        ]
        if any(e >= s for e, s in zip(extra, stride)):  # OneFlow takes less; a row of zeros adds one stride
            input = ops.constant_pad_nd(input, [n for e, s in zip(extra[::-1], stride[::-1]) for n in (0, e // s)])
            extra = [e % s for e, s in zip(extra, stride)]
        return _run(
            deconvolve,
            input,
            weight,
            bias,
            [channels, *size],
            [(stride, 1), (padding, 0), (extra, 0), (dilation, 1)],
            groups,
        )


for _rank in (1, 2, 3):
    _declare(_rank)


@op(also=["F.conv_tbc"], **CONVOLUTION)
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    return ops.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad).permute(2, 0, 1)
