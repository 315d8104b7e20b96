"""What runs in a DataLoader's worker process."""

import contextlib
import os
import pickle
import queue
import random
import signal
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._ops.pickling import dumps_batch
from flowshim.utils.data._utils.fetch import Fetcher

BATCH, EXHAUSTED, FAILED = range(3)
_PARENT_CHECK_SECONDS = 2


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    return _worker_info


@dataclass(frozen=True)
class _IterableDatasetStopIteration:
    """This and the next two are for loaders that libraries build from PyTorch's parts, such as torchdata's."""

    worker_id: int


@dataclass(frozen=True)
class _ResumeIteration:
    seed: int | None = None


class ManagerWatchdog:
    def __init__(self) -> None:
        self._parent = os.getppid()

    def is_alive(self) -> bool:
        return os.getppid() == self._parent


class _Verbatim(str):
    """KeyError prints the repr of its message, which would put a traceback on one line."""

    __repr__ = str.__str__


class Failure:
    """An exception on its way to the main process."""

    def __init__(self, error: Exception, worker: int) -> None:
        self.kind = type(error)
        self.message = (
            f"Caught {self.kind.__name__} in DataLoader worker process {worker}.\nOriginal {traceback.format_exc()}"
        )
        try:
            pickle.dumps(self.kind)
        except Exception:
            self.kind = RuntimeError

    def error(self) -> Exception:
        try:
            return self.kind(_Verbatim(self.message))
        except Exception:
            return RuntimeError(self.message)


def _generate_state(base_seed: int, worker_id: int) -> list[int]:
    return list(np.random.SeedSequence([worker_id, base_seed & 0xFFFFFFFF, base_seed >> 32, 0]).generate_state(4))


def _seed(base_seed: int, worker: int) -> None:
    random.seed(base_seed + worker)
    fs.manual_seed(base_seed + worker)
    np.random.seed(_generate_state(base_seed, worker))


def _send_all(outbox: queue.SimpleQueue, results: Any) -> None:
    """On a thread of its own, so that reading goes on while the pipe is full."""
    with contextlib.suppress(OSError):
        while True:
            results.send_bytes(outbox.get())


def _end_with(parent: ManagerWatchdog) -> None:
    while parent.is_alive():
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)


def work(
    fetcher: Fetcher, tasks: Any, results: Any, stop: Any, worker: int, count: int, base_seed: int, init: Any
) -> None:
    global _worker_info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process hears it too, and ends the workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    outbox: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(outbox, results), daemon=True).start()
    threading.Thread(target=_end_with, args=(ManagerWatchdog(),), daemon=True).start()
    fs.set_num_threads(1)
    _seed(base_seed, worker)
    _worker_info = WorkerInfo(worker, count, base_seed + worker, fetcher.dataset)
    current_epoch = None
    while (task := tasks.get()) is not None and not stop.value:
        epoch, number, indices = task
        try:
            if init is not None:
                init(worker)
                init = None
            if epoch != current_epoch:
                fetcher.restart()
                current_epoch = epoch
            outbox.put(dumps_batch((epoch, number, BATCH, fetcher.fetch(indices))))
        except StopIteration:
            outbox.put(pickle.dumps((epoch, number, EXHAUSTED, None)))
        except Exception as error:
            outbox.put(pickle.dumps((epoch, number, FAILED, Failure(error, worker))))
