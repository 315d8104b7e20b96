"""The main process's side of a DataLoader's workers."""

import contextlib
import itertools
import multiprocessing
import os
import pickle
import signal
import time
import weakref
from collections.abc import Iterator
from multiprocessing.connection import wait
from typing import Any

from flowshim.utils.data._utils.fetch import Fetcher
from flowshim.utils.data._utils.worker import EXHAUSTED, FAILED, work

_GRACE_SECONDS = 5
_NO_MORE = object()


def _stop(owner: int, processes: list[Any], queues: list[Any], pipes: list[Any], stop: Any) -> None:
    if os.getpid() != owner:  # a forked child has copies of the pools that were open
        return
    stop.value = True
    for tasks in queues:
        with contextlib.suppress(RuntimeError, ValueError):  # no thread can start at interpreter exit
            tasks.put(None)
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        if process.is_alive():
            process.kill()
            process.join()
    for channel in (*queues, *pipes):
        channel.close()


class WorkerPool:
    """Deals batches to the workers in turn. Each has a pipe of its own, whose end shows that it died."""

    def __init__(self, loader: Any, fetcher: Fetcher, base_seed: int) -> None:
        context = loader.multiprocessing_context or multiprocessing.get_context()
        self.processes: list[Any] = []
        self._queues: list[Any] = []
        self._pipes: list[Any] = []
        self._timeout, self._in_order = loader.timeout or None, loader.in_order
        self._depth = (loader.prefetch_factor or 2) * loader.num_workers
        self._epoch = 0
        stop = context.RawValue("b", False)
        self.close = weakref.finalize(self, _stop, os.getpid(), self.processes, self._queues, self._pipes, stop)
        for worker in range(loader.num_workers):
            tasks, (pipe, results) = context.Queue(), context.Pipe(duplex=False)
            tasks.cancel_join_thread()
            arguments = fetcher, tasks, results, stop, worker, loader.num_workers, base_seed, loader.worker_init_fn
            process = context.Process(target=work, args=arguments, daemon=True)
            process.start()
            results.close()
            self.processes.append(process)
            self._queues.append(tasks)
            self._pipes.append(pipe)

    @property
    def closed(self) -> bool:
        return not self.close.alive

    def start_epoch(self, indices: Iterator) -> None:
        self._epoch += 1
        self._indices = indices
        self._numbers = itertools.count()
        self._turns = itertools.cycle(range(len(self.processes)))
        self._active = set(range(len(self.processes)))
        self._pending: dict[int, int] = {}  # batch number -> worker, oldest first
        self._arrived: dict[int, tuple[int, Any]] = {}
        for _ in range(self._depth):
            self._assign()

    def _assign(self) -> None:
        if not self._active or (indices := next(self._indices, _NO_MORE)) is _NO_MORE:
            return
        if self._in_order:
            worker = next(turn for turn in self._turns if turn in self._active)
        else:
            worker = min(self._active, key=list(self._pending.values()).count)
        number = next(self._numbers)
        self._pending[number] = worker
        self._queues[worker].put((self._epoch, number, indices))

    def _fail(self, message: str) -> RuntimeError:
        for process in self.processes:
            process.kill()
        self.close()
        self._pending.clear()
        return RuntimeError(message)

    def _died(self, process: Any) -> RuntimeError:
        process.join(1)
        code = process.exitcode or 0
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        return self._fail(
            f"DataLoader worker (pid {process.pid}) exited unexpectedly: it {cause}. Run with num_workers=0 to see "
            "more."
        )

    def _receive(self, deadline: float | None) -> None:
        ready = wait(self._pipes, 1 if deadline is None else min(1, max(0, deadline - time.monotonic())))
        for pipe, process in zip(self._pipes, self.processes):
            if pipe in ready:
                try:
                    message = pipe.recv_bytes()
                except (EOFError, OSError):
                    raise self._died(process) from None
                epoch, number, *outcome = pickle.loads(message)
                if epoch == self._epoch:
                    self._arrived[number] = tuple(outcome)
            elif not ready and not process.is_alive():  # a child of the worker may hold the pipe open
                raise self._died(process)
        if not ready and deadline is not None and time.monotonic() >= deadline:
            raise self._fail(f"DataLoader timed out after {self._timeout} seconds")

    def next_batch(self) -> Any:
        deadline = self._timeout and time.monotonic() + self._timeout
        while self._pending:
            number = next(iter(self._pending if self._in_order else self._arrived), -1)
            if number not in self._arrived:
                self._receive(deadline)
                continue
            worker, (kind, value) = self._pending.pop(number), self._arrived.pop(number)
            if kind == EXHAUSTED:
                self._active.discard(worker)
            self._assign()
            if kind == FAILED:
                raise value.error()
            if kind != EXHAUSTED:
                return value
        raise StopIteration
