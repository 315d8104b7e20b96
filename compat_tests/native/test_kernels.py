"""Values and gradients of the kernels. The sizes fall on both sides of each vector width and block length."""

import math

import numpy as np
import pytest

from compat_tests.oracle import randn

INF, NAN = math.inf, math.nan
SHAPES = [(1, 1, 1), (3, 5, 7), (2, 16, 32), (2, 37, 19), (2, 3, 1100), (2, 1100, 3)]
UNARY = "neg abs square sqrt rsqrt reciprocal exp log erf tanh sigmoid relu sin cos expm1 log1p".split()
SPECIAL = np.array([0, -0.0, 1, -1, INF, -INF, NAN, 1e-40, 1e-30, 88.5, 89, -87, -100, -105, 3e38, -3e38], "float32")


def F(torch):
    return torch.nn.functional


def labels(high, *shape):
    return np.random.default_rng(1).integers(high, size=shape)


@pytest.mark.parametrize("name", UNARY)
def test_unary_ops_at_special_values(natively, name):
    natively(lambda torch, x: getattr(torch, name)(x), SPECIAL, rtol=1e-6, atol=3e-45)
    natively(lambda torch, x: getattr(torch, name)(x), randn(5, 21), grad=True)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "erf", "sin", "cos", "expm1", "log1p"])
def test_elementary_functions_are_within_three_ulp(plugin, name):
    import torch

    import flowshim

    x = np.concatenate([np.linspace(-87, 88, 200_001), np.linspace(-4, 4, 200_001), np.geomspace(1e-37, 80, 100_001)])
    x = (np.abs(x) + 1e-37 if name.startswith("log") else x).astype("float32")
    exact = getattr(torch, name)(torch.tensor(x).double()).numpy()
    error = np.abs(getattr(flowshim, name)(flowshim.tensor(x)).numpy() - exact)
    assert (error / np.spacing(np.abs(exact).astype("float32"))).max() <= 3


@pytest.mark.parametrize("name", ["gelu", "silu", "relu", "leaky_relu"])
def test_activations(natively, name):
    natively(lambda torch, x: getattr(F(torch), name)(x), 3 * randn(7, 33), grad=True)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize(
    "left, right",
    [
        ((), ()),
        ((37,), ()),
        ((20, 33), (20, 1)),
        ((20, 33), (33,)),
        ((3, 1, 5), (4, 1)),
        ((2, 3, 1, 18), (1, 3, 4, 18)),
    ],
)
def test_broadcast_arithmetic(natively, name, left, right):
    a, b = randn(*left), np.asarray(randn(*right, seed=1) + 4, "float32")
    natively(lambda torch, a, b: getattr(torch, name)(a, b), a, b, grad=True)
    natively(lambda torch, b, a: getattr(torch, name)(b, a + 5), b, a, grad=True)


def test_arithmetic_with_numbers_and_strides(natively):
    natively(lambda torch, x: [2 - x, x / 3, 0.5 * x + 1, x**2, torch.sub(x, 2, alpha=3)], randn(9), grad=True)
    natively(lambda torch, a, b: a.t() * b[::2, 1:] + b[0, 1:], randn(35, 18), randn(36, 36), grad=True)
    natively(lambda torch, x: [x.clamp(-0.5, 0.5), x.clamp(min=0), x.masked_fill(x > 0, -INF)], randn(40), grad=True)
    natively(lambda torch, x: [x.clamp(-1, 1), x == x, x != 1, x < 0, x >= x[:1]], SPECIAL)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dims", [0, 1, -1, (0, 1), (0, 2), None])
def test_sums(natively, shape, dims):
    natively(lambda torch, x: [x.sum(dims), x.mean(dims, keepdim=True)], randn(*shape), grad=True, atol=1e-4)


def test_long_sums_do_not_drift(natively):
    tenths = np.full((1_000_003, 3), 0.1, "float32")
    natively(lambda torch, x: [x.sum(), x.sum(0), x.t().sum(1)], tenths, rtol=2e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_softmax_family(natively, name, shape, dim):
    natively(lambda torch, x: getattr(torch, name)(x, dim), 3 * randn(*shape), grad=True, atol=2e-4)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_softmax_family_on_non_finite_rows(natively, name):
    x = np.array([[-INF, -INF, -INF], [0, -INF, 1], [INF, 0, 1], [NAN, 0, 1], [1e30, -1e30, 0]], "float32")
    natively(lambda torch, x: getattr(torch, name)(x, 1), x, grad=True)
    natively(lambda torch, x: getattr(torch, name)(x, 0), x.T.copy(), grad=True)


@pytest.mark.parametrize("dim", [0, 1, 2, (1, 2)])
def test_float16_logsumexp_is_as_good_as_its_dtype(plugin, dim):
    import torch

    import flowshim

    data = (3 * randn(5, 37, 19)).astype("float16")
    x, exact = flowshim.tensor(data, requires_grad=True), torch.tensor(data).double().requires_grad_()
    y, wanted = x.logsumexp(dim), exact.logsumexp(dim)
    y.backward(flowshim.ones_like(y))
    wanted.sum().backward()
    assert y.dtype is x.grad.dtype is flowshim.float16
    np.testing.assert_allclose(y.detach().numpy(), wanted.detach().numpy(), rtol=1e-3)
    np.testing.assert_allclose(x.grad.numpy(), exact.grad.numpy(), rtol=1e-3, atol=6e-8)


def test_every_float16_survives_a_round_trip(same_as_torch, plugin):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    same_as_torch(lambda torch, x: [x.float(), x.float().half(), (x.float() * 1.0004).half()], halves, rtol=0, atol=0)


@pytest.mark.parametrize("shape", SHAPES[:5])
@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("p", [1, 2, 3, 1.5, 0.5, INF])
def test_norms(natively, shape, dim, p):
    x = randn(*shape)
    natively(lambda torch, x: torch.norm(x, p, dim), x, grad=True)
    natively(lambda torch, x: F(torch).normalize(x, p, dim), x, grad=True, atol=1e-4)


@pytest.mark.parametrize("p", [1, 2, 3, 0.5, INF])
def test_norms_at_zero_and_at_ties(natively, p):
    x = np.array([[0, 0, 0], [2, -2, 1], [0, 1, 0]], "float32")
    natively(lambda torch, x: torch.linalg.vector_norm(x, p, 1), x, grad=True)
    natively(lambda torch, x: F(torch).normalize(x, p), x, grad=True)
    natively(lambda torch, a, b: F(torch).pairwise_distance(a, b, p, eps=0), x, x[[0, 0, 2]], grad=True)
    natively(lambda torch, a, b: torch.cdist(a, b, p), x, x, grad=True)
    natively(lambda torch, x: torch.norm(x, p, 1), np.array([[INF, 1], [NAN, 1], [1, NAN]], "float32"))


@pytest.mark.parametrize("other", [(9, 35), (35,), (4, 1, 35)])
@pytest.mark.parametrize("grad", [False, True])
def test_pairwise_distance(natively, other, grad):
    natively(lambda torch, a, b: F(torch).pairwise_distance(a, b), randn(9, 35), randn(*other, seed=1), grad=grad)


@pytest.mark.parametrize("m, n, width", [(1, 1, 1), (9, 3, 5), (5, 150, 19), (33, 40, 300)])
@pytest.mark.parametrize("p", [1, 2, 3, INF])
def test_cdist(natively, m, n, width, p):
    natively(
        lambda torch, a, b: torch.cdist(a, b, p), randn(2, m, width), randn(2, n, width, seed=1), grad=True, atol=1e-4
    )


def test_cdist_is_exact_for_close_points(plugin):
    import torch

    import flowshim

    a = randn(40, 24) + 10
    b = np.concatenate([a[:10], a[10:20] + 1e-3 * randn(10, 24, seed=1), -a[20:]])
    found = []
    for framework, mode in ((torch, {"compute_mode": "donot_use_mm_for_euclid_dist"}), (flowshim, {})):
        x, y = (framework.tensor(points, requires_grad=True) for points in (a, b))
        distances = framework.cdist(x, y, **mode)
        distances.sum().backward()
        found.append([t.detach().numpy() for t in (distances, x.grad, y.grad)])
    for wanted, got in zip(*found):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "left, right",
    [
        ((1, 1), (1, 1)),
        ((5, 1), (1, 7)),
        ((33, 70), (70, 19)),
        ((2, 3, 4, 5), (5, 6)),
        ((4, 5), (3, 5, 2)),
        ((2, 1, 4, 5), (3, 5, 6)),
    ],
)
def test_matmul(natively, left, right):
    natively(lambda torch, a, b: a @ b, randn(*left), randn(*right, seed=1), grad=True)


def test_products_of_strided_operands(natively):
    natively(
        lambda torch, a, b: [a.t() @ b.t(), a[::2, ::3] @ b[:4, ::2], a[:, :1].t() @ a],
        randn(8, 10),
        randn(6, 8),
        grad=True,
    )
    natively(
        lambda torch, x, w, b: F(torch).linear(x.transpose(0, 1), w, b),
        randn(3, 4, 5),
        randn(6, 5),
        randn(6),
        grad=True,
    )
    natively(lambda torch, x, w: F(torch).linear(x, w).sum(), randn(5), randn(6, 5), grad=True)


@pytest.mark.parametrize(
    "image, weight, options",
    [
        ((2, 3, 9, 11), (5, 3, 3, 3), {"padding": 1}),
        ((2, 17, 9, 11), (18, 17, 3, 2), {"stride": (2, 1), "dilation": (1, 2), "padding": (0, 3)}),
        ((2, 6, 8, 8), (12, 1, 3, 3), {"groups": 6, "stride": 2}),
        ((2, 6, 8, 8), (4, 3, 1, 1), {"groups": 2}),
        ((3, 5, 7, 8), (4, 5, 1, 1), {}),
        ((1, 5, 7, 8), (4, 5, 1, 1), {"padding": 1}),
        ((2, 4, 5, 4), (40, 4, 3, 3), {"padding": 1, "stride": 2}),
        ((2, 3, 20), (4, 3, 5), {"stride": 3}),
        ((1, 2, 5, 6, 7), (3, 2, 2, 3, 3), {"padding": 1}),
    ],
)
def test_convolution(natively, image, weight, options):
    def convolve(torch, *tensors):
        return getattr(F(torch), f"conv{len(image) - 2}d")(*tensors, **options)

    natively(convolve, randn(*image), randn(*weight, seed=1), randn(weight[0]), grad=True, atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 3, 7, 9), (2, 12, 70)])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("window", [(2,), (3, 2, 1), (3, 1, 1), ((2, 4), (1, 3), (0, 2))])
def test_pooling(natively, shape, ceil_mode, window):
    x = np.round(randn(*shape))  # with ties
    x[..., :3, :3], x[..., 4, 5] = -INF, NAN
    natively(lambda torch, x: F(torch).max_pool2d(x, *window, ceil_mode=ceil_mode), x, grad=True)
    natively(lambda torch, x: F(torch).max_pool2d(x, *window, dilation=2, ceil_mode=ceil_mode), x, grad=True)
    for counted in (False, True):
        options = {"ceil_mode": ceil_mode, "count_include_pad": counted}
        natively(lambda torch, x: F(torch).avg_pool2d(x, *window, **options), randn(*shape), grad=True)  # noqa: B023


@pytest.mark.parametrize("size", [1, (3, 4), 11])
def test_adaptive_pooling(natively, size):
    natively(lambda torch, x: F(torch).adaptive_avg_pool2d(x, size), randn(2, 3, 7, 9), grad=True)


@pytest.mark.parametrize("shape, tail", [((70, 33), (33,)), ((2, 3, 700), (3, 700)), ((4, 1), (1,))])
def test_layer_norm(natively, shape, tail):
    x, weight, bias = randn(*shape) + 3, randn(*tail, seed=1), randn(*tail, seed=2)
    natively(lambda torch, x, w, b: F(torch).layer_norm(x, tail, w, b), x, weight, bias, grad=True, atol=2e-4)
    natively(lambda torch, x: F(torch).layer_norm(x, tail), x, grad=True, atol=2e-4)


@pytest.mark.parametrize("shape", [(40, 19), (3, 4, 37), (2, 3, 30, 30)])
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(natively, shape, training):
    def normalise(torch, x, weight, bias):
        mean, variance = weight.detach() * 2, bias.detach().exp()
        return F(torch).batch_norm(x, mean, variance, weight, bias, training), mean, variance

    natively(normalise, randn(*shape) + 3, randn(shape[1], seed=1), randn(shape[1], seed=2), grad=True, atol=2e-4)


@pytest.mark.parametrize("width", [1, 2, 37])
def test_lookups(natively, width):
    def look_up(torch, table, ids):
        return F(torch).embedding(ids, table, padding_idx=2) + table[ids] * table.index_select(0, ids[0])

    natively(look_up, randn(6, width), labels(6, 3, 11), grad=True)
    natively(lambda torch, table, ids: table.index_select(1, ids), randn(3, 6, width), labels(6, 9), grad=True)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_losses(natively, reduction):
    def losses(torch, scores, classes, other):
        return [
            F(torch).cross_entropy(scores, classes, ignore_index=1, reduction=reduction),
            F(torch).nll_loss(scores[..., 0], classes[:, 0], reduction=reduction),
            F(torch).mse_loss(scores, other, reduction=reduction),
            F(torch).margin_ranking_loss(scores, other, other.detach()[:1], margin=0.5, reduction=reduction),
        ]

    natively(losses, randn(7, 5, 3), labels(5, 7, 3), randn(7, 5, 3, seed=1), grad=True)


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "bool"])
def test_transposing_copies(natively, dtype):
    x = (9 * randn(3, 35, 300)).astype(dtype)
    natively(lambda torch, x: [x.permute(*order).contiguous() for order in ((0, 2, 1), (2, 1, 0), (1, 0, 2))], x)


@pytest.mark.parametrize("steps, batch, hidden", [(1, 1, 1), (5, 19, 21)])
def test_lstm(same_as_torch, plugin, steps, batch, hidden):
    def run(torch, x, h, c):
        layer = torch.nn.LSTM(4, hidden, bidirectional=True)
        output, (last_h, last_c) = layer(x, (h, c))
        loss = output.square().sum() + last_h.sum() + last_c.square().sum()
        return output, last_h, last_c, torch.autograd.grad(loss, list(layer.parameters()), retain_graph=True)

    same_as_torch(
        run, randn(steps, batch, 4), randn(2, batch, hidden), randn(2, batch, hidden, seed=1), grad=True, atol=1e-4
    )


@pytest.mark.parametrize(
    "rule, options",
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
        ("Adam", {"weight_decay": 0.1, "amsgrad": True}),
        ("AdamW", {"maximize": True}),
        ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1}),
    ],
)
def test_optimizers(same_as_torch, plugin, rule, options):
    def train(torch, start):
        weight = torch.nn.Parameter(start)
        optimizer = getattr(torch.optim, rule)([weight], lr=0.05, **options)
        for _ in range(5):
            optimizer.zero_grad()
            weight.tanh().square().sum().backward()
            optimizer.step()
        return weight

    same_as_torch(train, randn(5, 13))


@pytest.mark.parametrize("count", [1, 16, 37, 3000])
def test_random_streams(same_as_torch, natively, count):
    same_as_torch(
        lambda torch: [torch.rand(count), torch.randn(count), torch.randperm(count), torch.rand(2)], atol=1e-6
    )
    natively(lambda torch, x: [F(torch).dropout(x, 0.3), F(torch).dropout(x, 0.9)], randn(count), grad=True)
