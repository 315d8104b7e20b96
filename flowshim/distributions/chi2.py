"""The Chi2 distribution."""

from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.distributions import constraints
from flowshim.distributions.gamma import Gamma


class Chi2(Gamma):
    """The sum of `df` squared standard normal variables."""

    arg_constraints = {"df": constraints.positive}
    _batched = ""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return self.concentration * 2
