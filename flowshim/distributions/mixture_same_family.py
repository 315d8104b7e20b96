"""A mixture whose components are one batch of distributions."""

from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.distributions.categorical import Categorical
from flowshim.distributions.distribution import Distribution


class MixtureSameFamily(Distribution):
    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ValueError("The mixture distribution needs to be an instance of distributions.Categorical")
        *batch_shape, count = component_distribution.batch_shape
        if mixture_distribution._num_events != count:
            raise ValueError(f"There are {mixture_distribution._num_events} mixture weights for {count} components")
        self.mixture_distribution = mixture_distribution.expand(batch_shape)
        self.component_distribution = component_distribution
        self._axis = -1 - len(component_distribution.event_shape)  # where the components lie
        super().__init__(batch_shape, component_distribution.event_shape, validate_args)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape)
        chosen = chosen.reshape(*chosen.shape, *[1] * -self._axis).expand(*chosen.shape, 1, *self.event_shape)
        return self.component_distribution.sample(sample_shape).gather(self._axis, chosen).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return (self.component_distribution.cdf(value.unsqueeze(self._axis)) * self.mixture_distribution.probs).sum(-1)

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (values * weights.reshape(*weights.shape, *[1] * len(self.event_shape))).sum(self._axis)
