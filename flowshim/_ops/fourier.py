"""The Fourier functions that need no complex numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import dtypes, layouts
from .._core.arguments import Dims, Shape, axes, integers
from .._core.arrays import from_array
from .._core.declare import op
from .._core.errors import require
from .._core.primitives import with_gradient
from .._core.tensor import Tensor
from .common import on_host
from .creation import made, place_for

_FFT = "torch.fft"


def _shifted(input: Tensor, dim: Dims, sign: int) -> Tensor:
    dims = list(range(len(input.shape))) if dim is None else axes(dim, len(input.shape))
    return input.roll([sign * (input.shape[d] // 2) for d in dims], dims) if dims else input


@op(module=_FFT, saves=())
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    return _shifted(input, dim, 1)


@op(module=_FFT, saves=())
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    return _shifted(input, dim, -1)


def _declare_frequencies(name: str) -> None:
    @op(name, module=_FFT, view=True)
    def frequencies(n: int, d: float = 1.0, *, dtype: Any = None, **options: Any) -> Tensor:
        return made(from_array(getattr(np.fft, name)(n, d), dtypes.or_default(dtype), place_for(options)), options)


def _dims_and_sizes(input: Tensor, s: Sequence[int] | None, dim: Dims) -> tuple[list[int], list[int]]:
    rank = len(input.shape)
    dims = axes(range(rank - (rank if s is None else len(s)), rank) if dim is None else dim, rank)
    size = [-1] * len(dims) if s is None else integers(s)
    last = dims[-1] if dims else None
    return dims, [
        n if n != -1 else 2 * (input.shape[d] - 1) if d == last else input.shape[d] for n, d in zip(size, dims)
    ]


def _layout(input: Tensor, s: Sequence[int] | None, dim: Dims) -> layouts.Rule:
    """PyTorch transforms all dimensions but the last, and then that. Each step puts its own dimensions innermost."""
    dims, size = _dims_and_sizes(input, s, dim)
    needed = [*size[:-1], size[-1] // 2 + 1]

    def rule(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides:
        strides = layouts.like_input(inputs, input.shape) or layouts.contiguous_strides(input.shape)
        if any(input.shape[d] < n for d, n in zip(dims, needed)):  # it is padded
            strides = layouts.format_of_input(inputs, shape) or layouts.contiguous_strides(shape)
        order = sorted(range(len(shape)), key=lambda d: -strides[d])
        for step in (dims[:-1], dims[-1:]):
            order.sort(key=step.__contains__)
        return layouts.strides_in_order(shape, order[::-1])

    return rule


def _from_half_spectrum(input: Tensor, s: Any, dim: Dims, norm: str | None, inverse: bool) -> Tensor:
    """The real signal of a spectrum that is itself real, and of which the input holds one half."""
    require(norm in (None, "backward", "forward", "ortho"), f'Invalid normalization mode: "{norm}"')
    rank, (dims, size) = len(input.shape), _dims_and_sizes(input, s, dim)
    require(input.shape and min(size) > 0, f"Invalid number of data points ({size}) specified")
    input = input if dtypes.is_float(input.dtype) else input.to(dtypes.or_default(None))
    for d, n in zip(dims, [*size[:-1], size[-1] // 2 + 1]):
        input = input.movedim(d, -1)
        input = (
            input.new_zeros(*input.shape[:-1], n)
            .slice_scatter(input[..., :n], -1, 0, min(n, input.shape[-1]))
            .movedim(-1, d)
        )
    count = np.prod(size)
    scale = count**-0.5 if norm == "ortho" else 1 / count if (norm == "forward") != inverse else 1
    places = np.arange(size[-1] // 2 + 1)
    mirrored = np.where((places == 0) | (2 * places == size[-1]), 1, 2).reshape(-1, *[1] * (rank - 1 - dims[-1]))
    return _linear(
        input,
        lambda x: np.fft.irfftn(x, size, dims, "forward") * scale,
        lambda x: np.fft.rfftn(x, size, dims).real * mirrored * scale,
    )


def _linear(input: Tensor, apply: Any, transposed: Any) -> Tensor:
    return with_gradient("irfft", on_host(apply, input), [input], lambda gradient: _linear(gradient, transposed, apply))


def _declare_transforms(name: str, inverse: bool) -> None:
    of_line = layouts.BySettings(lambda x, n=None, dim=-1, norm=None: _layout(x, None if n is None else [n], dim))
    of_plane = layouts.BySettings(lambda x, s=None, dim=(-2, -1), norm=None: _layout(x, s, dim))
    of_space = layouts.BySettings(lambda x, s=None, dim=None, norm=None: _layout(x, s, dim))

    @op(name, module=_FFT, host=True, saves=(), layout=of_line)
    def line(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return _from_half_spectrum(input, None if n is None else [n], dim, norm, inverse)

    @op(f"{name}2", module=_FFT, host=True, saves=(), layout=of_plane)
    def plane(input: Tensor, s: Any = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
        return _from_half_spectrum(input, s, dim, norm, inverse)

    @op(f"{name}n", module=_FFT, host=True, saves=(), layout=of_space)
    def space(input: Tensor, s: Any = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        return _from_half_spectrum(input, s, dim, norm, inverse)


_declare_frequencies("fftfreq")
_declare_frequencies("rfftfreq")
_declare_transforms("irfft", inverse=True)
_declare_transforms("hfft", inverse=False)
