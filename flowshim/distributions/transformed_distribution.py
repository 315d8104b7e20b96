"""The distribution of a function of another one."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.independent import Independent
from flowshim.distributions.transforms import (
    ComposeTransform,
    Transform,
)
from flowshim.distributions.transforms._base import widened
from flowshim.distributions.utils import (
    Shape,
    _sum_rightmost,
)


class TransformedDistribution(Distribution):
    """A distribution's samples, passed through transforms."""

    has_rsample: Any = property(lambda self: self.base_dist.has_rsample)
    _batched, _shared = "", "transforms"

    def __init__(self, base_distribution: Distribution, transforms: Any, validate_args: bool | None = None) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(part, Transform) for part in self.transforms):
            raise ValueError("transforms must be a Transform or a list of Transforms")
        whole, shape = ComposeTransform(self.transforms), base_distribution._extended_shape()
        event_dim = len(base_distribution.event_shape)
        if len(shape) < whole.domain.event_dim:
            raise ValueError(
                f"base_distribution needs at least {whole.domain.event_dim} dimensions, but has shape {shape}"
            )
        result = tuple(whole.forward_shape(shape))
        if (needed := tuple(whole.inverse_shape(result))) != tuple(shape):
            base_distribution = base_distribution.expand(needed[: len(needed) - event_dim])
        extra = whole.domain.event_dim - event_dim
        self.base_dist: Any = Independent(base_distribution, extra) if extra > 0 else base_distribution
        kept = len(result) - whole.codomain.event_dim - max(0, -extra)
        super().__init__(result[:kept], result[kept:], validate_args)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        return widened(self.transforms[-1].codomain, len(self.event_shape))

    def expand(self, batch_shape: Shape, _instance: object = None) -> Any:
        wider = super().expand(batch_shape, _instance)
        shape = ComposeTransform(self.transforms).inverse_shape(wider._extended_shape())
        wider.base_dist = self.base_dist.expand(shape[: len(shape) - len(self.base_dist.event_shape)])
        return wider

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with fs.no_grad():
            drawn = ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))
        return drawn

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim, total = self._validated(value), len(self.event_shape), 0.0
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            event_dim += transform.domain.event_dim - transform.codomain.event_dim
            total = total - _sum_rightmost(transform.log_abs_det_jacobian(x, y), event_dim - transform.domain.event_dim)
            y = x
        return total + _sum_rightmost(self.base_dist.log_prob(y), event_dim - len(self.base_dist.event_shape))

    def cdf(self, value: Tensor) -> Tensor:
        return self._monotonize_cdf(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._monotonize_cdf(value)))

    def _monotonize_cdf(self, quantile: Tensor) -> Tensor:
        sign = ComposeTransform(self.transforms).sign
        return quantile if isinstance(sign, int) and sign == 1 else sign * (quantile - 0.5) + 0.5
