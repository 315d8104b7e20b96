"""Making and initialising the weights that most layers have."""

import math
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Parameter, Tensor
from flowshim.nn import init


def empty_parameter(shape: Any, device: Any, dtype: Any, wanted: bool = True) -> Any:
    return Parameter(fs.empty(shape, device=device, dtype=dtype)) if wanted else None


def reset_weight_and_bias(weight: Tensor, bias: Tensor | None) -> None:
    """Both become uniform within 1 / sqrt(fan_in)."""
    init.kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in, _ = init._calculate_fan_in_and_fan_out(weight)
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        init.uniform_(bias, -bound, bound)


def reset_affine(weight: Tensor | None, bias: Tensor | None) -> None:
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)
