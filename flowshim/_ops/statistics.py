"""Counts, histograms and covariance."""

from typing import Any

import numpy as np

from .._core import dtypes
from .._core.arrays import array_beside, to_array
from .._core.declare import op, ops
from .._core.errors import require
from .._core.primitives import bare, constant
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .common import holds_anywhere, named, require_float, value_range

_Histogram, _HistogramDD = named("histogram", "hist bin_edges"), named("histogramdd", "hist bin_edges")


@op(method=True, saves=())
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    low, high = value_range(input) or (0, -1)
    if len(input.shape) != 1 or low < 0 or dtypes.category(input.dtype) != dtypes.INTEGRAL:
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    require(minlength >= 0, "minlength should be >= 0")
    if weights is None or not input.numel():  # counts are exact in float64, and a GPU adds that fastest
        weights = constant(1, input, input.shape, dtypes.float64 if input.is_cuda else dtypes.int64)
        dtype = dtypes.int64
    else:
        require(weights.shape == input.shape, "weights should be 1-d and have the same length as input")
        weights = bare(weights) if weights.dtype is dtypes.float32 else bare(weights).double()
        dtype = weights.dtype
    return constant(0, weights, [max(high + 1, minlength)])._put_rows(input.long(), weights, 0, True).to(dtype)


def _edges(values: Tensor, bins: Any, limits: Any, widening: float = 0.5) -> Tensor:
    if isinstance(bins, Tensor):
        return bins
    require(bins > 0, f"bins must be > 0, but got {bins}")
    low, high = limits or (ops.stack(values.aminmax()).tolist() if values.numel() else (0, 1))
    require(
        np.isfinite([low, high]).all() and low <= high,
        f"range of [{low}, {high}] is not finite, or its ends are swapped",
    )
    low, high = (low - widening, high + widening) if low == high else (low, high)
    return ops.linspace(low, high, bins + 1, dtype=values.dtype, device=values.device)


@op(host=True)
def histogramdd(
    input: Tensor, bins: Any, range: Any = None, weight: Tensor | None = None, density: bool = False
) -> Any:
    require_float(input, "histogramdd")
    points = bare(input).flatten(0, -2)
    bins = [bins] * points.shape[1] if isinstance(bins, int) else bins
    edges = [_edges(column, bins[d], range and range[2 * d : 2 * d + 2]) for d, column in enumerate(points.unbind(1))]
    weights = None if weight is None else to_array(weight).reshape(-1)
    with np.errstate(all="ignore"):
        counts, _ = np.histogramdd(to_array(points), [to_array(e) for e in edges], weights=weights, density=density)
    return _HistogramDD(array_beside(counts, input), tuple(edges))


@op(method=True, host=True)
def histogram(
    input: Tensor, bins: Any = 100, *, range: Any = None, weight: Tensor | None = None, density: bool = False
) -> Any:
    counts, (edges,) = histogramdd(input.reshape(input.numel(), 1), [bins], range, weight, density)
    return _Histogram(counts, edges)


@op(method=True, cast=widen_halves, saves=())
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    require_float(input, "histc")
    values = bare(input).reshape(input.numel())
    edges = _edges(values, bins, None if min == max else (min, max), widening=1)
    low, high = edges[0], edges[-1]
    values = values[(values >= low) & (values <= high)]
    return bincount(((values - low) * bins / (high - low)).long().clamp(max=bins - 1), minlength=bins).to(input.dtype)


@op(method=True, saves=("input", "aweights"), ends_in_view=True)
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    require(len(input.shape) <= 2, f"cov(): expected input to have two or fewer dimensions but got {len(input.shape)}")
    rows = ops.atleast_2d(input if dtypes.is_inexact(input.dtype) else input.to(dtypes.or_default(None)))
    # PyTorch multiplies and adds up the weights in their own dtype.
    is_plain = fweights is None and aweights is None
    weights = constant(1, rows, rows.shape[1:], dtypes.real_of(rows.dtype) if is_plain else dtypes.int64)
    for given in (fweights, aweights):
        if given is not None:
            require(
                given.numel() == rows.shape[1] and not holds_anywhere(given < 0),
                "cov(): needs one weight, not negative, for each observation",
            )
            weights = weights * given
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, True) / total
    freedom = total - (correction if aweights is None else correction * (weights * aweights).sum() / total)
    return (centred @ (centred * weights).mH / freedom.clamp(min=0)).squeeze()


@op(method=True, saves=())
def corrcoef(input: Tensor) -> Tensor:
    covariance = cov(input)
    if not covariance.shape:
        return covariance / covariance
    spread = covariance.diagonal().sqrt()
    return (covariance / spread.unsqueeze(1) / spread).clamp(-1, 1)
