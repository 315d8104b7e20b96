"""The fronts' nodes, and the backward pass that reuses gradients' memory."""

import numpy as np
import pytest

from compat_tests.oracle import randn

IDS = np.array([2, 0, 2, 1])

TWICE_DIFFERENTIABLE = {
    "arithmetic": lambda torch, F, x, y: (x * y - x / (y * y + 1) + 2 - y[0]) * x / 3,
    "unary": lambda torch, F, x, y: x.tanh() * y.sigmoid() + (x * x + 1).sqrt().log() + x.exp().rsqrt() + y.erf(),
    "piecewise": lambda torch, F, x, y: x.relu() * y.abs() * x.clamp(-0.5, 1) * y.masked_fill(x > 0, 2),
    "activations": lambda torch, F, x, y: F.gelu(x) * F.silu(y),
    "softmax": lambda torch, F, x, y: x.softmax(0) * y.log_softmax(1) + (x * y).logsumexp(1, True),
    "views": lambda torch, F, x, y: torch.cat([x.t()[1:], y.reshape(6, 4)[::2]]).square().mean(0) * x[:, 0],
    "products": lambda torch, F, x, y: F.linear(x, y, y[:, 0]) @ x,
    "norms": lambda torch, F, x, y: F.normalize(x) * y.norm(dim=0) + F.pairwise_distance(x, y, keepdim=True),
    "same input twice": lambda torch, F, x, y: F.layer_norm(x, (4, 6), x, y),
    "layer_norm": lambda torch, F, x, y: F.layer_norm(x, [6], y[0], bias=y[1]) * x,
    "batch_norm": lambda torch, F, x, y: F.batch_norm(x, None, None, y[0], y[1], True) * y,
    "conv": lambda torch, F, x, y: F.conv2d(x.view(1, 1, 4, 6), y.view(4, 1, 2, 3), y[:, 0], padding=1),
    "pooling": lambda torch, F, x, y: F.max_pool2d((x * y)[None], 2) * F.avg_pool2d(x[None], 2),
    "lookup": lambda torch, F, x, y: F.embedding(torch.tensor(IDS), x) * y[torch.tensor(IDS)],
    "picks": lambda torch, F, x, y: x.sort(1)[0].cumsum(0).flip(1) * y.max(0)[0] * F.leaky_relu(x).sin(),
    "losses": lambda torch, F, x, y: F.cross_entropy(x * y, torch.tensor(IDS)) * F.mse_loss(x, y),
}


@pytest.mark.parametrize("name", TWICE_DIFFERENTIABLE)
def test_gradient_penalty(same_as_torch, plugin, name):
    def penalised(torch, x, y):
        shared = x * 1.5  # other paths lead here too, while the inner pass runs
        loss = TWICE_DIFFERENTIABLE[name](torch, torch.nn.functional, shared, y).square().sum() + shared.square().sum()
        dx, dy = torch.autograd.grad(loss, [x, y], create_graph=True)
        return dx, dy, (dx * dx).sum() + (dx * dy).sum()

    same_as_torch(penalised, randn(4, 6), randn(4, 6, seed=1), grad=True, rtol=1e-3, atol=1e-3)


def test_lstm_differentiates_twice(same_as_torch, plugin):
    def penalised(torch, x):
        with torch.backends.mkldnn.flags(enabled=False):
            output, (_, cell) = torch.nn.LSTM(3, 4)(x)
        return torch.autograd.grad(output.square().sum() + cell.sum(), x, create_graph=True)[0].square()

    same_as_torch(penalised, randn(3, 2, 3), grad=True)


def test_a_recorded_backward_pass_leaves_running_statistics_alone(same_as_torch, plugin):
    def run(torch, x):
        layer = torch.nn.BatchNorm1d(3)
        torch.autograd.grad(layer(x.requires_grad_()).exp().sum(), x, create_graph=True)
        return layer.running_mean, layer.running_var

    same_as_torch(run, randn(5, 3))


def test_gradients_share_memory_with_nothing(same_as_torch, plugin):
    def run(torch, a, b, seed):
        a.requires_grad_(), b.requires_grad_()
        middle = a + b
        middle.retain_grad()
        seen = []
        middle.register_hook(seen.append)
        for _ in range(2):
            (middle + a + a[:1]).backward(seed, retain_graph=True)
        a.grad.mul_(10)
        return a.grad, b.grad, middle.grad, seed, seen

    same_as_torch(run, randn(3, 4), randn(3, 4), randn(3, 4, seed=1))


def test_lookups_respect_hooks_and_autograd_grad(same_as_torch, plugin):
    def run(torch, table, ids):
        table.requires_grad_()
        loss = (table[ids] * 2).sum() + torch.nn.functional.embedding(ids[:2], table).sum() + (table * table).sum()
        (asked,) = torch.autograd.grad(loss, table, retain_graph=True)
        untouched = table.grad is None
        table.register_hook(lambda grad: grad * 3)
        loss.backward()
        return asked, untouched, table.grad

    same_as_torch(run, randn(4, 3), IDS)


@pytest.mark.parametrize("written, raises", [("x", True), ("y", True), ("result", False), ("addend", False)])
def test_writing_to_a_saved_tensor(plugin, written, raises):
    import torch

    import flowshim

    for framework in (torch, flowshim):
        x, addend = framework.ones(3, requires_grad=True), framework.ones(3)
        y = (x * x + addend).exp()
        result = y + 1
        with framework.no_grad():
            {"x": x, "y": y, "result": result, "addend": addend}[written][1:].mul_(2)
        if raises:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                result.sum().backward()
        else:
            result.sum().backward()
            np.testing.assert_allclose(x.grad.numpy(), 2 * np.exp(2), rtol=1e-6)


def test_writes_through_native_views(same_as_torch, plugin):
    def run(torch, x, y):
        base = x * 2
        column, rows = base.t()[1], base.view(2, 2, 3).permute([1, 0, 2])[0, ..., None].squeeze(-1)
        flat = base.flatten(start_dim=0)
        column.mul_(y)
        return base, column, rows, flat

    same_as_torch(run, randn(4, 3), randn(4, seed=1), grad=True)


def test_a_second_backward_pass_is_refused(plugin):
    import flowshim

    x = flowshim.ones(3, requires_grad=True)
    loss = (x * x).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_an_error_in_a_hook_keeps_its_type(plugin):
    import flowshim

    y = flowshim.ones(3, requires_grad=True) * 2
    y.register_hook(lambda grad: {}["absent"])
    with pytest.raises(KeyError):
        y.sum().backward()


@pytest.mark.parametrize(
    "call",
    [
        lambda torch, x: torch.nn.functional.embedding(torch.tensor([4]), x),
        lambda torch, x: torch.nn.functional.embedding(torch.tensor([-1]), x),
        lambda torch, x: torch.nn.functional.cross_entropy(x, torch.tensor([0, 1, 2, 3])),
        lambda torch, x: x[torch.tensor([9])],
        lambda torch, x: x[4],
        lambda torch, x: x.sum(2),
        lambda torch, x: x.sum((0, 0)),
        lambda torch, x: x @ x,
        lambda torch, x: x + x.t(),
        lambda torch, x: x.view(5, -1),
        lambda torch, x: x.permute(0, 0),
        lambda torch, x: x[0].add_(x),
        lambda torch, x: x.tanh(wrong=1),
        lambda torch, x: torch.cat([x, x.t()]),
        lambda torch, x: torch.nn.functional.max_pool2d(x[None], 5),
    ],
)
def test_bad_arguments_raise_what_pytorch_raises(plugin, call):
    import torch

    import flowshim

    with pytest.raises((IndexError, RuntimeError, TypeError)) as expected:
        call(torch, torch.ones(4, 3))
    with pytest.raises(expected.type):
        call(flowshim, flowshim.ones(4, 3))


def test_reshape_is_a_view_exactly_where_it_is_in_pytorch(same_as_torch, plugin):
    def run(torch, x):
        rng, shared = np.random.default_rng(0), []
        for _ in range(300):
            source = x[tuple(slice(None, int(rng.choice([1, 2, 4])), int(rng.choice([1, 1, 2]))) for _ in range(4))]
            source = source.permute(*(rng.permutation(4).tolist() if rng.random() < 0.3 else range(4)))
            first = int(rng.choice([size for size in (1, 2, 4, 8) if source.numel() % size == 0]))
            result = source.reshape(first, 1, -1)
            shared.append((result.data_ptr() == source.data_ptr(), result))
        return shared

    same_as_torch(run, randn(4, 4, 4, 4))
