"""The eigenvalues and eigenvectors of any square matrix, which are complex."""

import numpy as np

from .._core import layouts
from .._core.arrays import Array
from .._core.autograd.emulated import with_any_gradient
from .._core.declare import linalg, op, ops
from .._core.errors import require
from .._core.grad_mode import is_grad_enabled
from .._core.tensor import Tensor
from .common import arranged_by, holds_anywhere, named
from .factorizations import HOST, check_matrix, identity_like, require_free_phase
from .hosted import in_double

_Eig = named("linalg_eig", "eigenvalues eigenvectors")


@op(view=True, **HOST)
def eig(input: Tensor) -> tuple[Tensor, Tensor]:
    check_matrix(input, "linalg.eig", square=True)
    require(not holds_anywhere(~input.isfinite()), "torch.linalg.eig: input tensor should not contain infs or NaNs.")
    is_single = input.dtype.to_real().itemsize == 4

    def by_lapack(a: Array) -> tuple[Array, ...]:
        """In the input's precision, on which their order depends. NumPy would compute in double."""
        from scipy.linalg import eig as of_one

        values, vectors = np.zeros(a.shape[:-1], complex), np.zeros(a.shape, complex)
        a = a.astype(np.complex64 if a.dtype.kind == "c" else np.float32) if is_single else a
        for at in np.ndindex(a.shape[:-2]) if a.size else ():
            values[at], vectors[at] = of_one(a[at], check_finite=False)
        return values, vectors

    def backward(of_values: Tensor, of_vectors: Tensor, a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        values, vectors = eig(a) if is_grad_enabled() else (values, vectors)
        turn = vectors.mH @ of_vectors
        require_free_phase(turn.diagonal(0, -2, -1), "linalg_eig")
        turn = turn - vectors.mH @ (vectors * turn.diagonal(0, -2, -1).real.unsqueeze(-2))
        gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).conj()
        is_idle = (identity_like(gaps.real) > 0) | ((turn == 0) & (gaps == 0))
        inner = ops.where(is_idle, 0, turn / gaps.masked_fill(is_idle, 1)) + of_values.diag_embed()
        return linalg.solve(vectors.mH, inner @ vectors.mH)

    results = in_double(by_lapack, input, gives_complex=True)
    results = results[0], arranged_by(layouts.column_major, [input], results[1])
    return _Eig(*with_any_gradient("eig", results, [input], backward, [input, *(x.detach() for x in results)]))


@op(view=True, **HOST)
def eigvals(input: Tensor) -> Tensor:
    return eig(input)[0]
