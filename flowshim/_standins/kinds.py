"""The few shapes that a hint or a refusal takes."""

import contextlib
from dataclasses import dataclass
from typing import Any

from .._core.errors import refuse


@dataclass
class Refused:
    reason: str

    def named(self, name: str) -> type:
        """A class, so that it serves in annotations, isinstance() and lists of bases as well as in calls."""
        reason = self.reason
        members = {
            "__new__": lambda *_, **__: refuse(name, reason),
            "__class_getitem__": classmethod(lambda cls, _: cls),
        }
        return type(name.rpartition(".")[2], (), {**members, "_refused": reason})


def refused(reason: str, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), Refused(reason))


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
