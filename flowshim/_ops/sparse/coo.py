"""The COO layout: a column of coordinates for each entry."""

import math
from collections.abc import Sequence

from ..._core import dtypes
from ..._core.arguments import sizes
from ..._core.declare import op, ops
from ..._core.devices import Named
from ..._core.dtypes import DType
from ..._core.errors import refuse, require
from ..._core.primitives import constant
from ..._core.tensor import Tensor
from ..common import value_range
from ..conversions import LAYOUTS
from .base import Sparse


def flattened(coordinates: Tensor, shape: Sequence[int]) -> Tensor:
    """The position of each column among the elements of that shape."""
    if math.prod(shape) >= 2**63:
        refuse(f"a sparse tensor of size {list(shape)}", "its positions do not fit 64 bits")
    flat = coordinates[0] if len(shape) else constant(0, coordinates, [coordinates.shape[1]])
    for dim in range(1, len(shape)):
        flat = flat * shape[dim] + coordinates[dim]
    return flat


def unflattened(positions: Tensor, shape: Sequence[int]) -> Tensor:
    return ops.stack(ops.unravel_index(positions, shape)) if len(shape) else positions.new_zeros(0, len(positions))


def summed_into(count: int, groups: Tensor, values: Tensor) -> Tensor:
    """`count` rows, each the sum of the values in its group."""
    if not values._is_stand_in and dtypes.is_float(values.dtype):
        return ops.sum_rows(values, groups, 0, count)
    return values.new_zeros(count, *values.shape[1:]).index_add(0, groups, values)


def rows_at(values: Tensor, positions: Tensor) -> Tensor:
    return values.index_select(0, positions) if values._is_stand_in else ops.take_rows(values, positions)


class SparseTensor(Sparse):
    is_sparse = True
    layout = LAYOUTS["sparse_coo"]
    _coordinates: Tensor
    _is_coalesced: bool

    def __new__(cls, indices: Tensor, values: Tensor, size: Sequence[int], coalesced: bool = False) -> "SparseTensor":
        self = cls._of(values, size)
        self._coordinates, self._is_coalesced = indices, coalesced or values.shape[0] < 2
        return self

    def sparse_dim(self) -> int:
        return int(self._coordinates.shape[0])

    def dense_dim(self) -> int:
        return len(self._entries.shape) - 1

    _dimI, _dimV = sparse_dim, dense_dim

    def is_coalesced(self) -> bool:
        return self._is_coalesced

    def _coalesced_(self, coalesced: bool) -> "SparseTensor":
        self._is_coalesced = coalesced
        return self

    def _nnz(self) -> int:
        return int(self._entries.shape[0])

    def _indices(self) -> Tensor:
        return self._coordinates

    def _values(self) -> Tensor:
        return self._entries.detach()

    def indices(self) -> Tensor:
        require(self._is_coalesced, "Cannot get indices on an uncoalesced tensor, please call .coalesce() first")
        return self._coordinates

    def values(self) -> Tensor:
        require(self._is_coalesced, "Cannot get values on an uncoalesced tensor, please call .coalesce() first")
        return self._entries

    def is_contiguous(self, memory_format: object = None) -> bool:
        return False

    def _pattern(self) -> dict[str, Tensor]:
        return {"indices": self._coordinates}

    def _stored_parts(self) -> tuple[object, ...]:
        return *super()._stored_parts(), self._is_coalesced

    def _with(self, values: Tensor) -> "SparseTensor":
        return SparseTensor(self._coordinates.to(values.device), values, self._size, self._is_coalesced)

    def _as_coo(self) -> "SparseTensor":
        return self

    def _in_own_layout(self, other: "SparseTensor") -> Sparse:
        return other

    def _as_gradient(self, of_entries: Tensor) -> Sparse:
        """Entries in one place have the same gradient, which counts once."""
        if self._is_coalesced:
            return self._with(of_entries)
        totals, counts = (self._with(x).coalesce() for x in (of_entries, ops.ones_like(of_entries)))
        return totals._with(totals._entries / counts._entries)

    def _sparse_size(self) -> tuple[int, ...]:
        return tuple(self._size[: self.sparse_dim()])

    def _flat_positions(self) -> Tensor:
        return flattened(self._coordinates, self._sparse_size())

    def coalesce(self) -> "SparseTensor":
        if self._is_coalesced:
            return self
        distinct, groups = self._flat_positions().unique(return_inverse=True)
        totals = summed_into(distinct.numel(), groups, self._entries)
        return SparseTensor(unflattened(distinct, self._sparse_size()), totals, self._size, True)

    def to_dense(self, dtype: None = None, *, masked_grad: bool | None = None) -> Tensor:
        rows = summed_into(math.prod(self._sparse_size()), self._flat_positions(), self._entries)
        return rows.reshape(self._size)

    def sparse_resize_(self, size: Sequence[int], sparse_dim: int, dense_dim: int) -> Tensor:
        if not self._nnz():
            return self.sparse_resize_and_clear_(size, sparse_dim, dense_dim)
        same_dims = (sparse_dim, dense_dim, len(size)) == (self.sparse_dim(), self.dense_dim(), len(self._size))
        require(same_dims, "changing the number of dimensions of a non-empty sparse tensor is not supported")
        require(all(map(int.__ge__, size, self._size)), "shrinking a non-empty sparse tensor is not supported")
        values = self._entries
        if tuple(size[sparse_dim:]) != tuple(values.shape[1:]):
            values = values.detach().clone().resize_(self._nnz(), *size[sparse_dim:])
        return self._take_over(SparseTensor(self._coordinates, values, size, self._is_coalesced))

    def sparse_resize_and_clear_(self, size: Sequence[int], sparse_dim: int, dense_dim: int) -> Tensor:
        require(len(size) == sparse_dim + dense_dim, f"{len(size)} dimensions are not {sparse_dim} + {dense_dim}")
        return self._take_over(without_entries(size, self._entries, sparse_dim))


def without_entries(size: Sequence[int], like: Tensor, sparse_dim: int) -> SparseTensor:
    indices = ops.zeros(sparse_dim, 0, dtype=dtypes.int64, device=like.device)
    return SparseTensor(indices, like.new_zeros(0, *size[sparse_dim:]), size)


@op(view=True)
def sparse_coo_tensor(
    indices: object = None,
    values: object = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType = None,
    device: Named | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """The indices are always checked, since a kernel would abort on a bad one."""
    if values is None:
        size = sizes(indices if size is None else size)
        indices, values = ops.empty(len(size), 0), ops.empty(0, dtype=dtype)
    values = ops.atleast_1d(ops.as_tensor(values, dtype, device))
    indices = ops.as_tensor(indices, dtypes.int64, values.device)
    require(len(indices.shape) == 2, f"indices must be sparse_dim x nnz, but got: {list(indices.shape)}")
    require(
        indices.shape[1] == values.shape[0],
        f"indices and values must have same nnz, but got {indices.shape[1]} and {values.shape[0]}",
    )
    ranges = [value_range(row) or (0, -1) for row in indices]
    size = [*(most + 1 for _, most in ranges), *values.shape[1:]] if size is None else sizes(size)
    fits = len(size) >= len(ranges) and all(0 <= least and most < n for (least, most), n in zip(ranges, size))
    require(
        fits and size[len(ranges) :] == list(values.shape[1:]),
        f"size {size} is inconsistent with the indices and with values of shape {list(values.shape)}",
    )
    return SparseTensor(
        indices, values.detach().requires_grad_() if requires_grad else values, size, bool(is_coalesced)
    )
