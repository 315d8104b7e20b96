"""The CSR and CSC layouts, and BSR and BSC, whose entries are blocks. Any of them may have batch dimensions."""

import math
from collections.abc import Sequence
from typing import Any

from ..._core import dtypes
from ..._core.arguments import sizes
from ..._core.declare import op, ops
from ..._core.devices import Named
from ..._core.dtypes import DType
from ..._core.errors import require
from ..._core.tensor import Tensor
from ..common import holds_anywhere, value_range
from ..conversions import LAYOUTS
from ..conversions import layout as Layout
from .base import Sparse
from .coo import SparseTensor, flattened, rows_at, summed_into, unflattened

CSR, CSC, BSR, BSC = (LAYOUTS[f"sparse_{name}"] for name in ("csr", "csc", "bsr", "bsc"))
_TRANSPOSED = {CSR: CSC, CSC: CSR, BSR: BSC, BSC: BSR}


def _starts(lines: Tensor, batches: int, length: int) -> Tensor:
    """Where each line's entries start, if they are sorted by line. Lines are counted over all batches."""
    counts = summed_into(batches * length, lines, ops.ones_like(lines)).reshape(batches, length)
    return ops.cat([counts.new_zeros(batches, 1), counts.cumsum(1)], 1)


def _lines(starts: Tensor, count: int) -> Tensor:
    """The inverse of _starts."""
    lengths = starts.long().diff().reshape(-1)
    return ops.repeat_interleave(lengths, output_size=count) if count else lengths.new_zeros(0)


class CompressedTensor(Sparse):
    _starts: Tensor  # of each line: a row or a column, whichever is compressed
    _places: Tensor  # of each entry in its line

    def __new__(
        cls, starts: Tensor, places: Tensor, values: Tensor, size: Sequence[int], layout: Layout
    ) -> "CompressedTensor":
        self = cls._of(values, size)
        self._starts, self._places, self.layout = starts, places, layout
        return self

    is_sparse_csr = property(lambda self: self.layout is CSR)
    _by_row = property(lambda self: self.layout in (CSR, BSR))
    _batch_dims = property(lambda self: len(self._starts.shape) - 1)

    def _block(self) -> tuple[int, ...] | None:
        return tuple(self._entries.shape[self._batch_dims + 1 :][:2]) if self.layout in (BSR, BSC) else None

    def sparse_dim(self) -> int:
        return 2

    def dense_dim(self) -> int:
        return int(len(self._size) - self._batch_dims - 2)

    def _nnz(self) -> int:
        return int(self._places.shape[-1])

    def values(self) -> Tensor:
        return self._entries

    def is_contiguous(self, memory_format: object = None) -> bool:
        raise RuntimeError(f"tensors of the layout {self.layout} do not have is_contiguous")

    def _pattern(self) -> dict[str, Tensor]:
        names = ("crow_indices", "col_indices") if self._by_row else ("ccol_indices", "row_indices")
        return dict(zip(names, (self._starts, self._places)))

    def _with(self, values: Tensor) -> "CompressedTensor":
        starts, places = self._starts.to(values.device), self._places.to(values.device)
        return CompressedTensor(starts, places, values, self._size, self.layout)

    def _transposed(self) -> "CompressedTensor":
        size, first = list(self._size), self._batch_dims
        size[first], size[first + 1] = size[first + 1], size[first]
        values = self._entries.transpose(first + 1, first + 2) if self._block() else self._entries
        return CompressedTensor(self._starts, self._places, values, size, _TRANSPOSED[self.layout])

    def _as_coo(self) -> SparseTensor:
        first, places = self._batch_dims, self._places.reshape(-1).long()
        lines = _lines(self._starts, places.numel())
        *batch, lines = unflattened(lines, [*self._size[:first], self._starts.shape[-1] - 1]) if first else [lines]
        coordinates = ops.stack([*batch, *((lines, places) if self._by_row else (places, lines))])
        if block := self._block():
            inside = unflattened(ops.arange(math.prod(block), device=self.device), [*[1] * first, *block])
            scale = coordinates.new_tensor([*[1] * first, *block])
            coordinates = ((coordinates * scale[:, None])[:, :, None] + inside[:, None]).flatten(1)
        return SparseTensor(
            coordinates, self._entries.reshape(coordinates.shape[1], *self._size[first + 2 :]), self._size
        )

    def _in_own_layout(self, other: SparseTensor) -> Sparse:
        return compress(other, self.layout, self._block(), self._starts.dtype) if other.sparse_dim() > 1 else other


def compress(
    source: SparseTensor, layout: Layout, block: Sequence[int] | None = None, index_dtype: DType = dtypes.int64
) -> CompressedTensor:
    require(source.sparse_dim() >= 2, f"conversion to {layout} needs two sparse dimensions, not {source.sparse_dim()}")
    require(bool(block) == (layout in (BSR, BSC)), f"{layout} {'takes no' if block else 'needs a'} blocksize")
    source = source.coalesce()
    *batch, height, width = source._sparse_size()
    *where, rows, columns = source._coordinates
    values, batches = source._entries, math.prod(batch)
    if block:
        fits = len(block) == 2 and min(block) > 0 and not height % block[0] and not width % block[1]
        require(fits, f"tensor sparse size ({height},{width}) must be divisible by given blocksize {tuple(block)}")
        inside = rows % block[0] * block[1] + columns % block[1]
        rows, columns, height, width = rows // block[0], columns // block[1], height // block[0], width // block[1]
    lines, places, length, reach = (
        (rows, columns, height, width) if layout in (CSR, BSR) else (columns, rows, width, height)
    )
    lines = flattened(ops.stack([*where, lines]), [*batch, length]) if batch else lines
    if layout is not CSR:
        keys, groups = (lines * reach + places).unique(return_inverse=True)
        lines, places = keys // max(reach, 1), keys % max(reach, 1)
        if block:
            area = math.prod(block)
            values = summed_into(len(keys) * area, groups * area + inside, values).unflatten(0, (len(keys), *block))
        else:
            values = rows_at(values, groups.argsort())
    starts, count = _starts(lines, batches, length), len(places) // max(batches, 1)
    require(
        batches < 2 or not holds_anywhere(starts[:, -1] != count),
        "Expect the same number of specified elements per batch.",
    )
    return CompressedTensor(
        starts.reshape(*batch, length + 1).to(index_dtype),
        places.reshape(*batch, count).to(index_dtype, copy=True),
        values.reshape(*batch, count, *values.shape[1:]),
        source.shape,
        layout,
    )


def _declare_indices(name: str) -> None:
    def indices(self: Tensor) -> Tensor:
        pattern = self._pattern() if isinstance(self, Sparse) else {}
        require(name in pattern, f"{name} expected a layout that has them, but got {self.layout}")
        return pattern[name]

    indices.__name__ = name
    setattr(Tensor, name, indices)


for _name in ("crow_indices", "col_indices", "ccol_indices", "row_indices"):
    _declare_indices(_name)


def _check(tensor: CompressedTensor) -> None:
    """What a kernel would abort on. As in PyTorch, the entries of a line may be in any order."""
    starts, places, values, size = tensor._starts, tensor._places, tensor._entries, tensor.shape
    first, block = tensor._batch_dims, tensor._block() or ()
    is_index = starts.dtype is places.dtype and starts.dtype in (dtypes.int32, dtypes.int64)
    require(is_index, f"the indices must both be int32 or int64, but are {starts.dtype} and {places.dtype}")
    shapes = f"indices of shapes {list(starts.shape)} and {list(places.shape)}, and values of {list(values.shape)}"
    require(len(size) >= first + 2, f"size {list(size)} is inconsistent with {shapes}")
    counts = [n // max(side, 1) for n, side in zip(size[first:], block or (1, 1))]
    length, reach = counts if tensor._by_row else counts[::-1]
    expected = [*size[:first], length + 1], [*places.shape, *block, *size[first + 2 :]], list(size[:first])
    found = list(starts.shape), list(values.shape), list(places.shape[:-1])
    require(expected == found, f"size {list(size)} is inconsistent with {shapes}")
    is_broken = (starts[..., 0] != 0).any() | (starts[..., -1] != tensor._nnz()).any() | (starts.diff() < 0).any()
    require(not holds_anywhere(is_broken), "the compressed indices must rise from 0 to the number of entries")
    least, most = value_range(places) or (0, -1)
    require(0 <= least and most < reach, f"the plain indices must be in [0, {reach}), but range over [{least}, {most}]")


@op(view=True)
def sparse_compressed_tensor(
    compressed_indices: object,
    plain_indices: Any,
    values: object,
    size: Sequence[int] | None = None,
    *,
    dtype: DType = None,
    layout: Layout | None = None,
    device: Named | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    if layout not in _TRANSPOSED:
        raise RuntimeError(f"sparse_compressed_tensor expected sparse compressed tensor layout but got {layout}")
    values = ops.as_tensor(values, dtype, device)
    starts = ops.as_tensor(compressed_indices, None, values.device)
    places = ops.as_tensor(plain_indices, None if len(plain_indices) else starts.dtype, values.device)
    require(starts.shape and places.shape, "the indices must have at least one dimension")
    if size is None:
        first, sides = len(starts.shape) - 1, 2 * (layout in (BSR, BSC))
        counts = [starts.shape[-1] - 1, (value_range(places) or (0, -1))[1] + 1][:: 1 if layout in (CSR, BSR) else -1]
        block = values.shape[first + 1 :][:sides] or (1, 1)
        size = [*starts.shape[:-1], *map(int.__mul__, counts, block), *values.shape[first + 1 + sides :]]
    values = values.detach().requires_grad_() if requires_grad else values
    result = CompressedTensor(starts, places, values, sizes(size), layout)
    _check(result)
    return result


def _declare_constructors(by_row: Layout, by_column: Layout) -> None:
    @op(f"{by_row._name}_tensor", view=True)
    def of_rows(
        crow_indices: object, col_indices: object, values: object, size: object = None, **options: object
    ) -> Tensor:
        return sparse_compressed_tensor(crow_indices, col_indices, values, size, **{**options, "layout": by_row})

    @op(f"{by_column._name}_tensor", view=True)
    def of_columns(
        ccol_indices: object, row_indices: object, values: object, size: object = None, **options: object
    ) -> Tensor:
        return sparse_compressed_tensor(ccol_indices, row_indices, values, size, **{**options, "layout": by_column})


_declare_constructors(CSR, CSC)
_declare_constructors(BSR, BSC)


@op(view=True)
def _convert_indices_from_coo_to_csr(input: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    require(len(input.shape) <= 1, f"Input is supposed to be a vector, but got {len(input.shape)} dimensions")
    least, most = value_range(input) or (0, -1)
    require(0 <= least and most < size, f"the indices must be in [0, {size}), but range over [{least}, {most}]")
    return _starts(input.reshape(-1).long(), 1, int(size))[0].to(dtypes.int32 if out_int32 else dtypes.int64)


@op(view=True)
def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    pair = [_lines(crow_indices, col_indices.numel()), col_indices.long()]
    return ops.stack(pair[::-1] if transpose else pair).to(dtypes.int32 if out_int32 else dtypes.int64)
