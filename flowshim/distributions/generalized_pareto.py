"""The GeneralizedPareto distribution."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import (
    Shape,
    Value,
    broadcast_all,
)


class GeneralizedPareto(Distribution):
    """The excess over a threshold."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}
    has_rsample = True
    _batched = "loc scale concentration"

    def __init__(self, loc: Value, scale: Value, concentration: Value, validate_args: bool | None = None) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        end = fs.where(self.concentration < 0, self.loc - self.scale / self.concentration, math.inf)
        return constraints.interval(self.loc, end)

    def _limit_and_shape(self) -> tuple[Tensor, Tensor]:
        """Where it is an exponential distribution, and a concentration that is safe to divide by."""
        is_limit = self.concentration.abs() <= 1e-8
        return is_limit, self.concentration.masked_fill(is_limit, 1)

    @property
    def mean(self) -> Tensor:
        is_finite = self.concentration < 1
        return fs.where(is_finite, self.loc + self.scale / (1 - fs.where(is_finite, self.concentration, 0.5)), math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        shape = fs.where(self.concentration < 0.5, self.concentration, 0.25)
        return fs.where(self.concentration < 0.5, (self.scale / (1 - shape)) ** 2 / (1 - 2 * shape), math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(fs.rand(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device))

    def log_survival_function(self, value: Tensor) -> Tensor:
        (is_limit, shape), z = self._limit_and_shape(), (self._validated(value) - self.loc) / self.scale
        return -fs.where(is_limit, z, (shape * z).log1p() / shape)

    def log_prob(self, value: Tensor) -> Tensor:
        power = 1 + self.concentration.masked_fill(self._limit_and_shape()[0], 0)
        return power * self.log_survival_function(value) - self.scale.log()

    def log_cdf(self, value: Tensor) -> Tensor:
        return (-self.log_survival_function(value).exp()).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        (is_limit, shape), hazard = self._limit_and_shape(), -(-value).log1p()
        return self.loc + self.scale * fs.where(is_limit, hazard, (shape * hazard).expm1() / shape)

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1
