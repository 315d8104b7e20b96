"""torch.masked: reductions over the elements that a mask lets through."""

from typing import Any

from .._core import dtypes, layouts
from .._core.arguments import Dims
from .._core.declare import linalg, op, ops
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .common import INF, NAN, holds_anywhere

_MASKED = "torch.masked"


def _limit(dtype: Any, largest: bool) -> Any:
    if dtypes.is_inexact(dtype):
        return INF if largest else -INF
    return largest if dtype is dtypes.bool_ else getattr(dtypes.iinfo(dtype), "max" if largest else "min")


def _filled(input: Tensor, mask: Tensor | None, neutral: Any, dtype: Any = None) -> Tensor:
    input = input.to(dtype)
    neutral = _limit(input.dtype, neutral > 0) if abs(neutral) == INF else neutral
    return input if mask is None else input.masked_fill(~mask.bool(), neutral)


def _declare_reduction(name: str, neutral: float, reduce: Any = None) -> None:
    @op(name, rereads=(), module=_MASKED, autocast="cuda float32" if name == "prod" else None)
    def reduction(
        input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Any = None
    ) -> Tensor:
        result = (reduce or getattr(ops, name))(_filled(input, mask, neutral, dtype), dim, bool(keepdim))
        return result.to(dtype or (input.dtype if name.startswith("arg") else None))


def _declare_along(name: str, neutral: float, apply: Any = None) -> None:
    @op(name, module=_MASKED)
    def along(input: Tensor, dim: int, *, dtype: Any = None, mask: Any = None) -> Tensor:
        values = _filled(input, mask, neutral, dtype)
        return (apply or getattr(ops, name))(values, dim, dtype=values.dtype if name.startswith("cum") else None)


for _name, _neutral in {"sum": 0, "prod": 1, "amax": -INF, "amin": INF, "argmax": -INF, "argmin": INF}.items():
    _declare_reduction(_name, _neutral)
_declare_reduction("logsumexp", -INF, lambda x, dim, keepdim: ops.logsumexp(x, dim, keepdim).to(x.dtype))
for _name, _neutral in {"cumsum": 0, "cumprod": 1, "softmax": -INF, "log_softmax": -INF}.items():
    _declare_along(_name, _neutral)
_declare_along("softmin", INF, lambda x, dim, dtype: ops.softmax(-x, dim))


def _count(input: Tensor, mask: Tensor | None, dim: Dims, keepdim: bool) -> Tensor:
    return _filled(ops.ones_like(input, dtype=dtypes.int64), mask, 0).sum(dim, keepdim)


@op(module=_MASKED, cast=widen_halves, saves=("mask",))
def mean(input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Any = None) -> Tensor:
    return _filled(input, mask, 0, dtype).sum(dim, bool(keepdim)) / _count(input, mask, dim, bool(keepdim))


def _declare_spread(name: str, finish: Any) -> None:
    @op(name, module=_MASKED, cast=widen_halves)
    def spread(
        input: Tensor,
        dim: Dims = None,
        unbiased: Any = None,
        *,
        correction: Any = None,
        keepdim: bool = False,
        dtype: Any = None,
        mask: Any = None,
    ) -> Tensor:
        correction = (1 if unbiased is None else int(unbiased)) if correction is None else correction
        centred = _filled(input - mean(input, dim, keepdim=True, dtype=dtype, mask=mask), mask, 0)
        freedom = (_count(input, mask, dim, bool(keepdim)) - correction).clamp(min=0)
        return finish(centred.square().sum(dim, bool(keepdim)) / freedom).to(dtype)


_declare_spread("var", lambda variance: variance)
_declare_spread("std", lambda variance: variance.sqrt())


@op(module=_MASKED, saves=("mask",))
def median(input: Tensor, dim: int = -1, *, keepdim: bool = False, dtype: Any = None, mask: Any = None) -> Tensor:
    dtype = dtype or input.dtype
    result = _filled(input.double(), mask, NAN).nanmedian(dim, keepdim).values
    if not dtypes.is_float(dtype) and holds_anywhere(result.isnan()):
        raise ValueError("masked median expects no fully masked out rows if dtype is not floating point")
    return result.to(dtype)


@op(module=_MASKED, saves=("input", "mask", "result"))
def norm(
    input: Tensor, ord: float = 2.0, dim: Dims = None, *, keepdim: bool = False, dtype: Any = None, mask: Any = None
) -> Tensor:
    return linalg.vector_norm(_filled(input, mask, INF if ord == -INF else 0, dtype), ord, dim, bool(keepdim))


@op(module=_MASKED, cast=widen_halves, saves=("input",), layout=layouts.pointwise_in(0))
def normalize(
    input: Tensor, ord: float, dim: int, *, eps: float = 1e-12, dtype: Any = None, mask: Any = None
) -> Tensor:
    return _filled(input, mask, 0, dtype) / norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask).clamp(min=eps)


def _layout_of_pair(
    input: Tensor, other: Tensor, *, input_mask: Tensor | None = None, other_mask: Tensor | None = None, **_: object
) -> layouts.Rule:
    """Each operand has been through where(), in which its mask comes first."""
    operands = [
        x if mask is None else ops.where(mask.bool(), x.detach(), 0)
        for x, mask in ((input, input_mask), (other, other_mask))
    ]
    return lambda _, shape: layouts.pointwise(operands, shape)


@op(module=_MASKED, saves=("input", "other", "input_mask", "other_mask"), layout=layouts.BySettings(_layout_of_pair))
def logaddexp(
    input: Tensor, other: Tensor, *, dtype: Any = None, input_mask: Any = None, other_mask: Any = None
) -> Tensor:
    return ops.logaddexp(_filled(input, input_mask, -INF, dtype), _filled(other, other_mask, -INF, dtype))
