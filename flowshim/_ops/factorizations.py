"""Matrix factorizations. LAPACK computes them on the host, here in float64; their gradients are our own ops."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import dtypes, layouts
from .._core.arrays import Array
from .._core.autograd.emulated import outside_graph, with_any_gradient
from .._core.declare import LINALG, linalg, op, ops
from .._core.errors import LinAlgError, require
from .._core.grad_mode import is_grad_enabled
from .._core.primitives import hollow, needs_grad
from .._core.tensor import Tensor
from .common import INF, holds_anywhere, named
from .hosted import doubled, in_double

HOST: dict[str, Any] = {"module": LINALG, "host": True, "autocast": "float32"}


def lapack(name: str, like: Array) -> Callable[..., Any]:
    """The routine for double precision, real or complex as the array is."""
    return getattr(importlib.import_module("scipy.linalg.lapack"), ("z" if like.dtype.kind == "c" else "d") + name)


def check_matrix(A: Tensor, name: str, square: bool = False) -> None:
    require(len(A.shape) >= 2, f"{name}: The input tensor must have at least 2 dimensions.")
    require(
        not square or A.shape[-1] == A.shape[-2],
        f"{name}: A must be batches of square matrices, but they are {A.shape[-2]} by {A.shape[-1]}",
    )
    require(
        dtypes.real_of(A.dtype) in (dtypes.float32, dtypes.float64),
        f"{name}: Expected a float32 or float64 tensor, or a complex one, as input. Got {A.dtype}",
    )


def each_matrix(function: Callable[..., Any], results: list[tuple[Any, Any]], *operands: Tensor) -> Any:
    """function on each matrix of the batch. `results` has the shape and type of what it returns for one.

    `float` stands for the type of the matrices, which may be complex.
    """

    def run(*arrays: Array) -> tuple[Array, ...]:
        batch = arrays[0].shape[:-2]
        outputs = tuple(
            np.zeros((*batch, *shape), arrays[0].dtype if kind is float else kind) for shape, kind in results
        )
        if all(array.size for array in arrays):
            for at in np.ndindex(batch):
                for output, value in zip(outputs, function(*(array[at] for array in arrays))):
                    output[at] = value
        return outputs

    return in_double(run, *operands)


def check_info(info: Tensor, name: str, problem: str) -> None:
    if holds_anywhere(info != 0):
        where = int((info != 0).reshape(-1).int().argmax())
        batch = f"(Batch element {where}): " if info.shape else ""
        raise LinAlgError(f"{name}: {batch}{problem.format(int(info.reshape(-1)[where]))}")


def identity_like(A: Tensor) -> Tensor:
    return ops.eye(A.shape[-1], dtype=A.dtype, device=A.device)


def hermitian_of(A: Tensor) -> Tensor:
    """The matrix that the lower triangle stands for."""
    lower = A.tril(-1)
    return lower + lower.mH + A.diagonal(0, -2, -1).real.diag_embed()


def factored(
    name: str, factor: Callable[[Tensor], Any], values: tuple[Tensor, ...], A: Tensor, backward: Callable[..., Tensor]
) -> Any:
    """backward(*gradients, *values). For a higher derivative, factor(A) gives the values again, joined to A."""
    count = len(values)

    def run(*given: Tensor) -> Tensor:
        return backward(*given[:count], *(factor(given[count]) if is_grad_enabled() else given[count + 1 :]))

    result = with_any_gradient(name, values, [A], run, [A, *map(outside_graph, values)])
    return (result,) if isinstance(result, Tensor) else result


def require_free_phase(turns: Tensor, name: str) -> None:
    """A complex eigenvector is known up to a factor of size 1, and a loss must not depend on that."""
    if turns.is_complex() and holds_anywhere(turns.imag.abs() > 1e-2):
        raise RuntimeError(
            f"{name}_backward: The vectors in the complex case are specified up to multiplication by e^{{i phi}}. "
            "The specified loss function depends on this quantity, so it is ill-defined."
        )


def _require_finite(A: Tensor, name: str) -> None:
    require(
        not holds_anywhere(~A.isfinite()),
        f"{name}: The algorithm failed to converge because the input matrix contained non-finite values.",
        LinAlgError,
    )


_Cholesky, _Eigh, _Svd = (
    named("linalg_cholesky_ex", "L info"),
    named("linalg_eigh", "eigenvalues eigenvectors"),
    named("linalg_svd", "U S Vh"),
)
_OldSvd, _Qr, _Geqrf = named("svd", "U S V"), named("linalg_qr", "Q R"), named("geqrf", "a tau")
_LuFactor, _LuFactorEx = named("linalg_lu_factor", "LU pivots"), named("linalg_lu_factor_ex", "LU pivots info")
_Lu, _Polar = named("linalg_lu", "P L U"), named("linalg_polar", "U H")
_Ldl, _LdlEx = named("linalg_ldl_factor", "LD pivots"), named("linalg_ldl_factor_ex", "LD pivots info")
SINGULAR = "The diagonal element {} is zero, so the input matrix is singular."


@op(saves=("result",), layout=layouts.column_major, returns=_Cholesky, **HOST)
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    check_matrix(input, "linalg.cholesky", square=True)
    A = input.mH if upper else input
    L, info = each_matrix(lambda a: lapack("potrf", a)(a, lower=True), [(A.shape[-2:], float), ((), np.int32)], A)
    if check_errors:
        check_info(
            info,
            "linalg.cholesky",
            "The input is not positive-definite (the leading minor of order {} is not positive-definite).",
        )

    def backward(gradient: Tensor, L: Tensor) -> Tensor:
        inner = (L.mH @ gradient.tril()).tril()
        inner = 0.5 * (inner + inner.tril(-1).mH)
        return linalg.solve_triangular(L, linalg.solve_triangular(L.mH, inner, upper=True), upper=False, left=False)

    (L,) = factored("cholesky", lambda a: [cholesky(a.mH if upper else a)], (L,), input, backward)
    return _Cholesky(L.mH if upper else L, info)


@op(saves=("result",), layout=layouts.column_major, **HOST)
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    return cholesky_ex(input, upper=upper, check_errors=True).L


@op("cholesky", method=True, host=True, layout=layouts.column_major)
def old_cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return cholesky(input, upper=upper)


def _over_gaps(top: Tensor, values: Tensor) -> Tensor:
    """top[i, j] / (values[j] - values[i]), with zeros on the diagonal and wherever there is nothing to divide."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    return top / gaps.masked_fill((identity_like(gaps) > 0) | ((top == 0) & (gaps == 0)), INF)


@op(saves=("result",), layout=layouts.column_major, returns=_Eigh, **HOST)
def eigh(input: Tensor, UPLO: str = "L") -> Any:
    check_matrix(input, "linalg.eigh", square=True)
    require(UPLO.upper() in ("L", "U"), f"Expected UPLO argument to be 'L' or 'U', but got {UPLO}")
    _require_finite(input.tril() if UPLO.upper() == "L" else input.triu(), "linalg.eigh")

    def backward(of_values: Tensor, of_vectors: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        turn = vectors.mH @ of_vectors
        require_free_phase(turn.diagonal(0, -2, -1), "linalg_eigh")
        return vectors @ (_over_gaps(0.5 * (turn - turn.mH), values) + of_values.diag_embed()) @ vectors.mH

    if needs_grad(input):  # so that a kernel can answer
        results = tuple(eigh(outside_graph(input), UPLO))
    else:
        results = in_double(lambda a: tuple(np.linalg.eigh(a, "L" if UPLO in "Ll" else "U")), input)
    return _Eigh(*factored("eigh", lambda a: eigh(a, UPLO), results, input, backward))


@op(saves=("result",), **HOST)
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    return eigh(input, UPLO).eigenvalues


def _null_space(a: Array) -> Array:
    """Any basis is right. PyTorch's, for a matrix that is not very wide, is what its bidiagonalization leaves."""

    def reflector(x: Array) -> Array:
        v = x + np.eye(x.shape[-1])[0] * np.copysign(np.linalg.norm(x, axis=-1, keepdims=True), x[..., :1])
        return np.eye(x.shape[-1]) - 2 * v[..., :, None] * v[..., None, :] / (v * v).sum(-1)[..., None, None]

    basis = np.eye(a.shape[-1])
    while a.shape[-2]:
        turn = reflector(a[..., 0, :])
        basis, a = (turn @ basis)[..., 1:, :], (a @ turn)[..., 1:, :]
        a = (reflector(a[..., 0]) @ a if a.shape[-2] else a)[..., 1:]
    return basis


def _svd_arrays(a: Array, full_matrices: bool) -> tuple[Array, Array, Array]:
    U, S, Vh = np.linalg.svd(a, full_matrices)
    rows, columns = a.shape[-2:]
    if full_matrices and a.dtype.kind == "f" and rows < columns < min(2 * rows, 32):
        Vh[..., rows:, :] = np.where((S[..., -1:, None] > 1e-6 * S[..., :1, None]), _null_space(a), Vh[..., rows:, :])
    return U, S, Vh


def _svd_backward(of_u: Tensor, of_s: Tensor, of_vh: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    rank = S.shape[-1]
    U, of_u, Vh, of_vh = U[..., :rank], of_u[..., :rank], Vh[..., :rank, :], of_vh[..., :rank, :]
    left, right, row, column = U.mH @ of_u, Vh @ of_vh.mH, S.unsqueeze(-2), S.unsqueeze(-1)
    inner = _over_gaps((left - left.mH) * row + column * (right - right.mH), S.square()) + of_s.diag_embed()
    if U.is_complex():
        turns = left.diagonal(0, -2, -1)
        require_free_phase(turns + right.diagonal(0, -2, -1), "svd")
        inner = inner + (1j * turns.imag / S.masked_fill(turns.imag == 0, 1)).diag_embed()
    gradient = U @ inner @ Vh
    if U.shape[-2] > rank:
        outside = of_u - U @ left
        gradient = gradient + outside / row.masked_fill((outside == 0).all(-2, True), 1) @ Vh
    if Vh.shape[-1] > rank:
        outside = of_vh - right.mH @ Vh
        gradient = gradient + U @ (outside / column.masked_fill((outside == 0).all(-1, True), 1))
    return gradient


@op(saves=("result",), layout=layouts.column_major, returns=_Svd, **HOST)
def svd(A: Tensor, full_matrices: bool = True, *, driver: Any = None) -> Any:
    check_matrix(A, "linalg.svd")
    _require_finite(A, "linalg.svd")
    if needs_grad(A):
        results = tuple(svd(outside_graph(A), full_matrices))
    else:
        results = in_double(lambda a: _svd_arrays(a, full_matrices), A)
    return _Svd(*factored("svd", lambda a: svd(a, full_matrices), results, A, _svd_backward))


@op(saves=("result",), **HOST)
def svdvals(A: Tensor, *, driver: Any = None) -> Tensor:
    return svd(A, False).S


@op("svd", method=True, view=True, host=True)
def old_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    U, S, Vh = svd(input, not (some and compute_uv))
    return _OldSvd(U, S, Vh.mH) if compute_uv else _OldSvd(ops.zeros_like(U), S, ops.zeros_like(Vh))


@op(host=True)
def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> Any:
    A = A.to_dense() if M is None else A.to_dense() - M
    is_wide = A.shape[-2] < A.shape[-1]
    A = A.mH if is_wide else A
    basis = qr(A @ ops.randn(A.shape[-1], 6 if q is None else q, dtype=A.dtype, device=A.device)).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(A @ qr(A.mH @ basis).Q).Q
    U, S, Vh = svd(basis.mH @ A, False)
    return (Vh.mH, S, basis @ U) if is_wide else (basis @ U, S, Vh.mH)


@op(host=True)
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Any:
    q = min(6, *A.shape[-2:]) if q is None else q
    require(
        0 <= q <= min(A.shape[-2:]), f"q(={q}) must be non-negative integer and not greater than min(m, n)", ValueError
    )
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)


@op(saves=("A", "result"), **HOST)
def polar(A: Tensor) -> Any:
    require(A.shape[-2] >= A.shape[-1], "linalg.polar: the matrix must have at least as many rows as columns")
    U, S, Vh = svd(doubled(A), False)
    return _Polar((U @ Vh).to(A.dtype), (Vh.mH * S.unsqueeze(-2) @ Vh).to(A.dtype))


@op(saves=("A",), **HOST)
def matrix_sqrth(A: Tensor) -> Tensor:
    values, vectors = eigh(outside_graph(A))
    roots = values.clamp(min=0).sqrt()

    def backward(gradient: Tensor, a: Tensor, V: Tensor, r: Tensor) -> Tensor:
        if is_grad_enabled():
            squares, V = eigh(a)
            r = squares.sqrt()
        return V @ (V.mH @ (0.5 * (gradient + gradient.mH)) @ V / (r.unsqueeze(-1) + r.unsqueeze(-2))) @ V.mH

    return with_any_gradient(
        "matrix_sqrth", vectors * roots.unsqueeze(-2) @ vectors.mH, [A], backward, [A, vectors, roots]
    )


def _qr_backward(of_q: Tensor, of_r: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    rows, columns = Q.shape[-2], R.shape[-1]
    require(
        R.shape[-2] <= columns, "The QR decomposition is not differentiable when mode='complete' and nrows > ncols."
    )
    if rows < columns:  # the square part on the left decides Q
        rest = of_r[..., rows:]
        square = _qr_backward(of_q + Q @ R[..., rows:] @ rest.mH, of_r[..., :rows], Q, R[..., :rows])
        return ops.cat([square, Q @ rest], -1)
    inner = (R @ of_r.mH - of_q.mH @ Q).tril()
    return linalg.solve_triangular(R.mH, of_q + Q @ hermitian_of(inner), upper=False, left=False)


@op(saves=("result",), layout=layouts.column_major, returns=_Qr, **HOST)
def qr(A: Tensor, mode: str = "reduced") -> Any:
    check_matrix(A, "linalg.qr")
    require(mode in ("reduced", "complete", "r"), f"qr received unrecognized mode '{mode}'")
    kind: Any = "reduced" if mode == "r" else mode
    values = qr(outside_graph(A), kind) if needs_grad(A) else in_double(lambda a: tuple(np.linalg.qr(a, kind)), A)
    Q, R = factored("qr", lambda a: qr(a, kind), tuple(values), A, _qr_backward)
    return _Qr(A.new_empty(0) if mode == "r" else Q, R)


@op("qr", method=True, host=True, layout=layouts.column_major)
def old_qr(input: Tensor, some: bool = True) -> Any:
    return qr(input, "reduced" if some else "complete")


@op(method=True, host=True, layout=layouts.column_major, returns=_Geqrf)
def geqrf(input: Tensor) -> Any:
    check_matrix(input, "geqrf")
    shape = input.shape[-2:]
    return _Geqrf(*each_matrix(lambda a: lapack("geqrf", a)(a)[:2], [(shape, float), ((min(shape),), float)], input))


def _reflected(reflectors: Tensor, tau: Tensor, other: Tensor, transpose: bool) -> Tensor:
    rows, count = reflectors.shape[-2], tau.shape[-1]
    vectors = reflectors[..., :count].tril(-1) + ops.eye(rows, count, dtype=tau.dtype, device=tau.device)
    for i in range(count) if transpose else reversed(range(count)):
        vector = vectors[..., i : i + 1]
        other = other - (tau.conj() if transpose else tau)[..., i, None, None] * vector * (vector.mH @ other)
    return other


@op(module=LINALG, also=["torch.orgqr"], method=True, saves=("input", "tau", "result"), layout=layouts.column_major)
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    check_matrix(input, "linalg.householder_product")
    require(
        input.shape[-2] >= input.shape[-1] >= tau.shape[-1],
        "linalg.householder_product: needs rows >= columns >= reflectors",
    )
    start = ops.eye(*input.shape[-2:], dtype=input.dtype, device=input.device).expand(input.shape)
    product = _reflected(doubled(input), doubled(tau), doubled(start), False).to(input.dtype)
    return product + hollow([], input.real, tau.real)  # joined to both, even with no reflector


@op(method=True, saves=("input", "input2", "input3", "result"), layout=layouts.column_major)
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    return (
        _reflected(input, input2, input3, transpose) if left else _reflected(input, input2, input3.mH, not transpose).mH
    )


def _getrf(a: Array) -> Any:
    packed, pivots, info = lapack("getrf", a)(a)
    return packed, pivots + 1, info


def _lu_backward(gradient: Tensor, P: Tensor, L: Tensor, U: Tensor) -> Tensor:
    rank = L.shape[-1]
    square, below, beside = gradient[..., :rank, :rank], gradient[..., rank:, :rank], gradient[..., :rank, rank:]
    L1, U1 = L[..., :rank, :], U[..., :rank]
    of_below = linalg.solve_triangular(U1.mH, below, upper=False, left=False)
    of_beside = linalg.solve_triangular(L1.mH, beside, upper=True, unitriangular=True)
    of_l, of_u = (square - of_beside @ U[..., rank:].mH).tril(-1), (square - L[..., rank:, :].mH @ of_below).triu()
    inner = linalg.solve_triangular(
        L1.mH, (L1.mH @ of_l).tril(-1) + (of_u @ U1.mH).triu(), upper=True, unitriangular=True
    )
    of_square = linalg.solve_triangular(U1.mH, inner, upper=False, left=False)
    return P @ (ops.cat([of_square, of_below], -2) if below.numel() else ops.cat([of_square, of_beside], -1))


@op(saves=("result",), layout=layouts.column_major, returns=_LuFactorEx, **HOST)
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    check_matrix(A, "linalg.lu_factor")
    require(pivot, "linalg.lu_factor: LU without pivoting is not implemented on the CPU")
    shape = A.shape[-2:]
    if needs_grad(A):
        packed, pivots, info = lu_factor_ex(outside_graph(A))
    else:
        packed, pivots, info = each_matrix(_getrf, [(shape, float), ((min(shape),), np.int32), ((), np.int32)], A)
    if check_errors:
        check_info(info, "linalg.lu_factor", SINGULAR)
    order = outside_graph(pivots).clone()
    (packed,) = factored(
        "lu",
        lambda a: [lu_factor_ex(a).LU],
        (packed,),
        A,
        lambda g, lu: _lu_backward(g, *lu_unpack(lu, order)) if g.numel() else g,
    )
    return _LuFactorEx(packed, pivots, info)


@op(saves=("result",), layout=layouts.column_major, returns=_LuFactor, **HOST)
def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    return _LuFactor(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@op(saves=(), host=True, returns=_Lu)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    rows, rank = LU_data.shape[-2], min(LU_data.shape[-2:])

    def permutation(_: Array, pivots: Array) -> Array:
        result = np.broadcast_to(np.eye(rows), (*pivots.shape[:-1], rows, rows)).copy()
        require(
            ((pivots >= 1) & (pivots <= rows)).all(),
            "pivots passed to lu_unpack must be between 1 and LU.size(-2) inclusive",
        )
        for at in np.ndindex(pivots.shape):
            pair = [at[-1], pivots[at] - 1]
            result[at[:-1]][:, pair] = result[at[:-1]][:, pair[::-1]]
        return result

    if not unpack_pivots:
        P = LU_data.new_empty(0)
    elif needs_grad(LU_data):
        P = lu_unpack(outside_graph(LU_data), LU_pivots).P
    else:
        P = in_double(permutation, LU_data, LU_pivots).to(LU_data.dtype)
    if not unpack_data:
        return _Lu(P, LU_data.new_empty(0), LU_data.new_empty(0))
    ones = ops.eye(rows, rank, dtype=LU_data.dtype, device=LU_data.device)
    return _Lu(P, LU_data[..., :rank].tril(-1) + ones, LU_data[..., :rank, :].triu())


@op(saves=("result",), returns=_Lu, **HOST)
def lu(A: Tensor, *, pivot: bool = True) -> Any:
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2])


@op("lu", method=True, saves=("result",), host=True, layout=layouts.column_major)
def old_lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    return tuple(lu_factor_ex(A, pivot=pivot, check_errors=False))[: 2 + get_infos]


@op(layout=layouts.column_major, **HOST)
def ldl_factor_ex(A: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Any:
    check_matrix(A, "linalg.ldl_factor", square=True)
    size = A.shape[-1]
    packed, pivots, info = each_matrix(
        lambda a: lapack("hetrf" if hermitian and A.is_complex() else "sytrf", a)(a, lower=True),
        [((size, size), float), ((size,), np.int32), ((), np.int32)],
        A,
    )
    if check_errors:
        check_info(info, "linalg.ldl_factor", SINGULAR)
    return _LdlEx(packed.tril(), pivots, info)


@op(layout=layouts.column_major, **HOST)
def ldl_factor(A: Tensor, *, hermitian: bool = False) -> Any:
    return _Ldl(*ldl_factor_ex(A, hermitian=hermitian, check_errors=True)[:2])
