"""The StudentT distribution."""

import math
from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.chi2 import Chi2
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import (
    Shape,
    _standard_normal,
    broadcast_all,
)


class StudentT(Distribution):
    """A normal variable whose variance is estimated with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _batched = "df loc scale"

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (
            (self.scale**2 * self.df / (self.df - 2))
            .masked_fill(self.df <= 2, math.inf)
            .masked_fill(self.df <= 1, math.nan)
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        normal = _standard_normal(self._extended_shape(sample_shape), self.df.dtype, self.df.device)
        return self.loc + self.scale * normal * (Chi2(self.df).rsample(sample_shape) / self.df).rsqrt()

    def log_prob(self, value: Tensor) -> Tensor:
        return (
            -(self.df + 1) / 2 * (((self._validated(value) - self.loc) / self.scale) ** 2 / self.df).log1p()
            - self._log_constant()
        )

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self._log_constant() + half * (half.digamma() - (self.df / 2).digamma())

    def _log_constant(self) -> Tensor:
        return self.scale.log() + (self.df * math.pi).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
