"""no_grad and its kin."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from .._backend import engine
from .state import context

is_grad_enabled = engine.is_grad_enabled


class Decorating:
    """A context manager that also decorates functions and generators."""

    def __enter__(self) -> None:
        raise NotImplementedError

    def __exit__(self, *_: Any) -> None:
        raise NotImplementedError

    def clone(self) -> "Decorating":
        return type(self)()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.clone():
                return function(*args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with self.clone():
                        item = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as error:
                    resume, sent = generator.throw, error

        return functools.wraps(function)(iterate if inspect.isgeneratorfunction(function) else call)


class no_grad(Decorating):
    mode = False

    def __new__(cls, function: Any = None) -> Any:
        self = super().__new__(cls)
        return self if function is None else self(function)

    def __enter__(self) -> None:
        self.prev = is_grad_enabled()
        engine.set_grad_enabled(self.mode)

    def __exit__(self, *_: Any) -> None:
        engine.set_grad_enabled(self.prev)


class enable_grad(no_grad):
    mode = True


class set_grad_enabled(Decorating):
    """Takes effect when it is made, so a plain call works too."""

    def __init__(self, mode: bool) -> None:
        self.prev, self.mode = is_grad_enabled(), bool(mode)
        engine.set_grad_enabled(self.mode)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        engine.set_grad_enabled(self.prev)
        return super().__call__(function)

    def __enter__(self) -> None:
        engine.set_grad_enabled(self.mode)

    def __exit__(self, *_: Any) -> None:
        engine.set_grad_enabled(self.prev)

    def clone(self) -> Decorating:
        return set_grad_enabled(self.mode)


class inference_mode(Decorating):
    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def __enter__(self) -> None:
        self.prev = is_grad_enabled(), context.inference
        engine.set_grad_enabled(not self.mode)
        context.inference = self.mode

    def __exit__(self, *_: Any) -> None:
        engine.set_grad_enabled(self.prev[0])
        context.inference = self.prev[1]

    def clone(self) -> Decorating:
        return inference_mode(self.mode)
