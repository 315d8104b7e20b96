"""Transforms, the constraints' registries, and every pair for which PyTorch has a divergence."""

import pytest
import torch as oracle

from compat_tests.distributions.test_distributions import build, if_implemented
from compat_tests.oracle import randn

X, Y = randn(2, 3, dtype="float64"), randn(2, 3, seed=1, dtype="float64")
TRANSFORMS = """StickBreakingTransform() CorrCholeskyTransform() ReshapeTransform((2,3),(3,2)) SoftmaxTransform()
    CatTransform([ExpTransform(),AffineTransform(1,-2)],-1,[1,2]) StackTransform([TanhTransform(),ExpTransform()])
    CatTransform([IndependentTransform(ExpTransform(),1),SigmoidTransform()],-1,[2,1]).with_cache()
    CumulativeDistributionTransform(Normal(u,b)) IndependentTransform(AffineTransform(u,b),2).inv
    ComposeTransform([ExpTransform(),PowerTransform(b),AffineTransform(0,b,1)],1)""".split()
CONSTRAINTS = """real real_vector positive nonnegative greater_than(u) less_than(2) interval(-u,b) unit_interval simplex
    half_open_interval(1,3) corr_cholesky lower_cholesky positive_definite positive_semidefinite boolean
    cat([positive,real],-1,[1,2]) stack([positive,unit_interval,real],-1)""".split()
# Of each family, one that lies within the unit interval and one that covers it, as far as the family can.
FAMILIES = {
    "Bernoulli": "u", "Beta": "a,b", "Binomial": "4,u", "Categorical": "a", "Cauchy": "x,a", "ContinuousBernoulli": "u",
    "Dirichlet": "a", "Exponential": "a", "Gamma": "a,b", "Geometric": "u", "Gumbel": "x,a", "HalfNormal": "a",
    "Laplace": "x,a", "LowRankMultivariateNormal": "x,b.t(),a", "MultivariateNormal": "x,a.diag_embed()+0.2",
    "Normal": "x,a", "OneHotCategorical": "a", "Pareto": "a/20,b+2", "Poisson": "a", "Uniform": "u/4,u/2+0.4",
}  # fmt: skip
PAIRS = sorted((p.__name__, q.__name__) for p, q in oracle.distributions.kl._KL_REGISTRY if p.__name__ in FAMILIES)


@pytest.mark.parametrize("text", TRANSFORMS)
def test_transform(same_as_torch, text):
    def run(torch, x, y):
        t = build(torch, text, y, y)
        image = t(x)
        facts = t.bijective, t.domain.event_dim, t.codomain.event_dim, t.inv.inv == t, tuple(t.forward_shape(x.shape))
        return facts, image, t.inv(image * 1), if_implemented(lambda: t.log_abs_det_jacobian(x, image))

    same_as_torch(run, X, Y, grad=True)


@pytest.mark.parametrize("text", CONSTRAINTS)
def test_registries(same_as_torch, text):
    def run(torch, x, y):
        D = torch.distributions
        constraint = eval(text, {**vars(D.constraints), "u": y.sigmoid(), "b": y.abs() + 0.6})
        x = x.t() @ y if "definite" in text or text == "lower_cholesky" else x
        images = [if_implemented(lambda onto=onto: onto(constraint)(x)) for onto in (D.biject_to, D.transform_to)]
        others = [y @ y.t(), -y @ y.t()] if constraint.event_dim == 2 else [x]  # of full rank, or rounding decides
        checks = [constraint.check(value) for value in (*images, *others) if value is not None]
        return images, checks, constraint.event_dim, constraint.is_discrete

    same_as_torch(run, X, Y)


@pytest.mark.parametrize(("p", "q"), PAIRS)
def test_divergence(same_as_torch, p, q):
    def run(torch, x, y):
        right = f"{q}({'-a,b+1' if q == 'Uniform' else FAMILIES[q]})"
        total = torch.distributions.kl_divergence(build(torch, f"{p}({FAMILIES[p]})", x, y), build(torch, right, y, x))
        return total.detach(), total[total.isfinite()].sum() + x.sum()

    same_as_torch(run, X, Y, grad=True)


def test_generalized_pareto(same_as_torch):
    def run(torch, x, y):
        d = build(torch, "GeneralizedPareto(x,a,(u-0.6)*(x>-0.2))", x, y)
        drawn = d.rsample((2,))
        return drawn, d.log_prob(drawn), d.log_cdf(drawn), d.mean, d.variance, d.entropy()

    same_as_torch(run, X.astype("float32"), Y.astype("float32"))


@pytest.mark.filterwarnings("ignore:Singular sample")
def test_wishart(same_as_torch):
    def run(torch, x, y):
        d = build(torch, "Wishart(b[:,0]+4,a.diag_embed()+0.2)", x, y)
        value = y.t() @ y + torch.eye(3)
        wider = d.expand((4, 2))
        return (
            d.rsample((2,), 0),
            d.sample((2,)),
            d.sample(),
            wider.log_prob(value),
            d.mean,
            d.mode,
            d.variance,
            d.entropy(),
            d.precision_matrix,
        )

    same_as_torch(run, X, Y, grad=True, rtol=2e-3)


def test_a_subclass_with_its_own_constructor_needs_its_own_expand(same_as_torch):
    def run(torch, x):
        class Shifted(torch.distributions.Normal):
            def __init__(self, loc):
                self.table = torch.ones(7)
                super().__init__(loc + 1, 1)

        wider = torch.distributions.Normal.expand(Shifted(x), (4, 2, 3), Shifted.__new__(Shifted))
        return if_implemented(lambda: Shifted(x).expand((4, 2, 3))), wider.mean

    same_as_torch(run, X)


@pytest.mark.parametrize("diag", [-2, -1, 0, 1])
def test_triangles(same_as_torch, diag):
    def run(torch, x):
        packed = torch.distributions.utils.tril_matrix_to_vec(x, diag)
        return packed, torch.distributions.utils.vec_to_tril_matrix(packed, diag)

    same_as_torch(run, randn(2, 4, 4), grad=True)
