"""Distributions that take either the probability of a success or its logit."""

from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import (
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)


class ByProbsOrLogits(Distribution):
    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _batched, _shared = "probs logits _param", "_is_logits"

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None, **others: Any) -> None:
        if (probs is None) == (logits is None):
            raise ValueError("Either `probs` or `logits` must be specified, but not both.")
        self._is_logits = probs is None
        self._param, *rest = broadcast_all(logits if probs is None else probs, *others.values())
        vars(self).update({name: value.to(self._param.dtype) for name, value in zip(others, rest)})
        vars(self)["logits" if probs is None else "probs"] = self._param
        super().__init__(self._param.shape, validate_args=validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    def _new(self, *args: object, **kwargs: object) -> Tensor:
        return self._param.new(*args, **kwargs)

    @property
    def param_shape(self) -> Any:
        return self._param.shape
