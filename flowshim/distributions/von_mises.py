"""The VonMises distribution, over angles."""

import math

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.distribution import Distribution
from flowshim.distributions.utils import (
    Shape,
    Value,
    broadcast_all,
    lazy_property,
)


def _log_modified_bessel_fn(x: Tensor, order: int = 0) -> Tensor:
    return x + (fs.special.i1e(x) if order else fs.special.i0e(x)).log()


class VonMises(Distribution):
    """Over angles, around `loc`."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    _batched = "loc concentration"

    def __init__(self, loc: Value, concentration: Value, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @lazy_property
    def variance(self) -> Tensor:
        """The circular one."""
        return 1 - fs.special.i1e(self.concentration) / fs.special.i0e(self.concentration)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Best and Fisher's rejection from a wrapped Cauchy distribution. In float32 it may never accept."""
        kappa, shape = self.concentration.detach().double(), self._extended_shape(sample_shape)
        if not kappa.isfinite().all():
            raise ValueError("cannot sample with a concentration that is not finite")
        tau = 1 + (1 + 4 * kappa**2).sqrt()
        rho = (tau - (2 * tau).sqrt()) / (2 * kappa)
        radius = fs.where(kappa < 1e-5, 1 / kappa + kappa, (1 + rho**2) / (2 * rho))
        angle, is_done = kappa.new_zeros(shape), kappa.new_zeros(shape, dtype=fs.bool)
        while not is_done.all():
            turn, level, side = fs.rand((3, *shape), dtype=kappa.dtype, device=kappa.device)
            z = (math.pi * turn).cos()
            cosine = (1 + radius * z) / (radius + z)
            c = kappa * (radius - cosine)
            is_taken = (c * (2 - c) > level) | ((c / level).log() + 1 >= c)
            angle, is_done = fs.where(is_taken, (side - 0.5).sign() * cosine.acos(), angle), is_done | is_taken
        return ((angle + math.pi + self.loc.detach()) % (2 * math.pi) - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        closeness = self.concentration * (self._validated(value) - self.loc).cos()
        return closeness - math.log(2 * math.pi) - _log_modified_bessel_fn(self.concentration)
