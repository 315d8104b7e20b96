"""Gradients under fixed weights, and the tolerance for the databases' results."""

import numpy as np

from compat_tests.oracle import Array, assert_same, tensors_in

_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-6}
_TOLERANCES |= {f"complex{2 * bits}": _TOLERANCES[f"float{bits}"] for bits in (16, 32, 64)}


def weights(framework, like, seed):
    """Strided, as the gradients that come through a view are."""
    values = np.random.default_rng(seed).uniform(0.5, 1.5, (*like.shape, 2))
    values = values * np.exp(9j * values) if like.is_complex() else values
    return framework.tensor(values, dtype=like.dtype, device=like.device)[..., 1]


def slopes(framework, results, leaves, **options):
    results = {i: t for i, t in enumerate(tensors_in(framework, results)) if t.requires_grad}
    if not results or not leaves:
        return [framework.zeros_like(leaf) for leaf in leaves]
    seeds = [weights(framework, result, i) for i, result in results.items()]
    return framework.autograd.grad(list(results.values()), leaves, seeds, materialize_grads=True, **options)


def assert_close(want, got):
    """The absolute tolerance grows with the largest value, as the error of a sum does."""
    if isinstance(want, list):
        assert isinstance(got, list) and len(want) == len(got), f"want {want!r}, got {got!r}"
        for pair in zip(want, got):
            assert_close(*pair)
    elif isinstance(want, Array) and want.data.dtype.kind in "fc":
        rtol = _TOLERANCES[want.dtype]
        assert_same(
            want, got, rtol, rtol * max(0.1, float(np.abs(want.data[np.isfinite(want.data)]).max(initial=0)) / 2)
        )
    else:
        assert_same(want, got)
