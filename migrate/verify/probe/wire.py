"""The pipes between the processes. A full pipe makes its writer wait, which keeps the runs in step."""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
import struct
import threading
from collections import Counter, OrderedDict
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

HEADER = struct.Struct("<Q")
_LOOKAHEAD_BYTES = 512 * 2**20
_EVENT_BYTES = 4096  # counted for each event beside its array


class Event(NamedTuple):
    number: float
    key: tuple
    facts: dict[str, Any]
    array: np.ndarray | None


def frame(message: Any) -> bytes:
    data = pickle.dumps(message, protocol=4)
    return HEADER.pack(len(data)) + data


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


class Waiting:
    """One shared byte that says whether this process waits for another. It tells which of them hangs."""

    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:
            self._flag = mmap.mmap(file.fileno(), 1)

    def __enter__(self) -> None:
        self._flag[0] = 1

    def __exit__(self, *_: object) -> None:
        self._flag[0] = 0


class _Buffer:
    """Feeds one pipe from a thread."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._bytes = descriptor, 0
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._room = threading.Condition()
        threading.Thread(target=self._feed, daemon=True).start()

    def put(self, data: bytes) -> None:
        with self._room:
            self._room.wait_for(lambda: self._bytes < _LOOKAHEAD_BYTES)
            self._bytes += len(data)
        self._queue.put(data)

    def _feed(self) -> None:
        while data := self._queue.get():
            with contextlib.suppress(BrokenPipeError):
                write_all(self._descriptor, data)
            with self._room:
                self._bytes -= len(data)
                self._room.notify()


class Broadcast:
    """The reference's events, to each run that is still listening."""

    def __init__(self, descriptors: list[int], waiting: Waiting, buffered: bool) -> None:
        """A rank must be `buffered`: a run that reads ahead on one rank needs all ranks to go on."""
        self._descriptors, self._waiting, self._number = descriptors, waiting, 0
        self._buffers = {descriptor: _Buffer(descriptor) for descriptor in descriptors if buffered}

    def send(self, key: tuple, facts: dict[str, Any], array: np.ndarray | None = None) -> None:
        self._number += 1
        # Arrays go as raw bytes: the interpreters may have NumPy releases that cannot read each other's pickles.
        head = frame((self._number, key, facts, None if array is None else (array.dtype.str, array.shape)))
        body = b"" if array is None else array.reshape(-1).view(np.uint8).data
        with self._waiting:
            whole = head + bytes(body) if self._buffers else b""
            for buffer in self._buffers.values():
                buffer.put(whole)
            for descriptor in () if self._buffers else list(self._descriptors):
                try:
                    write_all(descriptor, head)
                    write_all(descriptor, body)
                except BrokenPipeError:
                    self._descriptors.remove(descriptor)


class Inbox:
    """Finds the reference's events by key. Between two barriers they may come in any order, or not at all."""

    def __init__(self, descriptor: int, waiting: Waiting, keeps: bool) -> None:
        self._file, self._waiting, self._keeps = open(descriptor, "rb"), waiting, keeps
        self._ahead: OrderedDict[tuple, Event] = OrderedDict()
        self._bytes, self._taken = 0, 0.0
        self._barrier: Event | None = None
        self._kept: dict[tuple, np.ndarray | None] = {}
        self.passed_over: Counter[str] = Counter()  # results that this run never asked for, by their line

    def take(self, key: tuple) -> Event | None:
        while key not in self._ahead and self._barrier is None and self._has_room():
            self._read()
        event = self._ahead.pop(key, None)
        if event is not None:
            self._bytes -= _size(event)
            self._taken = max(self._taken, event.number)
        return event

    def next_barrier(self) -> Event:
        while self._barrier is None:
            self._drop(len(self._ahead))
            self._read()
        self._drop(len(self._ahead))
        barrier, self._barrier = self._barrier, None
        return barrier

    def _drop(self, count: int) -> None:
        for _ in range(count):
            event = self._ahead.popitem(last=False)[1]
            self._bytes -= _size(event)
            if "result_at" in event.facts:
                self.passed_over[event.facts["result_at"]] += event.facts.get("results", 1)

    def close(self) -> None:
        self._file.close()

    def _has_room(self) -> bool:
        while self._bytes > _LOOKAHEAD_BYTES and self._ahead:
            if next(iter(self._ahead.values())).number > self._taken:
                return False
            self._drop(1)
        return True

    def _read(self) -> None:
        with self._waiting:
            number, key, facts, layout = pickle.loads(self._exactly(HEADER.unpack(self._exactly(HEADER.size))[0]))
            array = None
            if layout is not None:
                array = np.empty(layout[1], layout[0])
                if self._file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
                    os._exit(0)
        for name in facts.get("forget", ()):
            self._kept.pop(name, None)
        if self._keeps and "kept_as" in facts:  # weights and gradients are sent only when they have changed
            array = self._kept[facts["kept_as"]] = self._kept[facts["kept_as"]] if facts["same"] else array
        event = Event(number, key, facts, array)
        if key[0] == "barrier":
            self._barrier = event
        else:
            self._ahead[key] = event
            self._bytes += _size(event)

    def _exactly(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:  # the reference has died, and its own end is the one to report
            os._exit(0)
        return data


def _size(event: Event) -> int:
    return _EVENT_BYTES + (0 if event.array is None or event.facts.get("same") else event.array.nbytes)
