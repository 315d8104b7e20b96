"""A differentiable stand-in for the Bernoulli distribution."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions._binary import ByProbsOrLogits
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.transforms import (
    SigmoidTransform,
)
from flowshim.distributions.utils import (
    Shape,
    clamp_probs,
    probs_to_logits,
)
from flowshim.nn import functional as F


class LogitRelaxedBernoulli(ByProbsOrLogits):
    """The logit of a RelaxedBernoulli variable."""

    support = constraints.real
    has_rsample = True
    temperature: Tensor
    _batched = "temperature"

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args, temperature=temperature)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = probs_to_logits(
            clamp_probs(
                fs.rand(self._extended_shape(sample_shape), dtype=self.logits.dtype, device=self.logits.device)
            ),
            is_binary=True,
        )
        return (noise + probs_to_logits(self.probs, is_binary=True)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        gap = self.logits - self._validated(value) * self.temperature
        return self.temperature.log() + gap - 2 * F.softplus(gap)


class RelaxedBernoulli(TransformedDistribution):
    """Over the unit interval. It tends to Bernoulli as the temperature falls."""

    support = constraints.unit_interval
    _batched = ""
    arg_constraints = ByProbsOrLogits.arg_constraints

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(LogitRelaxedBernoulli(temperature, probs, logits), SigmoidTransform(), validate_args)

    @property
    def temperature(self) -> Tensor:
        return self.base_dist.temperature

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs
