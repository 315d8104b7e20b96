"""Small pieces that several families of ops share."""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes
from .._core.arrays import array_beside, to_array
from .._core.declare import ops
from .._core.layouts import Rule
from .._core.portable import Reduced, portable
from .._core.primitives import bare, can_read, with_gradient
from .._core.results import laid_out
from .._core.state import context
from .._core.tensor import Tensor
from .._native import accelerated

INF, NAN = math.inf, math.nan
RETURN_TYPES: dict[str, type] = {}


def arranged_by(rule: Rule, inputs: Sequence[Tensor], result: Tensor) -> Tensor:
    """For an op with view=True whose rule depends on a setting, which a record's rule cannot see."""
    return result if context.saves is not None else laid_out(result, rule(inputs, result.shape))


class _NamedResult(tuple[Any, ...]):
    """PyTorch's are made from one sequence, and pickle as that and an empty dict. Ops give the fields one by one."""

    __slots__ = ()
    _fields: tuple[str, ...]
    n_unnamed_fields = 0

    def __new__(cls, *items: Any) -> "_NamedResult":
        if len(items) == 1 or type(items[-1]) is dict:
            items = tuple(items[0])
        if len(items) != len(cls._fields):
            raise TypeError(f"torch.return_types.{cls.__name__}() takes a {len(cls._fields)}-sequence")
        return tuple.__new__(cls, items)

    def __reduce__(self) -> Reduced:
        return portable(f"return_types.{type(self).__name__}"), (tuple(self), {})

    def __repr__(self) -> str:
        lines = ",\n".join(f"{name}={value!r}" for name, value in zip(self._fields, self))
        return f"torch.return_types.{type(self).__name__}(\n{lines})"


def named(name: str, fields: str = "values indices") -> Any:
    count = len(fields.split())
    members = dict(__slots__=(), __module__="flowshim.return_types", n_fields=count, n_sequence_fields=count)
    return RETURN_TYPES.setdefault(name, type(name, (_NamedResult, collections.namedtuple(name, fields)), members))


def on_host(function: Callable[..., Any], *operands: Tensor, dtype: Any = None) -> Any:
    """function(*arrays), with floats in float64, as tensors beside the first operand and with no gradient."""
    like = operands[0]
    arrays = [to_array(t).astype(np.float64) if dtypes.is_float(t.dtype) else to_array(t) for t in operands]
    with np.errstate(all="ignore"):
        result = function(*arrays)

    def back(array: Any) -> Tensor:
        array = np.asarray(array)
        return array_beside(
            array, like, dtype or (like.dtype if array.dtype.kind == "f" else dtypes.from_numpy(array.dtype))
        )

    return tuple(map(back, result)) if isinstance(result, tuple) else back(result)


def with_slopes(name: str, value: Tensor, inputs: Sequence[Tensor], *slopes: Callable[..., Any] | None) -> Tensor:
    """An elementwise result whose derivative by input i is slopes[i](*inputs)."""
    wanted = [tensor.requires_grad for tensor in inputs]

    def backward(gradient: Tensor, *saved: Tensor) -> list[Any]:
        return [gradient * slope(*saved) if slope and needed else None for slope, needed in zip(slopes, wanted)]

    return with_gradient(name, value, inputs, backward, inputs)


def gated(name: str, value: Tensor, input: Tensor, passes: Callable[[Tensor], Tensor]) -> Tensor:
    """A result whose gradient passes unchanged where passes(input), and is exactly zero elsewhere."""
    return with_gradient(name, value, [input], lambda gradient, x: ops.where(passes(x), gradient, 0), [input])


def safe_root(total: Tensor, power: float = 2) -> Tensor:
    """total ** (1 / power), with gradient zero at zero, where the true one is infinite."""
    root = ops.sqrt if power == 2 else lambda x: ops.pow(x, 1 / power)
    if not total.requires_grad:
        return root(total)
    zero = total == 0
    return ops.where(zero, 0 if power > 0 else INF, root(ops.where(zero, 1, total)))


@accelerated
def value_range(tensor: Tensor) -> tuple[Any, Any] | None:
    """The least and greatest value, for checks. None if there are none to look at."""
    if not tensor.numel() or not can_read(tensor):
        return None
    if tensor.is_cuda:
        flat = bare(tensor).reshape(-1)
        return prims.reduce_min(flat, [0]).item(), prims.reduce_max(flat, [0]).item()
    values = to_array(tensor)
    return values.min().item(), values.max().item()


def holds_anywhere(condition: Tensor) -> bool:
    return can_read(condition) and bool(condition.any())


def reduce_loss(loss: Tensor, reduction: str, size_average: Any = None, reduce: Any = None) -> Tensor:
    reduction = reduction_name(reduction, size_average, reduce)
    return loss if reduction == "none" else loss.mean() if reduction == "mean" else loss.sum()


def reduction_name(reduction: str, size_average: Any = None, reduce: Any = None) -> str:
    if size_average is not None or reduce is not None:
        return (
            "none" if reduce is not None and not reduce else "mean" if size_average is None or size_average else "sum"
        )
    if reduction not in ("none", "mean", "sum", "elementwise_mean"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return "mean" if reduction == "elementwise_mean" else reduction


def common_dtype(tensors: Sequence[Tensor]) -> Any:
    return functools.reduce(dtypes.promote_types, (tensor.dtype for tensor in tensors))


def require_float(tensor: Tensor, name: str) -> None:
    if not dtypes.is_inexact(tensor.dtype):
        raise RuntimeError(f"{name}: expected a floating point tensor, but got {tensor.dtype}")


def along(values: Tensor, dim: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one dimension."""
    return values.reshape([values.numel() if d == dim else 1 for d in range(rank)])
