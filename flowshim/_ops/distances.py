"""Norms and distances. The gradient at zero distance is zero, as in PyTorch."""

from typing import Any

from .._core import dtypes, layouts
from .._core.arguments import Dims, axes, axis, integers, reduced_axes, reduced_shape, tensor_argument
from .._core.autograd.derivatives import derived
from .._core.declare import FUNCTIONAL, LINALG, linalg, op, ops
from .._core.errors import require
from .._core.primitives import bare, needs_grad, with_gradient
from .._core.promotion import Promote, widen_halves
from .._core.tensor import Tensor
from .common import INF, require_float, safe_root

_CHUNK = 1 << 24  # elements of the table of differences that cdist holds at once


@op(module=LINALG, cast=widen_halves, saves=("x", "result"), autocast="cuda float32")
def vector_norm(x: Tensor, ord: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    require_float(x, "linalg.vector_norm")
    if dtype is not None:
        return vector_norm(x.to(dtype), ord, dim, keepdim)
    power = 2.0 if ord is None else float(ord)
    if not x.numel() and (power < 0 or power == INF):
        if any(x.shape[d] == 0 for d in reduced_axes(dim, len(x.shape))):
            raise RuntimeError(f"linalg.vector_norm cannot compute the {ord} norm on an empty dimension")
    if power == 1:
        return x.abs().sum(dim, keepdim)
    if power == 0:
        count = (x != 0).sum(dim, keepdim).to(x.dtype)
        return derived("norm", count, (x, lambda _: None)) if needs_grad(x) else count
    if abs(power) == INF:
        return (ops.amax if power > 0 else ops.amin)(x.abs(), dim, keepdim)
    values = bare(x)
    value = (
        values.square().sum(dim, keepdim).sqrt()
        if power == 2
        else (values.abs() ** power).sum(dim, keepdim) ** (1 / power)
    )
    kept = reduced_shape(x.shape, reduced_axes(dim, len(x.shape)), True)

    def backward(gradient: Tensor, x: Tensor, norm: Tensor) -> Tensor:
        """Zero at zero. Its own derivative is NaN there if the power is at most 2, as in PyTorch."""
        gradient, norm = gradient.reshape(kept), norm.reshape(kept)
        if power == 2:
            return gradient * (x / norm).masked_fill(norm == 0, 0)
        if power < 1:
            return (x.sign() * x.abs() ** (power - 1)).masked_fill(x == 0, 0) * gradient * norm ** (1 - power)
        slope = x.sign() * x.abs() ** (power - 1) if power < 2 else x * x.abs() ** (power - 2)
        return slope * (gradient / norm ** (power - 1)).masked_fill(norm == 0, 0)

    return with_gradient("norm", value, [x], backward, [x, value])


@op(module=LINALG, cast=widen_halves, rereads=(), autocast="cuda float32")
def matrix_norm(
    input: Tensor, ord: Any = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The nuclear norm and orders 2 and -2 need singular values, from the host."""
    require_float(input, "linalg.matrix_norm")
    require(len(input.shape) >= 2 and len(dim) == 2, "linalg.matrix_norm: needs a matrix, and a pair of dimensions")
    require(ord in ("fro", "nuc", 1, -1, 2, -2, INF, -INF), f"linalg.matrix_norm: Order {ord} not supported.")
    rows, columns = axes(dim, len(input.shape))
    matrices = input.to(dtype).movedim((rows, columns), (-2, -1))
    if ord == "fro":
        result = vector_norm(matrices, 2, (-2, -1))
    elif ord == "nuc":
        result = linalg.svdvals(matrices).sum(-1)
    else:
        sizes = linalg.svdvals(matrices) if abs(ord) == 2 else matrices.abs().sum(-2 if abs(ord) == 1 else -1)
        result = sizes.sum(-1) if ord > 0 and not sizes.shape[-1] else sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.unsqueeze(min(rows, columns)).unsqueeze(max(rows, columns)) if keepdim else result


@op("norm", module=LINALG, saves=("input", "result"), autocast="cuda float32")
def linalg_norm(
    input: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    count = len(input.shape) if dim is None else len(integers(dim, "dim"))
    if ord is not None or dim is not None:
        require(count in (1, 2), f"linalg.norm: the norm is over 1 or 2 dimensions, but got {count}")
    if isinstance(ord, str) or (ord is not None and count == 2):
        return matrix_norm(input, ord, (0, 1) if dim is None else integers(dim), keepdim, dtype=dtype)
    return vector_norm(input, ord, dim, keepdim, dtype=dtype)


@op(method=True, saves=("input", "result"), autocast="cuda float32")
def norm(input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    if p == "nuc":
        return matrix_norm(input, "nuc", (-2, -1) if dim is None else dim, keepdim, dtype=dtype)
    require(p == "fro" or not isinstance(p, str), f"only valid string values are 'fro' and 'nuc', found {p}")
    return vector_norm(input, 2 if p == "fro" else p, dim, keepdim, dtype=dtype)


@op(method=True, cast=Promote(2, pointwise=False), saves=("input", "other", "result"), autocast="cuda float32")
def dist(input: Any, other: Tensor, p: float = 2) -> Tensor:
    return vector_norm(input - other, p)


@op(module=FUNCTIONAL, saves=("input",), layout=layouts.pointwise_in(0), autocast="cuda float32")
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    return input / norm(input, p, dim, True).clamp_min(eps)


@op(module=FUNCTIONAL, also=["torch.pairwise_distance"], saves=("result",), autocast="cuda float32")
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)


@op(module=FUNCTIONAL, also=["torch.cosine_similarity"], saves=("x1", "x2"), autocast="cuda float32")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    def direction(x: Tensor) -> Tensor:
        length = vector_norm(x, 2, dim, True)
        plain = length.detach()
        return x / (length + (plain.clamp_min(eps) - plain))  # PyTorch's gradient does not see the bound

    dtype = dtypes.result_type(x1, x2)
    first, second = ops.broadcast_tensors(x1.to(dtype), x2.to(dtype))
    return (direction(first) * direction(second)).sum(dim)


@op(cast=widen_halves, saves=("x1", "x2", "result"), rereads=(), autocast="float32")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    require(
        len(x1.shape) >= 2 and len(tensor_argument(x2, "cdist").shape) >= 2, "cdist only supports at least 2D tensors"
    )
    require(
        x1.shape[-1] == x2.shape[-1],
        f"X1 and X2 must have the same number of columns. X1: {x1.shape[-1]} X2: {x2.shape[-1]}",
    )
    require(p >= 0, "cdist only supports non-negative p values")
    require_float(x1, "cdist")
    is_large = max(x1.shape[-2], x2.shape[-2]) > 25 and compute_mode != "donot_use_mm_for_euclid_dist"
    if not x1.shape[-1] or (p == 2 and (is_large or compute_mode == "use_mm_for_euclid_dist")):
        squares = x1.square().sum(-1, True) + x2.square().sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
        return safe_root(squares.clamp_min(0))
    others = x2.unsqueeze(-3)
    return ops.cat(
        [_distances(rows.unsqueeze(-2) - others, p) for rows in x1.split(max(1, _CHUNK // max(x2.numel(), 1)), -2)], -2
    )


def _distances(differences: Tensor, p: float) -> Tensor:
    if p != INF or not differences.requires_grad:
        return vector_norm(differences, p, -1)
    sizes = differences.abs()  # here each of the ties gets the whole gradient
    peak = sizes.detach().amax(-1, True)
    return peak.squeeze(-1) + (sizes - peak).masked_fill(sizes != peak, 0).sum(-1)


@op(module=FUNCTIONAL, also=["torch.pdist"], cast=widen_halves, saves=("input", "result"), autocast="cuda float32")
def pdist(input: Tensor, p: float = 2) -> Tensor:
    require(len(input.shape) == 2, f"pdist only supports 2D tensors, got: {len(input.shape)}D")
    first, second = ops.triu_indices(input.shape[0], input.shape[0], 1, device=input.device)
    differences = input[first] - input[second]
    return _distances(differences, p) if input.shape[1] else differences.sum(-1)


@op(method=True, inplace=True, cast=widen_halves, saves=("input",), autocast="cuda float32")
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    require(len(input.shape) > 1, f"renorm: input needs at least 2 dimensions, got {len(input.shape)} dimensions")
    require(p > 0 and maxnorm >= 0, "renorm: needs a positive p, and a maxnorm that is not negative")
    if not input.numel():
        return input
    lengths = vector_norm(input, p, [d for d in range(len(input.shape)) if d != axis(dim, len(input.shape))], True)
    return input * ops.where(lengths > maxnorm, maxnorm / (lengths + 1e-7), 1)


@op()
def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    if dim == -1:
        return vector_norm(v, pow)
    others = [d for d in range(len(v.shape)) if d != axis(dim, len(v.shape))]
    return vector_norm(v, pow, others, True) if others else v.abs()
