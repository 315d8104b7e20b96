"""Functions of a matrix: determinants, powers, rank and condition."""

import math
from typing import Any

import numpy as np

from .._core import layouts
from .._core.arguments import integer
from .._core.autograd.emulated import outside_graph, with_any_gradient
from .._core.declare import LINALG, linalg, op, ops
from .._core.errors import require
from .._core.primitives import flat_result
from .._core.tensor import Tensor
from .common import INF, NAN, holds_anywhere, named
from .factorizations import HOST, check_matrix, hermitian_of, identity_like
from .hosted import doubled, in_double
from .solvers import significant

_Slogdet = named("linalg_slogdet", "sign logabsdet")


def _cofactors(A: Tensor) -> Tensor:
    """Their conjugates."""
    inverse, info = linalg.inv_ex(A)
    if not holds_anywhere(info != 0):
        return det(A).conj()[..., None, None] * inverse.mH
    U, S, Vh = linalg.svd(A)
    others = S.unsqueeze(-2).masked_fill(identity_like(A.real) > 0, 1).prod(-1)
    return (det(U) * det(Vh)).detach().conj()[..., None, None] * (U * others.unsqueeze(-2) @ Vh)


@op(also=["torch.det"], method=True, saves=("A", "result"), **HOST)
def det(A: Tensor) -> Tensor:
    check_matrix(A, "linalg.det", square=True)
    if A.shape[-1] == 1:
        return A[..., 0, 0]
    return with_any_gradient(
        "det", in_double(np.linalg.det, A), [A], lambda g, a: g[..., None, None] * _cofactors(a), [A]
    )


def _complex_slogdet_backward(of_sign: Tensor, of_size: Tensor, A: Tensor) -> Tensor:
    turn = (of_sign.conj() * slogdet(A).sign).imag
    return (of_size - 1j * turn)[..., None, None] * linalg.inv_ex(A).inverse.mH


@op(also=["torch.slogdet"], method=True, saves=("A", "result"), returns=_Slogdet, **HOST)
def slogdet(A: Tensor) -> Any:
    check_matrix(A, "linalg.slogdet", square=True)
    sign, size = in_double(lambda a: tuple(np.linalg.slogdet(a)), A)
    if A.is_complex():
        return _Slogdet(*with_any_gradient("slogdet", (sign, size), [A], _complex_slogdet_backward, [A]))
    size = with_any_gradient("slogdet", size, [A], lambda g, a: g[..., None, None] * linalg.inv_ex(a).inverse.mT, [A])
    return _Slogdet(flat_result(sign, A), size)


@op(method=True, saves=("input",), host=True)
def logdet(input: Tensor) -> Tensor:
    sign, size = slogdet(input)
    return sign.log() + size if input.is_complex() else size.masked_fill(sign < 0, NAN)


_POWER_LAYOUT = layouts.BySettings(lambda input, n: layouts.column_major if n == -1 else layouts.contiguous)


@op(module=LINALG, also=["torch.matrix_power"], method=True, saves=("input", "result"), layout=_POWER_LAYOUT)
def matrix_power(input: Tensor, n: int) -> Tensor:
    require(
        len(input.shape) >= 2 and input.shape[-1] == input.shape[-2],
        "linalg.matrix_power: A must be batches of square matrices",
    )
    n = integer(n, "n")
    if n == 0:
        return flat_result(identity_like(input.real).expand(input.shape).clone(), input.real).to(input.dtype)
    if n < 0:
        return matrix_power(linalg.inv(doubled(input)), -n).to(input.dtype)
    if n == 1:
        return input
    half = matrix_power(input @ input, n // 2)
    return half @ input if n % 2 else half


@op(module=LINALG, also=["torch.matrix_exp"], method=True, saves=("A",), autocast="cuda float32")
def matrix_exp(A: Tensor) -> Tensor:
    """A Taylor series of A / 2^k, squared k times."""
    check_matrix(A, "linalg.matrix_exp", square=True)
    if not A.numel():
        return A
    size = float(outside_graph(A).abs().sum(-1).nan_to_num(0, 0).max())
    halvings = max(0, math.ceil(math.log2(size)) + 1) if size else 0
    small = doubled(A) / 2.0**halvings
    result = ones = identity_like(small)
    for order in range(16, 0, -1):
        result = ones + small @ result / order
    for _ in range(halvings):
        result = result @ result
    return result.to(A.dtype)


@op(**HOST)
def matrix_rank(A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    check_matrix(A, "linalg.matrix_rank")
    sizes = linalg.svdvals(hermitian_of(outside_graph(A)) if hermitian else outside_graph(A))
    return significant(A, sizes, *((atol, rtol) if tol is None else (tol, 0.0))).sum(-1)


@op(saves=(), ends_in_view=True, **HOST)
def cond(A: Tensor, p: Any = None) -> Tensor:
    check_matrix(A, "linalg.cond", square=p not in (None, 2, -2))
    if not A.numel():
        return A.real.sum((-2, -1))
    if p in (None, 2, -2):
        sizes = linalg.svdvals(A)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse, info = linalg.inv_ex(A)
    singular = info != 0
    product = linalg.matrix_norm(A, p) * linalg.matrix_norm(inverse.masked_fill(singular[..., None, None], 1), p)
    return product.masked_fill(singular, INF)


@op(module=LINALG, view=True)
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return A.diagonal(offset, dim1, dim2)


@op("vander", module=LINALG, saves=("x",))
def linalg_vander(x: Tensor, *, N: int | None = None) -> Tensor:
    x = ops.atleast_1d(x)
    count = x.shape[-1] if N is None else N
    factors = x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0))
    return ops.constant_pad_nd(factors, (min(count, 1), 0), 1).cumprod(-1)


@op()
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    require(len(x.shape) == 1, "x must be a one-dimensional tensor.")
    powers = linalg_vander(x, N=N)
    return powers if increasing else powers.flip(-1)
