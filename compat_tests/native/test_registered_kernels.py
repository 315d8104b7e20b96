"""The kernels as OneFlow calls them, through its own functions and its own gradients."""

import numpy as np
import pytest

from compat_tests.oracle import assert_same, plain, randn

IDS = np.array([[2, 0], [2, 1]])

# Each is written for both `torch` and `oneflow`.
CASES = {
    "broadcast": lambda m, x, y: m.div(m.mul(x, y[:, :1]), m.add(m.exp(y[0]), 1.0)),
    "unary": lambda m, x, y: m.add(m.tanh(x), m.sigmoid(m.nn.functional.gelu(m.erf(y)))),
    "softmax": lambda m, x, y: m.add(m.softmax(x, 1), m.log_softmax(y, -1)),
    "sums": lambda m, x, y: m.add(m.sum(x, (0, 2)), m.sum(m.amax(y, 3), (0, 2), keepdim=True)),
    "where": lambda m, x, y: m.where(m.gt(x, y), x, y),
    "matmul": lambda m, x, y: m.matmul(x, m.transpose(y[0], -1, -2)),
    "matmul by a matrix": lambda m, x, y: m.matmul(x, m.transpose(y[0, 0], 0, 1)),
    "cat": lambda m, x, y: m.cat([m.permute(x, (0, 1, 3, 2)), m.permute(y, (0, 1, 3, 2))], 2),
    "index_select": lambda m, x, y: m.index_select(m.mul(x, y), 1, m.tensor(IDS.ravel())),
    "conv": lambda m, x, y: m.nn.functional.conv2d(x, y[:, :, :3, :3], y[0, 0, 0, :2], stride=2, padding=1),
    "depthwise": lambda m, x, y: m.nn.functional.conv2d(x, y[0, :, None, :3, :3], groups=4),
    "transposed conv": lambda m, x, y: m.nn.functional.conv_transpose2d(
        x[:, :2], y[:, :, :3, :2], stride=2, output_padding=1
    ),
    "max_pool": lambda m, x, y: m.nn.functional.max_pool2d(m.mul(x, y), 3, 2, 1, ceil_mode=True),
}


@pytest.mark.parametrize("name", CASES)
def test_oneflow_agrees_with_pytorch(plugin, name):
    import oneflow
    import torch

    import flowshim

    found = []
    for framework, functions in ((torch, torch), (flowshim, oneflow)):
        x, y = (framework.tensor(randn(2, 4, 6, 19, seed=seed), requires_grad=True) for seed in (0, 1))
        result = CASES[name](functions, x, y)
        result.backward(framework.tensor(randn(*result.shape, seed=2)))
        found.append(plain(framework, [result, x.grad, y.grad]))
    assert_same(*found, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_other_dtypes(same_as_torch, plugin, dtype):
    def run(torch, x, y):
        return [x + y, y - x, x * 3, x * y, x < y, x == 2, x.sum(0), x.sum(1), x.sum(), torch.where(x > 0, x, y)]

    same_as_torch(
        run, (9 * randn(21, 35)).astype(dtype), (9 * randn(21, 1, seed=1)).astype(dtype), rtol=1e-12, atol=1e-12
    )
