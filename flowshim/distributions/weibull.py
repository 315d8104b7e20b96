"""The Weibull distribution."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.exponential import Exponential
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.transforms import (
    AffineTransform,
    PowerTransform,
)
from flowshim.distributions.utils import (
    broadcast_all,
    euler_constant,
)


class Weibull(TransformedDistribution):
    """A power of an exponential variable."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    _batched = "scale concentration"

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(Exponential(fs.ones_like(self.scale), validate_args), steps, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * (self.concentration.reciprocal() + 1).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * (self.concentration.reciprocal() * 2 + 1).lgamma().exp() - self.mean**2

    def entropy(self) -> Tensor:
        return euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1
