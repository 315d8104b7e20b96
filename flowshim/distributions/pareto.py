"""The Pareto distribution."""

from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.exponential import Exponential
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.transforms import (
    AffineTransform,
    ExpTransform,
)
from flowshim.distributions.utils import (
    broadcast_all,
)


class Pareto(TransformedDistribution):
    """A power law from `scale` upwards."""

    arg_constraints = {"scale": constraints.positive, "alpha": constraints.positive}
    _batched = "scale alpha"

    def __init__(self, scale: Any, alpha: Any, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        super().__init__(
            Exponential(self.alpha, validate_args), [ExpTransform(), AffineTransform(0, self.scale)], validate_args
        )

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        alpha = self.alpha.clamp(min=1)
        return alpha * self.scale / (alpha - 1)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        alpha = self.alpha.clamp(min=2)
        return self.scale**2 * alpha / ((alpha - 1) ** 2 * (alpha - 2))

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha
