"""Tensor subclasses that hold no data of their own, and answer each op in `__torch_dispatch__`.

flowshim's ops are not made of aten's, so such a class is shown the aten op that matches the program's call, and not
the parts that PyTorch would break it into. Autograd follows the tensors inside the wrapper.
"""

import copy
import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._backend import flow
from .._backend.objects import StockTensor
from .._core import devices, dtypes, layouts, modes
from .._core.arguments import axis, tensors_in
from .._core.declare import ops
from .._core.emulation import NOTHING
from .._core.errors import refuse, require
from .._core.portable import Reduced, portable
from .._core.raw import needs_grad
from .._core.tensor import Tensor, state_of
from .._core.transforms import leaves_of
from .._ops.common import RETURN_TYPES
from .._ops.conversions import FORMATS, LAYOUTS, parse_to
from .._ops.pickling import attributes_of
from .._ops.storage_types import dtype_named
from .operators import OperatorBase, namespace

Function = Callable[..., Any]
aten: Any = namespace("aten")
_CASTS = dict(
    float="float32", double="float64", half="float16", bfloat16="bfloat16", long="int64", int="int32", short="int16",
    char="int8", byte="uint8", bool="bool",
)  # fmt: skip


@dataclass
class _Facts:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: dtypes.DType
    device: devices.device
    requires_grad: bool


def _facts(tensor: Tensor) -> _Facts:
    facts = state_of(tensor).payload
    require(isinstance(facts, _Facts), f"this {type(tensor).__name__} was not made by _make_wrapper_subclass")
    return facts  # type: ignore[return-value]


def _is_wrapper(value: object) -> bool:
    return getattr(type(value), "_answer_as_stand_in", None) is _answer


class _Unlisted:
    """Stands for an aten op where none takes the call's arguments."""

    def __init__(self, function: Function) -> None:
        self._function, self.__name__ = function, function.__name__

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"aten.{self.__name__}"


def _dispatched(op: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    wrappers = [leaf for leaf in leaves_of((args, kwargs)) if _is_wrapper(leaf)]
    kinds = tuple(dict.fromkeys(map(type, wrappers)))
    for kind in kinds:
        with modes.OverridesOff():
            result = kind.__torch_dispatch__(op, kinds, tuple(args), dict(kwargs))  # type: ignore[attr-defined]
        if result is not NotImplemented:
            return result
    raise TypeError(f"Multiple dispatch failed for '{op}'; all __torch_dispatch__ handlers returned NotImplemented")


def _subscripted(input: Tensor, key: object) -> Tensor:
    """In PyTorch's steps: the views first, and then one op for all tensors among the items."""
    given = key if isinstance(key, tuple) else (key,)
    items = [ops.as_tensor(x) if hasattr(x, "__len__") and not isinstance(x, Tensor) else x for x in given]
    widths = [
        0 if x is None or x is Ellipsis else x.ndim if getattr(x, "dtype", None) is dtypes.bool_ else 1 for x in items
    ]
    result, dim, indices = input, 0, list[Tensor | None]()
    for item, width in zip(items, widths):
        if isinstance(item, Tensor) and (item.shape or item.dtype is dtypes.bool_):
            indices, dim = [*indices, item], dim + width
            continue
        if item is None:
            result, kept = aten.unsqueeze.default(result, dim), 1
        elif item is Ellipsis:
            kept = input.ndim - sum(widths)
        elif not isinstance(item, slice):
            result, kept = aten.select.int(result, dim, item.__index__()), 0
        else:
            ends = [None if end is None else end.__index__() for end in (item.start, item.stop, item.step)]
            if ends != [None] * 3:
                result = aten.slice.Tensor(
                    result, dim, ends[0] or 0, sys.maxsize if ends[1] is None else ends[1], ends[2] or 1
                )
            kept = 1
        indices, dim = [*indices, *[None] * kept], dim + kept
    while indices and indices[-1] is None:
        indices.pop()
    if indices:
        return aten.index.Tensor(result, indices)
    return aten.alias.default(input) if result is input else result


def _converted(input: Tensor, *args: object, copy: bool = False, **options: object) -> Tensor:
    device, dtype, _, _ = parse_to(*args, **options)
    changes = {"dtype": dtype, "device": device and devices.usable(device)}
    changes = {name: value for name, value in changes.items() if value is not None and value != getattr(input, name)}
    return aten._to_copy.default(input, **changes) if changes or copy else input


def _narrowed(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    start = int(start) + (input.shape[dim] if start < 0 else 0)
    require(0 <= start <= start + length <= input.shape[dim], "narrow(): the range exceeds the dimension's size")
    return aten.slice.Tensor(input, dim, start, start + int(length))


def _caster(name: str) -> Function:
    return lambda input: _converted(input, dtype=dtype_named(name))


# The calls that PyTorch turns into another op, or into none.
_REWRITTEN: dict[str, Function] = {
    **{method: _caster(name) for method, name in _CASTS.items()},
    "to": _converted,
    "type_as": _converted,
    "cpu": lambda input: _converted(input, "cpu"),
    "cuda": lambda input, device="cuda", non_blocking=False: _converted(input, device or "cuda"),
    "contiguous": lambda input: (
        input if input.is_contiguous() else aten.clone.default(input, memory_format=FORMATS["contiguous_format"])
    ),
    "narrow": _narrowed,
    "numel": lambda input: input.numel(),
    "is_floating_point": lambda input: input.dtype.is_floating_point,
    "is_complex": lambda input: input.dtype.is_complex,
}


def _as_aten(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name, declaration = function.__name__, getattr(function, "_declaration", None)
    if isinstance(function, OperatorBase):
        overloads = [function] if hasattr(function, "bind") else list(vars(function)["_overloads"].values())
    elif name == "__getitem__" and not any(x is True or x is False for x in leaves_of(args[1])):
        return _subscripted(*args)
    elif name in _REWRITTEN and args and _is_wrapper(args[0]) and "memory_format" not in kwargs:
        return _REWRITTEN[name](*args, **kwargs)
    elif name in ("matmul", "mm") and len(args) == 2 and args[0].ndim == args[1].ndim == 2:
        return aten.mm.default(*args)
    elif declaration is not None and declaration.module != "torch":
        overloads = []
    else:
        overloads = list(getattr(getattr(aten, name, None), "_overloads", {}).values())
    for overload in overloads:
        try:
            bound = overload.bind(args, kwargs)
        except RuntimeError:
            continue
        result = _dispatched(overload, *_without_defaults(overload, bound))
        if isinstance(function, OperatorBase) or not isinstance(result, (tuple, list)):
            return result
        return RETURN_TYPES[name](result) if name in RETURN_TYPES else tuple(result)
    return _dispatched(_Unlisted(function), args, kwargs)


def _without_defaults(overload: Any, bound: dict[str, object]) -> tuple[list[object], dict[str, object]]:
    """As PyTorch hands them over: by position where the schema allows, and only as far as they were given."""
    positional = [each for each in overload._schema.arguments if not each.kwarg_only]
    while positional and positional[-1].name not in bound:
        positional.pop()
    return [bound.pop(each.name) if each.name in bound else each.default_value for each in positional], bound


def _answer(function: Function, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    result = _as_aten(function, args, kwargs)
    if function.__name__.endswith("_") and not function.__name__.endswith("__"):
        return args[0]
    floats = [x for x in tensors_in([result]) if x.dtype.is_floating_point]
    is_followed = needs_grad(*(x for x in tensors_in(args) if _is_wrapper(x)))
    if is_followed and floats and not needs_grad(*floats) and not _is_constant(function.__name__):
        refuse("the gradient of a wrapper subclass itself", "let the tensors inside it require a gradient")
    return result


def _is_constant(name: str) -> bool:
    return name.startswith(("detach", "new_")) or "_like" in name


def _set_requires_grad(self: Tensor, requires_grad: bool = True) -> Tensor:
    _facts(self).requires_grad = requires_grad
    return self


def _is_contiguous(self: Tensor, memory_format: object = None) -> bool:
    usual = layouts.contiguous_strides(self.shape)
    return not self.numel() or all(size == 1 or a == b for size, a, b in zip(self.shape, self.stride(), usual))


def _reduce(self: Tensor, protocol: int) -> Reduced:
    facts = _facts(self)
    arguments = type(self), facts.dtype, tuple(facts.shape), facts.strides, facts.offset, self.layout, facts.device
    rebuild = portable("_utils._rebuild_wrapper_subclass")
    parts = rebuild, type(self), (*arguments, facts.requires_grad), attributes_of(self)
    return portable("_tensor._rebuild_from_type_v2"), parts


def _copy(self: Tensor, memo: dict[int, object] | None = None) -> Tensor:
    result = _shell(type(self), copy.copy(_facts(self)))
    result.__dict__.update(vars(self) if memo is None else copy.deepcopy(vars(self), memo))
    return result


_MEMBERS = {
    "_is_stand_in": True,
    "_answer_as_stand_in": staticmethod(_answer),
    "shape": property(lambda self: _facts(self).shape),
    "dtype": property(lambda self: _facts(self).dtype),
    "device": property(lambda self: _facts(self).device),
    "is_cuda": property(lambda self: self.device.type == "cuda"),
    "is_meta": property(lambda self: self.device.type == "meta"),
    "requires_grad": property(lambda self: _facts(self).requires_grad, _set_requires_grad),  # type: ignore[arg-type]
    "requires_grad_": _set_requires_grad,
    "data": property(lambda self: self.detach()),
    "numel": lambda self: math.prod(self.shape),
    "nelement": lambda self: math.prod(self.shape),
    "is_floating_point": lambda self: self.dtype.is_floating_point,
    "stride": lambda self, dim=None: (
        _facts(self).strides if dim is None else _facts(self).strides[axis(dim, self.ndim)]
    ),
    "storage_offset": lambda self: _facts(self).offset,
    "is_contiguous": _is_contiguous,
    "is_pinned": lambda self, device=None: False,
    "pin_memory": lambda self, device=None: _dispatched(aten._pin_memory.default, [self], {}),
    "data_ptr": lambda self: 0,
    "__reduce_ex__": _reduce,
    "__copy__": _copy,
    "__deepcopy__": _copy,
}


@functools.cache
def _prepare(cls: type[Tensor]) -> None:
    """Gives the class those members that it has not defined itself."""
    own = {name for kind in cls.__mro__ if not issubclass(Tensor, kind) for name in vars(kind)}
    require("__torch_dispatch__" in own, f"{cls.__name__} must define __torch_dispatch__", TypeError)
    cls._has_function_override = "__torch_function__" in own and cls.__torch_function__ is not modes.disabled_override
    for name in _MEMBERS.keys() - own:
        setattr(cls, name, _MEMBERS[name])


def _shell(cls: type[Tensor], facts: _Facts) -> Tensor:
    _prepare(cls)  # type: ignore[arg-type]
    tensor = StockTensor.detach(NOTHING)  # which no kernel takes
    tensor.__class__ = cls
    state_of(tensor).payload = facts
    return tensor


def make_wrapper_subclass(
    cls: type[Tensor],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    storage_offset: int | None = None,
    *,
    dtype: dtypes.DType = None,
    device: devices.Named | None = None,
    layout: object = None,
    requires_grad: bool = False,
    **hints: object,
) -> Tensor:
    if layout not in (None, LAYOUTS["strided"]):
        refuse(f"a wrapper subclass with the layout {layout}", "it can only be strided")
    steps = tuple(layouts.contiguous_strides(size) if strides is None else strides)
    place = devices.device(device or "cpu")
    return _shell(
        cls, _Facts(flow.Size(size), steps, storage_offset or 0, dtypes.or_default(dtype), place, requires_grad)
    )
