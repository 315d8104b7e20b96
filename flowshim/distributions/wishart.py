"""The Wishart distribution, over positive definite matrices."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions._matrices import MATRIX_CONSTRAINTS, ByCovariance, half_log_det
from flowshim.distributions.chi2 import Chi2
from flowshim.distributions.exp_family import ExponentialFamily
from flowshim.distributions.utils import (
    Shape,
    Value,
    _standard_normal,
    vec_to_tril_matrix,
)


class Wishart(ByCovariance, ExponentialFamily):
    """The scatter matrix of `df` normal vectors."""

    support = constraints.positive_definite
    has_rsample = True
    _mean_carrier_measure = 0
    _batched = "df _dist_chi2"

    def __init__(
        self,
        df: Value,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._one_of(
            covariance_matrix=covariance_matrix, precision_matrix=precision_matrix, scale_tril=scale_tril
        )
        df = df if isinstance(df, Tensor) else matrix.new_tensor(df)
        batch_shape, side = fs.broadcast_shapes(matrix.shape[:-2], df.shape), matrix.shape[-1]
        if (df <= side - 1).any():
            raise ValueError(f"Value of df={df} expected to be greater than ndim - 1 = {side - 1}.")
        self.df = df.expand(batch_shape)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, matrix.shape[-2:], validate_args)
        self._factorise(name, matrix)
        self._dist_chi2 = Chi2(self.df.unsqueeze(-1) - fs.arange(side).to(matrix))

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {**MATRIX_CONSTRAINTS, "df": constraints.greater_than(self.event_shape[-1] - 1)}

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df - self.event_shape[-1] - 1
        return excess.masked_fill(excess <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(dim1=-2, dim2=-1)
        return self.df[..., None, None] * (self.covariance_matrix**2 + diagonal[..., None] * diagonal[..., None, :])

    def _draw(self, sample_shape: Shape) -> Tensor:
        """By Bartlett's decomposition."""
        diagonal, side = self._dist_chi2.rsample(sample_shape).sqrt(), self.event_shape[-1]
        below = _standard_normal((*diagonal.shape[:-1], side * (side - 1) // 2), diagonal.dtype, diagonal.device)
        noise = diagonal.clamp(min=fs.finfo(diagonal.dtype).eps).diag_embed() + vec_to_tril_matrix(below, -1)
        factor = self._unbroadcasted_scale_tril @ noise
        return factor @ factor.mT

    def rsample(self, sample_shape: Shape = (), max_try_correction: int | None = None) -> Tensor:
        """A matrix that rounding has made singular is drawn again."""
        drawn = self._draw(sample_shape)
        if max_try_correction != 0:  # PyTorch discards its first draw
            drawn = self._draw(sample_shape)
        for _ in range(10 if max_try_correction is None else max_try_correction):
            is_valid = self.support.check(drawn.detach())
            if is_valid.all():
                break
            drawn = fs.where(is_valid[..., None, None], drawn, self._draw(sample_shape))
        return drawn

    def log_prob(self, value: Tensor) -> Tensor:
        side, factor = self.event_shape[-1], self._unbroadcasted_scale_tril
        trace = fs.cholesky_solve(self._validated(value), factor).diagonal(dim1=-2, dim2=-1).sum(-1)
        constant = self.df * (side * math.log(2) / 2 + half_log_det(factor)) + (self.df / 2).mvlgamma(side)
        return ((self.df - side - 1) * fs.linalg.slogdet(value).logabsdet - trace) / 2 - constant

    def entropy(self) -> Tensor:
        side, half = self.event_shape[-1], self.df / 2
        digammas = (half.unsqueeze(-1) - fs.arange(side).to(half) / 2).digamma().sum(-1)
        volume = (side + 1) * (side * math.log(2) / 2 + half_log_det(self._unbroadcasted_scale_tril))
        return volume + half.mvlgamma(side) - (half - (side + 1) / 2) * digammas + half * side

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return -self.precision_matrix / 2, (self.df - self.event_shape[-1] - 1) / 2

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:
        half = y + (self.event_shape[-1] + 1) / 2
        return half.mvlgamma(self.event_shape[-1]) - half * fs.linalg.slogdet(-x).logabsdet
