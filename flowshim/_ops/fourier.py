"""The Fourier transforms. OneFlow has no kernels for them. Where the plugin has none either, SciPy computes them."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import dtypes, layouts
from .._core.arguments import Dims, Shape, axes, integers
from .._core.arrays import array_beside, from_array, to_array
from .._core.autograd.emulated import outside_graph, with_any_gradient
from .._core.declare import op, ops
from .._core.emulation import stored
from .._core.errors import require
from .._core.promotion import Body
from .._core.state import state
from .._core.tensor import Tensor, state_of
from .._native import accelerated
from .common import arranged_by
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


def _dims_and_sizes(
    input: Tensor, s: Sequence[int] | None, dim: Dims, is_halved: bool = True
) -> tuple[list[int], list[int]]:
    """Of the signal. `is_halved`: the input holds half of a spectrum."""
    rank = len(input.shape)
    require(s is None or len(s) <= rank, f"Got shape with {len(s or ())} values but input has only {rank} dimensions")
    dims = axes(range(rank - (rank if s is None else len(s)), rank) if dim is None else dim, rank)
    size = [-1] * len(dims) if s is None else integers(s)
    require(len(size) == len(dims), "When given, dim and shape arguments must have the same length")
    require(rank or not dims, "Dimension specified as -1 but tensor has no dimensions", IndexError)
    last = dims[-1] if dims and is_halved else None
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


def _strides_of_spectrum(name: str, input: Tensor, dims: list[int], size: Shape, shape: Shape) -> layouts.Strides:
    """Each of PyTorch's steps puts its own dimensions innermost."""
    is_padded = any(input.shape[d] < n for d, n in zip(dims, size))
    strides = layouts.contiguous_strides(shape) if is_padded else input.stride()
    order = sorted(range(len(shape)), key=lambda d: -strides[d])
    for step in {"rfft": (dims, dims[-1:]), "ihfft": (dims[-1:], dims[:-1])}.get(name, (dims,)):
        order.sort(key=step.__contains__)
    return layouts.strides_in_order(shape, order[::-1])


@accelerated
def _transformed(
    parts: Tensor,
    is_complex: bool,
    size: Sequence[int],
    dims: Sequence[int],
    inverse: bool,
    is_halved: bool,
    power: float,
) -> Tensor:
    """Cut or padded to the size, and divided by that power of it: 0, 0.5 or 1. Complex values come as pairs."""
    transform = getattr(importlib.import_module("scipy.fft"), "i" * inverse + "r" * is_halved + "fftn")
    values, norm = to_array(parts), ("backward", "ortho", "forward")[int(2 * (1 - power if inverse else power))]
    if is_complex:
        values = np.ascontiguousarray(values).view(np.result_type(values, 1j))[..., 0]
    found = np.ascontiguousarray(transform(values, size, dims, norm, workers=state.threads))
    return array_beside(found[..., None].view(found.real.dtype) if np.iscomplexobj(found) else found, parts)


def _values(
    input: Tensor, size: Sequence[int], dims: Sequence[int], inverse: bool, is_halved: bool, power: float
) -> Tensor:
    found = _transformed(stored(outside_graph(input)), input.is_complex(), size, dims, inverse, is_halved, power)
    return found if is_halved and inverse else Tensor._of_parts(found)


def _fitted(spectrum: Tensor, shape: Shape) -> Tensor:
    """Cut, or padded with zeros."""
    if spectrum.shape == shape:
        return spectrum
    margins = [n for new, old in zip(shape[::-1], spectrum.shape[::-1]) for n in (0, new - old)]
    return Tensor._of_parts(ops.constant_pad_nd(stored(spectrum), [0, 0, *margins]))


def _whole(input: Tensor, dims: Sequence[int], size: Sequence[int], inverse: bool, power: float) -> Tensor:
    value = _values(input, size, dims, inverse, False, power)
    shape = input.shape
    return with_any_gradient("fft", value, [input], lambda g: _fitted(_whole(g, dims, size, not inverse, power), shape))


def _by_occurrences(half: Tensor, dim: int, length: int, factor: float) -> Tensor:
    """Half a spectrum, times the factor at each place that occurs twice in the whole."""
    parts = stored(half)
    places = np.arange(half.shape[dim]).repeat(2 if dim == len(half.shape) - 1 else 1)
    factors = np.where((places == 0) | (2 * places == length), 1.0, factor)
    shape = (-1, 2) if dim == len(half.shape) - 1 else (-1, *[1] * (len(half.shape) - dim))
    return Tensor._of_parts(parts * array_beside(factors.reshape(shape), parts))


def _to_half(input: Tensor, dims: Sequence[int], size: Sequence[int], power: float) -> Tensor:
    value, shape = _values(input, size, dims, False, True, power), input.shape

    def backward(gradient: Tensor) -> Tensor:
        signal = _from_half(_by_occurrences(gradient, dims[-1], size[-1], 0.5), dims, size, power)
        margins = [n for new, old in zip(shape[::-1], signal.shape[::-1]) for n in (0, new - old)]
        return ops.constant_pad_nd(signal, margins) if any(margins) else signal

    return with_any_gradient("rfft", value, [input], backward)


def _from_half(input: Tensor, dims: Sequence[int], size: Sequence[int], power: float) -> Tensor:
    value, shape = _values(input, size, dims, True, True, power), input.shape

    def backward(gradient: Tensor) -> Tensor:
        return _by_occurrences(_fitted(_to_half(gradient, dims, size, power), shape), dims[-1], size[-1], 2)

    return with_any_gradient("irfft", value, [input], backward)


def _transform(name: str, input: Tensor, s: Sequence[int] | None, dim: Dims, norm: str | None) -> Tensor:
    require(norm in (None, "backward", "forward", "ortho"), f'Invalid normalization mode: "{norm}"')
    is_halved, inverse = name in ("irfft", "hfft"), name.startswith("i")
    dims, size = _dims_and_sizes(input, s, dim, is_halved)
    require(min(size, default=name.removeprefix("i") == "fft") > 0, f"Invalid number of data points ({size}) specified")
    given = input = input if dtypes.is_inexact(input.dtype) else input.to(dtypes.or_default(None))
    require(not dtypes.is_half(dtypes.real_of(input.dtype)), f"Unsupported dtype {input.dtype}")
    power = 0.5 if norm == "ortho" else int((norm == "forward") != inverse)
    if name in ("rfft", "ihfft"):
        require(not input.is_complex(), f"{name} expects a real input tensor, but got {input.dtype}")
        result = _to_half(input, dims, size, power)
        result = result.conj_physical() if inverse else result
    elif is_halved:
        result = _from_half(input if inverse else input.conj(), dims, size, power)
    else:
        result = _whole(input, dims, size, inverse, power) if dims else input.to(dtypes.complex_of(input.dtype)).clone()
    if is_halved:
        real = given.detach().real
        return arranged_by(_layout(real, s, dim), [real], result) if given.is_complex() else result
    result = arranged_by(lambda _, shape: _strides_of_spectrum(name, given, dims, size, shape), [], result)
    if inverse and not given.is_complex() and not result.is_meta:  # in PyTorch, the conjugate view of a temporary
        state_of(result._parts).is_view_in_torch = True
    return result


def _declare_transforms(name: str) -> None:
    def declared(ending: str, choose: Callable[..., layouts.Rule]) -> Callable[[Body], Body]:
        if name in ("irfft", "hfft"):
            return op(name + ending, module=_FFT, host=True, saves=(), layout=layouts.BySettings(choose))
        return op(name + ending, module=_FFT, host=True, view=True)  # its result is complex

    @declared("", lambda x, n=None, dim=-1, norm=None: _layout(x, None if n is None else [n], dim))
    def line(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return _transform(name, input, None if n is None else [n], dim, norm)

    @declared("2", lambda x, s=None, dim=(-2, -1), norm=None: _layout(x, s, dim))
    def plane(input: Tensor, s: Dims = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
        return _transform(name, input, s, dim, norm)

    @declared("n", lambda x, s=None, dim=None, norm=None: _layout(x, s, dim))
    def space(input: Tensor, s: Dims = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        return _transform(name, input, s, dim, norm)


_declare_frequencies("fftfreq")
_declare_frequencies("rfftfreq")
for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _declare_transforms(_name)
