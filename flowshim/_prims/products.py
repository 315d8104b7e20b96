"""Sums, matrix products and softmax."""

from collections.abc import Sequence

from .. import _native
from .._backend import C
from .._core import limits
from .._core.arguments import Shape, reduced_shape
from .._core.devices import place_of
from .._core.raw import check_fits, in_reach, is_dense
from .._core.tensor import Tensor
from .define import primitive
from .large import reduced_in_parts


def _spread(gradient: Tensor, shape: Shape, dims: Sequence[int]) -> Tensor:
    return gradient.reshape(reduced_shape(shape, dims, True)).expand(shape)


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    """Two matrices, or two stacks of equal height. One that lies transposed is read as it lies."""
    if not _native.runs_host_ops_inline():
        check_fits([*a.shape[:-1], b.shape[-1]], a.dtype, place_of(a))
    flipped = [not is_dense(x) and is_dense(C.transpose(x, -1, -2)) for x in (a, b)]
    factors = [C.transpose(x, -1, -2) if flip else x for x, flip in zip((a, b), flipped)]
    if a.is_cuda:  # cuBLAS is given the sides as int, and of a stack each matrix's size too
        (rows, inner), columns = a.shape[-2:], b.shape[-1]
        sizes = (rows, inner, columns) if len(a.shape) == 2 else (rows * inner, inner * columns, rows * columns)
        limits.require_countable("a matrix product with a side or a stacked matrix", *sizes)
        factors = list(map(in_reach, factors))
    return C.matmul(*factors, *flipped)


def _by_second(gradient: Tensor, a: Tensor, lay_transposed: bool) -> Tensor:
    """In the second factor's own layout, so that it is contiguous once it has gone back through a transpose."""
    return (gradient.mT @ a).mT if lay_transposed else a.mT @ gradient


reduce_sum = primitive(
    "sum", reduced_in_parts(C.reduce_sum), lambda y, x, dims, _: [(x, _spread, x.shape, dims)], keeps_values=False
)
matmul = primitive(
    "mm", _multiply, lambda y, a, b: [(a, lambda g, b: g @ b.mT, b), (b, _by_second, a, not is_dense(b))]
)
softmax = primitive("softmax", C.softmax, lambda y, x, dim: [(x, lambda g, y: y * (g - (g * y).sum(dim, True)), y)])
log_softmax = primitive(
    "log_softmax", C.log_softmax, lambda y, x, dim: [(x, lambda g, y: g - y.exp() * g.sum(dim, True), y)]
)
