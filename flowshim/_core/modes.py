"""What may come between a call and its op: __torch_function__, as a mode or on an argument, and autocast."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._backend import flow
from . import dtypes
from .arguments import tensors_in
from .emulation import Emulation, is_emulated
from .errors import reject_real_function, reject_real_torch, require
from .promotion import map_tensors
from .raw import views_are_copies
from .state import context
from .tensor import Parameter, Tensor

_NUMBERS = frozenset({int, float, bool})
_ORDINARY = _NUMBERS | {
    Tensor,
    Parameter,
    str,
    slice,
    type(None),
    type(...),
    flow.dtype,
    flow.device,
    flow.Size,
    np.ndarray,
}


class OverridesOff:
    """Inside, ops ignore the __torch_function__ of their arguments. Stand-ins still answer: OneFlow has no data."""

    def __enter__(self) -> None:
        self._outer, context.overrides_off = context.overrides_off, True

    def __exit__(self, *_: object) -> None:
        context.overrides_off = self._outer


class ModesOff(OverridesOff):
    """And the modes too."""

    def __enter__(self) -> None:
        super().__enter__()
        self._modes, context.function_modes = context.function_modes, ()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        context.function_modes = self._modes


def disabled_override(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    for argument in (*args, *(kwargs or {}).values()):  # PyTorch calls this too, when it is handed our tensors
        for value in argument if isinstance(argument, (list, tuple)) else [argument]:
            reject_real_torch(value)
    reject_real_function(func)
    with OverridesOff():
        return func(*args, **(kwargs or {}))


def _default_override(cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if not all(issubclass(cls, kind) for kind in types if kind is not Parameter):
        return NotImplemented
    result = disabled_override(func, types, args, kwargs)
    given = tensors_in((*args, *(kwargs or {}).values()))

    def converted(tensor: Tensor) -> Tensor:
        if isinstance(tensor, cls) or (is_stand_in(tensor) and not is_emulated(tensor)):
            return tensor
        if views_are_copies(tensor) and type(tensor) is Tensor and not any(tensor is other for other in given):
            tensor.__class__ = cls
            return tensor
        return tensor.as_subclass(cls)

    return map_tensors(result, converted)


Tensor.__torch_function__ = classmethod(_default_override)
Parameter.__torch_function__ = staticmethod(disabled_override)


def is_stand_in(value: object) -> bool:
    kind = type(value)
    return getattr(kind, "_is_stand_in", False) is True or getattr(kind, "is_sparse", False) is True


def has_own_override(value: object) -> bool:
    """Of the values that have a say in an op. A stand-in is no subclass to the program, unless it was made one."""
    if not is_emulated(value):
        return not is_stand_in(value) or (getattr(value, "_has_function_override", False) and not context.overrides_off)
    shown: Any = value.__class__
    return shown is not Tensor and shown.__torch_function__ is not disabled_override and not context.overrides_off


def overriding(values: Iterable[Any]) -> list[Any]:
    """The values that have a say in an op."""
    found = []
    for value in values:
        kind = type(value)
        if kind in _ORDINARY:
            continue
        override = getattr(kind, "__torch_function__", None)
        if override is None:
            if isinstance(value, (tuple, list)) and value and (kind is tuple or type(value[0]) not in _NUMBERS):
                found += overriding(value)
        elif is_stand_in(value):
            found.append(value)
        elif override is not disabled_override and not context.overrides_off:
            reject_real_torch(value)
            found.append(value)
    return found


def _in_turn(values: list[Any]) -> list[Any]:
    """One for each class, subclasses before their bases."""
    ordered: list[Any] = []
    for value in values:
        if not any(value.__class__ is other.__class__ for other in ordered):
            place = next((i for i, other in enumerate(ordered) if isinstance(value, other.__class__)), len(ordered))
            ordered.insert(place, value)
    return ordered


def dispatch(function: Any, values: list[Any], args: Any, kwargs: Any) -> Any:
    own = _in_turn([value for value in values if has_own_override(value)])
    kinds = tuple(value.__class__ for value in own)
    if modes := context.function_modes:
        with context.changed(function_modes=modes[:-1]):
            result = modes[-1].__torch_function__(function, kinds, args, kwargs)
        if result is not NotImplemented:
            return result
    # Stand-ins have the last word: first those that are read in chunks, then the sparse ones, whose entries may be
    # emulated.
    for value in () if own else values:
        if (answer := getattr(type(value), "_answer_first", None)) is not None:
            return answer(function, args, kwargs)
    ordered = own or _in_turn([value for value in values if not is_emulated(value)])
    if values and not ordered:
        return Emulation.answer(function, args, kwargs, None)
    for value in ordered:
        override = (not own and getattr(type(value), "_answer_as_stand_in", None)) or value.__torch_function__
        if is_emulated(value) and getattr(override, "__self__", None) is type(value):
            override = value.__class__.__torch_function__
        result = override(function, kinds, args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(
        f"no implementation found for '{function.__name__}' on types that implement __torch_function__: {list(kinds)}"
    )


@functools.cache
def _precisions(policy: str) -> dict[str, str]:
    """device type -> precision"""
    if " " not in policy:
        return {"cpu": policy, "cuda": policy}
    return dict(part.split() for part in policy.split(", "))


def is_autocast_on_cpu(policy: str | None) -> bool:
    return policy is not None and "cpu" in _precisions(policy)


def _autocast_arguments(policy: str, arguments: Any) -> Any:
    enabled, precisions = context.autocast, _precisions(policy)

    def converted(tensor: Tensor) -> Tensor:
        kind = "cuda" if tensor.is_cuda else "cpu"
        lower, precision = enabled.get(kind), precisions.get(kind)
        if lower is None or precision is None or not dtypes.is_float(tensor.dtype) or tensor.dtype is dtypes.float64:
            return tensor
        require(
            precision != "refused",
            "binary_cross_entropy and BCELoss are unsafe to autocast. Give the values from before the sigmoid to "
            "binary_cross_entropy_with_logits or BCEWithLogitsLoss",
        )
        if precision == "widest":
            given = tensors_in((*arguments[0], *arguments[1].values()))
            precision = "float32" if any(x.is_cuda and x.dtype is dtypes.float32 for x in given) else "lower"
        return tensor.to(lower if precision == "lower" else dtypes.float32)

    return map_tensors(arguments, converted)


def autocast(policy: str | None, call: Callable[..., object], args: Any, kwargs: Any) -> object:
    """Makes the call again, with its arguments converted."""
    enabled = context.autocast
    if policy:
        args, kwargs = _autocast_arguments(policy, (args, kwargs))
    context.autocast = {}  # what an op is made of keeps the precision that the op was given
    try:
        return call(*args, **kwargs)
    finally:
        context.autocast = enabled
