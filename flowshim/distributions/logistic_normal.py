"""The LogisticNormal distribution."""

from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.normal import Normal
from flowshim.distributions.transformed_distribution import TransformedDistribution
from flowshim.distributions.transforms import StickBreakingTransform
from flowshim.distributions.utils import Value


class LogisticNormal(TransformedDistribution):
    """A normal vector, mapped onto the simplex by breaking a stick."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.simplex
    has_rsample = True
    _batched = ""

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        normal = Normal(loc, scale, validate_args)
        super().__init__(normal if normal.batch_shape else normal.expand([1]), StickBreakingTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.base_dist.scale
