"""The Dirichlet distribution."""

from typing import Any

import numpy as np

import flowshim as fs
from flowshim._core.arrays import array_beside, to_array
from flowshim._core.primitives import with_gradient
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.exp_family import ExponentialFamily
from flowshim.distributions.utils import Shape
from flowshim.nn import functional as F


def _slopes(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """How each coordinate, which alone follows a beta distribution, moves with its shape when its quantile stays."""
    from scipy.special import betainc, betaln

    rest, up, down = shape.sum(-1, keepdims=True) - shape, shape * (1 + 1e-5), shape * (1 - 1e-5)
    lower = betainc(down, rest, x) - betainc(up, rest, x)
    upper = betainc(rest, up, 1 - x) - betainc(rest, down, 1 - x)
    change = np.where(betainc(shape, rest, x) < 0.5, lower, upper)  # the smaller tail is the more exact
    log_density = (shape - 1) * np.log(x) + (rest - 1) * np.log1p(-x) - betaln(shape, rest)
    return change / (up - down) * np.exp(-log_density)


def _draw(concentration: Tensor) -> Tensor:
    """With PyTorch's estimator of the gradient, which varies less than that of normalised gamma draws."""
    drawn = fs._sample_dirichlet(concentration.detach())
    x, shape = (to_array(tensor).astype(np.float64) for tensor in (drawn, concentration))

    def backward(grad: Tensor) -> Tensor:
        along_simplex = grad - (array_beside(x, grad) * grad).sum(-1, keepdim=True)
        return array_beside(_slopes(x, shape) / (1 - x), grad) * along_simplex

    return with_gradient("dirichlet", drawn, [concentration], backward)


class Dirichlet(ExponentialFamily):
    """Over vectors of probabilities."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    _batched = "concentration"

    def __init__(self, concentration: Any, validate_args: bool | None = None) -> None:
        if concentration.dim() < 1:
            raise ValueError("`concentration` parameter must be at least one-dimensional.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        mode = excess / excess.sum(-1, True)
        corner = F.one_hot(mode.argmax(-1), mode.shape[-1]).to(mode.dtype)
        return fs.where((self.concentration < 1).all(-1, True), corner, mode)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _draw(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return fs.xlogy(self.concentration - 1, self._validated(value)).sum(-1) - self._log_beta()

    def entropy(self) -> Tensor:
        return self._log_beta() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def _log_beta(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.concentration,)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return x.lgamma().sum(-1) - x.sum(-1).lgamma()
