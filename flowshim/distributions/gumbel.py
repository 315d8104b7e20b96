"""The Gumbel distribution."""

import math
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.transforms import AffineTransform, ExpTransform
from flowshim.distributions.uniform import Uniform
from flowshim.distributions.utils import (
    Shape,
    broadcast_all,
    euler_constant,
)


class Gumbel(TransformedDistribution):
    """The limit of the greatest of many light-tailed variables."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _batched = "loc scale"

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        limits = fs.finfo(self.loc.dtype)
        uniform = Uniform(fs.full_like(self.loc, limits.tiny), fs.full_like(self.loc, 1 - limits.eps), False)
        steps = [ExpTransform().inv, AffineTransform(0, -1), ExpTransform().inv, AffineTransform(self.loc, -self.scale)]
        super().__init__(uniform, steps, validate_args)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if "transforms" not in state:  # an older flowshim's had only its parameters
            Gumbel.__init__(self, self.loc, self.scale, self._validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * euler_constant

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (self.scale * math.pi) ** 2 / 6

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with fs.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        limits = fs.finfo(self.loc.dtype)
        u = fs.rand(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.icdf(limits.tiny + u * (1 - limits.eps))

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self.loc - self._validated(value)) / self.scale
        return z - z.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - self._validated(value)) / self.scale).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + 1 + euler_constant
