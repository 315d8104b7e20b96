"""Linear systems, inverses and least squares."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import dtypes, layouts
from .._core.arguments import Shape, axes, broadcast
from .._core.arrays import Array
from .._core.autograd.emulated import outside_graph, with_any_gradient
from .._core.declare import linalg, op, ops
from .._core.errors import require
from .._core.grad_mode import is_grad_enabled
from .._core.primitives import hollow, needs_grad
from .._core.tensor import Tensor
from .common import holds_anywhere, named
from .factorizations import HOST, SINGULAR, check_info, check_matrix, each_matrix, hermitian_of, identity_like, lapack
from .hosted import doubled

_Solve, _Inverse = named("linalg_solve_ex", "result info"), named("linalg_inv_ex", "inverse info")
_Triangular = named("triangular_solve", "solution cloned_coefficient")
_Lstsq = named("linalg_lstsq", "solution residuals rank singular_values")


def _batched(A: Tensor, B: Tensor, name: str) -> tuple[Tensor, Tensor]:
    check_matrix(A, name, square=True)
    check_matrix(B, name)
    require(A.dtype is B.dtype, f"{name}: Expected A and B to have the same dtype, but found {A.dtype} and {B.dtype}")
    require(
        A.shape[-1] == B.shape[-2],
        f"{name}: Incompatible shapes of A and B: {list(A.shape[-2:])} and {list(B.shape[-2:])}",
    )
    batch = broadcast([A.shape[:-2], B.shape[:-2]])
    return A.expand(*batch, *A.shape[-2:]), B.expand(*batch, *B.shape[-2:])


def _solution(A: Tensor, B: Tensor, X: Tensor, solve: Any, solve_transposed: Any) -> Tensor:
    """Joins X, the solution of A X = B, to A and B."""

    def backward(gradient: Tensor, a: Tensor, b: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        of_b = solve_transposed(a.mH, gradient)
        return -of_b @ (solve(a, b) if is_grad_enabled() else x).mH, of_b

    return with_any_gradient("solve", X, [A, B], backward, [A, B, outside_graph(X)])


def _gesv(a: Array, b: Array) -> Any:
    packed, pivots, info = lapack("getrf", a)(a)
    return lapack("getrs", a)(packed, pivots, b)[0], info


def _solved(A: Tensor, B: Tensor) -> tuple[Tensor, Tensor]:
    A, B = _batched(A, B, "linalg.solve")
    X, info = each_matrix(_gesv, [(B.shape[-2:], float), ((), np.int32)], A, B)

    def again(a: Tensor, b: Tensor) -> Tensor:
        return _solved(a, b)[0]

    return _solution(A, B, X, again, again), info


def _holds_vectors(A: Tensor, B: Tensor) -> bool:
    return len(B.shape) == 1 or B.shape == A.shape[:-1]


def _layout_of_solve(*_: Tensor, left: bool = True, check_errors: bool = False) -> tuple[layouts.Rule, ...]:
    """PyTorch lays even a batch of vectors out as if it were a matrix."""
    return (lambda _, shape: layouts.column_major((), shape) if left else None), layouts.contiguous


@op(saves=("A", "result"), layout=layouts.BySettings(_layout_of_solve), returns=_Solve, **HOST)
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    vectors = _holds_vectors(A, B)
    B = B.unsqueeze(-1) if vectors else B
    X, info = _solved(A, B) if left else _solved(A.mT, B.mT)
    if check_errors:
        check_info(info, "torch.linalg.solve", "The solver failed because the input matrix is singular.")
    X = X if left else X.mT
    own = [0] * (len(info.shape) - len(A.shape[:-2])) + [slice(n) for n in A.shape[:-2]]
    info = info[tuple(own)] if info.numel() else info.new_zeros(A.shape[:-2])
    return _Solve(X.squeeze(-1) if vectors else X, info)


@op(saves=("A", "result"), layout=layouts.BySettings(_layout_of_solve), **HOST)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    return solve_ex(A, B, left=left, check_errors=True).result


@op(saves=("result",), layout=layouts.column_major, returns=_Inverse, **HOST)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    check_matrix(A, "linalg.inv", square=True)
    X, info = _solved(A, identity_like(A))
    if check_errors:
        check_info(info, "linalg.inv", SINGULAR)
    return _Inverse(X, info)


@op(also=["torch.inverse"], method=True, saves=("result",), layout=layouts.column_major, **HOST)
def inv(A: Tensor) -> Tensor:
    return inv_ex(A, check_errors=True).inverse


@op(saves=("A", "result"), layout=layouts.column_major, **HOST)
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    if not left:
        return solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    A, B = _batched(A, B, "linalg.solve_triangular")
    A = A.triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    A = A + identity_like(A) if unitriangular else A

    def trsm(a: Array, b: Array) -> Any:
        from scipy.linalg.blas import dtrsm, ztrsm

        return [(ztrsm if a.dtype.kind == "c" else dtrsm)(1.0, a, b, lower=not upper)]

    (X,) = each_matrix(trsm, [(B.shape[-2:], float)], A, B)
    return _solution(
        A, B, X, lambda a, b: solve_triangular(a, b, upper=upper), lambda a, b: solve_triangular(a, b, upper=not upper)
    )


@op(method=True, saves=("input", "A", "result"), host=True, layout=layouts.column_major)
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    A, B = _batched(A, input, "triangular_solve")
    return _Triangular(
        solve_triangular(A.mT if transpose else A, B, upper=upper != transpose, unitriangular=unitriangular), A.clone()
    )


def _from_cholesky(factor: Tensor, upper: bool) -> Tensor:
    """Only the factor's triangle is read, but PyTorch's gradient covers all of it."""
    L = doubled(factor.mH if upper else factor)
    L = L - outside_graph(L).triu(1)
    return L @ L.mH


@op(method=True, saves=("input", "input2", "result"), host=True, layout=layouts.column_major)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    return _solved(_from_cholesky(input2, upper), doubled(input))[0].to(input.dtype)


@op(method=True, saves=("input", "result"), host=True, layout=layouts.column_major)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    return inv(_from_cholesky(input, upper)).to(input.dtype)


def _layout_by_side(*_: Tensor, left: bool = True, adjoint: bool = False) -> layouts.Rule:
    return layouts.column_major if left else layouts.contiguous


@op(saves=("LU", "pivots", "result"), layout=layouts.BySettings(_layout_by_side), **HOST)
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    P, L, U = ops.lu_unpack(doubled(LU), pivots)
    A = P @ L @ U
    A = A.mH if adjoint else A
    return (_solved(A, doubled(B))[0] if left else _solved(A.mT, doubled(B).mT)[0].mT).to(B.dtype)


@op("lu_solve", method=True, saves=("LU_data", "LU_pivots", "result"), host=True, layout=layouts.column_major)
def old_lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return lu_solve(LU_data, LU_pivots, input)


@op(layout=layouts.column_major, **HOST)
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    def mirrored(a: Array) -> Array:
        return a.T.conj() if hermitian else a.T

    def rebuilt(packed: Array, order: Array) -> Any:
        """Each step of LAPACK's sytrf swaps a row, and takes out a block of one or two."""
        size, k = len(packed), 0
        left, middle = np.eye(size, dtype=packed.dtype), np.zeros((size, size), packed.dtype)
        while k < size:
            end, other = k + (1 if order[k] > 0 else 2), abs(order[k]) - 1
            left[:, [end - 1, other]] = left[:, [other, end - 1]]
            left[:, k:end] += left[:, end:] @ packed[end:, k:end]
            middle[k:end, k:end] = np.tril(packed[k:end, k:end]) + mirrored(np.tril(packed[k:end, k:end], -1))
            k = end
        return [left @ middle @ mirrored(left)]

    (A,) = each_matrix(rebuilt, [(LD.shape[-2:], float)], doubled(LD), pivots)
    return _solved(A, doubled(outside_graph(B)))[0].to(B.dtype)


@op(view=True, **HOST)
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    rows, columns = math.prod(A.shape[:ind]), math.prod(A.shape[ind:])
    require(
        ind > 0 and rows == columns,
        "Expected self to satisfy the requirement prod(self.shape[ind:]) == prod(self.shape[:ind])",
    )
    return inv(A.reshape(rows, columns)).reshape(*A.shape[ind:], *A.shape[:ind])


@op(saves=("A", "result"), **HOST)
def tensorsolve(A: Tensor, B: Tensor, dims: Any = None) -> Tensor:
    if dims is not None:
        A = A.movedim(axes(dims, len(A.shape)), list(range(-len(dims), 0)))
    shape = A.shape[len(B.shape) :]
    require(
        math.prod(shape) == B.numel(),
        "Expected self to satisfy the requirement prod(self.shape[other.ndim:]) == other.numel()",
    )
    return solve(A.reshape(B.numel(), B.numel()), B.reshape(B.numel())).reshape(shape)


def significant(A: Tensor, sizes: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which of a matrix's singular values count as more than zero."""
    if not sizes.numel():
        return sizes > 0
    atol = ops.as_tensor(0.0 if atol is None else atol, sizes.dtype, sizes.device)
    usual = ops.where(atol > 0, 0.0, dtypes.finfo(A.dtype).eps * max(A.shape[-2:]))
    rtol = ops.as_tensor(usual if rtol is None else rtol, sizes.dtype, sizes.device)
    return sizes > ops.maximum(atol.unsqueeze(-1), rtol.unsqueeze(-1) * sizes.amax(-1, True))


@op(saves=("A", "result"), **HOST)
def pinv(A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    check_matrix(A, "linalg.pinv")
    rtol = rtol if rcond is None else rcond
    U, S, Vh = linalg.svd(doubled(hermitian_of(outside_graph(A)) if hermitian else outside_graph(A)), False)
    value = (Vh.mH * ops.where(significant(A, S, atol, rtol), 1 / S, 0).unsqueeze(-2) @ U.mH).to(A.dtype)

    def backward(g: Tensor, a: Tensor, x: Tensor) -> Tensor:
        x = pinv(a, None, hermitian, atol=atol, rtol=rtol) if is_grad_enabled() else x
        g, a, x = doubled(g), doubled(a), doubled(x)
        return -x.mH @ g @ x.mH + (g.mH - a @ x @ g.mH) @ x @ x.mH + x.mH @ x @ (g.mH - g.mH @ x @ a)

    return with_any_gradient("pinv", value, [A], backward, [A, outside_graph(value)])


@op(method=True, saves=("input", "result"), host=True)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return pinv(input, rcond)


def _layout_of_solution(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    """LAPACK leaves it in the first rows of B's copy."""
    A, B = inputs
    rows = max(A.shape[-2:])
    if _holds_vectors(A, B):
        return layouts.contiguous_strides([*shape[:-1], rows])
    return layouts.column_major((), [*shape[:-2], rows, shape[-1]])


@op(
    saves=("A", "B", "result"),
    layout=layouts.BySettings(lambda *_, **__: (_layout_of_solution, *[layouts.contiguous] * 3)),
    **HOST,
)
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    driver = (driver or "gelsy").lower()
    require(
        driver in ("gels", "gelsy", "gelsd", "gelss"),
        "torch.linalg.lstsq: parameter `driver` should be one of (gels, gelsy, gelsd, gelss)",
    )
    vectors = _holds_vectors(A, B)
    B = B.unsqueeze(-1) if vectors else B
    A = A.expand(*broadcast([A.shape[:-2], B.shape[:-2]]), *A.shape[-2:])
    sizes = linalg.svdvals(outside_graph(A))
    rank = significant(A, sizes, None, rcond).sum(-1)
    if A.numel() and not needs_grad(A, B) and not holds_anywhere(rank != A.shape[-1]):
        Q, R = linalg.qr(A)
        X = solve_triangular(R, Q.mH @ B, upper=True)
    else:
        X = pinv(A, rcond) @ B
    has_residuals = (
        A.shape[-2] > A.shape[-1] and driver != "gelsy" and (driver == "gels" or bool((rank == A.shape[-1]).all()))
    )
    errors = A @ X - B
    return _Lstsq(
        X.squeeze(-1) if vectors else X,
        (errors * errors.conj()).real.sum(-2) if has_residuals else hollow([0], A.real, B.real),
        rank.new_empty(0) if driver == "gels" else rank,
        sizes if driver in ("gelsd", "gelss") else sizes.new_empty(0),
    )
