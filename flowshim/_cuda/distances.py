"""Euclidean norms and distances, and logsumexp. `norm` and `pairwise_distance` come through `vector_norm`."""

import math

import numpy as np

from .. import _prims as prims
from .._core import dtypes
from .._core.arguments import Dims, reduced_axes, reduced_shape
from .._core.dtypes import DType
from .._core.raw import MOST_REDUCED_DIMS, bare, constant, needs_grad
from .._core.tensor import Tensor
from .._ops import distances, reductions
from .entry import SINGLE, WIDE, by_composing, composed, cuda_kernel, fused, is_plain_number, launch, packed, shaped

_SMALL_CDIST = 25  # up to so many points, PyTorch takes their differences


def _over(gradient: Tensor, length: Tensor) -> Tensor:
    """Zero where the length is."""
    return gradient * launch("reciprocal_no_nan", {"x": packed(length)}, ["y"])[0]


@cuda_kernel(distances.vector_norm, WIDE)
def vector_norm(
    x: Tensor, ord: float | None = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    if dtype is not None or not needs_grad(x) or not is_plain_number(ord) or ord != 2:
        return NotImplemented
    kept = reduced_shape(x.shape, reduced_axes(dim, len(x.shape)), True)
    value = bare(x).square().sum(dim, keepdim).sqrt()
    recorded = by_composing(lambda x: composed(distances.vector_norm)(x, 2, dim, keepdim), 1)
    return fused("norm", value, [x], [x, value], lambda g, x, norm: x * _over(g, norm).reshape(kept), recorded)


@cuda_kernel(distances.normalize, SINGLE)
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """By the kernels of RMS normalization. OneFlow's own hides NaN, and gives 256 rows to one block of threads."""
    rank = len(input.shape)
    if not is_plain_number(p, eps) or p != 2 or not 1e-18 < eps < 1e18 or reduced_axes(dim, rank) != [rank - 1]:
        return NotImplemented
    rows = (input.numel() // input.shape[-1], input.shape[-1])
    root, most = math.sqrt(rows[1]), np.float32(1 / eps).item()

    def backward(gradient: Tensor, x: Tensor, factors: Tensor) -> Tensor:
        # The kernel takes a mean where a sum is wanted. A row that is shorter than eps was only scaled.
        gated = {"y": packed(factors), "dy": constant(root, x, rows[:1])}
        (roots,) = launch("hardtanh_grad", gated, ["dx"], min_val=-1.0, max_val=most)
        given = {"dy": packed(gradient, rows), "x": packed(x, rows) * roots.unsqueeze(1), "inv_rms": packed(factors)}
        return shaped(launch("rms_norm_grad", given, ["dx"])[0], x.shape)

    values = packed(input, rows)
    _, inverse = launch("rms_norm", {"x": values}, ["y", "inv_rms"], normalized_shape=rows[1:], epsilon=np.float32(0))
    factors = prims.clamp(inverse / root, None, most)
    value = shaped(values * factors.unsqueeze(1), input.shape)
    recorded = by_composing(lambda x: composed(distances.normalize)(x, p, dim, eps), 1)
    return fused("div", value, [input], [input, factors], backward, recorded)


@cuda_kernel(distances.cdist, WIDE)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    if not needs_grad(x1, x2) or not is_plain_number(p) or p != 2 or min(len(x1.shape), len(x2.shape)) < 2:
        return NotImplemented
    if compute_mode != "use_mm_for_euclid_dist" and (
        compute_mode != "use_mm_for_euclid_dist_if_necessary" or max(x1.shape[-2], x2.shape[-2]) <= _SMALL_CDIST
    ):
        return NotImplemented
    wanted = needs_grad(x1), needs_grad(x2)

    def backward(gradient: Tensor, a: Tensor, b: Tensor, lengths: Tensor) -> list[Tensor | None]:
        pulls = _over(gradient, lengths)
        return [
            a * pulls.sum(-1, True) - pulls @ b if wanted[0] else None,
            b * pulls.sum(-2).unsqueeze(-1) - pulls.mT @ a if wanted[1] else None,
        ]

    value = composed(distances.cdist)(bare(x1), bare(x2), p, compute_mode)
    recorded = by_composing(lambda a, b: composed(distances.cdist)(a, b, p, compute_mode), 2)
    return fused("cdist", value, [x1, x2], [x1, x2, value], backward, recorded)


@cuda_kernel(reductions.logsumexp, WIDE)
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    dims = reduced_axes(dim, len(input.shape))
    if not dims or len(input.shape) > MOST_REDUCED_DIMS:
        return NotImplemented
    values, most = packed(input), dtypes.finfo(input.dtype).max
    peak = prims.clamp(prims.reduce_max(values, dims, True), -most, most)  # inf - inf would be NaN
    total = (values - peak).exp().sum(dims, True).log() + peak
    value, kept = shaped(total, reduced_shape(input.shape, dims, keepdim)), peak.shape

    def backward(gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return gradient.reshape(kept) * (x - y.reshape(kept)).exp()

    return fused("logsumexp", value, [input], [input, value], backward, backward)
