"""Kullback-Leibler divergences in closed form."""

import math
from collections.abc import Callable
from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.distributions.bernoulli import Bernoulli
from flowshim.distributions.beta import Beta
from flowshim.distributions.categorical import Categorical
from flowshim.distributions.cauchy import Cauchy
from flowshim.distributions.dirichlet import Dirichlet
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.exponential import Exponential
from flowshim.distributions.gamma import Gamma
from flowshim.distributions.geometric import Geometric
from flowshim.distributions.gumbel import Gumbel
from flowshim.distributions.half_normal import HalfNormal
from flowshim.distributions.independent import Independent
from flowshim.distributions.laplace import Laplace
from flowshim.distributions.log_normal import LogNormal
from flowshim.distributions.multivariate_normal import MultivariateNormal
from flowshim.distributions.normal import Normal
from flowshim.distributions.one_hot_categorical import OneHotCategorical
from flowshim.distributions.poisson import Poisson
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.uniform import Uniform
from flowshim.distributions.utils import (
    _sum_rightmost,
)
from flowshim.nn import functional as F

_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        _KL_REGISTRY[type_p, type_q] = function
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    for left in type(p).__mro__:
        for right in type(q).__mro__:
            if (left, right) in _KL_REGISTRY:
                return _KL_REGISTRY[left, right](p, q)
    raise NotImplementedError(
        f"No KL(p || q) is implemented for p type {type(p).__name__} and q type {type(q).__name__}"
    )


def _weighted(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale) ** 2
    return (ratio + ((p.loc - q.loc) / q.scale) ** 2 - 1 - ratio.log()) / 2


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    success = _weighted(p.probs, q.probs, F.softplus(-q.logits) - F.softplus(-p.logits))
    return success + _weighted(1 - p.probs, 1 - q.probs, F.softplus(q.logits) - F.softplus(p.logits))


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _weighted(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot_categorical(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categorical(p._categorical, q._categorical)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    return q._log_beta() - p._log_beta() + ((p.concentration - q.concentration) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    return (
        b * (p.rate / q.rate).log() + b.lgamma() - a.lgamma() + (a - b) * a.digamma() + (q.rate - p.rate) * a / p.rate
    )


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return gap / q.scale + ratio * (-gap / p.scale).exp() - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return ((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2).log() - (p.scale * q.scale * 4).log()


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate * (p.rate.log() - q.rate.log()) - p.rate + q.rate


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return -p.entropy() - (-q.probs).log1p() / p.probs - q.logits


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((q.low > p.low) | (q.high < p.high), math.inf)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    squares = q._whitened_square(p.scale_tril) + q._whitened_square((p.loc - q.loc).unsqueeze(-1))
    return q._half_log_det() - p._half_log_det() + (squares - p.event_shape[0]) / 2


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("the two have different numbers of event dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(LogNormal, LogNormal)
def _log_normal(p: LogNormal, q: LogNormal) -> Tensor:
    return _normal(Normal(p.loc, p.scale), Normal(q.loc, q.scale))


@register_kl(HalfNormal, HalfNormal)
def _half_normal(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _normal(Normal(0, p.scale), Normal(0, q.scale))


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed_distribution(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if len(p.transforms) != len(q.transforms) or any(a != b for a, b in zip(p.transforms, q.transforms)):
        raise NotImplementedError("the two have different transforms")
    divergence = kl_divergence(p.base_dist, q.base_dist)
    return _sum_rightmost(divergence, divergence.dim() - max(len(p.batch_shape), len(q.batch_shape)))


@register_kl(Normal, Laplace)
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc) / p.scale
    mean_distance = p.scale * (math.sqrt(2 / math.pi) * (-(gap**2) / 2).exp() + gap * (gap / math.sqrt(2)).erf())
    return (q.scale * 2).log() + mean_distance / q.scale - p.entropy()


def _to_normal(p: Distribution, q: Normal) -> Tensor:
    """A normal's log density is quadratic, so two moments of p give its expectation."""
    return p.variance / (2 * q.variance) - q.log_prob(p.mean) - p.entropy()


for _kind in (Beta, Exponential, Gamma, Gumbel, Laplace, Uniform):
    register_kl(_kind, Normal)(_to_normal)
