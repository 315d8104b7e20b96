"""The slow way through an op: __torch_function__, autocast, and waiting for memory that NumPy can see."""

from collections.abc import Callable, Iterable
from typing import Any

from .._backend import inline
from . import dtypes
from .arguments import tensors_in
from .errors import reject_real_torch
from .promotion import map_tensors
from .state import state
from .tensor import Parameter, Tensor

_overrides_off = 0


class OverridesOff:
    """Inside, ops ignore __torch_function__, except on sparse tensors, which hold no dense data."""

    def __enter__(self) -> None:
        global _overrides_off
        _overrides_off += 1

    def __exit__(self, *_: Any) -> None:
        global _overrides_off
        _overrides_off -= 1


def _default_override(cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    for argument in (*args, *(kwargs or {}).values()):  # PyTorch calls this too, when it is handed our tensors
        for value in argument if isinstance(argument, (list, tuple)) else [argument]:
            reject_real_torch(value)
    with OverridesOff():
        result = func(*args, **(kwargs or {}))
    return result if issubclass(cls, Parameter) else map_tensors(result, lambda t: t.as_subclass(cls))


Tensor.__torch_function__ = classmethod(_default_override)


def overriding(tensors: list[Tensor]) -> list[Tensor]:
    return [
        tensor
        for tensor in tensors
        if type(tensor) is not Tensor
        and (tensor.is_sparse or not _overrides_off)
        and getattr(type(tensor).__torch_function__, "__func__", None) is not _default_override
    ]


def dispatch(function: Any, tensors: list[Tensor], args: Any, kwargs: Any) -> Any:
    kinds = tuple(dict.fromkeys(map(type, tensors)))
    for tensor in tensors:
        result = type(tensor).__torch_function__(function, kinds, args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(f"no implementation found for '{function.__name__}' on types {list(kinds)}")


def settle(tensors: Iterable[Tensor]) -> None:
    if state.races and any(tensor._memory is not None and tensor._memory.exported for tensor in tensors):
        inline.wait_for_ops()


def _autocast(declaration: Any, plain: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    enabled = state.autocast

    def converted(tensor: Tensor) -> Tensor:
        lower = enabled.get("cuda" if tensor.is_cuda else "cpu")
        if lower is None or not dtypes.is_float(tensor.dtype) or tensor.dtype is dtypes.float64:
            return tensor
        if declaration.autocast == "lower":
            return tensor.to(lower)
        applies = declaration.autocast in ("float32", f"{'cuda' if tensor.is_cuda else 'cpu'} float32")
        return tensor.to(dtypes.float32) if applies else tensor

    if declaration.view and not declaration.autocast:  # it only passes the call on
        return plain(args, kwargs)
    if declaration.autocast:
        args, kwargs = map_tensors((args, kwargs), converted)
    state.autocast = {}  # what an op is made of keeps the precision that the op was given
    try:
        return plain(args, kwargs)
    finally:
        state.autocast = enabled


def run(declaration: Any, call: Callable[..., Any], plain: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    tensors = tensors_in((*args, *kwargs.values()) if kwargs else args)
    if state.overrides and (special := overriding(tensors)):
        return dispatch(call, special, args, kwargs)
    result = _autocast(declaration, plain, args, kwargs) if state.autocast else plain(args, kwargs)
    if not declaration.view or declaration.name in ("to", "contiguous", "reshape"):
        settle(tensors)
    return result
