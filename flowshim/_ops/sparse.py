"""Sparse tensors in COO form, as far as products with dense ones and sparse gradients need them."""

import math
from collections.abc import Callable
from typing import Any

from .._backend import engine, flow
from .._core import dtypes
from .._core.arguments import sizes, tensor_argument
from .._core.autograd.derivatives import derived
from .._core.declare import method, op, ops
from .._core.errors import refuse, require
from .._core.grad_mode import enable_grad
from .._core.portable import portable
from .._core.primitives import constant, unchanged
from .._core.tensor import Tensor
from .common import holds_anywhere
from .conversions import LAYOUTS
from .indexing import take_rows, true_positions

_SPARSE = "torch.sparse"
_HANDLERS: dict[str, Callable[..., Any]] = {}


class SparseTensor(Tensor):
    """To OneFlow it is an empty tensor. Our ops hand it to __torch_function__, which refuses what it does not know."""

    is_sparse = True
    layout = LAYOUTS["sparse_coo"]
    _coordinates: Tensor
    _entries: Tensor
    _size: Any
    _is_coalesced: bool

    def __new__(cls, indices: Tensor, values: Tensor, size: Any, coalesced: bool = False) -> Any:
        self = constant(0, values, [0])
        self.__class__ = cls
        self._coordinates, self._entries, self._size, self._is_coalesced = indices, values, flow.Size(size), coalesced
        return self

    shape = property(lambda self: self._size)
    is_leaf = property(lambda self: self._entries.is_leaf)
    grad_fn = property(lambda self: self._entries.grad_fn)
    requires_grad = property(lambda self: self._entries.requires_grad, lambda self, on: self.requires_grad_(on))
    data = property(lambda self: self.detach(), lambda self, other: self._become(other))

    @property
    def grad(self) -> Any:
        return None if self._entries.grad is None else self._with(self._entries.grad)

    @grad.setter
    def grad(self, gradient: Any) -> None:
        self._entries.grad = None if gradient is None else gradient.to_dense().sparse_mask(self)._entries

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self._entries.requires_grad_(requires_grad)
        return self

    def numel(self) -> int:
        return int(math.prod(self._size))

    def sparse_dim(self) -> int:
        return int(self._coordinates.shape[0])

    def dense_dim(self) -> int:
        return len(self._entries.shape) - 1

    def is_coalesced(self) -> bool:
        return self._is_coalesced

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

    def _with(self, values: Tensor) -> "SparseTensor":
        coordinates = self._coordinates.to(values.device)
        return SparseTensor(coordinates, values, self._size, self._is_coalesced)

    def _become(self, other: "SparseTensor") -> Tensor:
        require(
            other.is_sparse and other.dtype is self.dtype, "a sparse tensor can only take a sparse value of its dtype"
        )
        if self.requires_grad and not other.requires_grad and not engine.is_grad_enabled():
            self.__dict__.update(vars(self._in_graph_with(other)))
        else:
            self.__dict__.update(vars(other))
        return self

    def _in_graph_with(self, other: "SparseTensor") -> Tensor:
        """The other's values, at this one's place in the graph."""
        if self.is_leaf:
            return other._with(other._entries.detach().requires_grad_())
        with enable_grad():
            zeros = derived("copy", ops.zeros_like(self._entries), (self._entries, unchanged))
            return _add(self._with(zeros), other)

    def _flat_positions(self) -> Tensor:
        flat = constant(0, self._coordinates, [self._nnz()])
        for size, row in zip(self._size, self._coordinates):
            flat = flat * size + row
        return flat

    def coalesce(self) -> "SparseTensor":
        if self._is_coalesced:
            return self
        distinct, groups = self._flat_positions().unique(return_inverse=True)
        totals = constant(0, self._entries, [distinct.numel(), *self._entries.shape[1:]])._put_rows(
            groups, self._entries, 0, True
        )
        return SparseTensor(
            ops.stack(ops.unravel_index(distinct, self._size[: self.sparse_dim()])), totals, self._size, True
        )

    def to_dense(self, dtype: Any = None, *, masked_grad: Any = None) -> Tensor:
        rows = constant(0, self._entries, [math.prod(self._size[: self.sparse_dim()]), *self._entries.shape[1:]])
        return rows._put_rows(self._flat_positions(), self._entries, 0, True).reshape(self._size)

    def __repr__(self) -> str:
        facts = f"size={tuple(self._size)}, nnz={self._nnz()}, layout={self.layout}"
        return ",\n       ".join([f"tensor(indices={self._coordinates}", f"values={self._values()}", f"{facts})"])

    def __reduce_ex__(self, protocol: Any) -> Any:
        parts = self._coordinates, self._values(), self._size, self._is_coalesced
        return portable("_utils._rebuild_sparse_tensor"), (self.layout, parts)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)


def _dispatch(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    name = function.__name__
    if name not in _HANDLERS:
        refuse(f"{name} on a sparse tensor", "call to_dense() first")
    return _HANDLERS[name](*args, **(kwargs or {}))


SparseTensor.__torch_function__ = classmethod(_dispatch)


@op(view=True)
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    check_invariants: Any = None,
    is_coalesced: Any = None,
) -> Tensor:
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
    reach = (indices.amax(1) + 1).tolist() if indices.numel() else [0] * indices.shape[0]
    size = [*reach, *values.shape[1:]] if size is None else sizes(size)
    if (
        size[len(reach) :] != list(values.shape[1:])
        or any(n > limit for n, limit in zip(reach, size))
        or holds_anywhere(indices < 0)
    ):
        raise RuntimeError(
            f"size {size} is inconsistent with the indices and with values of shape {list(values.shape)}"
        )
    return SparseTensor(
        indices, values.detach().requires_grad_() if requires_grad else values, size, bool(is_coalesced)
    )


@op(function=False, method=True, view=True, also=["to_sparse_coo"])
def to_sparse(
    input: Tensor, sparse_dim: int | None = None, *, layout: Any = None, dense_dim: int | None = None
) -> Tensor:
    if layout not in (None, LAYOUTS["sparse_coo"]):
        refuse(f"the layout {layout}", "only COO is supported")
    count = len(input.shape) - (dense_dim or 0) if sparse_dim is None else sparse_dim
    rows = input.reshape(math.prod(input.shape[:count]), *input.shape[count:])
    positions = true_positions((rows != 0).reshape(rows.shape[0], math.prod(rows.shape[1:])).any(1))
    indices = (
        ops.stack(ops.unravel_index(positions, input.shape[:count]))
        if count
        else constant(0, positions, [0, positions.numel()])
    )
    return SparseTensor(indices, take_rows(rows, positions), input.shape, True)


@method
def sparse_mask(self: Tensor, mask: SparseTensor) -> Tensor:
    require(mask.is_sparse and mask.shape == self.shape, "sparse_mask(): the mask must be sparse, and of the same size")
    return mask._with(self.to_dense()[tuple(mask._coordinates)])


Tensor.to_dense = lambda self, dtype=None, masked_grad=None: self
Tensor.sparse_dim = lambda self: 0
Tensor.dense_dim = lambda self: len(self.shape)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.is_sparse and b.is_sparse:
        return _product(a, b.to_dense()).to_sparse()
    if not a.is_sparse:
        return _product(b.t(), a.t()).t().contiguous()
    require(
        a.sparse_dim() == len(a.shape) == 2 and len(b.shape) in (1, 2),
        "a sparse product needs a sparse matrix, and a dense matrix or vector",
    )
    require(
        a.shape[1] == b.shape[0] and a.dtype is b.dtype,
        f"cannot multiply {a.dtype}{list(a.shape)} by {b.dtype}{list(b.shape)}",
    )
    rows, columns = a._coordinates
    terms = take_rows(b, columns) * (a._entries.unsqueeze(1) if len(b.shape) == 2 else a._entries)
    if dtypes.is_float(b.dtype):
        return ops.sum_rows(terms, rows, 0, a.shape[0])
    return constant(0, b, [a.shape[0], *b.shape[1:]])._put_rows(rows, terms, 0, True)


def _add(a: Tensor, b: Tensor, *, alpha: Any = 1) -> Tensor:
    require(
        tensor_argument(a, "add").shape == tensor_argument(b, "add").shape,
        f"add: sizes {list(a.shape)} and {list(b.shape)} do not match",
    )
    if not (a.is_sparse and b.is_sparse):
        return ops.add(a.to_dense(), b.to_dense(), alpha=alpha).contiguous()
    return SparseTensor(
        ops.cat([a._coordinates, b._coordinates], 1), ops.cat([a._entries, b._entries * alpha]), a.shape
    )


def _multiply(a: Any, b: Any) -> Tensor:
    a, b = (a, b) if isinstance(a, SparseTensor) else (b, a)
    if isinstance(b, Tensor) and b.shape:
        b = b.to_dense().expand(a.shape).sparse_mask(a)._entries
    return a._with(a._entries * b)


def _divide(a: Any, b: Any, **options: Any) -> Tensor:
    require(
        isinstance(a, SparseTensor) and not getattr(b, "shape", ()),
        "Sparse division requires a scalar or zero-dim dense tensor divisor",
    )
    a = a.coalesce() if options.get("rounding_mode") else a
    return a._with(ops.div(a._entries, b, **options))


def _transpose(a: SparseTensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    order = list(range(len(a.shape)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    require(order[a.sparse_dim() :] == sorted(order)[a.sparse_dim() :], "only sparse dimensions can be transposed")
    return SparseTensor(a._coordinates[order[: a.sparse_dim()]], a._entries, [a.shape[d] for d in order])


def _sum(input: SparseTensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    if dim is None:
        return input._entries.sum(dtype=dtype)
    dims = {d % len(input.shape) for d in ([dim] if isinstance(dim, int) else dim)}
    count = input.sparse_dim()
    dense = [d - count + 1 for d in dims if d >= count]
    values = (input._entries.sum(dense, keepdim) if dense else input._entries).to(dtype)
    kept = [d for d in range(len(input.shape)) if keepdim or d not in dims]
    rows = [input._coordinates[d] * (d not in dims) for d in kept if d < count]
    if not rows:
        return values.sum(0)
    return SparseTensor(ops.stack(rows), values, [1 if d in dims else input.shape[d] for d in kept]).coalesce()


def _on_entries(name: str, coalesced: bool) -> Callable[..., Tensor]:
    def apply(input: SparseTensor, *args: Any, **kwargs: Any) -> Tensor:
        input = input.coalesce() if coalesced else input
        return input._with(getattr(input._entries, name)(*args, **kwargs))

    return apply


def _norm(input: SparseTensor, order: Any = 2, dim: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    require(dim is None, "the norm of a sparse tensor is over all its dimensions")
    return input.coalesce()._entries.norm(2 if order == "fro" else order)


_HANDLERS.update(
    {
        name: _on_entries(name, False)
        for name in "to clone detach neg cpu cuda float double half bfloat16 type_as".split()
    },
    **{
        name: _on_entries(name, True)
        for name in "abs sqrt square sign relu tanh sin log1p isnan isinf long int bool".split()
    },
    **dict.fromkeys(("matmul", "mm", "mv"), _product),
    **dict.fromkeys(("t", "transpose"), _transpose),
    **dict.fromkeys(("norm", "vector_norm"), _norm),
    add=_add,
    sub=lambda a, b, alpha=1: _add(a, b, alpha=-alpha),
    mul=_multiply,
    div=_divide,
    pow=lambda a, exponent: (
        _on_entries("pow", True)(a, exponent)
        if exponent > 0
        else refuse("this power of a sparse tensor", "it is dense")
    ),
    sum=_sum,
    addmm=lambda input, a, b, beta=1, alpha=1: beta * input + alpha * _product(a, b),
    permute=lambda a, order: (
        _transpose(a) if list(order) == [1, 0] else refuse("permute on a sparse tensor", "use transpose()")
    ),
    zero_=lambda a: a._become(SparseTensor(a._coordinates[:, :0], a._entries[:0].detach(), a.shape, True)),
    copy_=lambda a, src, non_blocking=False: (
        a._become(src.to(a.dtype).clone()) if a.is_sparse else a.copy_(src.to_dense())
    ),
    zeros_like=lambda a, **options: a.detach().clone().zero_().to(options.get("dtype")),
    numel=SparseTensor.numel,
    is_floating_point=lambda a: dtypes.is_float(a.dtype),
    is_complex=lambda a: False,
    to_sparse=lambda a, *_: a,
    contiguous=lambda a, **_: a,
)


@op("mm", module=_SPARSE, view=True)
def sparse_mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    return ops.mm(mat1, mat2)


@op("addmm", module=_SPARSE, view=True)
def sparse_addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return ops.addmm(mat, mat1, mat2, beta=beta, alpha=alpha)


@op("sum", module=_SPARSE, view=True)
def sparse_sum(input: Tensor, dim: Any = None, dtype: Any = None) -> Tensor:
    return ops.sum(input, dim, dtype=dtype)
