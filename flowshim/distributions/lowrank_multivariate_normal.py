"""A normal distribution whose covariance is a matrix of low rank plus a diagonal."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions._matrices import _batch_mahalanobis, _batch_mv, half_log_det, identity_like
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import (
    Shape,
    _standard_normal,
    lazy_property,
)


def _batch_capacitance_tril(W: Tensor, D: Tensor) -> Tensor:
    """The Cholesky factor of the small matrix in Woodbury's identity."""
    inner = (W.mT / D.unsqueeze(-2)) @ W
    return fs.linalg.cholesky(inner + identity_like(inner))


def _batch_lowrank_logdet(W: Tensor, D: Tensor, capacitance_tril: Tensor) -> Tensor:
    return 2 * half_log_det(capacitance_tril) + D.log().sum(-1)


def _batch_lowrank_mahalanobis(W: Tensor, D: Tensor, x: Tensor, capacitance_tril: Tensor) -> Tensor:
    return (x.pow(2) / D).sum(-1) - _batch_mahalanobis(capacitance_tril, _batch_mv(W.mT, x / D))


class LowRankMultivariateNormal(Distribution):
    """Its covariance is `cov_factor @ cov_factor.mT` plus the diagonal `cov_diag`."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True
    _batched = "loc cov_factor cov_diag"
    _shared = "_unbroadcasted_cov_factor _unbroadcasted_cov_diag _capacitance_tril"

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        shapes = loc.shape, cov_factor.shape[:-1], cov_diag.shape
        problem = f"Incompatible shapes: loc {loc.shape}, cov_factor {cov_factor.shape}, cov_diag {cov_diag.shape}"
        if not all(shapes) or len({shape[-1] for shape in shapes}) > 1:
            raise ValueError(problem)
        try:
            shape = fs.broadcast_shapes(*shapes)
        except RuntimeError as error:
            raise ValueError(problem) from error
        self.loc, self.cov_factor, self.cov_diag = (
            loc.expand(shape),
            cov_factor.expand(*shape, -1),
            cov_diag.expand(shape),
        )
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        super().__init__(shape[:-1], shape[-1:], validate_args)
        self._capacitance_tril = _batch_capacitance_tril(cov_factor, cov_diag)

    def _parts(self) -> tuple[Tensor, Tensor]:
        return self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @lazy_property
    def variance(self) -> Tensor:
        factor, diagonal = self._parts()
        return (factor.pow(2).sum(-1) + diagonal).expand(self._extended_shape())

    @lazy_property
    def scale_tril(self) -> Tensor:
        """Scaled by the diagonal, the matrix has no eigenvalue below one."""
        factor, diagonal = self._parts()
        root = diagonal.sqrt().unsqueeze(-1)
        scaled = (factor / root) @ (factor / root).mT
        return (root * fs.linalg.cholesky(scaled + identity_like(scaled))).expand(*self._batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        factor, diagonal = self._parts()
        return (factor @ factor.mT + diagonal.diag_embed()).expand(*self._batch_shape, -1, -1)

    def _correction(self) -> Tensor:
        """The precision is the inverse of the diagonal, less this matrix's transpose times itself."""
        factor, diagonal = self._parts()
        return fs.linalg.solve_triangular(self._capacitance_tril, factor.mT / diagonal.unsqueeze(-2), upper=False)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        correction = self._correction()
        whole = self._unbroadcasted_cov_diag.reciprocal().diag_embed() - correction.mT @ correction
        return whole.expand(*self._batch_shape, -1, -1)

    def _log_det(self) -> Tensor:
        return _batch_lowrank_logdet(*self._parts(), self._capacitance_tril)

    def _distance(self, offset: Tensor) -> Tensor:
        return _batch_lowrank_mahalanobis(*self._parts(), offset, self._capacitance_tril)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        (factor, diagonal), shape = self._parts(), self._extended_shape(sample_shape)
        common = _standard_normal((*shape[:-1], factor.shape[-1]), self.loc.dtype, self.loc.device)
        own = _standard_normal(shape, self.loc.dtype, self.loc.device)
        return self.loc + _batch_mv(factor, common) + diagonal.sqrt() * own

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._distance(self._validated(value) - self.loc)
        return -(self.event_shape[0] * math.log(2 * math.pi) + self._log_det() + distance) / 2

    def entropy(self) -> Tensor:
        return ((self.event_shape[0] * math.log(2 * math.pi * math.e) + self._log_det()) / 2).expand(self._batch_shape)
