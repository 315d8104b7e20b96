"""Gamma and Dirichlet draws on the host, in PyTorch's random stream, with implicit gradients."""

import math
from collections.abc import Callable

import numpy as np

import flowshim as fs
from flowshim._core.arrays import array_beside, to_array
from flowshim._core.generator import default_generator
from flowshim._core.primitives import with_gradient
from flowshim._core.tensor import Tensor

_STEP = 1e-5  # relative, for the derivative of a distribution function by its shape


def _uniform() -> float:
    return float(default_generator._uniform(1, True)[0])


def _draw(shape: float) -> float:
    """Marsaglia and Tsang's method."""
    if not shape > 0:
        return 0.0 if shape == 0 else math.nan
    if shape < 1:
        return (1 - _uniform()) ** (1 / shape) * _draw(shape + 1)
    d = shape - 1 / 3
    while True:
        x = float(default_generator._normal_pairs(1)[0])
        if (v := (1 + x / math.sqrt(9 * d)) ** 3) > 0:
            u = 1 - _uniform()
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                return d * v


def _draws(shapes: Tensor) -> np.ndarray:
    values = to_array(shapes)
    return np.array([_draw(shape) for shape in values.ravel().tolist()]).reshape(values.shape)


def _sample_slope(cdf: Callable, survival: Callable, log_density: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """How a sample moves with the shape when its quantile stays. The smaller tail is the more exact."""
    up, down = shape * (1 + _STEP), shape * (1 - _STEP)
    change = np.where(cdf(shape) < 0.5, cdf(down) - cdf(up), survival(up) - survival(down))
    return change / (up - down) * np.exp(-log_density)


def standard_gamma(concentration: Tensor) -> Tensor:
    from scipy import special

    shape = to_array(concentration).astype(np.float64)
    x = np.maximum(_draws(concentration), fs.finfo(concentration.dtype).tiny)

    def backward(grad: Tensor) -> Tensor:
        log_density = (shape - 1) * np.log(x) - x - special.gammaln(shape)
        slope = _sample_slope(lambda a: special.gammainc(a, x), lambda a: special.gammaincc(a, x), log_density, shape)
        return grad * array_beside(slope, grad)

    return with_gradient("standard_gamma", array_beside(x, concentration), [concentration], backward)


def dirichlet(concentration: Tensor) -> Tensor:
    from scipy import special

    shape, limits = to_array(concentration).astype(np.float64), fs.finfo(concentration.dtype)
    gammas = np.maximum(_draws(concentration), np.finfo(np.float64).tiny)
    x = np.clip(gammas / gammas.sum(-1, keepdims=True), limits.tiny, 1 - limits.eps / 2)

    def backward(grad: Tensor) -> Tensor:
        rest = shape.sum(-1, keepdims=True) - shape  # each coordinate alone follows a beta distribution
        log_density = (shape - 1) * np.log(x) + (rest - 1) * np.log1p(-x) - special.betaln(shape, rest)
        slope = _sample_slope(
            lambda a: special.betainc(a, rest, x), lambda a: special.betainc(rest, a, 1 - x), log_density, shape
        )
        return array_beside(slope / (1 - x), grad) * (grad - (array_beside(x, grad) * grad).sum(-1, keepdim=True))

    return with_gradient("dirichlet", array_beside(x, concentration), [concentration], backward)
