"""Transforms of lengths with each kind of factor, along each kind of dimension."""

import numpy as np
import pytest

from compat_tests.oracle import compare, randn

NAMES = "fft ifft rfft irfft hfft ihfft".split()


def transform(name, *arguments):
    def run(torch, x):
        given = x[..., 0] if name.startswith(("rfft", "ihfft")) else torch.view_as_complex(x)
        result = getattr(torch.fft, name)(given, *arguments)
        return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result

    return run


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("length", [1, 2, 7, 24, 37, 128, 400])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_lines(plugin, name, length, dim):
    compare(transform(name, length, dim, "ortho"), randn(19, 30, 21, 2), grad=True, atol=2e-5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype, atol", [("float32", 2e-5), ("float64", 1e-13)])
def test_several_dimensions(plugin, name, dtype, atol):
    x = randn(5, 12, 3, 18, 2).astype(dtype)
    compare(transform(name + "n", (16, 4, 10), (3, 0, 1), "ortho"), x, grad=True, rtol=atol, atol=atol)


def test_a_long_line_is_as_exact_as_float32_allows(plugin):
    import flowshim

    x = randn(20, 4096)
    exact = np.fft.rfft(x.astype("float64"))
    error = flowshim.fft.rfft(flowshim.tensor(x)).numpy() - exact
    assert np.linalg.norm(error) < 3 * 2**-23 * np.linalg.norm(exact)
