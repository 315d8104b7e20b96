"""torch.distributions: the common distributions, their transforms and divergences."""

from flowshim.distributions.bernoulli import Bernoulli
from flowshim.distributions.beta import Beta
from flowshim.distributions.binomial import Binomial
from flowshim.distributions.categorical import Categorical
from flowshim.distributions.cauchy import Cauchy
from flowshim.distributions.chi2 import Chi2
from flowshim.distributions.dirichlet import Dirichlet
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.exp_family import ExponentialFamily
from flowshim.distributions.exponential import Exponential
from flowshim.distributions.gamma import Gamma
from flowshim.distributions.geometric import Geometric
from flowshim.distributions.gumbel import Gumbel
from flowshim.distributions.half_cauchy import HalfCauchy
from flowshim.distributions.half_normal import HalfNormal
from flowshim.distributions.independent import Independent
from flowshim.distributions.kl import kl_divergence, register_kl
from flowshim.distributions.laplace import Laplace
from flowshim.distributions.log_normal import LogNormal
from flowshim.distributions.mixture_same_family import MixtureSameFamily
from flowshim.distributions.multinomial import Multinomial
from flowshim.distributions.multivariate_normal import MultivariateNormal
from flowshim.distributions.negative_binomial import NegativeBinomial
from flowshim.distributions.normal import Normal
from flowshim.distributions.one_hot_categorical import OneHotCategorical, OneHotCategoricalStraightThrough
from flowshim.distributions.pareto import Pareto
from flowshim.distributions.poisson import Poisson
from flowshim.distributions.relaxed_bernoulli import RelaxedBernoulli
from flowshim.distributions.relaxed_categorical import RelaxedOneHotCategorical
from flowshim.distributions.studentT import StudentT
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PowerTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from flowshim.distributions.uniform import Uniform
from flowshim.distributions.weibull import Weibull

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "ExponentialFamily",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "IndependentTransform",
    "Laplace",
    "LogNormal",
    "LowerCholeskyTransform",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "PowerTransform",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "Weibull",
    "identity_transform",
    "kl_divergence",
    "register_kl",
]
