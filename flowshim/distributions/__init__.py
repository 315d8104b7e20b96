"""torch.distributions: the distributions, their transforms and divergences."""

from flowshim.distributions.bernoulli import Bernoulli
from flowshim.distributions.beta import Beta
from flowshim.distributions.binomial import Binomial
from flowshim.distributions.categorical import Categorical
from flowshim.distributions.cauchy import Cauchy
from flowshim.distributions.chi2 import Chi2
from flowshim.distributions.constraint_registry import biject_to, transform_to
from flowshim.distributions.continuous_bernoulli import ContinuousBernoulli
from flowshim.distributions.dirichlet import Dirichlet
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.exp_family import ExponentialFamily
from flowshim.distributions.exponential import Exponential
from flowshim.distributions.fishersnedecor import FisherSnedecor
from flowshim.distributions.gamma import Gamma
from flowshim.distributions.generalized_pareto import GeneralizedPareto
from flowshim.distributions.geometric import Geometric
from flowshim.distributions.gumbel import Gumbel
from flowshim.distributions.half_cauchy import HalfCauchy
from flowshim.distributions.half_normal import HalfNormal
from flowshim.distributions.independent import Independent
from flowshim.distributions.inverse_gamma import InverseGamma
from flowshim.distributions.kl import kl_divergence, register_kl
from flowshim.distributions.kumaraswamy import Kumaraswamy
from flowshim.distributions.laplace import Laplace
from flowshim.distributions.lkj_cholesky import LKJCholesky
from flowshim.distributions.log_normal import LogNormal
from flowshim.distributions.logistic_normal import LogisticNormal
from flowshim.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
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
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from flowshim.distributions.uniform import Uniform
from flowshim.distributions.von_mises import VonMises
from flowshim.distributions.weibull import Weibull
from flowshim.distributions.wishart import Wishart

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "CatTransform",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "ContinuousBernoulli",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "ExponentialFamily",
    "FisherSnedecor",
    "Gamma",
    "GeneralizedPareto",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "IndependentTransform",
    "InverseGamma",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "LogisticNormal",
    "LowRankMultivariateNormal",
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
    "PositiveDefiniteTransform",
    "PowerTransform",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "biject_to",
    "identity_transform",
    "kl_divergence",
    "register_kl",
    "transform_to",
]
