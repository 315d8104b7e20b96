"""Divergences between different families: the cross-entropy, from what `p` expects of the statistics of `q`."""

import math
from collections.abc import Callable
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions.bernoulli import Bernoulli
from flowshim.distributions.beta import Beta
from flowshim.distributions.binomial import Binomial
from flowshim.distributions.continuous_bernoulli import ContinuousBernoulli
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.exponential import Exponential
from flowshim.distributions.gamma import Gamma
from flowshim.distributions.gumbel import Gumbel
from flowshim.distributions.laplace import Laplace
from flowshim.distributions.normal import Normal
from flowshim.distributions.pareto import Pareto
from flowshim.distributions.poisson import Poisson
from flowshim.distributions.uniform import Uniform

Divergence = Callable[[Any, Any], Tensor]
PAIRS: dict[tuple[type, type], Divergence] = {}
_ON_THE_LINE = Gumbel, Laplace, Normal
_ON_THE_UNIT_INTERVAL = Beta, ContinuousBernoulli


def _of(*left: type, to: tuple[type, ...]) -> Callable[[Divergence], Divergence]:
    def register(function: Divergence) -> Divergence:
        PAIRS.update({(p, q): function for p in left for q in to})
        return function

    return register


def _ends(p: Distribution) -> tuple[Tensor | float, Tensor | float]:
    return getattr(p.support, "lower_bound", -math.inf), getattr(p.support, "upper_bound", math.inf)


def _divergence(p: Distribution, q: Distribution, expected_log_prob: Tensor) -> Tensor:
    """It is infinite where `p` has mass outside the support of `q`."""
    (low, high), (least, most) = _ends(p), _ends(q)
    total = -expected_log_prob - p.entropy()
    return fs.where(fs.as_tensor((low < least) | (high > most), device=total.device), math.inf, total)


@_of(*_ON_THE_LINE, to=(*_ON_THE_UNIT_INTERVAL, Exponential, Gamma, Pareto, Uniform))
@_of(Exponential, Gamma, to=(*_ON_THE_UNIT_INTERVAL, Pareto, Uniform))
@_of(Pareto, to=(*_ON_THE_UNIT_INTERVAL, Uniform))
@_of(*_ON_THE_UNIT_INTERVAL, to=(Pareto,))
@_of(Poisson, to=(Bernoulli, Binomial))
def _never_covered(p: Distribution, q: Distribution) -> Tensor:
    return fs.full_like(p.mean, math.inf, requires_grad=False)


def _uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    return (fs.xlogy(high, high) - fs.xlogy(low, low)) / (high - low) - 1


def _mean_log(p: Distribution) -> Tensor:
    if isinstance(p, Beta):
        return p._dirichlet._mean_log()[..., 0]
    if isinstance(p, Exponential):
        return fs.ones_like(p.rate).digamma() - p.rate.log()
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    assert isinstance(p, Uniform)
    return _uniform_mean_log(p.low, p.high)


def _log_mean_exp(p: Distribution, rate: Tensor) -> Tensor:
    """The logarithm of the mean of exp(-rate * x)."""
    if isinstance(p, (Exponential, Gamma)):
        return -getattr(p, "concentration", 1) * (rate / p.rate).log1p()
    if isinstance(p, Normal):
        return (rate * p.scale) ** 2 / 2 - rate * p.loc
    if isinstance(p, Gumbel):
        return (1 + rate * p.scale).lgamma() - rate * p.loc
    assert isinstance(p, Uniform)
    width = rate * (p.high - p.low)
    return (-(-width).expm1() / width).log() - rate * p.low


@_of(*_ON_THE_UNIT_INTERVAL, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform, to=(Normal,))
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    square = (p.variance + (p.mean - q.loc) ** 2) / q.scale**2
    return (square + math.log(2 * math.pi)) / 2 + q.scale.log() - p.entropy()


@_of(*_ON_THE_UNIT_INTERVAL, Gamma, Pareto, Uniform, to=(Exponential,))
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _divergence(p, q, q.rate.log() - q.rate * p.mean)


@_of(Beta, Exponential, Pareto, Uniform, to=(Gamma,))
def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    shape = q.concentration
    return _divergence(p, q, shape * q.rate.log() - shape.lgamma() + (shape - 1) * _mean_log(p) - q.rate * p.mean)


@_of(Exponential, Gamma, Gumbel, Normal, Uniform, to=(Gumbel,))
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    tail = (q.loc / q.scale + _log_mean_exp(p, q.scale.reciprocal())).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + tail - p.entropy()


@_of(*_ON_THE_UNIT_INTERVAL, Uniform, to=(Uniform,))
def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _divergence(p, q, -q.entropy())


@_of(*_ON_THE_UNIT_INTERVAL, Uniform, to=(ContinuousBernoulli,))
def _to_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    return _divergence(p, q, q._expected_log_prob(p.mean))


@_of(Pareto, Uniform, to=(Pareto,))
def _to_pareto(p: Distribution, q: Pareto) -> Tensor:
    return _divergence(p, q, q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _mean_log(p))


@_of(Uniform, to=(Beta,))
def _uniform_to_beta(p: Uniform, q: Beta) -> Tensor:
    ones, zeros = _mean_log(p), _uniform_mean_log(-p.high + 1, -p.low + 1)
    return _divergence(p, q, (q.concentration1 - 1) * ones + (q.concentration0 - 1) * zeros - q._dirichlet._log_beta())


@_of(Normal, to=(Laplace,))
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc) / p.scale
    mean_distance = p.scale * (math.sqrt(2 / math.pi) * (-(gap**2) / 2).exp() + gap * (gap / math.sqrt(2)).erf())
    return (q.scale * 2).log() + mean_distance / q.scale - p.entropy()


@_of(Bernoulli, to=(Poisson,))
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs * q.rate.log() - p.entropy()
