"""The base class of exponential families."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions.distribution import Distribution


class ExponentialFamily(Distribution):
    """A subclass that gives its natural parameters and log normalizer gets its entropy from autograd."""

    _log_normalizer: Any
    _mean_carrier_measure: Any

    @property
    def _natural_params(self) -> Any:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        natural = [parameter.detach().requires_grad_() for parameter in self._natural_params]
        normalizer = self._log_normalizer(*natural)
        means = fs.autograd.grad(normalizer.sum(), natural, create_graph=True)
        products = sum((a * b).reshape(*self._batch_shape, -1).sum(-1) for a, b in zip(natural, means))
        return normalizer - self._mean_carrier_measure - products
