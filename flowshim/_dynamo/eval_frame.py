"""torch.compile. A program runs eagerly, but a compiled module is wrapped as in PyTorch, so that its keys match."""

import functools
import os
from collections.abc import Callable, Sized
from typing import Any, TypeVar, overload

from .._core.portable import Reduced, portable
from ..nn.modules.module import Module

_Target = TypeVar("_Target")


class OptimizeContext:
    """How a module is to be compiled. From a pickle of PyTorch's it gets the parts of a compiler, and drops them."""

    def __init__(self, *compiler: object, **options: object) -> None:
        self.options = options

    def __setstate__(self, state: dict[str, object]) -> None:
        self.options = {"dynamic": state.get("dynamic")}

    def __call__(self, fn: _Target) -> _Target:
        is_plain_module = isinstance(fn, Module) and not isinstance(fn, OptimizedModule)
        return OptimizedModule(fn, self) if is_plain_module else fn  # type: ignore[arg-type, return-value]


class DisableContext(OptimizeContext):
    def __reduce__(self) -> Reduced:
        return portable("_dynamo.eval_frame.DisableContext"), ()


class OptimizedModule(Module):
    """Holds the module as its child `_orig_mod`. Attributes that it lacks are read and written there."""

    _opt_mod_attributes = frozenset({"_orig_mod", "dynamo_ctx", "forward", "__dict__"})

    def __init__(self, mod: Module, dynamo_ctx: OptimizeContext) -> None:
        super().__init__()
        del self.__dict__["training"]
        self._modules["_orig_mod"] = mod
        self.dynamo_ctx = dynamo_ctx

    def forward(self, *args: object, **kwargs: object) -> Any:
        return self._orig_mod(*args, **kwargs)

    @property
    def training(self) -> bool:
        return bool(self._orig_mod.training)

    @training.setter
    def training(self, value: bool) -> None:
        self._orig_mod.training = value

    def _is_own(self, name: str) -> bool:
        return name in self._opt_mod_attributes or hasattr(type(self), name)

    def __getattr__(self, name: str) -> Any:
        inner = super().__getattr__("_orig_mod")
        return inner if name == "_orig_mod" else getattr(inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_own(name):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_own(name):
            super().__delattr__(name)
        else:
            delattr(self._orig_mod, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._orig_mod), *super().__dir__()})

    def __len__(self) -> int:
        if not isinstance(self._orig_mod, Sized):
            raise TypeError(f"{type(self._orig_mod).__name__} does not support len()")
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __reduce__(self) -> Reduced:
        """As a call of torch.compile, so that PyTorch builds its own compiler for it."""
        if type(self.dynamo_ctx) is not OptimizeContext:
            return portable("_dynamo.eval_frame.OptimizedModule"), (self._orig_mod, self.dynamo_ctx)
        return functools.partial(compile, **self.dynamo_ctx.options), (self._orig_mod,)


def _unchanged(model: _Target) -> _Target:
    return model


@overload
def compile(model: None = None, *, disable: bool = False, **options: object) -> Callable[[_Target], _Target]: ...
@overload
def compile(model: _Target, *, disable: bool = False, **options: object) -> _Target: ...
def compile(model: object = None, *, disable: bool = False, **options: object) -> object:
    if options.get("mode") is not None and options.get("options") is not None:
        raise RuntimeError("Either mode or options can be specified, but both can't be specified at the same time.")
    kept = {name: value for name, value in options.items() if not callable(value)}  # a backend may not pickle
    is_off = disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1"
    wrap = _unchanged if is_off else OptimizeContext(**kept)
    return wrap if model is None else wrap(model)


compile.__module__ = "flowshim"


def optimize(backend: object = "inductor", *, disable: bool = False, **options: object) -> Callable[[_Target], _Target]:
    return compile(backend=backend, disable=disable)


def disable(fn: object = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return DisableContext() if fn is None else DisableContext()(fn)
