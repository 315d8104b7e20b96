"""Products and distances. Each dimension of an operand has a label, as in einsum, and the rows' label is cut."""

from collections.abc import Callable, Sequence

import flowshim as fs
from flowshim._core.errors import require
from flowshim._core.tensor import Tensor
from flowshim._kinds.calls import Call
from flowshim.embedding._streamed.passes import folded
from flowshim.embedding._streamed.results import LARGE, by_chunks, is_large, largest, on_tensors, operands
from flowshim.embedding._streamed.tensor import Streamed

Labels = Sequence[str | int]  # a number counts the dimensions that are broadcast, from the last


def _labelled(tensor: Tensor, last: str) -> Labels:
    return [*range(tensor.dim() - len(last), 0, -1), *last]


def _contracted(
    function: Callable[..., Tensor], tensors: Sequence[Tensor], labels: Sequence[Labels], summed: Labels
) -> Tensor:
    leader = largest(tensors)
    own = next(each for tensor, each in zip(tensors, labels) if tensor is leader)
    label, length = own[leader._window.axis], leader.shape[leader._window.axis]
    if any(tensor.is_sparse or len(set(each)) != tensor.dim() for tensor, each in zip(tensors, labels)):
        return NotImplemented
    along = []
    for tensor, each in zip(tensors, labels):
        size = tensor.shape[each.index(label)] if label in each else 1
        require(size in (1, length), f"shapes cannot be multiplied: {[tuple(tensor.shape) for tensor in tensors]}")
        along.append((tensor, each.index(label) if size > 1 else None))
    if any(is_large(tensor) and axis is None for tensor, axis in along):
        return NotImplemented
    if label not in summed:
        return by_chunks(function, along)
    return folded(lambda _, *chunks: [function(*chunks)], operands(along), None)[0]


@LARGE.generic("matmul mm bmm mv dot")
def _matmul(call: Call) -> object:
    left, right = call.tensors
    labels = _labelled(left, "ik"[-left.dim() :]), _labelled(right, "kj"[: right.dim()])
    return _contracted(on_tensors(call), [left, right], labels, "k")


@LARGE.of("F.linear")
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = input @ weight.t()
    return product if bias is None else product + bias.to(product.dtype)


@LARGE.of("addmm addmv")
def _added(input: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = left @ right if alpha == 1 else alpha * (left @ right)
    return fs.add(product, input.to(product.dtype), alpha=beta) if beta else product


@LARGE.generic("cdist")
def _cdist(call: Call) -> object:
    left, right = call.tensors
    leader = largest(call.tensors)
    if min(left.dim(), right.dim()) < 2 or leader._window.axis == leader.dim() - 1:
        return NotImplemented
    return _contracted(on_tensors(call), [left, right], (_labelled(left, "ik"), _labelled(right, "jk")), "")


@LARGE.generic("einsum")
def _einsum(call: Call) -> object:
    tensors = call.tensors
    if not isinstance(equation := call.args[0], str):
        return NotImplemented
    given, arrow, output = equation.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(tensors):
        return NotImplemented
    labels: list[Labels] = []
    for tensor, term in zip(tensors, terms):
        before, dots, after = term.partition("...")
        labels.append([*before, *range((tensor.dim() - len(before + after)) * bool(dots), 0, -1), *after])
    kept = output if arrow else "..." + "".join(letter for letter in given if given.count(letter) == 1)
    summed = [x for each in labels for x in each if (x if isinstance(x, str) else "...") not in kept]
    return _contracted(on_tensors(call), tensors, labels, summed)


@LARGE.generic("spmm sparse.mm")
def _sparse_product(call: Call) -> object:
    """It needs only the rows that the sparse matrix has columns for."""
    matrix, rows = call.tensors[:2]
    if not matrix.is_sparse or matrix.requires_grad or not isinstance(rows, Streamed) or len(call.args) > 2:
        return NotImplemented
    matrix = matrix.coalesce()
    used, columns = matrix.indices()[1].unique(return_inverse=True)
    narrowed = fs.sparse_coo_tensor(fs.stack([matrix.indices()[0], columns]), matrix.values(), (len(matrix), len(used)))
    return call.function(narrowed, rows[used]) if matrix.shape[1] == len(rows) else NotImplemented
