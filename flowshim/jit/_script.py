"""jit.script: a module gets attributes and a training flag of its own, and shares its tensors."""

from typing import Any

from ..nn import Module
from ._copies import copied
from ._module import RecursiveScriptModule, ScriptFunction, ScriptModule


def script(
    obj: Any, optimize: object = None, _frames_up: int = 0, _rcb: object = None, example_inputs: object = None
) -> Any:
    if isinstance(obj, (ScriptModule, ScriptFunction, type)):
        return obj
    if isinstance(obj, Module):
        return RecursiveScriptModule(copied(obj, {}), {})
    return ScriptFunction(obj) if callable(obj) else copied(obj, {})
