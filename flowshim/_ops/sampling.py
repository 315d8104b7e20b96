"""Random tensors. On CPU they follow PyTorch's stream; on a GPU, across ranks and inside nn.Graph, OneFlow's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import _prims as prims
from .._backend import engine, flow
from .._core import dtypes, layouts, view_strides
from .._core.arguments import Shape, integer, number, sizes
from .._core.arrays import Array, array_beside, from_array, to_array
from .._core.declare import op, ops
from .._core.devices import place_of
from .._core.dtypes import float32, float64, int64, is_float
from .._core.errors import require
from .._core.generator import for_host
from .._core.known import note_range
from .._core.memory import leave_base
from .._core.primitives import bare, carried, cast, check_fits, filled, flat_result, is_dense
from .._core.tensor import Tensor
from .checks import require_chances, require_nowhere
from .common import require_float
from .conversions import format_strides
from .creation import made, pinned_if_asked, place_for, require_in_range, size_of
from .mutation import overwrite

Place = dict[str, Any]
_CHUNK = 1 << 22  # values drawn at once, which bounds the temporaries


def _by_oneflow(place: Place) -> bool:
    """A global tensor is drawn on the host and taken from the first rank, so that all ranks agree."""
    return engine.is_tracing() or ("device" in place and place["device"].type != "cpu")


def _drawn(draw: Callable[[int], Array], shape: Shape, dtype: Any, place: Place) -> Tensor:
    check_fits(shape, dtype, place)
    count = math.prod(shape)
    if count <= 2 * _CHUNK:
        values = draw(count)
    else:
        values = np.empty(count, dtypes.to_numpy(dtype))
        for part in np.split(values, range(_CHUNK, count - _CHUNK, _CHUNK)):
            part[:] = draw(len(part))
    if "placement" in place:
        everywhere = {
            "placement": place["placement"],
            "sbp": [flow.sbp.broadcast] * len(place["placement"].ranks.shape),
        }
        return from_array(values.reshape(shape), dtype, everywhere).to_global(**place)
    return from_array(values.reshape(shape), dtype, place)


def _from_oneflow(kernel: Any, shape: Shape, dtype: Any, place: Place, generator: Any) -> Tensor:
    if not all(shape):
        return filled(shape, 0, dtype, place)
    check_fits(shape, dtype, place)
    return kernel(shape, dtypes.widened(dtype), generator, place)


def _stretched(values: Tensor, scale: float, shift: float) -> Tensor:
    values = values if scale == 1 else values * scale
    return values + shift if shift else values


@op(hidden=True, view=True)
def uniform_values(
    shape: Shape, dtype: Any, place: Place, generator: Any, low: float = 0.0, high: float = 1.0
) -> Tensor:
    require(is_float(dtype), f"uniform values are not implemented for {dtype}", NotImplementedError)
    require(low <= high, f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    if _by_oneflow(place):
        values = cast(_stretched(_from_oneflow(prims.rand, shape, dtype, place, generator), high - low, low), dtype)
    else:
        real = np.float64 if dtype is float64 else np.float32
        start, width = float(real(low)), float(real(high) - real(low))

        def draw(count: int) -> Array:
            units = for_host(generator, place)._uniform(count, dtype is float64)
            return units if (start, width) == (0, 1) else units.astype(np.float64) * width + start

        values = _drawn(draw, shape, dtype, place)
    # Rounding must not reach the open end.
    may_reach = dtypes.is_half(dtype) or (values.is_cuda and (low, high) != (0, 1))
    return values.masked_fill(values == high, low) if may_reach else values


@op(hidden=True, view=True)
def normal_values(
    shape: Shape, dtype: Any, place: Place, generator: Any, mean: float = 0.0, std: float = 1.0, in_blocks: bool = True
) -> Tensor:
    require(is_float(dtype), f"normal values are not implemented for {dtype}", NotImplementedError)
    require(std >= 0, f"normal expects std >= 0.0, but found std {std}")
    if _by_oneflow(place):
        return cast(_stretched(_from_oneflow(prims.randn, shape, dtype, place, generator), std, mean), dtype)
    source = for_host(generator, place)

    def draw(count: int) -> Array:
        if not dtypes.is_half(dtype) or not in_blocks or count < 16 or count % 16 == 0:
            return source._normal(count, dtype is float64, in_blocks) * std + mean
        # In half precision nothing is drawn for the values that the last block replaces.
        return (
            np.concatenate([source._normal(count - count % 16, False)[: count - 16], source._normal(16, False)]) * std
            + mean
        )

    return _drawn(draw, shape, dtype, place)


@op(hidden=True, view=True)
def coin_flips(shape: Shape, dtype: Any, place: Place, generator: Any, p: float) -> Tensor:
    require(0 <= p <= 1, f"bernoulli_ expects p to be in [0, 1], but got p={p}")
    if _by_oneflow(place):
        return cast(_from_oneflow(prims.rand, shape, float32, place, generator) < p, dtype)
    return _drawn(lambda count: for_host(generator, place)._uniform(count, True) < p, shape, dtype, place)


def _whole_values(shape: Shape, dtype: Any, place: Place, generator: Any, low: Any, high: Any) -> Tensor:
    low, high = integer(low, "low"), integer(high, "high")
    require(low < high, f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    if not is_float(dtype):
        least, most = (0, 1) if dtype is dtypes.bool_ else (dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max)
        require(least <= low and high - 1 <= most, f"the range [{low}, {high}) is out of bounds for {dtype}")
    if _by_oneflow(place) and all(shape):
        return cast(_from_oneflow(partial(prims.randint, low, high), shape, int64, place, generator), dtype)
    return _drawn(lambda count: for_host(generator, place)._below(count, high - low) + low, shape, dtype, place)


def _declare_factories(name: str, values: Callable[..., Tensor]) -> None:
    @op(name, view=True)
    def of_size(*size: Any, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
        shape = size_of(size, options)
        return made(values(shape, dtypes.or_default(dtype), place_for(options), generator), options)

    @op(f"{name}_like", view=True)
    def like(input: Tensor, *, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
        dtype, place = dtypes.or_default(dtype, input.dtype), place_for(options, input)
        strides = format_strides(input, options.get("memory_format")) or layouts.contiguous_strides(input.shape)
        is_in_order = layouts.is_contiguous(input.shape, strides)
        settings = (0.0, 1.0, is_in_order) if values is normal_values else ()
        return _like(input, lambda shape: values(shape, dtype, place, generator, *settings), strides, options)


def _like(input: Tensor, draw: Callable[[Shape], Tensor], strides: layouts.Strides, options: dict[str, Any]) -> Tensor:
    result = in_memory_order(input, draw, strides)
    leave_base(result)
    if view_strides.can_differ(result):
        view_strides.restate(result, strides)
    return pinned_if_asked(result, options).requires_grad_(options.get("requires_grad", False))


def in_memory_order(like: Tensor, draw: Callable[[Shape], Tensor], strides: layouts.Strides | None = None) -> Tensor:
    """PyTorch fills a tensor in the order of its memory, which by default is that of `like`."""
    strides = strides or layouts.like_input([like], like.shape)
    if strides is None or len(strides) < 2:
        return draw(like.shape)
    order = sorted(range(len(strides)), key=lambda d: -strides[d])
    return draw([like.shape[d] for d in order]).permute(np.argsort(order).tolist())


_declare_factories("rand", uniform_values)
_declare_factories("randn", normal_values)


@op(view=True)
def randint(*args: Any, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    given = [*args]
    size, high = (options.pop(name) if name in options else given.pop() for name in ("size", "high"))
    low = given.pop() if given else options.pop("low", 0)
    values = _whole_values(sizes(size), dtypes.or_default(dtype, int64), place_for(options), generator, low, high)
    return made(note_range(values, int(low), int(high) - 1), options)


@op(view=True)
def randint_like(
    input: Tensor, low: Any = None, high: Any = None, *, generator: Any = None, dtype: Any = None, **options: Any
) -> Tensor:
    low, high = (0, low) if high is None else (low or 0, high)
    dtype = dtypes.or_default(dtype, input.dtype)
    place = place_for(options, input)
    strides = format_strides(input, options.get("memory_format")) or layouts.contiguous_strides(input.shape)
    return _like(input, lambda shape: _whole_values(shape, dtype, place, generator, low, int(high)), strides, options)


@op(view=True)
def randperm(n: int, *, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    n, dtype, place = integer(n, "n"), dtypes.or_default(dtype, int64), place_for(options)
    require(n >= 0, f"n must be non-negative, got {n}")
    require_in_range(np.array(max(n - 1, 0)), dtype)
    if _by_oneflow(place):
        return made(
            cast(note_range(_from_oneflow(prims.randperm, [n], int64, place, generator), 0, n - 1), dtype), options
        )
    check_fits([n], int64, place)
    order = for_host(generator, place)._permutation(n)
    taken = 0

    def draw(count: int) -> Array:
        nonlocal taken
        taken += count
        return order[taken - count : taken]

    return made(_drawn(draw, [n], dtype, place), options)


def _refill(self: Tensor, values: Callable[..., Tensor], generator: Any, *settings: Any) -> Tensor:
    return overwrite(
        self, in_memory_order(self, lambda shape: values(shape, self.dtype, place_of(self), generator, *settings))
    )


@op(function=False, method=True, view=True)
def uniform_(self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Any = None, **bounds: float) -> Tensor:
    low, high = bounds.pop("from", a), bounds.pop("to", b)
    require(not bounds, f"uniform_() got unexpected keyword arguments {list(bounds)}", TypeError)
    return _refill(self, uniform_values, generator, number(low), number(high))


@op(function=False, method=True, view=True)
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Any = None) -> Tensor:
    return _refill(self, normal_values, generator, number(mean), number(std), is_dense(self))


@op(function=False, method=True, view=True)
def random_(self: Tensor, low: Any = None, to: Any = None, *, generator: Any = None, **bounds: Any) -> Tensor:
    if to is None and "from" not in bounds:
        low, to = 0, low
    if to is None:
        exact = (
            2 / dtypes.finfo(self.dtype).eps
            if is_float(self.dtype)
            else 1
            if self.dtype is dtypes.bool_
            else dtypes.iinfo(self.dtype).max
        )
        to = int(exact) + 1
        if self.dtype is dtypes.int32 and not self.is_cuda:  # here one word is enough for PyTorch
            words = partial(_drawn, lambda n: for_host(generator, place_of(self))._words(n) % to)
            return overwrite(self, in_memory_order(self, lambda shape: words(shape, self.dtype, place_of(self))))
    return _refill(self, _whole_values, generator, bounds.get("from", low) or 0, to)


def _transformed(self: Tensor, generator: Any, transform: Callable[[Tensor], Tensor]) -> Tensor:
    return _refill(
        self,
        lambda shape, dtype, place, source: transform(uniform_values(shape, float64, place, source)).to(dtype),
        generator,
    )


@op(function=False, method=True, view=True)
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Any = None) -> Tensor:
    require_float(self, "exponential_")
    require(lambd > 0, f"exponential_ expects lambda > 0.0, but found lambda={lambd}")
    return _transformed(self, generator, lambda u: -(-u).log1p() / lambd)


@op(function=False, method=True, view=True)
def cauchy_(self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Any = None) -> Tensor:
    require_float(self, "cauchy_")
    require(sigma > 0, f"cauchy_ expects sigma > 0.0, but found sigma={sigma}")
    return _transformed(self, generator, lambda u: median + sigma * (math.pi * (u - 0.5)).tan())


@op(function=False, method=True, view=True)
def geometric_(self: Tensor, p: float, *, generator: Any = None) -> Tensor:
    require(0 < p < 1, f"geometric_ expects p to be in (0, 1), but got p={p}")
    return _transformed(self, generator, lambda u: (u.log() / math.log1p(-p)).ceil())


@op(function=False, method=True, view=True)
def log_normal_(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Any = None) -> Tensor:
    require_float(self, "log_normal_")
    return _refill(
        self,
        lambda shape, dtype, place, source: (
            normal_values(shape, float64, place, source, mean, std, False).exp().to(dtype)
        ),
        generator,
    )


def _flips_by(chances: Tensor, like: Tensor, generator: Any) -> Tensor:
    require_chances(carried(chances), "Expected p_in >= 0 && p_in <= 1 to be true, but got false.")
    dtype = float64 if chances.dtype is float64 else float32
    return in_memory_order(like, lambda shape: uniform_values(shape, dtype, place_of(chances), generator)) < chances


@op(function=False, method=True, view=True)
def bernoulli_(self: Tensor, p: Any = 0.5, *, generator: Any = None) -> Tensor:
    if isinstance(p, Tensor):
        return overwrite(self, _flips_by(p, self, generator).to(self.dtype))
    return _refill(self, coin_flips, generator, p)


@op(method=True, saves=())
def bernoulli(input: Tensor, p: float | None = None, *, generator: Any = None) -> Tensor:
    return flat_result(bernoulli_(ops.empty_like(input), bare(input) if p is None else p, generator=generator), input)


@op(saves=())
def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Any = None, dtype: Any = None, **options: Any
) -> Tensor:
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if size is not None or not tensors:
        require(size is not None, "normal() needs a tensor for mean or std, or a size", TypeError)
        return made(
            normal_values(
                sizes(size), dtypes.or_default(dtype), place_for(options), generator, number(mean), number(std)
            ),
            options,
        )
    require_nowhere(ops.as_tensor(std) < 0, "normal expects all elements of std >= 0.0")
    noise = normal_values(
        ops.broadcast_shapes(*(x.shape for x in tensors)), tensors[0].dtype, place_of(tensors[0]), generator
    )
    return flat_result(bare(noise * std + mean), *tensors)


@op(method=True, saves=())
def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: Any = None) -> Tensor:
    require(len(input.shape) in (1, 2), "prob_dist must be 1 or 2 dim")
    require_float(input, "multinomial")
    require(num_samples > 0, "cannot sample n_sample <= 0 samples")
    require(
        replacement or num_samples <= input.shape[-1],
        "cannot sample n_sample > prob_dist.size(-1) samples without replacement",
    )
    weights = bare(input)
    require_nowhere(
        ~weights.isfinite() | (weights < 0),
        "probability tensor contains either `inf`, `nan` or element < 0",
    )
    require_nowhere(weights.sum(-1) <= 0, "invalid multinomial distribution (sum of probabilities <= 0)")
    if not replacement or num_samples == 1:
        race = weights / in_memory_order(
            weights, lambda shape: exponential_(weights.new_empty(shape), generator=generator)
        )
        return race.argmax(-1, keepdim=True) if num_samples == 1 else race.topk(num_samples).indices
    if weights.is_cuda or weights.is_lazy:
        totals = weights.cumsum(-1)
    else:  # PyTorch adds these up in the tensor's own precision
        totals = array_beside(np.cumsum(to_array(weights), -1), weights)
    draws = uniform_values([*weights.shape[:-1], num_samples], float64, place_of(weights), generator)
    return ops.searchsorted((totals / totals[..., -1:]).double(), draws).clamp(max=weights.shape[-1] - 1)
