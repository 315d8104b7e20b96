"""The MultivariateNormal distribution."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions._matrices import (
    MATRIX_CONSTRAINTS,
    ByCovariance,
    _batch_mahalanobis,
    _batch_mv,
    half_log_det,
)
from flowshim.distributions._matrices import _precision_to_scale_tril as _precision_to_scale_tril
from flowshim.distributions.utils import (
    Shape,
    _standard_normal,
)


class MultivariateNormal(ByCovariance):
    """A normal vector, given by its covariance, its precision or its Cholesky factor."""

    arg_constraints = {"loc": constraints.real_vector, **MATRIX_CONSTRAINTS}
    support = constraints.real_vector
    has_rsample = True
    _batched = "loc"

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._one_of(
            covariance_matrix=covariance_matrix, precision_matrix=precision_matrix, scale_tril=scale_tril
        )
        if loc.dim() < 1:
            raise ValueError("loc must be at least one-dimensional.")
        batch_shape = fs.broadcast_shapes(matrix.shape[:-2], loc.shape[:-1])
        self.loc = loc.expand(*batch_shape, -1)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        self._factorise(name, matrix)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.pow(2).sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = _standard_normal(self._extended_shape(sample_shape), self.loc.dtype, self.loc.device)
        return self.loc + _batch_mv(self._unbroadcasted_scale_tril, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        distance = _batch_mahalanobis(factor, self._validated(value) - self.loc)
        return -(self.event_shape[0] * math.log(2 * math.pi) + distance) / 2 - half_log_det(factor)

    def entropy(self) -> Tensor:
        total = self.event_shape[0] * math.log(2 * math.pi * math.e) / 2 + half_log_det(self._unbroadcasted_scale_tril)
        return total.expand(self._batch_shape)
