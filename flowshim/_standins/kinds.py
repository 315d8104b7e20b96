"""The few shapes that a hint or a refusal takes."""

import contextlib
from dataclasses import dataclass
from types import FunctionType
from typing import Any


@dataclass
class Refused:
    """Gives a name a reason of its own. The catalog says what stands in for it."""

    reason: str


@dataclass
class Elsewhere:
    """Implemented in a module of flowshim's that has another name. That is imported on first use."""

    module: str
    name: str = ""


def refused(reason: str, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), Refused(reason))


def elsewhere(module: str, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), Elsewhere(module))


def each(value: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


def nothing(*_: Any, **__: Any) -> None:
    return None


def no(*_: Any, **__: Any) -> bool:
    return False


def yes(*_: Any, **__: Any) -> bool:
    return True


def zero(*_: Any, **__: Any) -> int:
    return 0


def first(value: Any, *_: Any, **__: Any) -> Any:
    return value


def second(_: Any, value: Any) -> Any:
    return value


def unchanged(target: Any = None, *_: Any, **options: Any) -> Any:
    """A decorator that leaves its target alone, with or without arguments of its own."""
    target = next((options[key] for key in ("model", "fn", "func", "obj") if key in options), target)
    return target if callable(target) or isinstance(target, (property, staticmethod, classmethod)) else first


def registered(*args: object, **_: object) -> object:
    """Registers nothing. As a decorator, with or without arguments, it leaves its target alone."""
    is_bare = len(args) == 1 and isinstance(args[0], (type, FunctionType))
    return args[0] if is_bare else first


class Unnoticed(contextlib.ContextDecorator):
    """A context manager or decorator with no effect."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __enter__(self) -> "Unnoticed":
        return self

    def __exit__(self, *_: Any) -> None:
        pass


class Settings:
    """Takes any setting, at any depth."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Settings())

    def __bool__(self) -> bool:
        return False

    def __or__(self, other: Any) -> "Settings":
        return self
