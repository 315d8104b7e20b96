"""Dropout, with PyTorch's masks."""

import math
from collections.abc import Sequence
from typing import Any

from .._core import layouts
from .._core.arguments import Shape
from .._core.declare import FUNCTIONAL, op, update
from .._core.devices import place_of
from .._core.errors import require
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .sampling import coin_flips, in_memory_order

_SATURATION = 1.7580993408473766  # the value that SELU tends to, negated


def _kept(input: Tensor, p: float, by_channel: bool) -> Tensor:
    def draw(shape: Any) -> Tensor:
        return coin_flips(shape, input.dtype, place_of(input), None, 1 - p)

    if not by_channel:
        return in_memory_order(input, draw)
    require(len(input.shape) >= 2, "Feature dropout requires at least 2 dimensions in the input")
    return draw([*input.shape[:2], *[1] * (len(input.shape) - 2)])


def _dropped(input: Tensor, p: float, by_channel: bool = False, alpha: bool = False) -> Tensor:
    if p == 1:
        return input * 0
    kept = _kept(input, p, by_channel)
    if not alpha:
        return input * (kept / (1 - p))
    scale = ((_SATURATION**2 * p + 1) * (1 - p)) ** -0.5
    return input * (kept * scale) + (kept - 1 + p) * (_SATURATION * scale)


def _layout_by_channel(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    """That of a product with one number for each channel."""
    input = inputs[0]
    if layouts.has_usual_strides(input) or (input.is_contiguous() and math.prod(shape[2:]) == 1):
        return None
    return layouts.ordered_by([input.stride(), [shape[1], 1, *(int(size == 1) for size in list(shape)[2:])]], shape)


dropped = op("dropped", hidden=True, cast=widen_halves, saves=(), layout=layouts.pointwise)(_dropped)
dropped_channels = op("dropped_channels", hidden=True, cast=widen_halves, saves=(), layout=_layout_by_channel)(_dropped)


def _apply(
    input: Tensor, p: float, training: bool, inplace: bool, by_channel: bool = False, alpha: bool = False
) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0 or not input.numel():
        return input
    drop = dropped_channels if by_channel else dropped
    return update(input, drop, p, by_channel, alpha) if inplace else drop(input, p, by_channel, alpha)


@op(module=FUNCTIONAL, view=True)
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _apply(input, p, training, inplace)


@op(module=FUNCTIONAL, view=True)
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    return _apply(input, p, training, inplace, alpha=True)


@op(module=FUNCTIONAL, view=True)
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    return _apply(input, p, training, inplace, by_channel=True, alpha=True)


def _declare_spatial(rank: int) -> None:
    @op(f"dropout{rank}d", module=FUNCTIONAL, view=True)
    def spatial(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        require(
            rank != 1 or len(input.shape) in (2, 3),
            f"dropout1d: Expected 2D or 3D input, but received a {len(input.shape)}D input.",
        )
        if rank == 2 or len(input.shape) == rank + 2:
            return _apply(input, p, training, inplace, by_channel=True)
        return _apply(input.unsqueeze(0), p, training, inplace, by_channel=True).squeeze(0)


def _declare_in_torch(name: str, by_channel: bool, alpha: bool) -> None:
    @op(name, view=True)
    def in_torch(input: Tensor, p: float, train: bool) -> Tensor:
        return _apply(input, p, train, False, by_channel, alpha)


for _rank in (1, 2, 3):
    _declare_spatial(_rank)
_declare_in_torch("dropout", False, False)
_declare_in_torch("feature_dropout", True, False)
_declare_in_torch("alpha_dropout", False, True)
_declare_in_torch("feature_alpha_dropout", True, True)
