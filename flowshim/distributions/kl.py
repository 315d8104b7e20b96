"""Kullback-Leibler divergences in closed form."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.distributions._kl_across import PAIRS
from flowshim.distributions._matrices import _batch_mahalanobis, half_log_det, whitened_squares
from flowshim.distributions.bernoulli import Bernoulli
from flowshim.distributions.beta import Beta
from flowshim.distributions.binomial import Binomial
from flowshim.distributions.categorical import Categorical
from flowshim.distributions.cauchy import Cauchy
from flowshim.distributions.dirichlet import Dirichlet
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.exp_family import ExponentialFamily
from flowshim.distributions.exponential import Exponential
from flowshim.distributions.gamma import Gamma
from flowshim.distributions.geometric import Geometric
from flowshim.distributions.half_normal import HalfNormal
from flowshim.distributions.independent import Independent
from flowshim.distributions.laplace import Laplace
from flowshim.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from flowshim.distributions.multivariate_normal import MultivariateNormal
from flowshim.distributions.normal import Normal
from flowshim.distributions.one_hot_categorical import OneHotCategorical
from flowshim.distributions.poisson import Poisson
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.utils import (
    _sum_rightmost,
)
from flowshim.nn import functional as F

__all__ = ["kl_divergence", "register_kl"]

_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = dict(PAIRS)


def register_kl(type_p: type, type_q: type) -> Callable[[Any], Any]:
    if not all(isinstance(kind, type) for kind in (type_p, type_q)):
        raise TypeError(f"Expected Distribution subclasses, but got {type_p} and {type_q}")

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


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("KL between Binomials where q.total_count > p.total_count is not implemented")
    each = p.probs * (p.logits - q.logits) + (-p.probs).log1p() - (-q.probs).log1p()
    return (p.total_count * each).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(ExponentialFamily, ExponentialFamily)
def _exponential_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    """The Bregman divergence of the log normalizer."""
    if type(p) is not type(q):
        raise NotImplementedError("the divergence between two different exponential families has no general form")
    natural, normalizer, means = p._expectations()
    total = q._log_normalizer(*q._natural_params) - normalizer
    for own, other, mean in zip(natural, q._natural_params, means):
        total = total - _sum_rightmost((other - own) * mean, own.dim() - len(p.batch_shape))
    return total


Gaussian = MultivariateNormal | LowRankMultivariateNormal


def _log_det(p: Gaussian) -> Tensor:
    return p._log_det() if isinstance(p, LowRankMultivariateNormal) else half_log_det(p._unbroadcasted_scale_tril) * 2


def _trace_of_ratio(p: Gaussian, q: Gaussian) -> Tensor:
    """Of the precision of `q` times the covariance of `p`. Between low ranks, no square matrix is made."""
    factor, diagonal = p._parts() if isinstance(p, LowRankMultivariateNormal) else (p._unbroadcasted_scale_tril, None)
    if isinstance(q, MultivariateNormal):
        columns = [factor] if diagonal is None else [factor, diagonal.sqrt().diag_embed()]
        return sum(whitened_squares(q._unbroadcasted_scale_tril, part).sum(-1) for part in columns)  # type: ignore[return-value]
    correction = q._correction()
    total = (p.variance / q._unbroadcasted_cov_diag).sum(-1) - (correction @ factor).pow(2).sum((-2, -1))
    return total if diagonal is None else total - (correction.pow(2).sum(-2) * diagonal).sum(-1)


def _gaussians(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError("KL-divergence between two normals with different event shapes cannot be computed")
    gap = q.loc - p.loc
    distance = (
        _batch_mahalanobis(q._unbroadcasted_scale_tril, gap) if isinstance(q, MultivariateNormal) else q._distance(gap)
    )
    return (_log_det(q) - _log_det(p) + _trace_of_ratio(p, q) + distance - p.event_shape[0]) / 2


for _pair in itertools.product((MultivariateNormal, LowRankMultivariateNormal), repeat=2):
    register_kl(*_pair)(_gaussians)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("the two have different numbers of event dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(HalfNormal, HalfNormal)
def _half_normal(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _normal(Normal(0, p.scale), Normal(0, q.scale))


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed_distribution(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if len(p.transforms) != len(q.transforms) or any(a != b for a, b in zip(p.transforms, q.transforms)):
        raise NotImplementedError("the two have different transforms")
    if p.event_shape != q.event_shape:
        raise NotImplementedError("the two have different event shapes")
    return kl_divergence(p.base_dist, q.base_dist)
