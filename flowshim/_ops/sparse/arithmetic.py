"""Elementwise ops on sparse tensors."""

from collections.abc import Callable

from ..._core import dtypes
from ..._core.arguments import Number, tensor_argument
from ..._core.declare import ops
from ..._core.errors import refuse, require
from ..._core.tensor import Tensor
from ..indexing import true_positions
from .base import Sparse, handles, through_coo
from .conversions import values_at
from .coo import SparseTensor, rows_at

_LINEAR = "neg negative deg2rad rad2deg conj conj_physical"
_KEEP_ZERO = (
    "abs absolute angle asin arcsin asinh arcsinh atan arctan atanh arctanh ceil erf erfinv expm1 floor frac isinf "
    "isnan isneginf isposinf log1p nan_to_num relu round sgn sign signbit sin sinh sqrt square tan tanh trunc fix"
)


def _merged(input: Sparse) -> Sparse:
    return input.coalesce() if isinstance(input, SparseTensor) else input


def _on_entries(name: str, is_linear: bool) -> Callable[..., Tensor]:
    def apply(input: Sparse, *args: object, inplace: bool = False, **kwargs: object) -> Tensor:
        source = input if is_linear else _merged(input)
        result = source._with(getattr(source._entries, name)(*args, **kwargs))
        return input._become(result) if inplace else result

    return apply


for _name in (*_LINEAR.split(), *_KEEP_ZERO.split()):
    handles(_name)(_on_entries(_name, _name in _LINEAR.split()))


@handles("pow")
def _power(input: Sparse, exponent: Number) -> Tensor:
    if not isinstance(input, Sparse) or getattr(exponent, "ndim", 0) > 0 or exponent == 0:
        refuse("this power of a sparse tensor", "it is dense")
    return _on_entries("pow", False)(input, exponent)


@handles("add")
@through_coo
def _add(input: Tensor, other: Tensor, *, alpha: Number = 1) -> Tensor:
    shapes = [list(tensor_argument(x, "add").shape) for x in (input, other)]
    require(shapes[0] == shapes[1], f"add: sizes {shapes[0]} and {shapes[1]} do not match")
    if not (isinstance(input, SparseTensor) and isinstance(other, SparseTensor)):
        return ops.add(input.to_dense(), other.to_dense(), alpha=alpha).contiguous()
    if not input._nnz() and input.sparse_dim() != other.sparse_dim():
        return other._with((other._entries * alpha).to(dtypes.promote_types(input.dtype, other.dtype)))
    require(input.sparse_dim() == other.sparse_dim(), "add: expected 'self' and 'other' to have the same density")
    if input._has_pattern_of(other):
        return input._with(ops.add(input._entries, other._entries, alpha=alpha))
    values = ops.cat([input._entries, other._entries if alpha == 1 else other._entries * alpha])
    total = SparseTensor(ops.cat([input._coordinates, other._coordinates], 1), values, input.shape)
    return total.coalesce() if input._is_coalesced and other._is_coalesced else total


@handles("sub subtract")
def _subtract(input: Tensor, other: Tensor, *, alpha: Number = 1) -> Tensor:
    return _add(input, other, alpha=-alpha)  # type: ignore[no-any-return]


@through_coo
def _intersection(a: SparseTensor, b: SparseTensor) -> Tensor:
    a = a.coalesce()
    marks = b._coordinates.new_ones(b._nnz())
    is_in_both = values_at(
        SparseTensor(b._coordinates, marks, b._sparse_size()), SparseTensor(a._coordinates, a._entries, a.shape)
    )
    kept = true_positions(is_in_both)
    common = SparseTensor(ops.take_rows(a._coordinates, kept, 1), rows_at(a._entries, kept), a.shape, True)
    return common._with(common._entries * values_at(b, common))


@handles("mul multiply")
def _multiply(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    a, b = (
        (input, other)
        if isinstance(input, Sparse) and (input.shape or not isinstance(other, Sparse))
        else (other, input)
    )
    assert isinstance(a, Sparse)
    if isinstance(a, SparseTensor):  # PyTorch's mul_ gives it new values, which `.data` and values() do not share
        a = SparseTensor(a._coordinates.detach(), a._entries, a.shape, a._is_coalesced)
    if not isinstance(b, Tensor) or not b.shape:
        return a._with(a._entries * (b.to_dense() if isinstance(b, Sparse) else b))
    if ops.broadcast_shapes(a.shape, b.shape) != a.shape:
        refuse("broadcasting a sparse tensor", "call to_dense() first")
    if isinstance(b, Sparse) and (b.shape, b.dense_dim()) == (a.shape, a.dense_dim()):
        return _intersection(a, b)  # type: ignore[no-any-return]
    places = a._as_coo()
    return a._with((places._entries * values_at(b.to_dense(), places)).reshape(a._entries.shape))


@handles("div divide true_divide")
def _divide(input: Sparse, other: Tensor | Number, *, rounding_mode: str | None = None) -> Tensor:
    require(
        isinstance(input, Sparse) and not getattr(other, "shape", ()),
        "Sparse division requires a scalar or zero-dim dense tensor divisor",
    )
    input = _merged(input) if rounding_mode else input
    return input._with(ops.div(input._entries, other, rounding_mode=rounding_mode))


handles("floor_divide")(lambda input, other: _divide(input, other, rounding_mode="floor"))
