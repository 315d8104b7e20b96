"""A differentiable stand-in for the one-hot categorical distribution."""

import math
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.categorical import Categorical
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.transforms import (
    ExpTransform,
)
from flowshim.distributions.utils import (
    Shape,
    clamp_probs,
)


class ExpRelaxedCategorical(Distribution):
    """The logarithm of a RelaxedOneHotCategorical variable."""

    support = constraints.real_vector
    has_rsample = True
    _batched, _shared = "_categorical", "_temperature"
    arg_constraints = Categorical.arg_constraints

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._temperature = (
            fs.as_tensor(temperature),
        )  # in a tuple, since it has no batch shape for expand() to widen
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self.param_shape[:-1], self.param_shape[-1:], validate_args)

    @property
    def temperature(self) -> Tensor:
        return self._temperature[0]

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits

    @property
    def param_shape(self) -> Tensor:
        return self._categorical.param_shape

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        gumbel = -(
            -clamp_probs(
                fs.rand(self._extended_shape(sample_shape), dtype=self.logits.dtype, device=self.logits.device)
            ).log()
        ).log()
        return ((self.logits + gumbel) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, scores = self.param_shape[-1], self.logits - self._validated(value) * self.temperature
        return scores.log_softmax(-1).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class RelaxedOneHotCategorical(TransformedDistribution):
    """Over the simplex. It tends to OneHotCategorical as the temperature falls."""

    support = constraints.simplex
    _batched = ""
    arg_constraints = Categorical.arg_constraints

    def __init__(
        self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(
            ExpRelaxedCategorical(temperature, probs, logits, validate_args), ExpTransform(), validate_args
        )

    @property
    def temperature(self) -> Tensor:
        return self.base_dist.temperature

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs
