"""Seeds and saved states repeat every kind of draw on a GPU."""

import copy

import numpy as np
import pytest
from scipy import stats

import flowshim as torch
from compat_tests.simulated_cuda import counted
from flowshim._backend import C
from flowshim._core.generator import for_kernel
from flowshim.nn import functional as F
from flowshim.utils.checkpoint import checkpoint

pytestmark = pytest.mark.on_gpu


def draws(device="cuda", **source):
    ones = torch.ones(24, device=device)
    made = [
        torch.rand(24, device=device, **source),
        torch.randn(24, device=device, **source),
        torch.randn(24, device=device, dtype=torch.float64, **source),
        torch.randint(99, (24,), device=device, **source),
        torch.randperm(24, device=device, **source),
        torch.multinomial(ones, 9, **source),
        torch.bernoulli(ones / 2, **source),
        torch.poisson(ones * 5, **source),
        ones.clone().exponential_(**source),
        C.dropout(ones, 0.5, True, False, for_kernel(source.get("generator"), {"device": ones.device}, dropout=True)),
    ]
    return [x.tolist() for x in made + ([] if source else [F.dropout(ones)])]


def all_differ(first, second):
    return all(a != b for a, b in zip(first, second))


def test_a_seed_repeats_and_a_state_restores():
    torch.manual_seed(1)
    host, first, state, second = torch.get_rng_state(), draws(), torch.cuda.get_rng_state(), draws()
    assert all_differ(first, second) and torch.get_rng_state().equal(host) and state.shape == (16,)
    torch.cuda.set_rng_state(state)
    assert draws() == second
    torch.cuda.manual_seed(1)
    assert draws() == first and torch.cuda.initial_seed() == 1


def test_each_gpu_has_its_own_stream():
    torch.cuda.manual_seed_all(1)
    first = draws("cuda:0")
    assert draws("cuda:1") == first
    with torch.cuda.device(1):
        torch.cuda.manual_seed(1)
    assert draws("cuda:1") == first and all_differ(draws("cuda:0"), first)


def test_a_generator_on_a_gpu():
    generator, default = torch.Generator("cuda").manual_seed(3), torch.cuda.get_rng_state()
    draws(generator=generator)
    twins = copy.deepcopy(generator), generator.clone_state(), torch.Generator(0).set_state(generator.get_state())
    expected = draws(generator=generator)
    assert all(draws(generator=twin) == expected for twin in twins) and torch.cuda.get_rng_state().equal(default)
    for device, wrong in (("cpu", generator), ("cuda", torch.Generator())):
        with pytest.raises(RuntimeError, match=f"Expected a '{device}' device type for generator"):
            torch.rand(2, device=device, generator=wrong)
    with pytest.raises(RuntimeError, match="RNG state"):
        generator.set_state(torch.get_rng_state())


def test_fork_rng():
    with torch.random.fork_rng():
        inside = draws("cuda:1")
    assert draws("cuda:1") == inside


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_mask_again(reentrant):
    x = torch.ones(50, requires_grad=True)
    y = checkpoint(lambda x: F.dropout(x.cuda(1)) * torch.rand(50, device=1), x, use_reentrant=reentrant)
    state = torch.cuda.get_rng_state(1)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist() and torch.cuda.get_rng_state(1).equal(state)


def test_draws_are_uniform_and_never_wait():
    torch.manual_seed(0)
    with counted() as counts:
        rows = torch.stack([torch.rand(100, device="cuda") for _ in range(100)])
        torch.randperm(9, device="cuda"), torch.cuda.set_rng_state(torch.cuda.get_rng_state())
    assert not counts["device_to_host"] and not counts["op uniform"] and not counts["op randperm"]
    values = rows.cpu().numpy()
    assert stats.kstest(values.ravel(), "uniform").pvalue > 1e-3 and len(np.unique(values[:, 0])) == 100
