"""Wraps functions in place, and runs code once a module has been imported."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Makes `owner.name(...)` call `around(original, ...)`, if the owner has it."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)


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
