"""The distribution of Lewandowski, Kurowicka and Joe over Cholesky factors of correlation matrices."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.beta import Beta
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import (
    Shape,
    Value,
    _standard_normal,
    broadcast_all,
)
from flowshim.nn import functional as F


class LKJCholesky(Distribution):
    """Over Cholesky factors of correlation matrices."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    _batched, _shared = "concentration _beta", "dim"

    def __init__(self, dim: int, concentration: Value = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"Expected dim to be an integer greater than or equal to 2. Found dim={dim}.")
        self.dim = dim
        (self.concentration,) = broadcast_all(concentration)
        # For the onion method: the squared length of each row without its diagonal. The first row's is not used.
        earlier = (fs.arange(dim).to(self.concentration) - 1).clamp(min=0)
        self._beta = Beta(earlier + 0.5, self.concentration.unsqueeze(-1) + (dim - 2 - earlier) / 2)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        squares = self._beta.sample(sample_shape).unsqueeze(-1)
        normal = _standard_normal(self._extended_shape(sample_shape), squares.dtype, squares.device).tril(-1)
        rows = squares.sqrt() * F.normalize(normal, dim=-1, eps=fs.finfo(normal.dtype).tiny)
        return rows + (1 - rows.square().sum(-1)).clamp(min=fs.finfo(rows.dtype).tiny).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        diagonal, free = self._validated(value).diagonal(dim1=-2, dim2=-1)[..., 1:], self.dim - 1
        powers = 2 * (self.concentration.unsqueeze(-1) - 1) + fs.arange(free - 1, -1, -1, device=value.device)
        shape = self.concentration + free / 2
        log_volume = free / 2 * math.log(math.pi) + (shape - 0.5).mvlgamma(free) - free * shape.lgamma()
        return (powers * diagonal.log()).sum(-1) - log_volume
