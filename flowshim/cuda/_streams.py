"""OneFlow orders all work by its data, so a stream is only a name, and an event is a point in time."""

import itertools
import threading
import time

from .._backend import gpus
from .._core import devices
from .._core.errors import require
from .._core.pending import raise_pending
from .._core.state import context


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}


_current, _numbers = _Current(), itertools.count(1)


class Stream:
    def __init__(self, device: devices.Named | None = None, priority: int = 0) -> None:
        self.device_index = devices.gpu_index(device)
        self.device, self.priority, self.stream_id = devices.device(self.device_index), priority, next(_numbers)
        self._entered: list[StreamContext] = []

    def wait_stream(self, stream: "Stream") -> None:
        """Work already waits for the data that it needs."""

    def wait_event(self, event: "Event") -> None:
        """Likewise."""

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        if self.device_index in devices.started_gpus:
            gpus.synchronize(self.device_index)
            raise_pending()

    def query(self) -> bool:
        self.synchronize()
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device_index, self.stream_id))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} stream_id={self.stream_id}>"

    def __enter__(self) -> "Stream":
        self._entered.append(StreamContext(self))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop().__exit__()


class Event:
    """One that keeps time waits for the GPU when it is recorded, and any other when it is asked."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> None:
        self._keeps_time, self._time = enable_timing, 0.0
        self._stream: Stream | None = None

    @property
    def device(self) -> "devices.device | None":
        return None if self._stream is None else self._stream.device

    def record(self, stream: Stream | None = None) -> None:
        self._stream = stream or current_stream()
        if self._keeps_time:
            self._stream.synchronize()
            self._time = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        """Work already waits for the data that it needs."""

    def synchronize(self) -> None:
        if self._stream is not None and not self._keeps_time:
            self._stream.synchronize()

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        both = (self, end_event)
        require(all(e._keeps_time for e in both), "Both events must be created with enable_timing=True", ValueError)
        require(all(e._stream for e in both), "Both events must be recorded before elapsed_time", ValueError)
        return 1000 * (end_event._time - self._time)


def default_stream(device: devices.Named | None = None) -> Stream:
    found = Stream(device)
    found.stream_id = 0
    return found


def current_stream(device: devices.Named | None = None) -> Stream:
    return _current.streams.get(devices.gpu_index(device)) or default_stream(device)


def set_stream(stream: Stream | None) -> None:
    """As in PyTorch, its GPU becomes the current one."""
    if stream is not None:
        _current.streams[stream.device_index], context.current_gpu = stream, stream.device_index


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._before: list[Stream] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._before = [current_stream(self.stream.device), current_stream()]
            set_stream(self.stream)

    def __exit__(self, *_: object) -> None:
        for earlier in self._before:
            set_stream(earlier)


def stream(stream: Stream | None) -> StreamContext:
    return StreamContext(stream)
