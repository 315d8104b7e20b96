"""Checks of a tensor's values: at once on the CPU, and on a GPU without waiting for it."""

from .._core import dtypes, limits
from .._core.known import known_range
from .._core.pending import Rule, check_later
from .._core.primitives import can_read, cast
from .._core.tensor import Tensor
from .common import holds_anywhere, value_range


def _can_wait(values: Tensor) -> bool:
    return values.is_cuda and values.is_local and can_read(values) and 0 < values.numel() <= limits.MOST_COUNTED


def inside(values: Tensor, rule: Rule, error: type[Exception]) -> tuple[Tensor, bool]:
    """int64 values that are safe for a kernel, and whether some may be negative."""
    if _can_wait(values) and rule.low <= rule.high:
        if (known := known_range(values)) and not rule.fault(*known):
            return values, known[0] < 0
        check_later(values, rule)
        return values.clamp(rule.low, rule.high), rule.low < 0
    if (found := value_range(values)) is None:
        return values, rule.low < 0 < values.numel()
    if fault := rule.fault(*found):
        raise error(fault)
    return values, found[0] < 0


def require_nowhere(condition: Tensor, message: str) -> None:
    """Only for what does no harm to a kernel."""
    if _can_wait(condition):
        check_later(cast(condition.any(), dtypes.int64), Rule(0, 0, message))
    elif holds_anywhere(condition):
        raise RuntimeError(message)


def require_chances(values: Tensor, message: str) -> None:
    if _can_wait(values):
        require_nowhere(values.detach().clamp(0, 1) != values, message)
    elif (found := value_range(values)) and not 0 <= found[0] <= found[1] <= 1:
        raise RuntimeError(message)
