"""The gradients of grid_sample, written with ops so that they can be differentiated again."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

from .._core.autograd.derivatives import derived
from .._core.declare import ops
from .._core.tensor import Tensor

_A = -0.75  # of the cubic convolution


class _Tap(NamedTuple):
    """One of the pixels, along one dimension, that a point reads."""

    place: Tensor
    weight: Tensor
    slope: Tensor  # of the weight, by the grid's coordinate


def _padded(x: Tensor, size: int, padding: str, aligned: bool) -> tuple[Tensor, Tensor]:
    """Where a coordinate lands, and the derivative of that."""
    slope = ops.ones_like(x)
    if padding == "reflection" and (span := size - aligned):
        low = 0 if aligned else -0.5
        phase = (x - low).remainder(2 * span)
        x, slope = ops.where(phase < span, phase, 2 * span - phase) + low, ops.where(phase < span, slope, -slope)
    if padding == "zeros":
        return x, slope
    inside = (x > 0) & (x < size - 1)
    return ops.where(inside, x, x.detach().clamp(0, size - 1)), slope * inside


def _cubic_taps(x: Tensor, size: int, padding: str, aligned: bool) -> list[_Tap]:
    below, taps = x.detach().floor(), []
    for offset in range(-1, 3):
        sign = 1 if offset <= 0 else -1
        d = (x - below - offset) * sign
        if offset in (0, 1):
            weight, slope = ((_A + 2) * d - (_A + 3)) * d * d + 1, (3 * (_A + 2) * d - 2 * (_A + 3)) * d
        else:
            weight, slope = (((d - 5) * d + 8) * d - 4) * _A, ((3 * d - 10) * d + 8) * _A
        taps.append(_Tap(_padded(below + offset, size, padding, aligned)[0], weight, slope * sign))
    return taps


def _taps(coordinate: Tensor, size: int, mode: str, padding: str, aligned: bool) -> list[_Tap]:
    scale = (size - aligned) / 2
    x = (coordinate + 1) * scale - (0 if aligned else 0.5)
    if mode == "bicubic":
        taps = _cubic_taps(x, size, padding, aligned)
    else:
        x, slope = _padded(x, size, padding, aligned)
        below = x.detach().floor()
        if mode == "nearest":
            taps = [_Tap(x.detach().round(), x * 0 + 1, slope * 0)]
        else:
            taps = [_Tap(below, below + 1 - x, -slope), _Tap(below + 1, x - below, slope)]
    inside = [(tap.place >= 0) & (tap.place < size) for tap in taps]
    return [
        _Tap((tap.place * counts).long(), tap.weight * counts, tap.slope * counts * scale)
        for tap, counts in zip(taps, inside)
    ]


def warp_gradients(
    gradient: Tensor, input: Tensor, grid: Tensor, mode: str, padding: str, aligned: bool
) -> tuple[Tensor, Tensor]:
    sizes = input.shape[:1:-1]  # the grid names the last dimension first
    pixels, gradient, points = input.flatten(2), gradient.flatten(2), grid.flatten(1, -2).unsqueeze(1)
    lines = [_taps(points[..., d], size, mode, padding, aligned) for d, size in enumerate(sizes)]
    by_input, by_grid = ops.zeros_like(pixels), []
    for corner in itertools.product(*lines):
        places = functools.reduce(operator.add, (tap.place * math.prod(sizes[:d]) for d, tap in enumerate(corner)))
        places, weights = places.expand(gradient.shape), [tap.weight for tap in corner]
        by_input = by_input.scatter_add(2, places, functools.reduce(operator.mul, weights, gradient))
        pull = (pixels.gather(2, places) * gradient).sum(1, keepdim=True)
        slopes = [
            functools.reduce(operator.mul, weights[:d] + weights[d + 1 :], tap.slope * pull)
            for d, tap in enumerate(corner)
        ]
        by_grid.append(ops.stack(slopes, -1))
    if mode == "nearest":  # PyTorch's zeros are in the graph, and lead nowhere
        still = ops.zeros_like(grid)
        links = [(x, lambda _: None) for x in (gradient, input, grid)]
        return by_input.reshape(input.shape), derived("grid_sampler", still, *links)
    return by_input.reshape(input.shape), functools.reduce(operator.add, by_grid).reshape(grid.shape)
