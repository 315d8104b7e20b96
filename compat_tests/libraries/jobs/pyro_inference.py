# needs: pyro-ppl==1.9.2
"""Variational inference with four guides, enumeration, and a short chain of NUTS."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceEnum_ELBO, autoguide, config_enumerate

pyro.set_rng_seed(0)
torch.set_default_dtype(torch.float64)
data = torch.cat([torch.randn(10) - 2, torch.randn(10) + 2])


def spread():
    scale = pyro.sample("scale", dist.HalfCauchy(2.0))
    loc = pyro.sample("loc", dist.Normal(0.0, 3.0))
    with pyro.plate("data", len(data)):
        pyro.sample("seen", dist.StudentT(4.0, loc, scale), obs=data)


@config_enumerate
def clusters():
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
    locs = pyro.sample("locs", dist.Normal(0.0, 3.0).expand([2]).to_event(1))
    with pyro.plate("data", len(data)):
        pyro.sample("seen", dist.Normal(locs[pyro.sample("which", dist.Categorical(weights))], 1.0), obs=data)


result = []
for model, guide, loss in [
    (spread, autoguide.AutoMultivariateNormal(spread), Trace_ELBO(2, vectorize_particles=True)),
    (spread, autoguide.AutoIAFNormal(spread), Trace_ELBO()),
    (clusters, autoguide.AutoDelta(pyro.poutine.block(clusters, hide=["which"])), TraceEnum_ELBO(max_plate_nesting=1)),
    (spread, autoguide.AutoLowRankMultivariateNormal(spread), Trace_ELBO()),
]:
    pyro.clear_param_store()
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05}), loss)
    result.append([svi.step() for _ in range(5)][-1])
pyro.get_param_store().save("params.pt")
result.append(Predictive(spread, guide=guide, num_samples=5)()["loc"].mean().item())
chain = MCMC(NUTS(spread, max_tree_depth=3), 6, 6, disable_progbar=True)
chain.run()
print("result:", result + [each.mean().item() for each in chain.get_samples().values()])
