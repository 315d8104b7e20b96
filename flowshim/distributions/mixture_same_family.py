"""A mixture whose components are one batch of distributions."""

from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.categorical import Categorical
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import Shape


class MixtureSameFamily(Distribution):
    """Chooses a component along the last batch dimension, and draws from that."""

    _batched, _shared = "mixture_distribution component_distribution", "_axis"

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ValueError("The mixture distribution needs to be an instance of distributions.Categorical")
        *batch_shape, count = component_distribution.batch_shape
        if mixture_distribution._num_events != count:
            raise ValueError(f"There are {mixture_distribution._num_events} mixture weights for {count} components")
        is_whole = list(mixture_distribution.batch_shape) == batch_shape
        self.mixture_distribution = mixture_distribution if is_whole else mixture_distribution.expand(batch_shape)
        self.component_distribution = component_distribution
        self._axis = -1 - len(component_distribution.event_shape)  # where the components lie
        super().__init__(batch_shape, component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape)
        chosen = chosen.reshape(*chosen.shape, *[1] * -self._axis).expand(*chosen.shape, 1, *self.event_shape)
        return self.component_distribution.sample(sample_shape).gather(self._axis, chosen).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._validated(value).unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return (self.component_distribution.cdf(value.unsqueeze(self._axis)) * self.mixture_distribution.probs).sum(-1)

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (values * weights.reshape(*weights.shape, *[1] * len(self.event_shape))).sum(self._axis)
