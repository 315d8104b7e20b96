"""Products of matrices and convolutions, each from four real ones."""

from collections.abc import Callable
from typing import cast

from ..._core.arguments import Operand
from ..._core.declare import ops
from ..._core.errors import require
from ..._core.tensor import Tensor
from ..calls import Call
from .parts import RULES, halves, joined

RULES.composed(
    """mm bmm mv dot vdot outer inner kron tensordot einsum cross linalg.cross linalg.vecdot linalg.multi_dot
    chain_matmul linked_sums F.linear F.bilinear"""
)


def _bilinear(multiply: Callable[[Tensor, Tensor], object], first: Tensor, second: Tensor) -> Tensor:
    require(first.dtype is second.dtype, f"expected operands of one dtype, but got {first.dtype} and {second.dtype}")
    (a, b), (c, d) = ([half.contiguous() for half in halves(z)] for z in (first, second))
    ac, bd, ad, bc = (cast(Tensor, multiply(*pair)) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return joined(ac - bd, ad + bc)


@RULES.of("matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    return _bilinear(ops.matmul, input, other)


_BLENDED = {
    "addmm": ops.mm, "addmv": ops.mv, "addr": ops.outer, "baddbmm": ops.bmm,
    "addbmm": lambda first, second: ops.bmm(first, second).sum(0),
}  # fmt: skip


@RULES.generic(" ".join(_BLENDED))
def _blended(call: Call) -> Tensor:
    input, first, second = call.tensors[:3]
    beta: Operand = call.kwargs.get("beta", 1)
    product = _BLENDED[call.name](first, second) * call.kwargs.get("alpha", 1)
    input = input.expand(product.shape)
    return product + (input.masked_fill(input.new_ones((), dtype=bool), 0) if beta == 0 else input * beta)


@RULES.generic(" ".join(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
def _convolution(call: Call) -> Tensor:
    named = call.bound().arguments
    result = _bilinear(lambda x, w: call.with_named(input=x, weight=w, bias=None), named["input"], named["weight"])
    bias = named.get("bias")
    return result if bias is None else result + bias.reshape(-1, *[1] * int(call.name[-2]))
