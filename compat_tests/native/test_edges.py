"""Values and gradients at zeros, bounds, ties, infinities and NaN, where rules take the place of formulas."""

import itertools
import math

import numpy as np
import pytest

EDGES = [0.0, 1.0, -1.0, 0.5, 30.0, math.inf, -math.inf, math.nan]
PAIRS = np.array(list(itertools.product(EDGES, repeat=2)), "float32")

UNARY = "neg abs square sqrt rsqrt reciprocal exp expm1 log log1p erf sin cos tanh sigmoid relu".split()
CASES = {
    **{name: lambda torch, F, x, name=name: getattr(torch, name)(x) for name in UNARY},
    **{name: lambda torch, F, x, name=name: getattr(torch, name)(x[:, 0], x[:, 1]) for name in ("add", "mul", "div")},
    "numbers": lambda torch, F, x: [x * 0, x / 0, x - math.inf, 0 * x + 1],
    "reflected division": lambda torch, F, x: 2 / x,
    "square": lambda torch, F, x: x**2,
    "cube": lambda torch, F, x: x**3,
    "leaky_relu": lambda torch, F, x: F.leaky_relu(x, 0.2),
    "silu": lambda torch, F, x: F.silu(x),
    "gelu": lambda torch, F, x: F.gelu(x[x != math.inf]),  # at +inf, PyTorch's answer depends on its CPU path
    "clamp": lambda torch, F, x: [x.clamp(0, 1), x.clamp(1, 1), x.clamp(1, 0)],
    "one bound": lambda torch, F, x: [x.clamp(min=0), x.clamp_min(0.5), x.clamp(max=1), x.clamp(max=math.inf)],
    "where": lambda torch, F, x: [torch.where(x > 0, x, 1), x.masked_fill(x == 0, -math.inf)],
    "sums": lambda torch, F, x: [x.sum(1), x.mean(1), x.cumsum(1)],
    "extremes": lambda torch, F, x: [x.max(1), x.min(1), x.sort(dim=1, stable=True)],
    "softmax": lambda torch, F, x: x.softmax(1),
    "log_softmax": lambda torch, F, x: x.log_softmax(1),
    "logsumexp": lambda torch, F, x: x.logsumexp(1),
    "float16 logsumexp": lambda torch, F, x: x.half().logsumexp(1).float().nan_to_num(-7, 99, -99).round(decimals=1),
    "cross_entropy": lambda torch, F, x: F.cross_entropy(x, torch.ones(len(x)).long(), reduction="none"),
    "mse_loss": lambda torch, F, x: F.mse_loss(x[:, 0], x[:, 1], reduction="none"),
    "margin": lambda torch, F, x: F.margin_ranking_loss(x[:, 0], x[:, 1], torch.ones(len(x)), 0.5, reduction="none"),
    "layer_norm": lambda torch, F, x: F.layer_norm(x, (2,), eps=0.1),
    "matmul": lambda torch, F, x: x @ torch.tensor([[0.0, 1.0], [2.0, 0.0]]),
    "dropout": lambda torch, F, x: F.dropout(x),
}


@pytest.mark.parametrize("name", CASES)
def test_edges(same_as_torch, plugin, name):
    same_as_torch(lambda torch, x: CASES[name](torch, torch.nn.functional, x), PAIRS, grad="float16" not in name)


@pytest.mark.parametrize("length, k", [(10, 3), (100, 40), (700, 1), (700, 9)])
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("in_order", [False, True])
def test_topk_breaks_ties_as_pytorch_does(natively, length, k, largest, in_order):
    x = np.random.default_rng(0).integers(length // 3, size=(20, length)).astype("float32")
    x[0], x[1, ::3] = 1, math.nan
    natively(lambda torch, x: x.topk(k, 1, largest, in_order), x)
