"""Modes that only watch, as the profiler does. They lie under all others, and stay on during a backward pass."""

import threading
from collections.abc import Callable, Mapping, Sequence

from .state import context


class _Watching(threading.local):
    observers: tuple["Observer", ...] = ()


watching = _Watching()


class Observer:
    def watch(self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        """Makes a call of the program's."""
        raise NotImplementedError

    def __torch_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        if context.saves is not None:  # a part of one of flowshim's own derivatives
            return function(*args, **kwargs)
        return self.watch(function, args, kwargs)

    def start(self) -> None:
        watching.observers = (self, *watching.observers)
        context.function_modes = (self, *context.function_modes)

    def stop(self) -> None:
        watching.observers = tuple(each for each in watching.observers if each is not self)
        context.function_modes = tuple(mode for mode in context.function_modes if mode is not self)
