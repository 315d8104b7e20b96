"""jit.script: a module gets attributes and a training flag of its own, and shares its tensors."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..nn import Module
from ._copies import copied
from ._modes import is_tracing
from ._module import RecursiveScriptModule, ScriptFunction, ScriptModule

T = TypeVar("T")


def script_if_tracing(fn: Callable[..., T]) -> Callable[..., T]:
    scripted = ScriptFunction(fn)

    @functools.wraps(fn)
    def call(*args: object, **kwargs: object) -> T:
        return cast(T, scripted(*args, **kwargs)) if is_tracing() else fn(*args, **kwargs)

    return call


def script(
    obj: Any, optimize: object = None, _frames_up: int = 0, _rcb: object = None, example_inputs: object = None
) -> Any:
    if isinstance(obj, (ScriptModule, ScriptFunction, type)):
        return obj
    if isinstance(obj, Module):
        return RecursiveScriptModule(copied(obj, {}), {})
    return ScriptFunction(obj) if callable(obj) else copied(obj, {})
