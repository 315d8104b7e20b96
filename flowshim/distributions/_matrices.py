"""What the distributions with a covariance matrix have in common."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import (
    lazy_property,
)


def _batch_mv(bmat: Tensor, bvec: Tensor) -> Tensor:
    return (bmat @ bvec.unsqueeze(-1)).squeeze(-1)


def whitened_squares(factor: Tensor, columns: Tensor) -> Tensor:
    """The squared Mahalanobis length of each column, for a covariance with that Cholesky factor."""
    return fs.linalg.solve_triangular(factor, columns, upper=False).pow(2).sum(-2)


def _batch_mahalanobis(bL: Tensor, bx: Tensor) -> Tensor:
    """The vectors that share a factor become the columns of one system."""
    batch = tuple(fs.broadcast_shapes(bL.shape[:-2], bx.shape[:-1]))
    sizes = (1,) * (len(batch) + 2 - bL.dim()) + tuple(bL.shape[:-2])
    own, shared = ([d for d, size in enumerate(sizes) if (size == 1) == flag] for flag in (False, True))
    outer, inner, side = [batch[d] for d in own], [batch[d] for d in shared], bx.shape[-1]
    columns = bx.expand(*batch, side).permute(*own, len(batch), *shared).reshape(*outer, side, math.prod(inner))
    squares = whitened_squares(bL.reshape(*outer, side, side), columns).reshape([*outer, *inner])
    return squares.permute([(own + shared).index(d) for d in range(len(batch))])


def _precision_to_scale_tril(P: Tensor) -> Tensor:
    inverse = fs.linalg.cholesky(P.flip(-2, -1)).flip(-2, -1).mT
    return fs.linalg.solve_triangular(inverse, identity_like(P), upper=False)


def identity_like(matrix: Tensor) -> Tensor:
    return fs.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def half_log_det(factor: Tensor) -> Tensor:
    return factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)


class ByCovariance(Distribution):
    """It takes a covariance matrix, its inverse or its Cholesky factor, and computes with the last."""

    _batched, _shared = "covariance_matrix precision_matrix scale_tril", "_unbroadcasted_scale_tril"

    @staticmethod
    def _one_of(**forms: Tensor | None) -> tuple[str, Tensor]:
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError("Exactly one of covariance_matrix or precision_matrix or scale_tril may be specified.")
        if given[0][1].dim() < 2:
            raise ValueError(f"{given[0][0]} must be at least two-dimensional, with optional leading batch dimensions")
        return given[0]

    def _factorise(self, name: str, matrix: Tensor) -> None:
        if name != "scale_tril":
            matrix = fs.linalg.cholesky(matrix) if name == "covariance_matrix" else _precision_to_scale_tril(matrix)
        self._unbroadcasted_scale_tril = matrix

    def _across(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        """Older pickles have only this."""
        return vars(self)["scale_tril"]

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._across(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._across(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._across(fs.cholesky_inverse(self._unbroadcasted_scale_tril))


MATRIX_CONSTRAINTS = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}
