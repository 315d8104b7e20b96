"""Window functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.arrays import Array, from_array
from .._core.declare import op
from .._core.errors import require
from .._core.tensor import Tensor
from .creation import made, place_for

_WINDOWS = "torch.signal.windows"


def _window(
    length: int,
    symmetric: bool,
    shape: Callable[[Array, float], Array],
    options: dict[str, Any],
    plain_one: bool = True,
) -> Tensor:
    """shape(offsets from the middle, half the width)."""
    require(length >= 0, f"requires non-negative window length, got M={length}", ValueError)
    dtype = dtypes.or_default(options.pop("dtype", None))
    half = (length - 1 if symmetric or length == 1 else length) / 2
    values = np.ones(length) if length <= 1 and plain_one else shape(np.arange(length) - half, half)
    return made(from_array(values, dtype, place_for(options)), options)


def _cosines(*weights: float) -> Callable[[Array, float], Array]:
    return lambda x, half: np.cos(np.pi * np.outer(x / half, range(len(weights)))) @ np.array(weights, float)


def _kaiser(beta: float) -> Callable[[Array, float], Array]:
    return lambda x, half: np.i0(beta * np.sqrt(1 - (x / half) ** 2)) / np.i0(beta)


def _declare_fixed(name: str, shape: Callable[[Array, float], Array], classic: bool = False) -> None:
    @op(name, module=_WINDOWS, view=True)
    def window(M: int, *, sym: bool = True, **options: Any) -> Tensor:
        return _window(M, sym, shape, options)

    if classic:

        @op(f"{name}_window", view=True)
        def classic_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
            return _window(window_length, not periodic, shape, options)


_declare_fixed("hann", _cosines(0.5, 0.5), classic=True)
_declare_fixed("blackman", _cosines(0.42, 0.5, 0.08), classic=True)
_declare_fixed("bartlett", lambda x, half: 1 - np.abs(x / half), classic=True)
_declare_fixed("hamming", _cosines(0.54, 0.46))
_declare_fixed("nuttall", _cosines(0.3635819, 0.4891775, 0.1365995, 0.0106411))
_declare_fixed("cosine", lambda x, half: np.cos(np.pi * x / (2 * half + 1)))


@op(view=True)
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    return _window(window_length, not periodic, _cosines(alpha, beta), options)


@op(view=True)
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    return _window(window_length, not periodic, _kaiser(beta), options)


@op(module=_WINDOWS, view=True)
def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    return _window(M, sym, _kaiser(beta), options)


@op(module=_WINDOWS, view=True)
def general_cosine(M: int, *, a: Any, sym: bool = True, **options: Any) -> Tensor:
    return _window(M, sym, _cosines(*a), options)


@op(module=_WINDOWS, view=True)
def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    return _window(M, sym, _cosines(alpha, 1 - alpha), options)


@op(module=_WINDOWS, view=True)
def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    require(std > 0, f"Standard deviation must be positive, got: {std} instead.", ValueError)
    return _window(M, sym, lambda x, _: np.exp(-0.5 * (x / std) ** 2), options)


@op(module=_WINDOWS, view=True)
def exponential(M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    require(
        tau > 0 and not (sym and center is not None),
        "tau must be positive, and a symmetric window has no center",
        ValueError,
    )
    return _window(
        M, sym, lambda x, half: np.exp(-np.abs(x if center is None else x + half - center) / tau), options, False
    )
