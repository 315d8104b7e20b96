"""Resizing and warping images."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import integers, is_sequence, number, replaced
from .._core.arrays import Array, array_beside
from .._core.declare import FUNCTIONAL, F, op
from .._core.errors import require
from .._core.grad_mode import enable_grad
from .._core.primitives import bare, can_read, hollow, needs_grad, with_gradient
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .common import along, require_float
from .indexing import take_rows
from .warping import warp_gradients

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}


@op(hidden=True, view=True)
def mix_rows(input: Tensor, places: Array, weights: Array, dim: int) -> Tensor:
    """Row i of the result is the sum over k of weights[i, k] * input[places[i, k]], along dim."""
    rows = take_rows(input, array_beside(places.T.ravel(), input, dtypes.int64), dim)
    rows = rows * along(array_beside(weights.T.ravel(), input), dim, len(input.shape))
    return rows.reshape(replaced(input.shape, dim, *places.T.shape)).sum(dim)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _rounds_factors(input: Tensor, size: list[int]) -> bool:
    """Whether PyTorch picks the kernel for "nearest" that takes a factor for 1 or 2 if the sizes are so."""
    is_last = layouts.is_channels_last(input) and layouts.has_no_gaps(input) and input.shape[1] > 3
    return is_last or (len(size) == 2 and sum(size) <= 128)


def _nearest(old: int, new: int, scale: Any, exact: bool) -> Array:
    places = np.arange(new)
    sources = ((places.astype(scale.dtype) + 0.5 * exact) * scale).astype(np.float32)  # PyTorch's, for float64 too
    return np.minimum(np.floor(sources), old - 1).astype(np.int64)


def _taps(old: int, new: int, scale: Any, mode: str, align_corners: bool) -> tuple[Array, Array]:
    places = np.arange(new).astype(scale.dtype)
    centres = scale * places if align_corners else scale * (places + 0.5) - 0.5
    offsets = np.arange(-1, 3) if mode == "bicubic" else np.arange(2)
    centres = centres if mode == "bicubic" else np.maximum(centres, 0)
    below = np.minimum(np.floor(centres), old - 1)
    distances = np.abs(np.clip(centres - below, 0, 1)[:, None] - offsets)
    weights = _cubic(distances, -0.75) if mode == "bicubic" else 1 - distances
    return np.clip(below.astype(np.int64)[:, None] + offsets, 0, old - 1), weights


def _smoothed_taps(old: int, new: int, scale: Any, mode: str) -> tuple[Array, Array]:
    """When shrinking, the filter widens to cover every source pixel."""
    stretch = max(float(scale), 1.0)
    reach = {"bilinear": 1, "bicubic": 2, "lanczos": 3}[mode] * stretch
    centres = float(scale) * (np.arange(new)[:, None] + 0.5)
    places = np.maximum((centres - reach + 0.5).astype(np.int64), 0) + np.arange(2 * math.ceil(reach) + 1)
    distances = np.abs(places + 0.5 - centres) / stretch
    if mode == "lanczos":
        weights = np.sinc(distances) * np.sinc(distances / 3) * (distances < 3)
    else:
        weights = _cubic(distances, -0.5) if mode == "bicubic" else np.maximum(1 - distances, 0)
    weights = weights * (places < old)
    total = weights.sum(1, keepdims=True)
    return np.minimum(places, old - 1), weights / np.where(total == 0, 1, total)


def _mix_bytes(input: Tensor, places: Array, weights: Array, dim: int) -> Tensor:
    """As image libraries resize: with weights rounded to 16 bits, and bytes again after each pass."""
    weights = weights.copy()
    for tap in range(1, places.shape[1]):  # taps beyond the border are one weight, rounded once
        is_same = places[:, tap] == places[:, tap - 1]
        weights[is_same, tap] += weights[is_same, tap - 1]
        weights[is_same, tap - 1] = 0
    one = next((1 << bits for bits in range(22) if int(weights.max() * (2 << bits) + 0.5) >= 1 << 15), 1 << 22)
    rounded = np.trunc(weights * one + np.copysign(0.5, weights)) / one
    return (mix_rows(input, places, rounded, dim) + 0.5).floor().clamp(0, 255)


def _target(input: Tensor, size: Any, scale_factor: Any) -> tuple[list[int], list[Any]]:
    rank = len(input.shape) - 2
    require(size is None or scale_factor is None, "only one of size or scale_factor should be defined", ValueError)
    require(size is not None or scale_factor is not None, "either size or scale_factor should be defined", ValueError)
    given = scale_factor if size is None else size
    given = list(given) if is_sequence(given) else [given] * rank
    if len(given) != rank:
        raise ValueError(
            f"Input and output must have the same number of spatial dimensions, "
            f"but got {list(input.shape[2:])} and {given}"
        )
    if size is not None:
        return integers(given), [None] * rank
    factors = [float(number(factor)) for factor in given]
    return [math.floor(n * factor) for n, factor in zip(input.shape[2:], factors)], factors


@op(module=FUNCTIONAL, view=True, saves=())
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    rank = len(input.shape) - 2
    if not 1 <= rank <= 3 or (mode not in ("nearest", "nearest-exact", "area") and _RANKS.get(mode) != rank):
        raise NotImplementedError(f"interpolate: got a {rank + 2}D input, which the mode {mode!r} does not take")
    require(
        align_corners is None or mode in _RANKS,
        "align_corners option can only be set with the interpolating modes",
        ValueError,
    )
    require(
        not antialias or _RANKS.get(mode) == 2,
        "Anti-alias option is restricted to bilinear, bicubic and lanczos modes",
        ValueError,
    )
    require(antialias or mode != "lanczos", "Lanczos mode requires antialias=True", ValueError)
    size, factors = _target(input, size, scale_factor)
    require(
        min(*size, *input.shape[2:]) > 0,
        f"Input and output sizes should be greater than 0, but got {list(input.shape[2:])} and {size}",
    )
    if mode == "area":
        return getattr(F, f"adaptive_avg_pool{rank}d")(input, size)
    factors = [None] * rank if recompute_scale_factor else factors
    return _resized(input, size, factors, mode, bool(align_corners), antialias)


@op(hidden=True, cast=widen_halves, saves=(), repeatable=True, layout=layouts.format_of_input, autocast="cuda float32")
def _resized(
    input: Tensor, size: list[int], factors: list[float | None], mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    is_bytes = input.dtype is dtypes.uint8 and mode in _RANKS
    result = input.double() if is_bytes else input
    real = np.float64 if result.dtype is dtypes.float64 else np.float32
    for dim in reversed(range(2, len(input.shape))):
        old, new, factor = input.shape[dim], size[dim - 2], factors[dim - 2]
        if align_corners:
            scale = real(old - 1) / real(new - 1) if new > 1 else real(0)
        else:
            scale = real(old) / real(new) if factor is None else real(1 / factor)
        if mode == "nearest" and new in (old, 2 * old) and _rounds_factors(input, size):
            scale = real(old / new)
        if old == new and (scale == 1 or antialias or mode.endswith("linear")):
            continue
        if mode not in _RANKS:
            result = take_rows(
                result, array_beside(_nearest(old, new, scale, mode != "nearest"), input, dtypes.int64), dim
            )
            continue
        require_float(result, "interpolate")
        taps = _smoothed_taps(old, new, scale, mode) if antialias else _taps(old, new, scale, mode, align_corners)
        result = (_mix_bytes if is_bytes else mix_rows)(result, *taps, dim)
    return result.to(input.dtype)


@op(module=FUNCTIONAL, view=True)
def upsample(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: Any = None
) -> Tensor:
    return interpolate(input, size, scale_factor, mode, align_corners)


@op(module=FUNCTIONAL, view=True)
def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor, "nearest")


@op(module=FUNCTIONAL, view=True)
def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", True)


@op(module=FUNCTIONAL, cast=widen_halves, autocast="cpu float32, cuda widest", saves=("input", "grid"))
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: Any = None
) -> Tensor:
    require(mode in ("bilinear", "nearest", "bicubic"), f"grid_sample(): unknown mode '{mode}'", ValueError)
    require(
        padding_mode in ("zeros", "border", "reflection"),
        f"grid_sample(): unknown padding_mode '{padding_mode}'",
        ValueError,
    )
    rank = len(input.shape) - 2
    if rank not in (2, 3) or len(grid.shape) != rank + 2 or grid.shape[-1] != rank or grid.shape[0] != input.shape[0]:
        raise RuntimeError(
            f"grid_sampler(): an input of size {list(input.shape)} does not fit a grid of size {list(grid.shape)}"
        )
    require(rank == 2 or mode != "bicubic", "grid_sampler(): bicubic interpolation only supports 4D input")
    require(all(input.shape[2:]), "grid_sampler(): expected input to have non-empty spatial dimensions")
    require(input.dtype is grid.dtype, f"grid_sampler(): input is {input.dtype}, but grid is {grid.dtype}")
    require_float(input, "grid_sample")
    if not input.numel() or not grid.numel():
        return hollow([*input.shape[:2], *grid.shape[1:-1]], input, grid)
    aligned = bool(align_corners)

    def sample(input: Tensor, grid: Tensor) -> Tensor:
        return prims.grid_sample(input, grid, mode, padding_mode, aligned)

    if not needs_grad(input, grid) or not can_read(input) or input.is_global:
        return sample(input, grid)

    def backward(gradient: Tensor, input: Tensor, grid: Tensor) -> Sequence[Tensor]:
        if needs_grad(gradient, input, grid):
            return warp_gradients(gradient, input, grid, mode, padding_mode, aligned)
        return _by_kernel(sample, gradient, input, grid)

    return with_gradient("grid_sample", sample(bare(input), bare(grid)), (input, grid), backward, (input, grid))


def _by_kernel(sample: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
    """OneFlow's kernel for the gradient is fast, but has no derivative, and only its own node can call it."""
    leaves = [bare(tensor).requires_grad_() for tensor in inputs]
    with enable_grad():
        sample(*leaves).backward(gradient.contiguous())
    return [leaf.grad for leaf in leaves]


@op(also=["grid_sampler_2d", "grid_sampler_3d"], view=True)
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    mode, outside = (
        ("bilinear", "nearest", "bicubic")[interpolation_mode],
        ("zeros", "border", "reflection")[padding_mode],
    )
    return grid_sample(input, grid, mode, outside, align_corners)


@op(module=FUNCTIONAL, cast=widen_halves)
def affine_grid(theta: Tensor, size: Any, align_corners: Any = None) -> Tensor:
    batch, _, *spatial = integers(size)
    rank = len(spatial)
    require(
        rank in (2, 3) and theta.shape == (batch, rank, rank + 1),
        f"theta of shape {list(theta.shape)} does not fit the size {size}",
        ValueError,
    )
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) * (n > 1) for n in spatial]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(spatial)], -1).reshape(-1, rank + 1)
    return (array_beside(points, theta) @ theta.mT).reshape(batch, *spatial, rank)
