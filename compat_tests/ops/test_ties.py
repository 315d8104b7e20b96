"""Which of several equal values come out: PyTorch's choice with the plugin, and a valid one without."""

import numpy as np
import pytest

import flowshim
from flowshim import _native

DTYPES = "float32 float64 float16 bfloat16 int64 int32 int8 uint8 bool".split()
CALLS = {
    "sort": lambda x, dim: x.sort(dim),
    "sort descending": lambda x, dim: x.sort(dim, descending=True),
    "topk of few": lambda x, dim: x.topk(2, dim),
    "topk of many": lambda x, dim: x.topk(40, dim, largest=False),
    "topk unsorted": lambda x, dim: x.topk(40, dim, sorted=False),
    "kthvalue": lambda x, dim: x.kthvalue(57, dim, keepdim=True),
    "mode": lambda x, dim: x.mode(dim, keepdim=True),
}
NOT_FOR_BOOL = ("topk", "kthvalue")


def tied(*shape):
    return np.random.default_rng(0).integers(0, 7, shape)


@pytest.fixture
def with_plugin():
    if _native.plugin is None:
        pytest.skip("ties fall as PyTorch's only in the plugin")


@pytest.mark.parametrize(
    ("name", "dtype"), [(n, d) for n in CALLS for d in DTYPES if d != "bool" or not n.startswith(NOT_FOR_BOOL)]
)
@pytest.mark.cpu_only
def test_as_pytorch(with_plugin, same_as_torch, name, dtype):
    def call(torch, x):
        x = x.to(getattr(torch, dtype))
        return CALLS[name](x, -1), CALLS[name](x.t(), 0)

    same_as_torch(call, tied(5, 300))


@pytest.mark.parametrize("name", [name for name in CALLS if name != "mode"])
@pytest.mark.cpu_only
def test_as_pytorch_with_nan_and_signed_zeros(with_plugin, same_as_torch, name):
    values = np.array([np.nan, -0.0, 0.0, np.inf, -np.inf, 1.0, np.nan])
    same_as_torch(lambda torch, x: CALLS[name](x, 1), values[tied(5, 300)])


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint8", "bool"])
@pytest.mark.parametrize("length", [32767, 32768])
@pytest.mark.cpu_only
def test_as_pytorch_in_a_long_vector(with_plugin, same_as_torch, length, dtype):
    same_as_torch(lambda torch, x: (x.argsort(), x.argsort(descending=True), x.mode()), tied(length).astype(dtype))


def test_large_integers_do_not_tie(same_as_torch):
    x = 2**62 + np.random.default_rng(0).permutation(100)
    same_as_torch(lambda torch, x: (x.sort(), x.topk(3), x.kthvalue(50)), x)


@pytest.mark.parametrize("name", CALLS)
def test_without_the_plugin_the_choice_is_valid(monkeypatch, same_as_torch, name):
    monkeypatch.setattr(_native, "plugin", None)
    x = tied(5, 300)
    same_as_torch(lambda torch, x: CALLS[name](x, 1).values.sort(1).values, x)
    values, indices = (part.numpy() for part in CALLS[name](flowshim.tensor(x), 1))
    np.testing.assert_array_equal(np.take_along_axis(x, indices, 1), values)
    assert all(len(set(row)) == len(row) for row in indices)


@pytest.mark.every_mode
def test_without_the_plugin_a_sort_is_stable():
    x = tied(5, 300)
    order = flowshim.tensor(x).argsort(dim=1, stable=_native.plugin is not None)
    np.testing.assert_array_equal(order.numpy(), x.argsort(1, kind="stable"))
