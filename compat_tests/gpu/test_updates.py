"""Optimizers, clipping, GradScaler and in-place arithmetic on a GPU, against PyTorch on the CPU."""

import numpy as np
import pytest
import torch

from compat_tests.simulated_cuda import counted, launches

pytestmark = pytest.mark.on_gpu


def parameters(T, device, count=5):
    random = np.random.RandomState(0)
    shapes = [(3,), (2, 3, 2, 2), (), (0, 2), (4, 5)] + [(2,)] * (count - 5)
    values = [T.tensor(random.randn(*shape), dtype=T.float32, device=device) for shape in shapes]
    values[1] = values[1].contiguous(memory_format=T.channels_last)
    values[4] = values[4].double()
    return [T.nn.Parameter(each) for each in values]


def backward(weights, factor=1):
    (sum((each.sin() * (i % 3 + 1)).sum() for i, each in enumerate(weights)) * factor).backward()


def flat(tensors):
    return np.concatenate([np.array(each.tolist()).ravel() for each in tensors])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"weight_decay": 0.1, "maximize": True}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"weight_decay": 0.1, "maximize": True}),
        ("Adam", {"amsgrad": True}),
        ("Adam", {"betas": (0.5, 0.999999)}),
        ("AdamW", {"weight_decay": 0.3, "eps": 1e-2}),
        ("Adagrad", {}),
        ("RMSprop", {"momentum": 0.5}),
    ],
)
def test_steps_and_state(name, settings):
    import flowshim

    def trained(T, device):
        weights = parameters(T, device, 70)
        optimizer = getattr(T.optim, name)(weights, lr=0.05, **settings)
        schedule = T.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for step in range(4):
            optimizer.zero_grad()
            backward(weights[step % 2 :])  # so that their counts of steps differ
            optimizer.step()
            schedule.step()
        state = [value for each in weights for _, value in sorted(optimizer.state[each].items())]
        return flat([*weights, *state, *(each.grad for each in weights[1:])])

    np.testing.assert_allclose(trained(flowshim, "cuda"), trained(torch, "cpu"), rtol=3e-5, atol=3e-6)


@pytest.mark.parametrize(("name", "settings", "most"), [("SGD", {"momentum": 0.9}, 2), ("AdamW", {}, 4)])
def test_one_launch_serves_many(name, settings, most):
    import flowshim as T

    weights = [T.nn.Parameter(T.ones(3, device="cuda")) for _ in range(30)]
    optimizer = getattr(T.optim, name)(weights, lr=0.1, **settings)
    backward(weights)
    optimizer.step()
    stale = (weights[0] * weights[1]).sum()
    with counted() as counts:
        optimizer.step()
    assert launches(counts) <= most
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize("order", [2, 1, "inf"])
def test_clipping(order):
    import flowshim

    def clipped(T, device):
        weights = [each for each in parameters(T, device, 70) if each.numel() and each.dtype is T.float32]
        weights.append(T.nn.Parameter(T.zeros(2**20 + 1, device=device)))  # the size that is taken apart
        weights[-1].data[:50] = 1
        weights[-1].register_hook(lambda gradient: gradient * weights[-1].detach())
        backward(weights)
        return flat([T.nn.utils.clip_grad_norm_(weights, 0.01, order), *(each.grad for each in weights[:-1])])

    np.testing.assert_allclose(clipped(flowshim, "cuda"), clipped(torch, "cpu"), rtol=1e-5)


def test_scaled_step_waits_once_and_skips_an_overflow():
    import flowshim as T

    weights = [T.nn.Parameter(T.ones(3, device="cuda")) for _ in range(20)]
    optimizer, scaler = T.optim.SGD(weights, lr=0.5), T.amp.GradScaler()
    for factor, scale, first in ((float("inf"), 2.0**15, 1.0), (1, 2.0**15, 0.5)):
        optimizer.zero_grad()
        scaler.scale(sum(each.sum() for each in weights[:-1]) + weights[-1].sum() * factor).backward()
        with counted() as before:
            scaler.unscale_(optimizer)
            T.nn.utils.clip_grad_norm_(weights, 100)
        with counted() as after:
            scaler.step(optimizer)
            scaler.update()
        assert (before["device_to_host"], after["device_to_host"]) == (0, 1)
        assert launches(before) <= 2 * len(weights) + 12
        assert (scaler.get_scale(), weights[0][0].item()) == (scale, first)


@pytest.mark.parametrize(
    "code",
    [
        "x.add_(y)", "x.add_(y, alpha=-0.5)", "x.add_(2)", "x.sub_(y[0, 0], alpha=3)", "x.sub_(0.25)", "x.mul_(y)",
        "x.mul_(3)", "x.div_(y)", "x.div_(4)", "x.div_(0)", "x.div_(y, rounding_mode='floor')", "x.add_(x)",
        "x.addcmul_(y, y, value=2)", "x.addcdiv_(y, y + 9, value=2)", "x[1].mul_(2)", "x.t().add_(1)", "x.add_(y[0])",
        "x.add_(y.double())", "x.long().add_(2**40).sub_(y.long())", "x.addcmul_(x, y)", "x.relu_()",
    ],
)  # fmt: skip
def test_in_place_arithmetic(code):
    import flowshim

    def run(T, device):
        x, y = (T.arange(-3.0, 3.0, device=device).view(2, 3) * step + 0.5 for step in (1, 2))
        alias = x.detach()
        return flat([eval(code, {"x": x, "y": y}), alias, y]), x._version

    np.testing.assert_allclose(run(flowshim, "cuda")[0], run(torch, "cpu")[0], rtol=1e-6)
    assert run(flowshim, "cuda")[1] == run(torch, "cpu")[1]
