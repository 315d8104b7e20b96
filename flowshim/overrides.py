"""torch.overrides: the __torch_function__ protocol, for classes and as a mode."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from ._core import modes
from ._core.state import context


class TorchFunctionMode:
    def __init__(self) -> None:
        pass

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError

    def __enter__(self) -> "TorchFunctionMode":
        context.function_modes += (self,)
        return self

    def __exit__(self, *_: object) -> None:
        context.function_modes = context.function_modes[:-1]


class BaseTorchFunctionMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def _get_current_function_mode_stack() -> list[TorchFunctionMode]:
    return list(context.function_modes)


def _len_torch_function_stack() -> int:
    return len(context.function_modes)


def _is_torch_function_mode_enabled() -> bool:
    return bool(context.function_modes)


def _overriding(values: Iterable[Any]) -> list[Any]:
    return [value for value in modes.overriding(values) if modes.has_own_override(value)]


def has_torch_function(values: Iterable[Any]) -> bool:
    return bool(context.function_modes or _overriding(values))


def has_torch_function_unary(value: Any) -> bool:
    return has_torch_function([value])


def has_torch_function_variadic(*values: Any) -> bool:
    return has_torch_function(values)


def handle_torch_function(public_api: Any, relevant_args: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    return modes.dispatch(public_api, _overriding(relevant_args), args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(call, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return call

    return decorate


def is_tensor_like(inp: Any) -> bool:
    return hasattr(type(inp), "__torch_function__")
