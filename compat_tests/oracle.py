"""Runs one function on PyTorch and on flowshim, and compares what comes out."""

import importlib
from dataclasses import dataclass

import numpy as np


@dataclass
class Array:
    dtype: str
    data: np.ndarray


def randn(*shape, seed=0, dtype="float32"):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype=dtype)


def plain(framework, value):
    """A result as plain data that belongs to neither framework."""
    if isinstance(value, framework.Tensor):
        dtype = str(value.dtype).rsplit(".", 1)[-1]
        value = value.detach().to_dense().cpu().resolve_neg()
        if dtype.startswith("complex"):  # NumPy has neither complex32 nor a lazy conjugate
            value = value.to(framework.complex128).resolve_conj()
        return Array(dtype, np.array((value.float() if dtype.startswith(("bfloat16", "float8")) else value).numpy()))
    if isinstance(value, dict):
        return {key: plain(framework, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(framework, item) for item in value]
    return value


def tensors_in(framework, value):
    if isinstance(value, framework.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [t for item in value for t in tensors_in(framework, item)] if isinstance(value, (list, tuple)) else []


def assert_same(want, got, rtol=1e-4, atol=1e-5, where="result"):
    if isinstance(want, Array):
        assert isinstance(got, Array), f"{where}: want a tensor, got {got!r}"
        assert (got.dtype, got.data.shape) == (want.dtype, want.data.shape), (
            f"{where}: want {want.dtype}{want.data.shape}, got {got.dtype}{got.data.shape}"
        )
        want, got = want.data, got.data
    if isinstance(want, dict):
        assert list(got) == list(want), f"{where}: want keys {list(want)}, got {list(got)}"
        for key in want:
            assert_same(want[key], got[key], rtol, atol, f"{where}[{key!r}]")
    elif isinstance(want, list):
        assert isinstance(got, list) and len(got) == len(want), f"{where}: want {want!r}, got {got!r}"
        for i, (w, g) in enumerate(zip(want, got)):
            assert_same(w, g, rtol, atol, f"{where}[{i}]")
    elif isinstance(want, float) or (isinstance(want, np.ndarray) and want.dtype.kind in "fc"):
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=where)
    elif isinstance(want, np.ndarray):
        np.testing.assert_array_equal(got, want, err_msg=where)
    else:
        assert got == want, f"{where}: want {want!r}, got {got!r}"


def run(framework, function, inputs, device, grad):
    framework.manual_seed(0)
    arguments = [
        framework.tensor(x, device=device, requires_grad=grad and x.dtype.kind == "f")
        if isinstance(x, np.ndarray)
        else x
        for x in inputs
    ]
    result = function(framework, *arguments)
    outcome = {"value": plain(framework, result)}
    if grad:
        outputs = [t for t in tensors_in(framework, result) if t.requires_grad]
        assert outputs, f"no output of {framework.__name__} requires grad"
        for i, output in enumerate(outputs):
            weights = np.asarray(np.random.default_rng(i).uniform(0.5, 1.5, tuple(output.shape)))
            output.backward(framework.tensor(weights, dtype=output.dtype, device=output.device), retain_graph=True)
        leaves = [t for t in tensors_in(framework, arguments) if t.requires_grad]
        outcome["grad"] = plain(framework, [framework.zeros_like(t) if t.grad is None else t.grad for t in leaves])
    return outcome


def compare(function, *inputs, device=None, grad=False, rtol=1e-4, atol=1e-5):
    """Calls function(framework, *inputs) after manual_seed(0), with NumPy inputs turned into tensors.

    flowshim gets those on `device`, or else on its default device.
    """
    want = run(importlib.import_module("torch"), function, inputs, "cpu", grad)
    got = run(importlib.import_module("flowshim"), function, inputs, device, grad)
    assert_same(want, got, rtol, atol)
    return got["value"]
