"""The MultivariateNormal distribution."""

import math
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import (
    _standard_normal,
    lazy_property,
)


class MultivariateNormal(Distribution):
    arg_constraints = {"loc": constraints.real_vector}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError("Exactly one of covariance_matrix or precision_matrix or scale_tril may be specified.")
        ((name, matrix),) = given
        if loc.dim() < 1 or matrix.dim() < 2:
            raise ValueError(f"loc must be at least one-dimensional, and {name} at least two-dimensional.")
        batch_shape = fs.broadcast_shapes(matrix.shape[:-2], loc.shape[:-1])
        self.loc = loc.expand(*batch_shape, -1)
        vars(self)[name] = matrix.expand(*batch_shape, -1, -1)
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        if self._validate_args:
            self._require(
                f"parameter {name}",
                matrix,
                constraints.positive_definite if scale_tril is None else constraints.lower_cholesky,
            )
        if scale_tril is None:
            matrix = fs.linalg.cholesky(matrix if precision_matrix is None else fs.linalg.inv(matrix))
        self.scale_tril = matrix.expand(*batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self.scale_tril @ self.scale_tril.mT

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return fs.cholesky_inverse(self.scale_tril)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.pow(2).sum(-1)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = _standard_normal(self._extended_shape(sample_shape), self.loc.dtype, self.loc.device)
        return self.loc + (self.scale_tril @ noise.unsqueeze(-1)).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._whitened_square((self._validated(value) - self.loc).unsqueeze(-1))
        return -(self.event_shape[0] * math.log(2 * math.pi) + distance) / 2 - self._half_log_det()

    def entropy(self) -> Tensor:
        return self.event_shape[0] * math.log(2 * math.pi * math.e) / 2 + self._half_log_det()

    def _half_log_det(self) -> Tensor:
        return self.scale_tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)

    def _whitened_square(self, columns: Tensor) -> Tensor:
        """The sum of the columns' squared Mahalanobis lengths."""
        identity = fs.eye(self.event_shape[0], dtype=columns.dtype, device=columns.device)
        inverse = fs.linalg.solve_triangular(
            self.scale_tril, identity, upper=False
        )  # once, however many samples there are
        return (inverse @ columns).pow(2).sum((-2, -1))
