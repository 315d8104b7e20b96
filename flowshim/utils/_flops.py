"""What PyTorch counts for each op: the multiplications and additions of matrix products and convolutions."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._core import dtypes
from .._core.errors import refuse
from .._core.tensor import Tensor


class Cost(NamedTuple):
    """A count, under the name of the aten op that PyTorch would run."""

    op: str
    flops: int
    gradients_of: Sequence[object] = ()  # counted when the gradient of one of these is computed; otherwise at once


def _product(op: str, flops: int, first: Tensor, second: Tensor, forward: bool = True) -> list[Cost]:
    backward = "bmm" if "bmm" in op else "mm"
    return [*[Cost(op, flops)] * forward, Cost(backward, flops, [first]), Cost(backward, flops, [second])]


def _matmul(result: Tensor, a: Tensor, b: Tensor) -> list[Cost]:
    if b.dim() == 1 or (a.dim() == 1 and b.dim() > 2 and a.requires_grad):  # products with a vector are not counted
        return []
    is_folded = min(a.dim(), b.dim()) <= 2 and (a.dim() >= b.dim() or a.requires_grad or b.dim() == 2)
    is_folded |= a.dim() == b.dim() == 3 and any(len(x) == 1 != len(y) and x.requires_grad for x, y in ((a, b), (b, a)))
    return _product("mm" if is_folded else "bmm", 2 * result.numel() * a.shape[-1], a, b)


def _linear(result: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> list[Cost]:
    op = "addmm" if bias is not None and (input.dim() == 2 or input.is_contiguous()) else "mm"
    return _product(op, 2 * result.numel() * input.shape[-1], input, weight) if weight.dim() == 2 else []


def _convolution(sliding: Tensor, input: Tensor, weight: Tensor, groups: int) -> list[Cost]:
    """PyTorch's count for the weight's gradient leaves out the groups."""
    flops = 2 * sliding.numel() * math.prod(weight.shape[1:])
    backward = "convolution_backward"
    return [Cost("convolution", flops), Cost(backward, flops, [input]), Cost(backward, flops * groups, [weight])]


def _attention(
    result: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_p: float, *_: object
) -> list[Cost]:
    pairs = math.prod(result.shape[:-1]) * key.shape[-2]
    scores, mixing = 2 * pairs * query.shape[-1], 2 * pairs * value.shape[-1]
    if query.is_cuda and query.dim() == 4 and query.dtype is not dtypes.float64:
        op = "_scaled_dot_product_efficient_attention"
        return [Cost(op, scores + mixing), Cost(f"{op}_backward", 3 * scores + 2 * mixing, [query, key, value])]
    is_fused = query.device.type == "cpu" and query.dim() in (3, 4) and query.shape[-1] == value.shape[-1]
    if is_fused and not dropout_p and (mask is None or not mask.requires_grad):
        return []  # PyTorch has no formula for its CPU kernel
    by_weights = Cost("bmm", mixing, [query, key, mask])
    return [*_product("bmm", scores, query, key), Cost("bmm", mixing), Cost("bmm", mixing, [value]), by_weights]


def _einsum(result: Tensor, equation: object, *operands: Tensor) -> list[Cost]:
    tensors = operands[0] if len(operands) == 1 and isinstance(operands[0], (list, tuple)) else operands
    if not isinstance(equation, str) or len(tensors) > 2:
        refuse("counting the flops of this einsum", "only an equation of one or two operands is counted")
    given, is_explicit, output = equation.replace(" ", "").partition("->")
    sizes = []
    for letters, tensor in zip(given.split(","), tensors):
        before, _, after = letters.partition("...")
        sizes.append(dict([*zip(before, tensor.shape), *zip(after[::-1], tensor.shape[::-1])]))
    shared = [(size, sizes[-1].get(letter, 1)) for letter, size in sizes[0].items() if letter not in output]
    summed = math.prod(size for size, other in shared if other != 1)
    return _product("bmm", 2 * result.numel() * summed, *tensors) if len(tensors) == 2 and summed != 1 else []


def _tensordot(result: Tensor, a: Tensor, b: Tensor, dims: object = None) -> list[Cost]:
    summed = math.isqrt(a.numel() * b.numel() // max(result.numel(), 1))
    return _product("mm", 2 * result.numel() * summed, a, b) if result.dim() else []


def _cdist(result: Tensor, a: Tensor, b: Tensor, p: float, mode: str) -> list[Cost]:
    by_products = mode == "use_mm_for_euclid_dist" or (mode.endswith("necessary") and max(result.shape[-2:]) > 25)
    cost = Cost("mm" if result.dim() == 2 else "bmm", 4 * result.numel() * a.shape[-1], [a, b])
    return [cost] if p == 2 and by_products else []


def _with_addend(op: str) -> Callable[..., list[Cost]]:
    return lambda result, _, a, b, **__: _product(op, 2 * a.numel() * b.shape[-1], a, b, forward=op != "addbmm")


# Each takes the result, then all the op's arguments.
FORMULAS: dict[str, Callable[..., list[Cost]]] = {
    "matmul": _matmul,
    "mm": _matmul,
    "bmm": lambda result, a, b: _product("bmm", 2 * result.numel() * a.shape[-1], a, b),
    **{op: _with_addend(op) for op in ("addmm", "baddbmm", "addbmm")},
    "linear": _linear,
    "einsum": _einsum,
    "tensordot": _tensordot,
    "inner": lambda result, a, b: _tensordot(result, a, b) if a.dim() and b.dim() else [],
    "cdist": _cdist,
    "affine_grid": lambda result, theta, *_: [Cost("bmm", 2 * result.numel() * theta.shape[-1], [theta])],
    "scaled_dot_product_attention": _attention,
}
for _rank in (1, 2, 3):
    FORMULAS[f"conv{_rank}d"] = lambda result, x, weight, *rest: _convolution(result, x, weight, rest[-1])
    FORMULAS[f"conv_transpose{_rank}d"] = lambda result, x, weight, *rest: _convolution(x, x, weight, rest[-2])
# PyTorch makes these of products that it counts, in an order of its own.
UNCOUNTED = frozenset(
    "multi_dot chain_matmul matrix_power cov corrcoef svd_lowrank pca_lowrank linear_cross_entropy".split()
)
