"""PyTorch's operator database on flowshim."""

import functools

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.databases.known_gaps import assert_only_known_gaps
from compat_tests.databases.samples import calls, operators
from compat_tests.oracle import Array, assert_same, plain, tensors_in

pytestmark = pytest.mark.filterwarnings("ignore")
UNSET = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
}
FREE_SIGN = {"svd", "linalg.svd", "linalg.eigh", "linalg.qr", "svd_lowrank", "pca_lowrank"}


def weights(framework, like, seed):
    """Strided, as the gradients that come through a view are."""
    values = np.random.default_rng(seed).uniform(0.5, 1.5, (*like.shape, 2))
    return framework.tensor(values, dtype=like.dtype, device=like.device)[..., 1]


def slopes(framework, results, leaves, **options):
    results = {i: t for i, t in enumerate(tensors_in(framework, results)) if t.requires_grad}
    if not results or not leaves:
        return [framework.zeros_like(leaf) for leaf in leaves]
    seeds = [weights(framework, result, i) for i, result in results.items()]
    return framework.autograd.grad(list(results.values()), leaves, seeds, materialize_grads=True, **options)


def first_order(framework, call, device, strided=False):
    result, inputs = call.run(framework, device, strided)
    return result, inputs, slopes(framework, result, [t for t in inputs if t.requires_grad and t.is_leaf])


def second_order(framework, call, device):
    result, inputs = call.run(framework, device)
    leaves = [t for t in inputs if t.requires_grad and t.is_leaf]
    squares = [t * t for t in tensors_in(framework, result) if t.requires_grad]  # so that a linear op has one too
    return slopes(framework, slopes(framework, squares, leaves, create_graph=True), leaves)


def changed(value, change):
    if isinstance(value, Array):
        return Array(value.dtype, change(value.data))
    return [changed(item, change) for item in value] if isinstance(value, list) else value


def assert_close(want, got):
    """The absolute tolerance grows with the largest value, as the error of a sum does."""
    if isinstance(want, list):
        assert len(want) == len(got)
        for pair in zip(want, got):
            assert_close(*pair)
    elif isinstance(want, Array) and want.data.dtype.kind == "f":
        rtol = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-6}[want.dtype]
        assert_same(
            want, got, rtol, rtol * max(0.1, float(np.abs(want.data[np.isfinite(want.data)]).max(initial=0)) / 2)
        )
    else:
        assert_same(want, got)


def sweep(variant, compare, **sampling):
    tried, failures = [], {}
    for name in operators():
        for call in calls(name, **sampling):
            tried.append(name)
            try:
                compare(name.partition("@")[0], call)
            except Exception as error:
                if any(name in str(error).lower() for name in ("complex", "int16")):
                    continue  # refused by name, which test_refusals holds
                failures[name] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    assert len(set(tried)) > 100
    assert_only_known_gaps(variant, tried, failures)


def against_torch(run, device):
    def compare(name, call):
        try:
            want = plain(torch, run(torch, call, "cpu"))
        except RuntimeError:
            return  # PyTorch has no such derivative
        got = plain(flowshim, run(flowshim, call, device))
        if name in UNSET | FREE_SIGN:
            want, got = (changed(x[:1], np.zeros_like if name in UNSET else np.abs) for x in (want, got))
        assert_close(want, got)

    return compare


VARIANTS = {
    "float32": {},
    "strided": {},
    "method": {"form": "method"},
    "inplace": {"form": "inplace"},
    "int64": {"dtype": torch.int64},
    "float16": {"dtype": torch.float16},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_values_and_gradients(variant, device):
    compare = against_torch(functools.partial(first_order, strided=variant == "strided"), device)
    sweep(variant, compare, **VARIANTS[variant])


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("complex", lambda: flowshim.tensor(1j)),
        ("complex", lambda: flowshim.ones(2) * 1j),
        ("complex", lambda: flowshim.fft.rfft(flowshim.ones(2))),
        ("complex64", lambda: flowshim.zeros(1, dtype=flowshim.cfloat)),
        ("int16", lambda: flowshim.ones(1).short()),
        ("int16", lambda: flowshim.from_numpy(np.ones(1, "int16"))),
        ("int16", lambda: flowshim.ones(1).byte() + flowshim.ones(1).char()),
        ("exp on a sparse tensor", lambda: flowshim.eye(2).to_sparse().exp()),
        ("meta", lambda: flowshim.ones(1, device="meta")),
    ],
)
def test_refusals(name, use):
    with pytest.raises(NotImplementedError, match=name):
        use()


def test_second_derivatives(device):
    compare = against_torch(second_order, device)
    sweep("second", lambda name, call: name in UNSET | FREE_SIGN or compare(name, call), dtype=torch.float64)


def test_a_write_before_backward_raises_or_does_no_harm(device):
    def gradients(call, victim):
        result, inputs = call.run(flowshim, device)
        tensors = [*inputs, *tensors_in(flowshim, result)]
        if victim is not None and tensors[victim].is_contiguous():
            tensors[victim].detach().copy_(tensors[victim].detach().flatten().flip(0).view_as(tensors[victim]))
        return len(tensors), plain(
            flowshim, slopes(flowshim, result, [t for t in inputs if t.requires_grad and t.is_leaf])
        )

    def compare(name, call):
        try:
            count, want = gradients(call, None)
        except NotImplementedError:
            return
        for victim in range(min(count, 5) if want else 0):
            try:
                assert_close(want, gradients(call, victim)[1])
            except RuntimeError as error:
                assert "modified by an inplace operation" in str(error)

    sweep("overwritten", compare)
