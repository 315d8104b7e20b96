"""Times the calls of the thread that started it."""

import contextlib
import copy
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence

from .._core.observers import Observer
from .._core.tensor import Tensor
from ._events import EventList, FunctionEvent, Interval

_ATEN_NAMES = {"__getitem__": "index", "__setitem__": "index_put_"}
running: list["Recording"] = []


def _now() -> float:
    return time.perf_counter_ns() / 1000


def warn_of_unmeasured(**asked: object) -> None:
    if names := [name for name, is_asked in asked.items() if is_asked]:
        warnings.warn(f"flowshim's profiler measures time on the host, and ignores {', '.join(names)}", stacklevel=3)


class Recording(Observer):
    def __init__(self, records_shapes: bool) -> None:
        self.events, self._records_shapes = EventList(), records_shapes
        self._open: list[FunctionEvent] = []
        self._origin, self.thread = _now(), threading.get_native_id()

    def start(self) -> None:
        super().start()
        running.append(self)

    def stop(self) -> None:
        super().stop()
        running.remove(self)
        if self._open:
            self.close(self._open[0])

    def open(self, name: str, args: Sequence[object] | None = None) -> FunctionEvent:
        """Without arguments, it is a range that the program has named."""
        shapes = [list(x.shape) if isinstance(x, Tensor) else [] for x in args or ()] if self._records_shapes else []
        parent, now = self._open[-1] if self._open else None, _now() - self._origin
        event = FunctionEvent(len(self.events), name, self.thread, Interval(now, now), shapes, args is None, parent)
        if parent is not None:
            parent.cpu_children.append(event)
        self.events.append(event)
        self._open.append(event)
        return event

    def close(self, event: FunctionEvent) -> None:
        """And what was opened inside it, so that events nest."""
        now = _now() - self._origin
        while event in self._open:
            self._open.pop().time_range.end = now

    def watch(self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        name = function.__name__
        is_pass = name in ("backward", "grad")
        label = getattr(function, "_qualified_op_name", None) or getattr(function, "_name", None)
        event = self.open(label or (f"autograd::{name}" if is_pass else f"aten::{_ATEN_NAMES.get(name, name)}"), args)
        try:
            return function(*args, **kwargs)
        finally:
            self.close(event)


class record_function(contextlib.ContextDecorator):
    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args = name, args
        self._events: list[tuple[Recording, FunctionEvent]] = []

    def _recreate_cm(self) -> "record_function":
        return copy.copy(self)

    def __enter__(self) -> "record_function":
        thread = threading.get_native_id()
        self._events = [(each, each.open(self.name)) for each in running if each.thread == thread]
        return self

    def __exit__(self, *_: object) -> None:
        for recording, event in self._events:
            recording.close(event)
