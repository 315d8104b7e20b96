"""The base class of exponential families."""

from typing import Any, NoReturn

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions.distribution import Distribution


class ExponentialFamily(Distribution):
    """A subclass that gives its natural parameters and log normalizer gets its entropy from autograd."""

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _not_given(self, *natural_params: Tensor) -> NoReturn:
        raise NotImplementedError

    _log_normalizer: Any = _not_given
    _mean_carrier_measure: object = property(_not_given)

    def _expectations(self) -> tuple[list[Tensor], Tensor, tuple[Tensor, ...]]:
        """The natural parameters, the log normalizer there, and the means of the sufficient statistics."""
        natural = [parameter.detach().requires_grad_() for parameter in self._natural_params]
        normalizer = self._log_normalizer(*natural)
        return natural, normalizer, fs.autograd.grad(normalizer.sum(), natural, create_graph=True)

    def entropy(self) -> Tensor:
        carrier = self._mean_carrier_measure
        natural, normalizer, means = self._expectations()
        products = sum((a * b).reshape(*self._batch_shape, -1).sum(-1) for a, b in zip(natural, means))
        return normalizer - carrier - products
