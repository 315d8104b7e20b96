import pickle

import pytest

import flowshim
from compat_tests.oracle import randn

# x is real, a and b are positive, u is in (0, 1), and all have shape (2, 3).
DISTRIBUTIONS = """Normal(x,a) Normal(0,a) Uniform(x,x+a) Laplace(x,a) Cauchy(x,a) Exponential(a)
    Gamma(a,b) Chi2(a) Beta(a,b) Dirichlet(a) StudentT(a+2,x,b) Poisson(a) Bernoulli(u)
    Bernoulli(logits=x) Geometric(u) Binomial(5,u) NegativeBinomial(a,logits=x) Categorical(a)
    Categorical(logits=x) OneHotCategorical(a) OneHotCategoricalStraightThrough(a) Multinomial(4,a)
    Independent(Normal(x,a),1) LogNormal(x,a) HalfNormal(a) HalfCauchy(a) Gumbel(x,a) Pareto(a,b+2)
    Weibull(a,b+1) RelaxedBernoulli(a[0,0]+1,u) RelaxedOneHotCategorical(a[0,0]+1,logits=x)
    MixtureSameFamily(Categorical(a),Normal(x,b)) MultivariateNormal(x,a.diag_embed()+0.2)
    MultivariateNormal(x,scale_tril=(a.t()@b).tril())
    MultivariateNormal(x[0],precision_matrix=a.diag_embed()+0.2)
    TransformedDistribution(Normal(x,a/3),[TanhTransform(cache_size=1),AffineTransform(b,-2)])
    TransformedDistribution(Independent(Normal(x,a),1),[SoftplusTransform(),SigmoidTransform()])
    Binomial(90,u) ContinuousBernoulli(u) ContinuousBernoulli(logits=x/1000) FisherSnedecor(a+2,b+4)
    InverseGamma(a+2,b) Kumaraswamy(a+1,b+1) LKJCholesky(3,a) LogisticNormal(x,a)
    LowRankMultivariateNormal(x,b.t(),a) VonMises(x,a*4) MixtureSameFamily(Categorical(a),Gamma(a,b))
    TransformedDistribution(Normal(x,a),[ReshapeTransform((2,3),(6,)),StickBreakingTransform()])""".split()
DIVERGENCES = [
    d
    for d in DISTRIBUTIONS
    if d.startswith(
        (
            "Normal",
            "Laplace",
            "Cauchy",
            "Exp",
            "Gamma",
            "Beta",
            "Dir",
            "Poi",
            "Ber",
            "Geo",
            "Cat",
            "Ind",
            "Log",
            "Multiv",
            "HalfN",
        )
    )
]


def build(torch, text, x, y):
    return eval(text, {**vars(torch.distributions), "x": x, "a": x.abs() + 0.4, "b": y.abs() + 0.6, "u": y.sigmoid()})


def if_implemented(compute):
    try:
        return compute()
    except NotImplementedError:
        return None


@pytest.mark.parametrize("text", DISTRIBUTIONS)
def test_samples_densities_and_moments(same_as_torch, text):
    def run(torch, x, y):
        d = build(torch, text, x, y)
        drawn, wider = d.sample((4,)), d.expand((2, *d.batch_shape))
        optional = [lambda: d.mean, lambda: d.variance, lambda: d.mode, d.entropy, d.enumerate_support]
        if text.startswith("Kumaraswamy"):  # PyTorch's mode is always nan
            del optional[2]
        shapes = [tuple(shape) for shape in (d.batch_shape, d.event_shape, wider.batch_shape)]
        results = drawn, d.log_prob(drawn), wider.log_prob(drawn[0]), d.has_rsample and d.rsample()
        return shapes, results, [if_implemented(compute) for compute in optional]

    # PyTorch's gradients of gamma and beta samples are approximations that are good to about 1e-3.
    rtol = 2e-3 if text.startswith(("Gamma", "Chi2", "Beta", "Dirichlet", "StudentT", "Fisher", "InverseG")) else 1e-4
    same_as_torch(run, randn(2, 3, dtype="float64"), randn(2, 3, seed=1, dtype="float64"), grad=True, rtol=rtol)


@pytest.mark.parametrize(
    "text",
    """Normal(x,a) Uniform(x,x+a) Laplace(x,a) Cauchy(x,a) Exponential(a) LogNormal(x,a) Gumbel(x,a)
    HalfNormal(a) Weibull(a,b) GeneralizedPareto(x,a,u-0.4) ContinuousBernoulli(u)""".split(),
)
def test_quantiles_in_float32(same_as_torch, text):
    def run(torch, x, y):
        d = build(torch, text, x, y)
        return d.cdf(d.sample()), d.icdf(y.sigmoid())

    same_as_torch(run, randn(2, 3), randn(2, 3, seed=1), grad=True)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        *zip(DIVERGENCES, DIVERGENCES),
        ("Normal(x,a)", "Laplace(x,a)"),
        ("Gamma(a,b)", "Normal(x,a)"),
        ("Uniform(0,u)", "Uniform(-a,b+1)"),
    ],
)
def test_divergence(same_as_torch, p, q):
    same_as_torch(
        lambda torch, x, y: torch.distributions.kl_divergence(build(torch, p, x, y), build(torch, q, y, x)),
        randn(2, 3),
        randn(2, 3, seed=1),
        grad=True,
    )


@pytest.mark.parametrize(
    "text",
    [
        "Normal(x,-a)",
        "Categorical(logits=x*float('nan'))",
        "Bernoulli(u).log_prob(x)",
        "Bernoulli(u,x)",
        "Dirichlet(a).log_prob(a[:,:2])",
    ],
)
def test_invalid_arguments_are_rejected(same_as_torch, text):
    def run(torch, x):
        with pytest.raises(ValueError):
            build(torch, text, x, x)

    same_as_torch(run, randn(2, 3))


def test_many_counts_at_once_have_the_right_moments():
    flowshim.manual_seed(0)
    d = flowshim.distributions.Binomial(5, flowshim.tensor([0.3, 0.8]))
    drawn = d.sample((10000,))
    assert ((drawn.mean(0) - d.mean).abs() < 4 * d.stddev / 100).all()
    assert flowshim.allclose(drawn.var(0), d.variance, rtol=0.15)


def test_a_gumbel_that_was_pickled_without_its_transforms_opens():
    whole, old = flowshim.distributions.Gumbel(flowshim.ones(2), 2.0), object.__new__(flowshim.distributions.Gumbel)
    vars(old).update({name: vars(whole)[name] for name in ("loc", "scale", "_batch_shape", "_event_shape")})
    opened = pickle.loads(pickle.dumps(old))
    assert opened.expand((3, 2)).cdf(whole.mean).tolist() == [whole.cdf(whole.mean).tolist()] * 3
