"""Pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import Shape, integers, is_sequence, repeated
from .._core.arrays import Array, array_beside, to_array
from .._core.declare import FUNCTIONAL, F, op, ops
from .._core.errors import require
from .._core.primitives import bare, constant, hollow, needs_grad
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .resampling import mix_rows

Ints = list[int]


def _format_as_one_row(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    """PyTorch pools a sequence as an image of one row."""
    is_last = len(shape) == 3 and layouts.is_channels_last_with(inputs[0], 2)
    return layouts.channels_last_strides_without(shape, 2) if is_last else None


def _format_if_recorded(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    """Where no gradient is needed, max_pool1d has a kernel of its own."""
    return _format_as_one_row(inputs, shape) if needs_grad(inputs[0]) else None


def _format_of_max_pool1d(*args: object, return_indices: bool = False, **_: object) -> layouts.Rule:
    return _format_as_one_row if return_indices or any(args[6:]) else _format_if_recorded


_LAYOUTS: dict[int, layouts.Rule | None] = {1: _format_as_one_row, 2: layouts.format_of_input, 3: None}
_MAX_LAYOUTS: dict[int, layouts.Rule] = {
    1: layouts.BySettings(_format_of_max_pool1d),
    2: layouts.format_of_input,
    3: layouts.format_of_input,
}


def _planes(input: Tensor, rank: int, name: str) -> Tensor:
    """The input with a batch dimension."""
    if len(input.shape) not in (rank + 1, rank + 2) or not all(input.shape[-rank - 1 :]):
        raise RuntimeError(
            f"{name}: expected a non-empty {rank + 1}D or {rank + 2}D input, but got size {list(input.shape)}"
        )
    return input if len(input.shape) == rank + 2 else input.unsqueeze(0)


def _window(
    input: Tensor, rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Ints]:
    """Kernel, stride, padding, dilation, and the size of the result."""
    kernel = repeated(kernel_size, rank, "kernel_size")
    step = kernel if stride is None or (is_sequence(stride) and not len(stride)) else repeated(stride, rank, "stride")
    margin, spacing = repeated(padding, rank, "padding"), repeated(dilation, rank, "dilation")
    require(min(*kernel, *step, *spacing) > 0, "kernel size, stride and dilation should be greater than zero")
    size = []
    for n, k, s, p, d in zip(input.shape[-rank:], kernel, step, margin, spacing):
        require(
            0 <= p <= (d * (k - 1) + 1) // 2,
            f"pad should be at most half of effective kernel size, but got pad={p}, kernel_size={k}",
        )
        count = (n + 2 * p - d * (k - 1) - 1 + (s - 1) * ceil_mode) // s + 1
        size.append(count - bool(ceil_mode and (count - 1) * s >= n + p))
    require(
        min(size) > 0,
        f"Given input size: {list(input.shape)}. Calculated output size: {size}. Output size is too small",
    )
    return [kernel, step, margin, spacing, size]


def _fits_half_kernel(
    input: Tensor, kernel_size: Ints | int, stride: Ints | int | None = None, *_: object, **__: object
) -> bool:
    """Where windows overlap, the GPU's kernels add up their gradients in float16."""
    overlaps = stride is not None and np.min(stride, initial=2**31) < np.max(kernel_size)
    return input.dtype is dtypes.float16 and not (overlaps and needs_grad(input))


_widen_if_summed = partial(widen_halves, unless=_fits_half_kernel)


def _largest_at(input: Tensor, positions: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """`positions` lists, for each output, the flat positions of its window; it may vary from plane to plane."""
    rank = len(size)
    flat, lead = input.flatten(-rank), input.shape[:-rank]
    positions = positions.expand(*lead, *positions.shape[-2:])
    candidates = bare(flat).gather(-1, positions.flatten(-2)).reshape(positions.shape)
    indices = positions.gather(-1, candidates.argmax(-1, True)).squeeze(-1)
    return flat.gather(-1, indices).reshape(*lead, *size), indices.reshape(*lead, *size).clone()


def _flat_windows(windows: Sequence[Array], sizes: Sequence[int]) -> Array:
    """From [..., outputs, taps] for each dimension to one such table over the flattened image."""
    flat = windows[0]
    for window, size in zip(windows[1:], sizes[1:]):
        flat = flat[..., :, None, :, None] * size + window[..., None, :, None, :]
        flat = flat.reshape(*flat.shape[:-4], flat.shape[-4] * flat.shape[-3], flat.shape[-2] * flat.shape[-1])
    return flat


@op(hidden=True, view=True)
def max_pooled(
    input: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, size: Ints, ceil_mode: bool
) -> Any:
    """Values and indices, for a batched input that is not empty."""
    if dtypes.is_float(input.dtype) and max(dilation) == 1:
        return prims.max_pool(input, kernel, stride, padding, dilation, ceil_mode)
    windows = []
    for n, k, s, p, d, count in zip(input.shape[2:], kernel, stride, padding, dilation, size):
        places = np.arange(count)[:, None] * s - p + np.arange(k) * d
        inside = (places >= 0) & (places < n)
        require(inside.any(1).all(), "max_pool: a window lies wholly in the padding")
        windows.append(np.where(inside, places, places[np.arange(count), inside.argmax(1)][:, None]))
    return _largest_at(input, array_beside(_flat_windows(windows, input.shape[2:]), input, dtypes.int64), size)


def _bins(size: int, count: int) -> tuple[Array, Array]:
    """Adaptive windows, the shorter ones filled up with their last place; and which taps are real."""
    starts, ends = np.arange(count) * size // max(count, 1), -(-np.arange(1, count + 1) * size // max(count, 1))
    places = starts[:, None] + np.arange((ends - starts).max(initial=1))
    return np.minimum(places, ends[:, None] - 1), places < ends[:, None]


def _adaptive_size(input: Tensor, output_size: Any, rank: int) -> Ints:
    wanted = list(output_size) if is_sequence(output_size) else [output_size] * rank
    require(len(wanted) == rank, f"output_size must have {rank} elements, but got {output_size}")
    size = integers([old if new is None else new for old, new in zip(input.shape[-rank:], wanted)])
    require(min(size) >= 0, f"elements of output_size must be greater than or equal to 0 but received {size}")
    return size


@op(hidden=True, saves=(), flat_in=("input",))
def _averaged_in_bins(input: Tensor, size: list[int]) -> Tensor:
    for dim, count in enumerate(size, len(input.shape) - len(size)):
        if count != input.shape[dim]:
            places, real = _bins(input.shape[dim], count)
            input = mix_rows(input, places, real / real.sum(1, keepdims=True), dim)
    return input


def _declare_max(rank: int) -> None:
    @op(
        f"max_pool{rank}d",
        module=FUNCTIONAL,
        also=[f"torch.max_pool{rank}d"],
        cast=_widen_if_summed,
        saves=("input",),
        flat_in=("input",) * (rank > 1),
        layout=_MAX_LAYOUTS[rank],
        ends_in_view=rank == 1,
    )
    def max_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        planes = _planes(input, rank, f"max_pool{rank}d")
        window = _window(input, rank, kernel_size, stride, padding, dilation, ceil_mode)
        shape = [*input.shape[:-rank], *window[-1]]
        results = (
            max_pooled(planes, *window, bool(ceil_mode))
            if input.numel()
            else (hollow(shape, input), constant(0, input, shape, dtypes.int64))
        )
        values, indices = results if planes is input else (x.reshape(shape) for x in results)
        return (values, indices.clone()) if return_indices else values

    @op(
        f"adaptive_max_pool{rank}d",
        module=FUNCTIONAL,
        saves=("input",),
        flat_in=("input",),
        layout=_LAYOUTS[rank],
        ends_in_view=rank == 1,
    )
    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        _planes(input, rank, f"adaptive_max_pool{rank}d")
        size, old = _adaptive_size(input, output_size, rank), input.shape[-rank:]
        positions = _flat_windows([_bins(n, count)[0] for n, count in zip(old, size)], old)
        results = _largest_at(input, array_beside(positions, input, dtypes.int64), size)
        return results if return_indices else results[0]

    @op(
        f"max_unpool{rank}d",
        module=FUNCTIONAL,
        saves=("indices",),
        layout=layouts.format_of_input if rank == 2 else None,
        ends_in_view=rank == 1,
    )
    def max_unpool(
        input: Tensor, indices: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, output_size: Any = None
    ) -> Tensor:
        _planes(input, rank, f"max_unpool{rank}d")
        require(
            indices.shape == input.shape,
            f"Expected shape of indices to be: {list(input.shape)} but got: {list(indices.shape)}",
        )
        kernel, margin = repeated(kernel_size, rank, "kernel_size"), repeated(padding, rank, "padding")
        step = kernel if stride is None else repeated(stride, rank, "stride")
        usual = [(n - 1) * s + k - 2 * p for n, k, s, p in zip(input.shape[-rank:], kernel, step, margin)]
        size = usual if output_size is None else integers(output_size)[-rank:]
        require(
            all(abs(n - u) < s for n, u, s in zip(size, usual, step)),
            f"invalid output_size {size}: it must be near {usual}",
            ValueError,
        )
        lead = input.shape[:-rank]
        image = constant(0, input, [*lead, math.prod(size)]).scatter(-1, indices.flatten(-rank), input.flatten(-rank))
        return image.reshape(*lead, *size)

    for name, plain in ((f"max_pool{rank}d", max_pool), (f"adaptive_max_pool{rank}d", adaptive_max_pool)):
        _declare_with_indices(name, plain)


def _declare_with_indices(name: str, plain: Any) -> None:
    @op(f"{name}_with_indices", module=FUNCTIONAL, view=True)
    def with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        count = plain.__wrapped__.__code__.co_varnames.index("return_indices") - 1
        return plain(input, *args[:count], **{**kwargs, "return_indices": True})


@op(hidden=True, view=True)
def avg_pooled(
    input: Tensor, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool, count_include_pad: bool, divisor: int
) -> Tensor:
    """For a batched float input that is not empty. A divisor of 0 stands for the window's size."""
    return prims.avg_pool(input, kernel, stride, padding, ceil_mode, count_include_pad, divisor)


def _declare_average(rank: int) -> None:
    @op(
        f"avg_pool{rank}d",
        module=FUNCTIONAL,
        also=["torch.avg_pool1d"] * (rank == 1),
        cast=_widen_if_summed,
        saves=("input",),
        layout=_LAYOUTS[rank],
        ends_in_view=rank == 1,
    )
    def avg_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Any = None,
    ) -> Tensor:
        planes = _planes(input, rank, f"avg_pool{rank}d")
        kernel, step, margin, _, size = _window(input, rank, kernel_size, stride, padding, 1, ceil_mode)
        require(divisor_override != 0, "divisor must be not zero")
        shape = [*input.shape[:-rank], *size]
        if not input.numel():
            return hollow(shape, input)
        planes = planes if dtypes.is_float(input.dtype) else planes.double()
        result = avg_pooled(
            planes, kernel, step, margin, bool(ceil_mode), bool(count_include_pad), abs(divisor_override or 0)
        )
        return (-result if (divisor_override or 0) < 0 else result).to(input.dtype).reshape(shape)

    @op(
        f"adaptive_avg_pool{rank}d",
        module=FUNCTIONAL,
        also=["torch.adaptive_avg_pool1d"] * (rank == 1),
        cast=widen_halves,
        saves=(),
        layout=_LAYOUTS[rank],
        ends_in_view=rank == 1,
    )
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        require(
            len(input.shape) > rank and all(input.shape[-rank:]),
            f"adaptive_avg_pool{rank}d cannot take an input of size {list(input.shape)}",
        )
        size = _adaptive_size(input, output_size, rank)
        if size == [1] * rank:
            return input.mean(tuple(range(-rank, 0)), keepdim=True)
        return _averaged_in_bins(input, size)

    @op(f"lp_pool{rank}d", module=FUNCTIONAL, cast=widen_halves, layout=_LAYOUTS[rank])
    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> Tensor:
        if abs(norm_type) == math.inf:
            sign = math.copysign(1, norm_type)
            return sign * getattr(F, f"max_pool{rank}d")(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        total = avg_pool(input**norm_type, kernel_size, stride, 0, ceil_mode) * math.prod(
            repeated(kernel_size, rank, "kernel_size")
        )
        return total.masked_fill(total == 0, 0) ** (1 / norm_type)  # the mask stops an infinite gradient


def _declare_fractional(rank: int) -> None:
    @op(f"fractional_max_pool{rank}d", module=FUNCTIONAL, saves=("input",), flat_in=("input",))
    def fractional_max_pool(
        input: Tensor,
        kernel_size: Any,
        output_size: Any = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Any = None,
    ) -> Any:
        planes, old = _planes(input, rank, f"fractional_max_pool{rank}d"), input.shape[-rank:]
        require(
            output_size is not None or output_ratio is not None,
            "fractional_max_pool requires an output_size or an output_ratio",
            ValueError,
        )
        if output_size is None:
            output_size = [int(n * ratio) for n, ratio in zip(old, np.broadcast_to(output_ratio, rank))]
        size, kernel = repeated(output_size, rank, "output_size"), repeated(kernel_size, rank, "kernel_size")
        require(
            all(count + k - 1 <= n for count, k, n in zip(size, kernel, old)),
            "fractional_max_pool: the kernel is too large for the input",
        )
        samples = ops.rand(*planes.shape[:2], rank, dtype=input.dtype) if _random_samples is None else _random_samples
        shifts = to_array(samples).reshape(-1, planes.shape[1], rank)[: planes.shape[0]]
        windows = []
        for d, (n, k, count) in enumerate(zip(old, kernel, size)):
            shift = shifts[..., 1 - d if rank == 2 else d, None]
            pace = shifts.dtype.type(n - k) / shifts.dtype.type(max(count - 1, 1))
            starts = ((np.arange(count, dtype=shifts.dtype) + shift) * pace).astype(int) - (shift * pace).astype(int)
            starts[..., -1:] = n - k
            windows.append(starts[..., None] + np.arange(k))
        results = _largest_at(planes, array_beside(_flat_windows(windows, old), input, dtypes.int64), size)
        values, indices = (x.reshape(*input.shape[:-rank], *size) for x in results)
        return (values, indices) if return_indices else values

    _declare_with_indices(f"fractional_max_pool{rank}d", fractional_max_pool)


for _rank in (1, 2, 3):
    _declare_max(_rank)
    _declare_average(_rank)
_declare_fractional(2)
_declare_fractional(3)
