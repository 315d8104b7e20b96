"""The Kumaraswamy distribution."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.transforms import AffineTransform, PowerTransform
from flowshim.distributions.uniform import Uniform
from flowshim.distributions.utils import (
    Value,
    broadcast_all,
    euler_constant,
)


class Kumaraswamy(TransformedDistribution):
    """Like Beta, but with quantiles in closed form."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    _batched = "concentration1 concentration0"

    def __init__(self, concentration1: Value, concentration0: Value, validate_args: bool | None = None) -> None:
        a, b = self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        steps = [PowerTransform(b.reciprocal()), AffineTransform(1.0, -1.0), PowerTransform(a.reciprocal())]
        super().__init__(Uniform(fs.zeros_like(a), fs.ones_like(a), validate_args), steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        raised, b = self.concentration1.reciprocal() * order + 1, self.concentration0
        return b * (raised.lgamma() + b.lgamma() - (raised + b).lgamma()).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean**2

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + euler_constant) - (a * b).log()
