"""Where OneFlow's CUDA kernels differ from its CPU kernels, flowshim still gives PyTorch's answers."""

import functools
import math

import numpy as np
import pytest

import flowshim
from compat_tests.oracle import compare, randn
from compat_tests.simulated_cuda import counted, launches

pytestmark = pytest.mark.on_gpu
same = functools.partial(compare, device="cuda")
NAN, INF = math.nan, math.inf
ODD = np.array([1.5, NAN, -0.0, INF, -NAN, 0.0, -2, -INF, 1.5, -0.0, 1e-40, -1e-40])
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def integers(high, *shape, low=0, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape)


@pytest.mark.parametrize("count", [50, 20_000])
@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8", "bool", "float16"])
def test_every_addend_of_a_scatter_counts(dtype, count):
    def program(torch, values, places):
        values = values.to(getattr(torch, dtype))
        start, vector = values[:40].clone(), places[:, 0]
        return (
            start.scatter_add(0, places, values),
            start.t().scatter_add(1, places.t()[:2], values.t()),
            start.index_add(0, vector, values),
            start.clone().index_add_(0, vector, values),
            start.clone().index_put_((vector,), values, accumulate=True),
        )

    same(program, integers(2, count, 3), integers(40, count, 3, seed=1), rtol=0, atol=0)


@pytest.mark.parametrize("count", [9, 10_000])
def test_sums_of_int64_are_exact_and_wrap_around(count):
    values = integers(2**63 - 1, count, low=-(2**63))
    same(lambda torch, x, at: x[:3].index_add(0, at, x), values, integers(3, count))


def test_counts_and_means():
    def program(torch, at, x):
        means = [y[:5].scatter_reduce(0, at, y, "mean", include_self=False) for y in (x, at * 7)]
        return at.bincount(), at.bincount(x), x.histc(4), means

    same(program, integers(5, 300), randn(300))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_large_gathers_and_scatters_use_kernels_with_all_their_threads(dim, dtype):
    x = randn(30, 31, 32)
    places = np.argsort(randn(30, 31, 32, seed=1), dim)[:25, :26, :27]
    rows = np.arange(x.shape[dim])[::-1].copy()

    def program(torch, x, places, rows):
        x = x.to(getattr(torch, dtype))
        taken, spread = x.gather(dim, places), rows.view([-1 if d == dim else 1 for d in range(3)]).expand(x.shape)
        written = x.detach().clone().index_copy_(dim, rows, x.detach())
        return taken, x.flip(0).scatter(dim, places, taken), x.gather(dim, spread), written

    with counted() as counts:
        same(program, x, places, rows, grad=dtype == "float32")
    assert counts["op gather"] and not [name for name in counts if name.startswith("op dim_")]


def test_a_small_gather_is_one_launch():
    x, places = flowshim.rand(4, 5, device="cuda"), flowshim.zeros(4, 2, dtype=flowshim.long, device="cuda")
    with counted() as counts:
        flowshim._prims.dim_gather(x, 1, places)
    assert launches(counts) == 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_comes_through(dtype):
    def program(torch, x):
        x, F = x.to(getattr(torch, dtype)), torch.nn.functional
        rows, ones = x.view(3, 4), torch.ones_like(x)
        return (
            [x.clamp(0, 1), x.clamp(min=0.1), x.clamp(max=-1), x.clamp(2, 1), x.clamp(-ones, ones)],
            [x.relu(), F.relu6(x), F.hardtanh(x), F.hardsigmoid(x), x.maximum(ones), ones.minimum(x)],
            [F.margin_ranking_loss(x, ones, ones), F.triplet_margin_loss(rows, rows * 2, rows * 3).isnan()],
            [x.max(), rows.amin(1), rows.max(1), rows.argmin(0), F.max_pool1d(rows, 2), x.cummax(0).values],
        )

    same(program, ODD, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_sort_is_stable_with_both_zeros_equal_and_every_nan_largest(dtype, descending):
    def program(torch, x):
        x = x.to(getattr(torch, dtype))
        return [y.argsort(dim=0, descending=descending, stable=True) for y in (x, x[1:], x.view(6, 2))]

    with counted() as counts:
        same(program, ODD)
    assert counts["op arg_sort"] == 3


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8"])
def test_integers_divide_exactly(dtype):
    bounds = np.iinfo(dtype)
    dividends = np.append(integers(bounds.max, 400, low=bounds.min + 1), bounds.max).astype(dtype)
    divisors = (integers(bounds.max, 401, low=bounds.min + 1, seed=1) >> integers(bounds.bits, 401) | 1).astype(dtype)

    def program(torch, a, b):
        return [(a // n, a.div(n, rounding_mode="trunc"), a % n) for n in (b, 1, 7, *[-3] * (dtype != "uint8"))]

    same(program, dividends, divisors)


def test_a_negative_float_wraps_around_in_uint8_and_abs_drops_the_sign_of_zero():
    same(lambda torch, x: (x.byte(), x.half().byte(), x.half().abs().signbit()), np.array([-1, -0.0, -7.5, 3], "f"))


@pytest.mark.parametrize(("low", "high"), [(0, 3), (-3, 2), (-5, -1), (2**24, 2**24 + 4), (2**63 - 4, 2**63 - 1)])
def test_randint_gives_each_value_of_a_short_range_equally_often(low, high):
    flowshim.manual_seed(0)
    drawn = flowshim.randint(low, high, (20_000,), device="cuda").cpu().numpy()
    values, counts = np.unique(drawn, return_counts=True)
    assert values.tolist() == list(range(low, high))
    np.testing.assert_allclose(counts, len(drawn) / (high - low), rtol=0.06)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 42_000_000), (-(2**35), 2**35 + 1), (0, 3 * 2**61), (-(2**63), 2**63 - 1)]
)
def test_randint_reaches_all_of_a_long_range(low, high):
    flowshim.manual_seed(0)
    drawn = flowshim.empty(40_000, dtype=flowshim.long, device="cuda").random_(low, high).tolist()
    assert low <= min(drawn) and max(drawn) < high
    cells = np.bincount([(value - low) * 4 // (high - low) * 4 + value % 4 for value in drawn], minlength=16)
    np.testing.assert_allclose(cells, len(drawn) / 16, rtol=0.1)


def test_other_samplers_stay_on_the_device_and_in_their_ranges():
    flowshim.manual_seed(0)
    with counted() as counts:
        order = flowshim.randperm(1000, device="cuda")
        narrow = flowshim.empty(5000, device="cuda").uniform_(2**20, 2**20 + 1)
        normal = flowshim.randn(20_000, dtype=flowshim.float64, device="cuda")
    assert counts["host_to_device"] == counts["device_to_host"] == 0
    assert order.dtype is flowshim.int64 and sorted(order.tolist()) == list(range(1000)) != order.tolist()
    assert 2**20 <= narrow.min() and narrow.max() < 2**20 + 1
    np.testing.assert_allclose(
        [normal.mean().item(), normal.var().item(), normal.pow(4).mean().item() / 3], [0, 1, 1], atol=0.06
    )
    flowshim.manual_seed(0)
    assert flowshim.randperm(1000, device="cuda").equal(order)


@pytest.mark.parametrize("eps", [-0.01, 0, NAN])
def test_a_normalization_takes_any_eps(eps):
    def program(torch, x):
        F = torch.nn.functional
        return F.layer_norm(x, [9], eps=eps), F.group_norm(x, 2, eps=eps), F.rms_norm(x, [9], eps=eps)

    same(program, randn(2, 4, 9), grad=True)
