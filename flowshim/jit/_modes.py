"""Whether the running code is scripted or traced. Models choose branches, and even their outputs, by it."""

import contextvars
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, Literal, TypeVar

Mode = Literal["script", "trace"] | None
T = TypeVar("T")

_mode: contextvars.ContextVar[Mode] = contextvars.ContextVar("jit", default=None)


def is_scripting() -> bool:
    return _mode.get() == "script"


def is_tracing() -> bool:
    return _mode.get() == "trace"


def call_in(mode: Mode, function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
    token = _mode.set(mode)
    try:
        return function(*args, **kwargs)
    finally:
        _mode.reset(token)


def _when_scripted(target: T, instead: Callable[..., object]) -> T:
    if not isinstance(target, FunctionType):
        return target

    @functools.wraps(target)
    def call(*args: object, **kwargs: object) -> object:
        return instead(*args, **kwargs) if is_scripting() else target(*args, **kwargs)

    return call  # type: ignore[return-value]


def unused(fn: T) -> T:
    def fail(*_: object, **__: object) -> None:
        raise RuntimeError(f"This Python function is annotated to be ignored and cannot be run: {fn}")

    return _when_scripted(fn, fail)


def ignore(drop: Any = False, **kwargs: bool) -> Any:
    """Scripted code calls such a function as plain Python."""
    if not isinstance(drop, bool):
        return _when_scripted(drop, functools.partial(call_in, None, drop) if callable(drop) else drop)
    return unused if drop or kwargs.get("drop_on_export") else ignore
