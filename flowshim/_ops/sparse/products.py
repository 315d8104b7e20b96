"""Products of matrices, of which at least one is sparse."""

import math

from ..._core.arguments import Number
from ..._core.declare import op, ops
from ..._core.errors import require
from ..._core.tensor import Tensor
from .base import Sparse, handles, sparse_op
from .compressed import CSR, CompressedTensor
from .coo import SparseTensor, flattened, rows_at, summed_into
from .shapes import matches

_SPARSE = "torch.sparse"


def _check(a: Tensor, b: Tensor) -> None:
    inner = b.shape[-2:][:1]
    fits = (
        a.shape
        and a.shape[-1:] == inner
        and all(not x._is_stand_in or not isinstance(x, Sparse) or not x.dense_dim() for x in (a, b))
    )
    require(fits and a.dtype is b.dtype, f"cannot multiply {a.dtype}{list(a.shape)} by {b.dtype}{list(b.shape)}")


def _sparse_by_sparse(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    require(len(a.shape) == len(b.shape) == 2, "a product of two sparse tensors needs two matrices")
    left, right = matches(a._coordinates[1], b._coordinates[0], a.shape[1])
    where = ops.stack([rows_at(a._coordinates[0], left), rows_at(b._coordinates[1], right)])
    terms = rows_at(a._entries, left) * rows_at(b._entries, right)
    return SparseTensor(where, terms, [a.shape[0], b.shape[1]]).coalesce()


def _terms(a: SparseTensor, rows: Tensor, columns: Tensor) -> Tensor:
    return rows_at(rows, columns) * a._entries.unsqueeze(1)


@op(hidden=True, view=True)
def linked_sums(values: Tensor, table: Tensor, rows: Tensor, columns: Tensor, count: int) -> Tensor:
    """Each value adds its multiple of one of the table's rows to one of `count` results."""
    return summed_into(count, rows, rows_at(table, columns) * values.unsqueeze(1))


def _sparse_by_dense(a: SparseTensor, b: Tensor) -> Tensor:
    require(len(a.shape) >= 2, f"a sparse product needs a sparse matrix, but got {list(a.shape)}")
    if len(b.shape) == 1:
        return _sparse_by_dense(a, b.unsqueeze(1)).squeeze(-1)
    *batch, height, inner = a.shape
    where = a._coordinates
    if not batch and len(b.shape) > 2:  # the batches become more columns
        beside = b.movedim(-2, 0)
        return _sparse_by_dense(a, beside.flatten(1)).reshape(height, *beside.shape[1:]).movedim(0, -2).contiguous()
    columns = where[-1]
    if len(b.shape) > 2:
        require(list(b.shape[:-2]) == batch, f"the batches of {list(a.shape)} and {list(b.shape)} differ")
        columns = flattened(ops.cat([where[:-2], where[-1:]]), [*batch, inner])
    rows = flattened(where[:-1], a.shape[:-1])
    totals = linked_sums(a._entries, b.flatten(0, -2), rows, columns, math.prod(a.shape[:-1]))
    return totals.reshape(*batch, height, b.shape[-1]) if batch else totals


@handles("matmul mm mv bmm")
def product(input: Tensor, *other: Tensor, **named: Tensor) -> Tensor:
    (a, b) = input, *other, *named.values()
    _check(a, b)
    if isinstance(a, Sparse) and isinstance(b, Sparse):
        return a._in_own_layout(_sparse_by_sparse(a._as_coo(), b._as_coo()))
    if isinstance(a, Sparse):
        return _sparse_by_dense(a._as_coo(), b)
    transposed = b._as_coo().transpose(-2, -1)
    if len(a.shape) == 1:
        return _sparse_by_dense(transposed, a)
    return _sparse_by_dense(transposed, a.transpose(-2, -1)).transpose(-2, -1).contiguous()


@handles("addmm addmv baddbmm")
def _added_product(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    result = ops.matmul(mat1, mat2)
    result = result if alpha == 1 else result * alpha
    if beta == 0:
        return result
    if not isinstance(input, Sparse):
        result = result.to_dense()
    return (input if beta == 1 else input * beta) + result


@handles("linear")
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = product(input, weight.t())
    return result if bias is None else result.to_dense() + bias


def _extremes(a: SparseTensor, b: Tensor, reduce: str) -> Tensor:
    """The gradient goes to the first of equal terms. A row without entries is zero."""
    (rows, columns), shape = a._coordinates, (a.shape[0], b.shape[1])
    terms = _terms(a, b, columns)
    plain, index = terms.detach(), rows[:, None].expand(terms.shape)
    best = plain.new_zeros(shape).scatter_reduce(0, index, plain, reduce, include_self=False)
    is_best = (plain == rows_at(best, rows)) | plain.isnan()
    places = ops.where(is_best, ops.arange(a._nnz(), device=a.device)[:, None], a._nnz())
    first = places.new_full(shape, a._nnz()).scatter_reduce(0, index, places, "amin")
    return ops.cat([terms, terms.new_zeros(1, shape[1])]).gather(0, first)


@sparse_op("mm", module=_SPARSE)
def sparse_mm(sparse: Tensor, dense: Tensor, reduce: str | None = None) -> Tensor:
    require(len(sparse.shape) == len(dense.shape) == 2 or reduce is None, "sparse.mm: expected two matrices")
    if reduce is None:
        return ops.matmul(sparse, dense)
    require(reduce in ("sum", "mean", "max", "min", "amax", "amin"), f"sparse.mm: unknown reduction {reduce!r}")
    if not isinstance(sparse, CompressedTensor) or sparse.layout is not CSR or isinstance(dense, Sparse):
        raise NotImplementedError("sparse.mm takes `reduce` only for a CSR matrix and a dense one")
    _check(sparse, dense)
    if reduce not in ("sum", "mean"):
        return _extremes(sparse._as_coo(), dense, "a" + reduce.removeprefix("a"))
    total = product(sparse, dense)
    return total if reduce == "sum" else total / sparse._starts.diff().clamp_min(1)[:, None]


@sparse_op("addmm", module=_SPARSE)
def sparse_addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _added_product(mat, mat1, mat2, beta=beta, alpha=alpha)


@sparse_op(module=_SPARSE)
def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    if not isinstance(input, CompressedTensor) or input.layout is not CSR:
        raise RuntimeError(f"sampled_addmm: Expected self to have sparse csr layout, but got {input.layout}")
    _check(mat1, mat2)
    size = [*mat1.shape[:-1], mat2.shape[-1]]
    fits = mat1.shape[:-2] == mat2.shape[:-2] and list(input.shape) in (size, size[-2:])
    require(fits, f"sampled_addmm: a product of size {size} cannot be sampled by {list(input.shape)}")
    if len(input.shape) < len(size):
        parts = input._starts, input._places, input._entries
        starts, places, entries = (x.expand(*size[:-2], -1).contiguous() for x in parts)
        input = CompressedTensor(starts, places, entries, size, CSR)
    where = input._as_coo()._coordinates
    rows = rows_at(mat1.flatten(0, -2), flattened(where[:-1], size[:-1]))
    at = flattened(ops.cat([where[:-2], where[-1:]]), [*size[:-2], size[-1]])
    values = alpha * (rows * rows_at(mat2.transpose(-2, -1).flatten(0, -2), at)).sum(1).reshape(input._entries.shape)
    return input._with(values if beta == 0 else values + beta * input._entries)


@sparse_op(also=["dsmm"])
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    return ops.mm(input, mat2)


@sparse_op(also=["hsmm"])
def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """A hybrid tensor: the rows in which the sparse matrix has entries."""
    require(mat1.is_sparse and not isinstance(mat2, Sparse), "hspmm needs a COO matrix and a dense one")
    _check(mat1, mat2)
    rows, groups = mat1._coordinates[0].unique(return_inverse=True)
    values = summed_into(len(rows), groups, _terms(mat1._as_coo(), mat2, mat1._coordinates[1]))
    return SparseTensor(rows[None], values, [mat1.shape[0], mat2.shape[1]], True)


@sparse_op(method=True)
def smm(input: Tensor, mat2: Tensor) -> Tensor:
    rows = hspmm(input, mat2)
    where = ops.cartesian_prod(rows._coordinates[0], ops.arange(mat2.shape[1], device=mat2.device))
    return SparseTensor(where.t().contiguous(), rows._entries.flatten(), rows.shape)


@sparse_op(method=True, also=["saddmm"])
def sspaddmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return input * beta + smm(mat1, mat2) * alpha
