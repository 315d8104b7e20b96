"""What modules and optimizers know of a parameter that is never in memory as a whole."""

from typing import Any


class RowParameter:
    """Stands where a Parameter would. It is no Tensor, so no op can quietly compute with a part of it."""

    is_leaf = True
    retains_grad = False
    grad: Any  # of the rows that were read, with `device`, `norm`, `mul_` and `clamp_`

    def _step(self, optimizer: Any, group: dict[str, Any]) -> None:
        raise NotImplementedError
