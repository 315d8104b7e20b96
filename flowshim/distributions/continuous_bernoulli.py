"""The ContinuousBernoulli distribution."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions._binary import ByProbsOrLogits
from flowshim.distributions.exp_family import ExponentialFamily
from flowshim.distributions.utils import (
    Shape,
    Value,
    broadcast_all,
    clamp_probs,
    lazy_property,
)
from flowshim.nn import functional as F


class ContinuousBernoulli(ByProbsOrLogits, ExponentialFamily):
    """Its formulas are 0 / 0 at a probability of one half. Between `lims`, their Taylor series stand in."""

    support = constraints.unit_interval
    has_rsample = True
    _mean_carrier_measure = 0
    _batched, _shared = "", "_lims"

    def __init__(
        self,
        probs: Value | None = None,
        logits: Value | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self._lims = lims
        if probs is not None:
            self._param = self.probs = clamp_probs(self._param)

    @lazy_property
    def probs(self) -> Tensor:
        return clamp_probs(self.logits.sigmoid())

    def _is_stable(self) -> Tensor:
        return (self.probs <= self._lims[0]) | (self.probs > self._lims[1])

    def _stable_probs(self) -> tuple[Tensor, Tensor]:
        """And their logits."""
        probs = fs.where(self._is_stable(), self.probs, self._lims[0])
        return probs, probs.log() - (-probs).log1p()

    def _log_constant(self) -> Tensor:
        (probs, logits), square = self._stable_probs(), (self.probs - 0.5) ** 2
        near = math.log(2) + (4 / 3 + 104 / 45 * square) * square
        return fs.where(self._is_stable(), logits.abs().log() - (probs * 2 - 1).abs().log(), near)

    @property
    def mean(self) -> Tensor:
        (probs, logits), gap = self._stable_probs(), self.probs - 0.5
        return fs.where(self._is_stable(), probs / (2 * probs - 1) - 1 / logits, 0.5 + (1 / 3 + 16 / 45 * gap**2) * gap)

    @property
    def variance(self) -> Tensor:
        (probs, logits), square = self._stable_probs(), (self.probs - 0.5) ** 2
        far = probs * (probs - 1) / (1 - 2 * probs) ** 2 + 1 / logits**2
        return fs.where(self._is_stable(), far, 1 / 12 - (1 / 15 - 128 / 945 * square) * square)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(fs.rand(self._extended_shape(sample_shape), dtype=self.probs.dtype, device=self.probs.device))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._validated(value))
        return self._log_constant() - F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def cdf(self, value: Tensor) -> Tensor:
        _, logits = self._stable_probs()
        inside = fs.where(self._is_stable(), (logits * self._validated(value)).expm1() / logits.expm1(), value)
        return fs.where(value <= 0, 0, fs.where(value >= 1, 1, inside))

    def icdf(self, value: Tensor) -> Tensor:
        probs, logits = self._stable_probs()
        rise = (value * (2 * probs - 1) - probs).log1p() - (-probs).log1p()
        return fs.where(self._is_stable(), rise / logits, value)

    def _expected_log_prob(self, mean: Tensor) -> Tensor:
        """Under any distribution on the unit interval with that mean."""
        rest = (-self.probs).log1p()
        return mean * (self.probs.log() - rest) + rest + self._log_constant()

    def entropy(self) -> Tensor:
        return -self._expected_log_prob(self.mean)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        is_stable = (x <= self._lims[0] - 0.5) | (x > self._lims[1] - 0.5)
        far = fs.where(is_stable, x, self._lims[0] - 0.5)
        return fs.where(is_stable, (far.expm1() / far).log(), x / 2 + x**2 / 24 - x**4 / 2880)
