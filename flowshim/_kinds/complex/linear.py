"""The ops that treat the real and the imaginary halves each by themselves."""

import functools
from collections.abc import Callable
from typing import cast

from ..._core import dtypes
from ..._core.arguments import Operand, tensors_in
from ..._core.declare import ops
from ..._core.errors import refuse
from ..._core.promotion import map_tensors
from ..._core.tensor import Tensor
from ..calls import Call
from ..moves import MOVES
from .parts import RULES, complex_dtype, halves, joined, require_real

_SUMS = {
    **dict.fromkeys("sum mean cumsum trace sum_to_size F.fold".split(), ("input",)),
    "index_add": ("input", "source"),
    **dict.fromkeys(("scatter_add", "scatter_reduce"), ("input", "src")),
}
_LINEAR = MOVES | _SUMS


def _halves_of(value: Operand, split: Callable[[Tensor], tuple[Tensor, Tensor]]) -> tuple[Operand, Operand]:
    if isinstance(value, (list, tuple)):
        return cast(tuple[Operand, Operand], tuple(map(type(value), zip(*(_halves_of(x, split) for x in value)))))
    if isinstance(value, Tensor):
        return split(value)
    return (None, None) if value is None else (complex(value).real, complex(value).imag)


@RULES.generic(" ".join(_LINEAR))
def _by_halves(call: Call) -> object:
    named = call.bound().arguments
    if named.get("reduce") not in (None, "add", "sum", "mean") or named.get("max_norm") is not None:
        refuse(f"{call.name} on complex numbers with these options", "it is not linear in them")
    require_real(named.get("alpha"), "alpha")
    data = {name: named[name] for name in _LINEAR[call.name] if name in named}
    tensors = tensors_in(data.values())
    if (asked := named.get("dtype")) is not None:
        converted = call.first.to(asked)
        return call.with_named(input=converted, dtype=None if converted.is_complex() else asked)
    if call.name.endswith("where"):
        dtype = complex_dtype(*data.values())
    elif "tensors" in data:
        dtype = functools.reduce(dtypes.promote_types, (tensor.dtype for tensor in tensors))
    elif not (dtype := tensors[0].dtype).is_complex:
        raise RuntimeError(f"{call.name}: a complex value cannot be put in a tensor of {dtype}")
    pairs = {name: _halves_of(value, lambda x: halves(x.to(dtype))) for name, value in data.items()}
    real, imaginary = (call.with_named(**{name: pair[side] for name, pair in pairs.items()}) for side in (0, 1))
    others = iter(tensors_in([imaginary]))
    part = dtypes.real_of(dtype)
    return map_tensors(real, lambda half: joined(half.to(part), next(others).to(part)))


@RULES.generic("eye")
def _of_real(call: Call) -> Tensor:
    options = dict(call.kwargs)
    dtype, requires_grad = dtypes.known(options.pop("dtype")), options.pop("requires_grad", False)
    return ops.eye(*call.args, dtype=dtypes.real_of(dtype), **options).to(dtype).requires_grad_(requires_grad)


@RULES.of("nansum")
def nansum(input: Tensor, *args: object, **kwargs: object) -> Tensor:
    return input.masked_fill(input.isnan(), 0).sum(*args, **kwargs)


RULES.composed("diff trapezoid cumulative_trapezoid gradient masked.sum masked.cumsum masked.mean")
