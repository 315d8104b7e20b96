"""Poisson, gamma and binomial draws, which take a varying number of words from the stream."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.arrays import Array, array_beside, to_array
from .._core.declare import op
from .._core.devices import place_of
from .._core.errors import require
from .._core.generator import Generator, for_host
from .._core.primitives import flat_result, with_gradient
from .._core.tensor import Tensor
from .common import holds_anywhere

_MOST_ONE_BY_ONE = 1 << 14  # larger tensors are drawn by NumPy at once, and so differ from PyTorch's


def _unit(source: Generator) -> float:
    return float(source._uniform(1, True)[0])


def _one_poisson(source: Generator, rate: float) -> int:
    if rate < 10:
        count, product = 0, _unit(source) if rate else 0
        while product > math.exp(-rate):
            count, product = count + 1, product * _unit(source)
        return count
    # Hörmann's transformed rejection.
    b = 0.931 + 2.53 * math.sqrt(rate)
    a = -0.059 + 0.02483 * b
    while True:
        u, v = _unit(source) - 0.5, _unit(source)
        edge = 0.5 - abs(u)
        count = math.floor((2 * a / edge + b) * u + rate + 0.43)
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count
        if count >= 0 and (edge >= 0.013 or v <= edge):
            bound = math.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
            if bound <= count * math.log(rate) - rate - math.lgamma(count + 1):
                return count


def _one_gamma(source: Generator, shape: float) -> float:
    """Marsaglia and Tsang's method."""
    if shape == 0:
        return 0.0
    boost = (1 - _unit(source)) ** (1 / shape) if shape < 1 else 1
    d = shape + (shape < 1) - 1 / 3
    while True:
        x = float(source._normal_pairs(1)[0])
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(1 - _unit(source)) < x * x / 2 + d * (1 - v + math.log(v)):
            return float(boost * d * v)


def _draws(one: Callable[[Generator, float], float], at_once: str, settings: Tensor, generator: Any) -> Array:
    require(
        not holds_anywhere(~((settings >= 0) & settings.isfinite())), "expected finite parameters that are not negative"
    )
    source, values = for_host(generator, place_of(settings)), to_array(settings).astype(np.float64)
    if values.size > _MOST_ONE_BY_ONE:
        return getattr(np.random.Generator(source._bits), at_once)(values)
    return np.array([one(source, value) for value in values.ravel().tolist()], np.float64).reshape(values.shape)


@op(host=True, saves=())
def poisson(input: Tensor, generator: Any = None) -> Tensor:
    return flat_result(array_beside(_draws(_one_poisson, "poisson", input, generator), input), input)


def _one_binomial(source: Generator, count: float, prob: float) -> float:
    if math.isnan(prob):
        return math.nan
    if count <= 0 or not 0 < prob < 1:
        return count if count > 0 and prob >= 1 else 0
    if prob > 0.5:
        return count - _one_binomial(source, count, 1 - prob)
    if count * prob < 10:  # the waits between successes are geometric
        successes, trials = -1, 0
        while trials <= count:
            successes, trials = successes + 1, trials + math.ceil(math.log(_unit(source)) / math.log1p(-prob))
        return successes
    # Hörmann's transformed rejection with squeeze.
    spread, mode = math.sqrt(count * prob * (1 - prob)), math.floor((count + 1) * prob)
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * prob

    def log_mass(k: float) -> float:
        return k * math.log(prob / (1 - prob)) - math.lgamma(k + 1) - math.lgamma(count - k + 1)

    while True:
        u, v = _unit(source) - 0.5, _unit(source)
        edge = 0.5 - abs(u)
        k = math.floor((2 * a / edge + b) * u + count * prob + 0.5)
        if 0 <= k <= count and (
            (edge >= 0.07 and v <= 0.92 - 4.2 / b)
            or math.log(v * (2.83 + 5.1 / b) * spread / (a / edge**2 + b)) <= log_mass(k) - log_mass(mode)
        ):
            return k


@op(host=True, saves=())
def binomial(count: Tensor, prob: Tensor, generator: Any = None) -> Tensor:
    source, (counts, probs) = for_host(generator, place_of(count)), np.broadcast_arrays(to_array(count), to_array(prob))
    if counts.size > _MOST_ONE_BY_ONE:
        return array_beside(np.random.Generator(source._bits).binomial(counts.astype(np.int64), probs), count)
    draws = [_one_binomial(source, *pair) for pair in zip(counts.ravel().tolist(), probs.ravel().tolist())]
    return array_beside(np.reshape(draws, counts.shape), count)


@op(host=True)
def _standard_gamma(input: Tensor, generator: Any = None) -> Tensor:
    draws = np.maximum(_draws(_one_gamma, "standard_gamma", input, generator), dtypes.finfo(input.dtype).tiny)
    if not input.requires_grad:
        return array_beside(draws, input)
    from scipy import special

    # How a draw moves with the shape while its quantile stays.
    shape = to_array(input).astype(np.float64)
    step = 1e-5 * np.minimum(shape, np.sqrt(shape))
    rise = (special.gammainc(shape + step, draws) - special.gammainc(shape - step, draws)) / (2 * step)
    slope = -rise / np.exp(special.xlogy(shape - 1, draws) - draws - special.gammaln(shape))
    return with_gradient("gamma", array_beside(draws, input), [input], lambda g, s: g * s, [array_beside(slope, input)])


@op(host=True)
def _sample_dirichlet(input: Tensor, generator: Any = None) -> Tensor:
    draws, limits = _standard_gamma(input.double(), generator), dtypes.finfo(input.dtype)
    return (draws / draws.sum(-1, True)).to(input.dtype).clamp(limits.tiny, 1 - limits.eps / 2)
