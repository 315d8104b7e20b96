"""The twins of kernels that exist only on CUDA, called as OneFlow calls them, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

pytestmark = pytest.mark.on_gpu
KEPT = np.random.RandomState(1).rand(2, 1, 1, 6) < 0.7


def oneflow():
    from flowshim._backend import flow

    return flow


def results(framework, device, function, arrays):
    """The result, and the gradients of a weighted sum of it."""
    inputs = [framework.tensor(array, device=device, requires_grad=True) for array in arrays]
    result = function(*inputs)
    weights = np.random.RandomState(2).randn(*result.shape).astype(arrays[0].dtype)
    (result * framework.tensor(weights, device=device)).sum().backward()
    return [np.array(tensor.tolist()) for tensor in (result, *(x.grad for x in inputs))]


def cells(kind):
    def step(C, x, h, *weights):
        state = getattr(C, kind)(x, (h, h * 2) if kind == "lstm_cell" else h, *weights)
        return state[0] + state[1] if kind == "lstm_cell" else state

    gates = 20 if kind == "lstm_cell" else 15
    return step, lambda *inputs: step(torch, *inputs), [(3, 4), (3, 5), (gates, 4), (gates, 5), (gates,), (gates,)]


def masked_softmax(x):
    return (x * 0.5).masked_fill(~torch.tensor(KEPT), -1e4).softmax(-1)


def kept():
    return oneflow().tensor(KEPT, device="cuda")


KERNELS = {
    "layer_norm": (
        lambda C, x, w, b: C.layer_norm_affine(x, w, b, begin_norm_axis=1, begin_params_axis=1, epsilon=1e-5),
        lambda x, w, b: F.layer_norm(x, (3, 4), w, b),
        [(70, 3, 4), (3, 4), (3, 4)],
    ),
    "rms_norm": (
        lambda C, x, w: C.rms_norm(x, w, (5,), 1e-5),
        lambda x, w: F.rms_norm(x, (5,), w, 1e-5),
        [(2, 3, 5), (5,)],
    ),
    "group_norm": (
        lambda C, x, w, b: C.group_norm(x, w, b, True, 2, 1e-5),
        lambda x, w, b: F.group_norm(x, 2, w, b),
        [(3, 6, 5), (6,), (6,)],
    ),
    "batch_norm": (
        lambda C, x, w, b: C.normalization(x, None, None, w, b, axis=1, epsilon=1e-5, is_training=True),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        [(3, 6, 5), (6,), (6,)],
    ),
    "lstm_cell": cells("lstm_cell"),
    "gru_cell": cells("gru_cell"),
    "masked_softmax": (
        lambda C, x: C.fused_scale_mask_softmax(x, kept(), fill_value=-1e4, scale=0.5),
        masked_softmax,
        [(2, 3, 4, 6)],
    ),
    "masked_softmax_dropout": (
        lambda C, x: C.fused_scale_mask_softmax_dropout(x, kept(), fill_value=-1e4, scale=0.5, p=0.0)[0],
        masked_softmax,
        [(2, 3, 4, 6)],
    ),
    "causal_softmax": (
        lambda C, x: C.fused_scale_tril_softmax_mask_scale(
            x, p=0.0, diagonal=0, tril_scale_value=0.5, tril_fill_value=-1e4
        )[0],
        lambda x: (x * 0.5).masked_fill(torch.ones(4, 4).triu(1).bool(), -1e4).softmax(-1),
        [(2, 4, 4)],
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_values_and_gradients(name):
    import flowshim

    ours, theirs, shapes = KERNELS[name]
    arrays = [np.random.RandomState(i).randn(*shape).astype("float32") for i, shape in enumerate(shapes)]
    found = results(flowshim, "cuda", lambda *inputs: ours(oneflow()._C, *inputs), arrays)
    for got, expected in zip(found, results(torch, "cpu", theirs, arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_attention_for_inference():
    flow, qkv = oneflow(), torch.randn(3, 2, 5, 16, generator=torch.Generator().manual_seed(0))
    inputs = [flow.tensor(x.numpy(), device="cuda") for x in qkv]
    got = flow._C.fused_multi_head_attention_inference(*inputs, num_heads=2, causal=True)
    expected = F.scaled_dot_product_attention(*qkv.view(3, 2, 5, 2, 8).transpose(2, 3), is_causal=True)
    np.testing.assert_allclose(got.tolist(), expected.transpose(1, 2).flatten(2), atol=3e-3)  # in TF32


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"weight_decay": 0.1}),
        ("AdamW", {"weight_decay": 0.1}),
    ],
)
def test_multi_tensor_updates(name, settings):
    def trained(framework, device, **more):
        weights = [framework.nn.Parameter(framework.linspace(-1, 2, size).to(device)) for size in (3, 8)]
        optimizer = getattr(framework.optim, name)(weights, lr=0.1, **settings, **more)
        for _ in range(3):
            for weight in weights:
                weight.grad = framework.sin(weight.detach())
            optimizer.step()
        return [value for weight in weights for value in weight.tolist()]

    # The kernel takes 1 - beta2 in float32, which is off by 1.3e-5 of itself. The steps add up to 0.3.
    np.testing.assert_allclose(trained(oneflow(), "cuda", fused=True), trained(torch, "cpu"), atol=0.3 * 1.3e-5)
