"""Sums, norms and the softmax of sparse tensors."""

from collections.abc import Sequence

from ..._core import dtypes
from ..._core.arguments import axis, integers
from ..._core.declare import ops
from ..._core.dtypes import DType
from ..._core.errors import require
from ..._core.tensor import Tensor
from .base import Sparse, handles, sparse_op, through_coo
from .coo import SparseTensor, flattened, rows_at, summed_into

_SPARSE = "torch.sparse"
Dims = int | Sequence[int] | None


def _summed(input: SparseTensor, dim: Dims, keepdim: bool, dtype: DType) -> SparseTensor:
    rank, count = len(input.shape), input.sparse_dim()
    dims = {axis(d, rank) for d in integers(dim)} if dim not in (None, (), []) else set(range(rank))
    values = input._entries.to(
        dtype or (input.dtype if input.dtype.is_floating_point or input.dtype.is_complex else dtypes.int64)
    )
    if dense := [d - count + 1 for d in dims if d >= count]:
        values = values.sum(dense, keepdim, dtype=values.dtype)
    kept = [d for d in range(rank) if keepdim or d not in dims]
    rows = [input._coordinates[d] * (d not in dims) for d in kept if d < count]
    where = ops.stack(rows) if rows else input._coordinates[:0]
    return SparseTensor(where, values, [1 if d in dims else input.shape[d] for d in kept]).coalesce()


@handles("sum")
@through_coo
def _sum(input: SparseTensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return input._entries.sum(dtype=dtype) if dim is None and not keepdim else _summed(input, dim, keepdim, dtype)


@sparse_op("sum", module=_SPARSE)
def sparse_sum(input: Tensor, dim: Dims = None, dtype: DType = None) -> Tensor:
    """It is dense once no sparse dimension is left."""
    require(input.is_sparse, f"sparse.sum expects a COO tensor, but got {input.layout}")
    result = _summed(input._as_coo(), dim, False, dtype)
    return result if result.sparse_dim() else result.to_dense()


@handles("norm vector_norm")
def _norm(input: Sparse, *args: object, **options: object) -> Tensor:
    given = {**dict(zip(("p", "dim", "keepdim"), args)), **options}
    require(given.get("dim") is None, "the norm of a sparse tensor is over all its dimensions")
    order = given.get("p", given.get("ord"))
    return input._as_coo().coalesce()._entries.norm(2 if order in (None, "fro") else order, dtype=given.get("dtype"))


handles("any")(lambda input: input._as_coo().coalesce()._entries.any())


def _normalised(input: Tensor, dim: int, dtype: DType, is_log: bool) -> Tensor:
    """An absent entry counts as minus infinity."""
    require(input.is_sparse, f"the sparse softmax expects a COO tensor, but got {input.layout}", NotImplementedError)
    source = input.to(dtype).coalesce()
    dim, count, values = axis(dim, len(source.shape)), source.sparse_dim(), source._entries
    if dim >= count or not source._nnz():
        return source._with((ops.log_softmax if is_log else ops.softmax)(values, max(dim - count + 1, 0)))
    others = [d for d in range(count) if d != dim]
    lines, groups = flattened(source._coordinates[others], [source.shape[d] for d in others]).unique(
        return_inverse=True
    )
    index = groups.reshape(-1, *[1] * source.dense_dim()).expand(values.shape)
    peaks = values.new_zeros(len(lines), *values.shape[1:])
    shifted = values - rows_at(peaks.scatter_reduce(0, index, values.detach(), "amax", include_self=False), groups)
    powers = shifted.exp()
    totals = rows_at(summed_into(len(lines), groups, powers), groups)
    return source._with(shifted - totals.log() if is_log else powers / totals)


@sparse_op("softmax", module=_SPARSE)
def sparse_softmax(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
    return _normalised(input, dim, dtype, False)


@sparse_op("log_softmax", module=_SPARSE)
def sparse_log_softmax(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
    return _normalised(input, dim, dtype, True)
