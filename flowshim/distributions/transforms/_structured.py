"""Transforms of whole vectors and matrices."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.transforms._base import Transform, derived
from flowshim.distributions.transforms._elementwise import TanhTransform, _clipped_sigmoid
from flowshim.distributions.utils import Shape, tril_matrix_to_vec, vec_to_tril_matrix
from flowshim.nn import functional as F


def _with_event(shape: Shape, rank: int) -> tuple[int, ...]:
    if len(shape) < rank:
        raise ValueError("Too few dimensions on input")
    return tuple(shape)


class ReshapeTransform(Transform):
    bijective = True
    _settings = ("in_shape", "out_shape")
    domain = derived(lambda self: constraints.independent(constraints.real, len(self.in_shape)))
    codomain = derived(lambda self: constraints.independent(constraints.real, len(self.out_shape)))

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        self.in_shape, self.out_shape = fs.Size(in_shape), fs.Size(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError("in_shape, out_shape have different numbers of elements")
        super().__init__(cache_size)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.dim() - len(self.in_shape)])

    @staticmethod
    def _exchanged(shape: Shape, old: Shape, new: Shape) -> Shape:
        cut = len(_with_event(shape, len(old))) - len(old)
        if tuple(shape[cut:]) != tuple(old):
            raise ValueError(f"Shape mismatch: expected {tuple(old)} but got {tuple(shape[cut:])}")
        return fs.Size((*shape[:cut], *new))

    def forward_shape(self, shape: Shape) -> Shape:
        return self._exchanged(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._exchanged(shape, self.out_shape, self.in_shape)


class SoftmaxTransform(Transform):
    domain = constraints.real_vector
    codomain = constraints.simplex
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _left_before(fractions: Tensor) -> Tensor:
    """What remains of a stick of length one before each of these fractions of it is broken off, and at the end."""
    return F.pad(fractions.cumprod(-1), (1, 0), value=1)


class StickBreakingTransform(Transform):
    domain = constraints.real_vector
    codomain = constraints.simplex
    bijective = True
    _settings = ()

    @staticmethod
    def _centre(like: Tensor, count: int) -> Tensor:
        """With this taken off, zeros give equal pieces."""
        return fs.arange(count, 0, -1, dtype=like.dtype, device=like.device).log()

    def _call(self, x: Tensor) -> Tensor:
        fractions = _clipped_sigmoid(x - self._centre(x, x.shape[-1]))
        return F.pad(fractions, (0, 1), value=1) * _left_before(-fractions + 1)

    def _inverse(self, y: Tensor) -> Tensor:
        pieces = y[..., :-1]
        rest = (1 - pieces.cumsum(-1)).clamp(min=fs.finfo(y.dtype).tiny)
        return pieces.log() - rest.log() + self._centre(y, pieces.shape[-1])

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (F.logsigmoid(self._centre(x, x.shape[-1]) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        *batch, count = _with_event(shape, 1)
        return fs.Size((*batch, count + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        *batch, count = _with_event(shape, 1)
        return fs.Size((*batch, count - 1))


class LowerCholeskyTransform(Transform):
    domain = constraints.independent(constraints.real, 2)
    codomain = constraints.lower_cholesky
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(dim1=-2, dim2=-1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(dim1=-2, dim2=-1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    domain = constraints.independent(constraints.real, 2)
    codomain = constraints.positive_definite
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(fs.linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """The squares of each row are the pieces of a stick, and tanh gives each fraction with a sign."""

    domain = constraints.real_vector
    codomain = constraints.corr_cholesky
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        eps = fs.finfo(x.dtype).eps
        signed = vec_to_tril_matrix(x.tanh().clamp(eps - 1, 1 - eps), -1)
        identity = fs.eye(signed.shape[-1], dtype=x.dtype, device=x.device)
        return (signed + identity) * _left_before((1 - signed**2).sqrt())[..., :-1]

    def _inverse(self, y: Tensor) -> Tensor:
        left = F.pad(1 - y.square().cumsum(-1)[..., :-1], (1, 0), value=1)
        return (tril_matrix_to_vec(y, -1) / tril_matrix_to_vec(left, -1).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor, intermediates: object = None) -> Tensor:
        left = tril_matrix_to_vec(1 - y.square().cumsum(-1), -2)
        return left.log().sum(-1) / 2 + TanhTransform().log_abs_det_jacobian(x, y).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        *batch, count = _with_event(shape, 1)
        side = (1 + math.isqrt(1 + 8 * count)) // 2
        if side * (side - 1) != 2 * count:
            raise ValueError("Input is not a flattened lower-diagonal number")
        return fs.Size((*batch, side, side))

    def inverse_shape(self, shape: Shape) -> Shape:
        *batch, rows, side = _with_event(shape, 2)
        if rows != side:
            raise ValueError("Input is not square")
        return fs.Size((*batch, side * (side - 1) // 2))
