"""What script, trace and freeze return."""

import copy
import functools
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from .._core.transforms import indivisible
from ..nn import Module
from ._modes import Mode, call_in


class ScriptFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.name = getattr(function, "__name__", type(function).__name__)
        self._function = function

    @indivisible
    def __call__(self, *args: object, **kwargs: object) -> Any:
        return call_in("script", self._function, *args, **kwargs)


class ScriptModule(Module):
    """A subclass that a program defines is a plain module."""


class CompiledModule(ScriptModule):
    """Stands before a private copy of a module, which runs. As in PyTorch, it is no instance of that module's class."""

    _mode: Mode
    _eager: Module

    def __init__(self, eager: Module, memo: dict[int, Module]) -> None:
        super().__init__()
        memo[id(eager)] = self
        children = {name: self._around(child, memo) for name, child in eager._modules.items()}
        self.__dict__.update(_eager=eager, _parameters=eager._parameters, _buffers=eager._buffers, _modules=children)
        self.__dict__.update(training=eager.training, original_name=type(eager).__name__)

    def _around(self, child: Module | None, memo: dict[int, Module]) -> Module | None:
        if not isinstance(child, Module) or isinstance(child, CompiledModule):
            return child
        return memo[id(child)] if id(child) in memo else self._child_class()(child, memo)

    def _child_class(self) -> type["CompiledModule"]:
        return type(self)

    @indivisible
    def _run(self, name: str, /, *args: object, **kwargs: object) -> Any:
        return self._call(name, *args, **kwargs)

    def _call(self, name: str, /, *args: object, **kwargs: object) -> object:
        return call_in(self._mode, getattr(self._eager, name), *args, **kwargs)

    def forward(self, *args: object, **kwargs: object) -> Any:
        return self._run("__call__", *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or "_eager" not in vars(self):
                raise
        found = getattr(self._eager, name)
        if isinstance(found, MethodType):
            return functools.partial(self._run, name)
        return copy.copy(found) if type(found) in (list, dict) else found  # PyTorch converts these at each read

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._modules:
            if not isinstance(value, ScriptModule):
                raise RuntimeError(f"Cannot re-assign the module '{name}' of a ScriptModule with a non-scripted one")
            self._eager._modules[name] = value
        super().__setattr__(name, value)

    def _shown(self, member: object) -> object:
        """A container gives out the stand-ins of its children."""
        pairs = zip(self._eager._modules.values(), self._modules.values())
        return next((shown for child, shown in pairs if child is member), member)

    def __getitem__(self, key: object) -> Any:
        return self._shown(self._eager[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self._shown, self._eager)

    def __len__(self) -> int:
        return len(self._eager)

    def __contains__(self, key: object) -> bool:
        return key in self._eager

    def __bool__(self) -> bool:
        return True

    def extra_repr(self) -> str:
        return f"original_name={self.original_name}"


class RecursiveScriptModule(CompiledModule):
    _mode = "script"

    def __setattr__(self, name: str, value: object) -> None:
        is_member = name in self._modules or name in self._parameters or name in self._buffers
        if not is_member and name in vars(self._eager):
            setattr(self._eager, name, value)
            if name not in vars(self):
                return
        super().__setattr__(name, value)
