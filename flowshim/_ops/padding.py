"""Padding, and ops that only rearrange an image's elements."""

import math
from typing import Any

import numpy as np

from .._core import dtypes, layouts
from .._core.arguments import Operand, integers, number, repeated, replaced
from .._core.arrays import Array, array_beside
from .._core.autograd.flats import depend_in_name
from .._core.declare import FUNCTIONAL, op, ops
from .._core.errors import require
from .._core.primitives import constant
from .._core.tensor import Tensor
from .common import arranged_by
from .indexing import take_rows


def _margins(input: Tensor, pad: Any) -> list[tuple[int, int, int]]:
    """(dim, before, after), from the last dimension on."""
    pad, rank = integers(pad, "pad"), len(input.shape)
    require(len(pad) % 2 == 0, "Padding length must be divisible by 2")
    require(len(pad) <= 2 * rank, f"Padding length {len(pad)} is more than twice the input's {rank} dimensions")
    return [(rank - 1 - i, pad[2 * i], pad[2 * i + 1]) for i in range(len(pad) // 2)]


@op(view=True, saves=())
def constant_pad_nd(input: Tensor, pad: Any, value: Any = 0) -> Tensor:
    margins = _margins(input, pad)
    grows = any(before > 0 or after > 0 for _, before, after in margins)
    rule = layouts.format_of_input if grows else layouts.order_of_input
    return arranged_by(rule, [input], _padded_with(input, margins, value))


@op(hidden=True, saves=())
def _padded_with(input: Tensor, margins: list[tuple[int, int, int]], value: Operand) -> Tensor:
    for dim, before, after in margins:
        if before < 0 or after < 0:
            input = input.narrow(dim, max(-before, 0), input.shape[dim] + min(before, 0) + min(after, 0))
        if before > 0 or after > 0:
            left, right = (
                constant(number(value), input, replaced(input.shape, dim, max(n, 0))) for n in (before, after)
            )
            input = ops.cat([left, input, right], dim)
    return input


def _sources(mode: str, size: int, before: int, after: int) -> Array:
    places = np.arange(-before, size + after)
    require(size and len(places), f"pad: a dimension of size {size} is too small for the padding ({before}, {after})")
    if mode == "replicate":
        return np.clip(places, 0, size - 1)
    if mode == "reflect":
        require(
            max(before, after) < size,
            f"Padding size ({before}, {after}) should be less than the input dimension {size}",
        )
        return size - 1 - np.abs(size - 1 - np.abs(places))
    require(max(before, after) <= size, "Padding value causes wrapping around more than once.")
    cut = max(-before, 0)
    return (places - cut) % (size - cut + min(after, 0)) + cut


@op(module=FUNCTIONAL, view=True, saves=())
def pad(input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Tensor:
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    require(mode in ("reflect", "replicate", "circular"), f"Unrecognised padding mode {mode}", NotImplementedError)
    require(not value, f'Padding mode "{mode}" doesn\'t take in value argument')
    margins = _margins(input, pad)
    if len(input.shape) - len(margins) not in (1, 2):
        raise NotImplementedError(
            f"Padding size {2 * len(margins)} is not supported for {len(input.shape)}D input tensor."
        )
    result = _padded_from_itself(input, margins, mode)
    if mode == "circular":
        return result
    return arranged_by(layouts.format_of_input, [input], depend_in_name("pad", result, [input], gives_zeros=True))


@op(hidden=True, saves=())
def _padded_from_itself(input: Tensor, margins: list[tuple[int, int, int]], mode: str) -> Tensor:
    for dim, before, after in margins:
        input = take_rows(
            input, array_beside(_sources(mode, input.shape[dim], before, after), input, dtypes.int64), dim
        )
    return input


def _regrouped(input: Tensor, parts: list[int], order: list[int], shape: list[int]) -> Tensor:
    lead = list(input.shape[:-3])
    return input.reshape(math.prod(lead), *parts).permute(0, *(d + 1 for d in order)).reshape(lead + shape)


@op(also=["F.pixel_shuffle"], saves=(), layout=layouts.format_of_input)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    require(
        len(input.shape) >= 3 and upscale_factor > 0,
        "pixel_shuffle expects at least 3 dimensions, and a positive factor",
    )
    (channels, height, width), r = input.shape[-3:], upscale_factor
    require(
        channels % (r * r) == 0,
        f"pixel_shuffle expects its input's 'channel' dimension, {channels}, to be divisible by {r * r}",
    )
    kept = channels // (r * r)
    return _regrouped(input, [kept, r, r, height, width], [0, 3, 1, 4, 2], [kept, height * r, width * r])


@op(also=["F.pixel_unshuffle"], saves=(), layout=layouts.format_of_input)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    require(
        len(input.shape) >= 3 and downscale_factor > 0,
        "pixel_unshuffle expects at least 3 dimensions, and a positive factor",
    )
    (channels, height, width), r = input.shape[-3:], downscale_factor
    require(height % r == 0 == width % r, f"pixel_unshuffle expects height and width to be divisible by {r}")
    height, width = height // r, width // r
    return _regrouped(input, [channels, height, r, width, r], [0, 2, 4, 1, 3], [channels * r * r, height, width])


@op(
    also=["F.channel_shuffle", "native_channel_shuffle", "F.native_channel_shuffle"],
    saves=(),
    layout=layouts.format_of_input,
)
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    require(len(input.shape) > 2, "channel_shuffle expects input with > 2 dims")
    require(groups > 0 and input.shape[1] % groups == 0, "Number of channels must be divisible by groups.")
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).reshape(input.shape)


def _patches(
    size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> tuple[Array, list[int], list[int]]:
    """For each place in the kernel and each patch, a position in the padded image; its size; the padding."""
    names = ("kernel_size", "dilation", "padding", "stride")
    kernel, spacing, margin, step = (
        repeated(v, 2, name) for v, name in zip((kernel_size, dilation, padding, stride), names)
    )
    require(min(*kernel, *spacing, *step) > 0 and min(margin) >= 0, "kernel size, dilation and stride must be positive")
    padded = [n + 2 * m for n, m in zip(size, margin)]
    rows, columns = (
        np.arange(k)[:, None] * d + np.arange(0, n - d * (k - 1), s)
        for n, k, d, s in zip(padded, kernel, spacing, step)
    )
    require(rows.size and columns.size, f"the kernel {kernel} does not fit an input of spatial size {list(size)}")
    positions = rows[:, None, :, None] * padded[1] + columns[None, :, None, :]
    return positions.reshape(math.prod(kernel), -1), padded, margin


@op(module=FUNCTIONAL, saves=())
def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    require(
        len(input.shape) in (3, 4), f"Expected 3D or 4D (batch mode) tensor for input, but got: {list(input.shape)}"
    )
    positions, _, (top, left) = _patches(input.shape[-2:], kernel_size, dilation, padding, stride)
    flat = constant_pad_nd(input, (left, left, top, top)).flatten(-2)
    patches = take_rows(flat, array_beside(positions.ravel(), input, dtypes.int64), len(flat.shape) - 1)
    return patches.reshape(*input.shape[:-3], input.shape[-3] * positions.shape[0], positions.shape[1])


@op(module=FUNCTIONAL, saves=())
def fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    require(
        len(input.shape) in (2, 3), f"Expected 2D or 3D (batch mode) tensor for input, but got: {list(input.shape)}"
    )
    height, width = repeated(output_size, 2, "output_size")
    positions, padded, (top, left) = _patches((height, width), kernel_size, dilation, padding, stride)
    if input.shape[-2] % positions.shape[0] or input.shape[-1] != positions.shape[1]:
        raise RuntimeError(
            f"fold: an input of shape {list(input.shape)} does not hold "
            f"{positions.shape[1]} blocks of {positions.shape[0]}"
        )
    lead = [*input.shape[:-2], input.shape[-2] // positions.shape[0]]
    index = array_beside(positions.ravel(), input, dtypes.int64)
    image = constant(0, input, [*lead, math.prod(padded)])._put_rows(
        index, input.reshape(*lead, positions.size), len(lead), True
    )
    return image.reshape(*lead, *padded)[..., top : top + height, left : left + width]
