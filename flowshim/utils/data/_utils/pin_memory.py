"""Moving a batch into page-locked memory."""

import contextlib
import queue
import threading
from typing import Any

from flowshim.utils.data._utils.collate import _map_container

_POLL_SECONDS = 1


def pin_memory(data: Any, device: Any = None) -> Any:
    return data.pin_memory() if hasattr(data, "pin_memory") else _map_container(pin_memory, data)


def _pin_memory_loop(
    in_queue: queue.Queue, out_queue: queue.Queue, device_id: int, done_event: threading.Event, device: object
) -> None:
    """The thread that a library's loader puts behind its workers."""
    while not done_event.is_set():
        with contextlib.suppress(queue.Empty):
            number, batch = in_queue.get(timeout=_POLL_SECONDS)
            out_queue.put((number, pin_memory(batch)))
