"""OneFlow orders all work by its data, so there is one stream, and an event is a point in time."""

import contextlib
import time
from typing import Any

from .._backend import inline
from .._core import devices


class Stream(contextlib.nullcontext[None]):
    def __init__(self, device: Any = None, priority: int = 0) -> None:
        super().__init__()
        self.device = devices.usable("cuda" if device is None else device)

    def wait_stream(self, stream: "Stream") -> None:
        """Work already waits for the data that it needs."""

    wait_event = wait_stream

    def synchronize(self) -> None:
        inline.wait_for_ops()


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._time = 0.0

    def record(self, stream: Stream | None = None) -> None:
        devices.usable("cuda")
        inline.wait_for_ops()
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        """record() has waited already."""

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        return 1000 * (end_event._time - self._time)


def current_stream(device: Any = None) -> Stream:
    return Stream(device)


default_stream = current_stream


def stream(stream: Stream | None) -> Any:
    return contextlib.nullcontext()
