"""torch.sparse.FloatTensor and its kin, and other ways to make a sparse tensor."""

from collections.abc import Sequence
from typing import Any

from ..._core.declare import ops
from ..._core.devices import Named
from ..._core.dtypes import DType
from ..._core.errors import require
from ..._core.tensor import Tensor
from ..conversions import layout as Layout
from ..legacy_types import CPU_TYPES, TensorType
from .base import sparse_op
from .conversions import to_sparse
from .coo import SparseTensor, sparse_coo_tensor


def _construct(dtype: DType, args: tuple[Any, ...], device: Named | None) -> Tensor:
    if args and isinstance(args[0], Tensor):  # given values keep their dtype, whatever the constructor's name
        return sparse_coo_tensor(*args, device=device)
    size = args[0] if args and not isinstance(args[0], int) else args or (0,)
    return sparse_coo_tensor(size, dtype=dtype, device=device)


class SparseType(TensorType):
    def __call__(cls, *args: object, **options: Any) -> Tensor:
        return _construct(cls.dtype, args, options.get("device", "cuda" if cls.is_cuda else None))


def sparse_types(module: str) -> dict[str, SparseType]:
    members = {"is_cuda": "cuda" in module, "is_sparse": True, "layout": SparseTensor.layout, "__module__": module}
    return {name: SparseType(name, (), {"dtype": kind.dtype, **members}) for name, kind in CPU_TYPES.items()}


SparseTensor.new = lambda self, *args, device=None: _construct(self.dtype, args, device or self.device)


@sparse_op(module="torch.sparse")
def spdiags(diagonals: Tensor, offsets: Tensor, shape: Sequence[int], layout: Layout | None = None) -> Tensor:
    diagonals, steps, (height, width) = ops.atleast_2d(diagonals), offsets.reshape(-1).tolist(), shape
    require(len(steps) == len(diagonals), f"Number of diagonals ({len(diagonals)}) does not match the offsets")
    require(len(set(steps)) == len(steps), "Offset tensor contains duplicate values")
    places, values = [offsets.new_zeros(2, 0)], [diagonals.new_zeros(0)]
    for step, diagonal in zip(steps, diagonals):
        start = max(step, 0)
        columns = ops.arange(start, max(start, min(width, height + step, len(diagonal))), device=offsets.device)
        places.append(ops.stack([columns - step, columns]))
        values.append(diagonal[columns])
    return to_sparse(SparseTensor(ops.cat(places, 1), ops.cat(values), shape), layout=layout)
