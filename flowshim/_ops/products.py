"""Matrix products and contractions."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import Number, Shape, axes, broadcast, tensor_argument
from .._core.declare import CROSSWISE, FUNCTIONAL, LINALG, op, ops, update
from .._core.errors import require
from .._core.primitives import flat_result, hollow, is_dense
from .._core.promotion import widen_halves, widen_halves_on_cpu
from .._core.raw import views_are_copies
from .._core.tensor import Tensor
from .._core.writes import check_writable
from .contractions import contract

PRODUCT: dict[str, Any] = {"cast": widen_halves_on_cpu, "autocast": "lower"}


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    """Two matrices, or two stacks of equal height."""
    if not a.numel() or not b.numel():
        return hollow([*a.shape[:-1], b.shape[-1]], a, b)
    if not dtypes.is_float(a.dtype):  # OneFlow's integer product goes through floats
        require(a.dtype is not dtypes.bool_, "matmul is not implemented for 'Bool'", NotImplementedError)
        step = max(1, (1 << 22) // (a.numel() // a.shape[-1] * b.shape[-1]))
        parts = zip(a.unsqueeze(-1).split(step, -2), b.unsqueeze(-3).split(step, -2))
        return functools.reduce(ops.add, ((x * y).sum(-2) for x, y in parts)).to(a.dtype)
    return prims.matmul(a, b)


def _viewed_by_matmul(inputs: Sequence[Tensor]) -> tuple[str, ...]:
    first, second = (len(tensor.shape) for tensor in inputs)
    return ("input",) * (first > 2 or first < second) + ("other",) * (second > 2)


def _viewed_by_linear(inputs: Sequence[Tensor]) -> tuple[str, ...]:
    return ("weight",) if len(inputs[0].shape) == 2 else ("input", "weight")


@op(method=True, operator="matmul", also=["linalg.matmul"], saves=CROSSWISE, through_views=_viewed_by_matmul, **PRODUCT)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    require(input.shape and tensor_argument(other, "matmul").shape, "both arguments to matmul need to be at least 1D")
    require(
        input.dtype is other.dtype,
        f"expected m1 and m2 to have the same dtype, but got: {input.dtype} != {other.dtype}",
    )
    a = input.unsqueeze(0) if len(input.shape) == 1 else input
    b = other.unsqueeze(1) if len(other.shape) == 1 else other
    (rows, inner), (depth, columns) = a.shape[-2:], b.shape[-2:]
    if inner != depth:
        raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({rows}x{inner} and {depth}x{columns})")
    batch = broadcast([a.shape[:-2], b.shape[:-2]])
    count = math.prod(batch)
    if len(b.shape) == 2:
        result = _multiply(a.reshape(count * rows, inner) if batch else a, b)
    else:
        result = _multiply(*(x.expand(*batch, *x.shape[-2:]).reshape(count, *x.shape[-2:]) for x in (a, b)))
    shape = (*batch, *[rows] * (a is input), *[columns] * (b is other))
    return result if result.shape == shape else result.reshape(shape)


del Tensor.__imatmul__
Tensor.__imatmul__ = Tensor.__matmul__


def _ranks(name: str, *pairs: tuple[Tensor, int]) -> None:
    for tensor, rank in pairs:
        if len(tensor_argument(tensor, name).shape) != rank:
            raise RuntimeError(f"{name}: expected a {rank}D tensor, but got one of shape {list(tensor.shape)}")


@op(method=True, also=["spmm"], saves=CROSSWISE, autocast="lower")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _ranks("mm", (input, 2), (mat2, 2))
    return matmul(input, mat2)


@op(method=True, saves=CROSSWISE, autocast="lower")
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _ranks("bmm", (input, 3), (mat2, 3))
    require(
        input.shape[0] == mat2.shape[0], f"bmm: batches of {input.shape[0]} and {mat2.shape[0]} matrices do not match"
    )
    return matmul(input, mat2)


@op(method=True, saves=CROSSWISE, autocast="cuda lower")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    _ranks("mv", (input, 2), (vec, 1))
    return matmul(input, vec)


@op(method=True, saves=CROSSWISE, autocast="cuda widest")
def dot(input: Tensor, tensor: Any = None, *, other: Any = None) -> Tensor:
    other = tensor if other is None else other
    _ranks("dot", (input, 1), (other, 1))
    return matmul(input, other)


@op(method=True, saves=CROSSWISE, autocast="cuda widest")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return dot(input.conj(), other)


@op(method=True, also=["ger"], saves=CROSSWISE, through_views=("input",))
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _ranks("outer", (input, 1), (vec2, 1))
    return input.unsqueeze(1) * vec2


def _blend(input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """With beta 0, not even a NaN of the input comes through."""
    convert = {dtypes.BOOLEAN: bool, dtypes.INTEGRAL: int, dtypes.FLOATING: float}[dtypes.category(product.dtype)]
    beta, alpha, input = convert(beta), convert(alpha), input.expand(product.shape)
    kept = flat_result(ops.zeros_like(input), input) if beta == 0 else input if beta == 1 else input * beta
    return kept + (product if alpha == 1 else product * alpha)


def _factors_first(body: Any) -> Any:
    """Old programs write addmm(input, beta, alpha, mat1, mat2)."""
    run = widen_halves_on_cpu(body)
    return lambda *a, **k: run(a[0], *a[3:], beta=a[1], alpha=a[2], **k) if len(a) == 5 else run(*a, **k)


@op(method=True, inplace=True, cast=_factors_first, saves=("mat1", "mat2"), autocast="lower")
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _blend(input, mm(mat1, mat2), beta, alpha)


@op(method=True, inplace=True, saves=("mat", "vec"), cast=_factors_first, autocast="cuda lower")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _blend(input, mv(mat, vec), beta, alpha)


@op(
    method=True,
    inplace=True,
    saves=("vec1", "vec2"),
    cast=widen_halves,
    layout=layouts.pointwise_in(0),
    autocast="cuda lower",
)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _blend(input, outer(vec1, vec2), beta, alpha)


@op(method=True, inplace=True, saves=("batch1", "batch2"), **PRODUCT)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _blend(input, bmm(batch1, batch2), beta, alpha)


@op(method=True, saves=("batch1", "batch2"), **PRODUCT)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _blend(input, bmm(batch1, batch2).sum(0, dtype=batch1.dtype), beta, alpha)


@op(function=False, method=True, view=True)
def addbmm_(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Alone among the in-place ops, it resizes a target that is broadcast."""
    if input.shape == (*batch1.shape[1:2], *batch2.shape[2:]):
        return update(input, addbmm, batch1, batch2, beta=beta, alpha=alpha)
    check_writable(input)
    result = addbmm(input, batch1, batch2, beta=beta, alpha=alpha)
    return (input.detach_() if input.requires_grad else input).resize_(result.shape).copy_(result)


def _folds_batches(inputs: Sequence[Tensor]) -> bool:
    return len(inputs) == 3 and len(inputs[0].shape) != 2


@op(module=FUNCTIONAL, saves=CROSSWISE, through_views=_viewed_by_linear, ends_in_view=_folds_batches, **PRODUCT)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = matmul(input, weight.t())
    return product if bias is None else product + bias


@op(
    module=FUNCTIONAL,
    also=["torch.bilinear"],
    saves=("input1", "input2", "weight"),
    cast=widen_halves_on_cpu,
    autocast="cpu lower, cuda widest",
    ends_in_view=lambda inputs: len(inputs) == 3,
)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require(input1.shape[:-1] == input2.shape[:-1], "bilinear(): input batch dimensions do not match")
    product = ops.einsum("...i,oij,...j->...o", input1, weight, input2)
    return product if bias is None else product + bias


@op(saves=CROSSWISE, through_views=("a", "b"), autocast="cpu lower, cuda widest", ends_in_view=True)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    dims = dims.tolist() if isinstance(dims, Tensor) else dims
    if isinstance(dims, list) and len(dims) == 1:
        (dims,) = dims
    if isinstance(dims, int):
        require(
            0 <= dims <= min(len(a.shape), len(b.shape)), f"tensordot expects 0 <= dims <= ndim, but got dims={dims}"
        )
        dims = (range(-dims, 0), range(dims))
    left, right = axes(dims[0], len(a.shape)), axes(dims[1], len(b.shape))
    require(len(left) == len(right), "both dimension lists should have same length")
    labels_a = list(range(len(a.shape)))
    labels_b = [left[right.index(d)] if d in right else len(labels_a) + d for d in range(len(b.shape))]
    kept = tuple(label for label in labels_a + labels_b if label not in left)
    product = contract([a, b], (tuple(labels_a), tuple(labels_b)), kept)
    return product.to(a.dtype) if a.dtype is b.dtype else product


def _layout_of_inner(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    return None if all(tensor.shape for tensor in inputs) else layouts.pointwise(inputs, shape)


@op(
    method=True,
    saves=CROSSWISE,
    through_views=("input", "other"),
    layout=_layout_of_inner,
    autocast="cuda widest",
    ends_in_view=True,
)
def inner(input: Tensor, other: Tensor) -> Tensor:
    if not input.shape or not other.shape:
        return input * other
    require(input.shape[-1] == other.shape[-1], "inner() the last dimension must match on both input tensors")
    return tensordot(input, other, ([-1], [-1]))


def _layout_of_kron(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    """That of the product with its factors' dimensions interleaved, if each pair can be viewed as one."""
    if all(map(is_dense, inputs)) or views_are_copies(inputs[0]):
        return None
    rank, sizes, operands = len(shape), [1] * (2 * len(shape)), [[0] * (2 * len(shape)) for _ in inputs]
    for side, tensor in enumerate(inputs):
        for d, (size, step) in enumerate(zip(tensor.shape, tensor.stride()), rank - len(tensor.shape)):
            sizes[2 * d + side], operands[side][2 * d + side] = size, step if size > 1 else 0
    strides = layouts.ordered_by(operands, sizes)
    pairs = list(zip(strides[::2], strides[1::2], sizes[::2], sizes[1::2]))
    if any(m > 1 and n > 1 and outer != inner * n for outer, inner, m, n in pairs):
        return None
    return tuple(inner if n > 1 else outer for outer, inner, _, n in pairs)


@op(method=True, saves=CROSSWISE, through_views=("input", "other"), layout=_layout_of_kron)
def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(len(input.shape), len(other.shape))
    left, right = ([1] * (rank - len(x.shape)) + list(x.shape) for x in (input, other))
    product = input.reshape([n for size in left for n in (size, 1)]) * other.reshape(
        [n for size in right for n in (1, size)]
    )
    return product.reshape([m * n for m, n in zip(left, right)])


@op("cross", module=LINALG, cast=widen_halves, saves=("input", "other"))
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    require(input.size(dim) == other.size(dim) == 3, f"linalg.cross: inputs dimension {dim} must have length 3.")
    return input.roll(-1, dim) * other.roll(1, dim) - input.roll(1, dim) * other.roll(-1, dim)


@op(method=True, saves=("input", "other"), autocast="cuda widest")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    require(dim is not None or 3 in input.shape, "no dimension of size 3 in input")
    return linalg_cross(input, other, dim=list(input.shape).index(3) if dim is None else dim)


@op(module=LINALG, cast=widen_halves, saves=("x", "y"), autocast="cuda lower")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return (x.conj() * y).sum(dim)


@op(module=LINALG, saves=("tensors",), autocast="lower", ends_in_view=True)
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    require(len(tensors) >= 2, f"multi_dot(): expected at least 2 tensors but got {len(tensors)}")
    sizes = [tensors[0].shape[0] if len(tensors[0].shape) == 2 else 1, *(t.shape[0] for t in tensors[1:])]
    sizes.append(tensors[-1].shape[1] if len(tensors[-1].shape) == 2 else 1)

    @functools.cache
    def cheapest(first: int, last: int) -> tuple[int, int]:
        """The least number of multiplications for these factors, and where to cut them for it."""
        if first == last:
            return 0, first
        return min(
            (
                cheapest(first, cut)[0] + cheapest(cut + 1, last)[0] + sizes[first] * sizes[cut + 1] * sizes[last + 1],
                cut,
            )
            for cut in range(first, last)
        )

    def product(first: int, last: int) -> Tensor:
        cut = cheapest(first, last)[1]
        if len(tensors) == 3 == last - first + 1 and sizes[0] * sizes[2] * (sizes[1] + sizes[3]) == cheapest(0, 2)[0]:
            cut = 1  # PyTorch breaks a tie between three factors to the left
        return tensors[first] if first == last else matmul(product(first, cut), product(cut + 1, last))

    return product(0, len(tensors) - 1)


@op(autocast="lower")
def chain_matmul(*matrices: Tensor) -> Tensor:
    return functools.reduce(mm, matrices)
