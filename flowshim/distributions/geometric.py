"""The Geometric distribution."""

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions._binary import ByProbsOrLogits
from flowshim.distributions.utils import (
    Shape,
    broadcast_all,
)
from flowshim.nn import functional as F


class Geometric(ByProbsOrLogits):
    """The failures before the first success."""

    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return fs.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with fs.no_grad():
            u = self.probs.new_empty(self._extended_shape(sample_shape)).uniform_(fs.finfo(self.probs.dtype).tiny, 1)
            return (u.log() / (-self.probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        value, probs = broadcast_all(self._validated(value), self.probs)
        return value * (-probs.masked_fill((probs == 1) & (value == 0), 0)).log1p() + probs.log()

    def entropy(self) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none") / self.probs
