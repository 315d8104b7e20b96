"""The reductions and scans that are not linear, and norms."""

import math
from typing import cast

from ..._core import dtypes
from ..._core.arguments import Dims, axis, reduced_axes, reduced_shape
from ..._core.declare import PUBLIC, linalg, ops
from ..._core.dtypes import DType
from ..._core.errors import require
from ..._core.tensor import Tensor
from ..._ops.common import reduce_loss, safe_root
from ..calls import Call
from .parts import RULES, halves, joined

RULES.composed(
    """linalg.matrix_norm linalg.norm norm dist renorm norm_except_dim F.normalize F.pairwise_distance
    F.triplet_margin_loss F.triplet_margin_with_distance_loss cov masked.prod masked.cumprod masked.logsumexp
    masked.normalize masked.norm F.softmax F.log_softmax F.softmin linalg.vander vander
    linalg.cholesky_ex linalg.cholesky cholesky linalg.eigh linalg.eigvalsh linalg.eig linalg.eigvals linalg.svd
    linalg.svdvals svd svd_lowrank pca_lowrank linalg.polar linalg.matrix_sqrth linalg.qr qr geqrf
    linalg.householder_product ormqr linalg.lu_factor_ex linalg.lu_factor lu_unpack linalg.lu lu linalg.ldl_factor_ex
    linalg.ldl_factor linalg.solve_ex linalg.solve linalg.inv_ex linalg.inv linalg.solve_triangular triangular_solve
    cholesky_solve cholesky_inverse linalg.lu_solve lu_solve linalg.ldl_solve linalg.tensorinv linalg.tensorsolve
    linalg.pinv pinverse linalg.lstsq linalg.det linalg.slogdet logdet linalg.matrix_power linalg.matrix_exp
    linalg.matrix_rank linalg.cond stft istft norm_of_all are_all_finite"""
)
RULES.composed(
    " ".join(f"fft.{name}{ending}" for name in ("fft", "ifft", "irfft", "hfft") for ending in ("", "2", "n"))
)


@RULES.of("linalg.vector_norm")
def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    require(
        dtype is None or x.is_complex() == dtype.is_complex, "linalg.vector_norm: dtype must be complex as the input is"
    )
    x = x.to(dtype)
    if ord not in (2, None):
        return cast(Tensor, linalg.vector_norm(x.abs(), ord, dim, keepdim))
    dims = reduced_axes(dim, len(x.shape))
    total = linalg.vector_norm(x._stored(), 2, [*dims, len(x.shape)], True)
    return cast(Tensor, total.reshape(reduced_shape(x.shape, dims, keepdim)))


@RULES.of("cumprod")
def cumprod(input: Tensor, dim: int, *, dtype: DType = None) -> Tensor:
    values = input.to(dtype)
    if not values.is_complex() or values.numel() < 2:
        return values.clone() if values.is_complex() else values.cumprod(dim)
    rows, reach = values.movedim(dim, 0), 1
    while reach < len(rows):
        rows, reach = ops.cat([rows[:reach], rows[reach:] * rows[:-reach]]), 2 * reach
    return rows.movedim(0, dim).contiguous().clone()


@RULES.of("prod")
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    values, dims = input.to(dtype), reduced_axes(dim, len(input.shape))
    if not values.is_complex():
        return values.prod(dim, keepdim)
    shape = reduced_shape(values.shape, dims, keepdim)
    rows = values.movedim(dims, list(range(len(dims)))).reshape(math.prod(values.shape[d] for d in dims), *shape)
    while (half := len(rows) // 2) > 0:
        rows = ops.cat([rows[:half] * rows[half : 2 * half], rows[2 * half :]])
    return rows.sum(0) if len(rows) else rows.sum(0) + 1


@RULES.of("logsumexp")
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    if not input.numel():
        return input.sum(dim, keepdim).log()
    peak = input.detach().real.amax(dim, True).nan_to_num(0, 0, 0)
    total = (input - peak).exp().sum(dim, keepdim).log()
    return total + peak.reshape(total.shape)


@RULES.of("logcumsumexp")
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """One by one: the order of the sums decides which turn the angle is on."""
    if input.numel() < 2:
        return input.clone()
    totals: list[Tensor] = []
    for row in input.unbind(dim):
        totals.append(ops.logaddexp(row, totals[-1]) if totals else row)
    return ops.stack(totals, axis(dim, len(input.shape)))


@RULES.generic("softmax log_softmax")
def _softmax(call: Call) -> object:
    named = call.bound().arguments
    values = named["input"].to(named.get("dtype"))
    require(not values.is_complex(), f"{call.name} is not implemented for complex numbers", NotImplementedError)
    return call.with_named(input=values, dtype=None)


@RULES.generic("var std var_mean std_mean masked.var masked.std")
def _spread(call: Call) -> object:
    assert call.declaration is not None
    variance = call.name.replace("std", "var")
    function = PUBLIC[call.declaration.module][variance.removeprefix("masked.")]
    found = [function(half, *call.args[1:], **call.kwargs) for half in halves(call.first)]
    total = ops.add(*(each[0] if variance.endswith("mean") else each for each in found))
    total = safe_root(total) if "std" in call.name else total
    if variance.endswith("mean"):
        return total, joined(found[0][1], found[1][1])
    return total.to(call.first.dtype) if variance.startswith("masked") else total


@RULES.of("corrcoef")
def corrcoef(input: Tensor) -> Tensor:
    covariance = ops.cov(input)
    if not covariance.shape:
        return covariance / covariance
    spread = covariance.diagonal().real.sqrt()
    return joined(*(half.clamp(-1, 1) for half in halves(covariance / spread.unsqueeze(1) / spread)))


@RULES.generic("F.l1_loss")
def _l1_loss(call: Call) -> Tensor:
    named = call.bound(with_defaults=True).arguments
    require(named["weight"] is None, "l1_loss takes no weights with complex numbers", NotImplementedError)
    sizes = (named["input"] - named["target"]).abs()
    return reduce_loss(sizes, named["reduction"], named["size_average"], named["reduce"])


@RULES.of("F.rms_norm")
def rms_norm(input: Tensor, normalized_shape: Dims, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    dims, eps = list(range(-len(normalized_shape), 0)), dtypes.finfo(input.dtype).eps if eps is None else eps
    result = input * (input.square().mean(dims, True) + eps).rsqrt()
    return result if weight is None else result * weight
