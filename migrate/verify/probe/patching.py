"""Wraps functions in place, and runs code once a module has been imported."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from types import CodeType, MethodType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])
PASSING_ON: set[CodeType] = set()


def passes_on(function: _Function) -> _Function:
    """Marks a function of ours whose calls of the framework are the program's, and not its own."""
    PASSING_ON.add(function.__code__)
    return function


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Makes `owner.name(...)` call `around(original, ...)`, if the owner has it."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    @passes_on
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)


class _Op:
    """Equals what it wraps: libraries keep tables of the ops that their `__torch_function__` is asked for."""

    def __init__(self, original: Callable[..., object], around: Callable[..., object], is_method: bool) -> None:
        self.__wrapped__, self._around, self._is_method = original, around, is_method

    @passes_on
    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return self._around(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., object]:
        return self if instance is None or not self._is_method else MethodType(self, instance)

    def __getattr__(self, name: str) -> object:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self.__wrapped__ == other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __deepcopy__(self, memo: object) -> _Op:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial, (self.__wrapped__,)


def wrap_op(owner: object, name: str, around: Callable[..., object]) -> None:
    setattr(owner, name, _Op(getattr(owner, name), around, isinstance(owner, type)))


class AfterImport:
    def __init__(self, callbacks: dict[str, Callable[[Any], None]]) -> None:
        self._callbacks = {name: callback for name, callback in callbacks.items() if name not in sys.modules}
        for name in callbacks.keys() - self._callbacks.keys():
            callbacks[name](sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        callback = self._callbacks.pop(name, None)
        if callback is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._callbacks[name] = callback
        if spec is not None and spec.loader is not None:

            def execute(original: Callable[[Any], None], module: Any) -> None:
                original(module)
                if self._callbacks.pop(name, None):
                    callback(sys.modules[name])

            wrap(spec.loader, "exec_module", execute)
        return spec
