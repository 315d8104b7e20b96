"""Starting one function in several processes, and ending them all if one fails."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any

from flowshim._backend import ranks
from flowshim._backend.ports import free_port

_GRACE_SECONDS = 5


class ProcessException(Exception):
    def __init__(self, msg: str, error_index: int, pid: int) -> None:
        super().__init__(msg, error_index, pid)
        self.msg = msg
        self.error_index = error_index
        self.pid = self.error_pid = pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    pass


class ProcessExitedException(ProcessException):
    def __init__(
        self, msg: str, error_index: int, error_pid: int, exit_code: int = 1, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code = exit_code
        self.signal_name = signal_name


class _Parcel:
    """A call that is pickled when its process starts, as queues and locks need, but sent once all have started.

    A spawned child reads nothing until it has joined the others, so large arguments would hold up their start.
    """

    def __init__(self, context: Any, function: Callable[..., Any], args: tuple) -> None:
        self.call = function, args
        self._receiving, self._sending = context.Pipe(duplex=False)
        self._pickled: Any = None

    def __reduce__(self) -> tuple:
        self._pickled = ForkingPickler.dumps(self.call)
        return _open_parcel, (self._receiving,)

    def send(self) -> None:
        self._receiving.close()
        with contextlib.suppress(OSError), self._sending:  # a child that has died is reported by join
            if self._pickled is not None:
                self._sending.send_bytes(self._pickled)


def _open_parcel(pipe: Any) -> SimpleNamespace:
    return SimpleNamespace(call=pipe.recv())


def _run(parcel: Any, index: int, errors: Any) -> None:
    function, args = parcel.call
    try:
        function(index, *args)
    except KeyboardInterrupt:
        pass  # the parent heard it too
    except Exception:
        errors.send((time.monotonic(), traceback.format_exc()[-30000:]))  # short enough never to fill the pipe
        sys.exit(1)


class ProcessContext:
    def __init__(self, processes: list[Any], errors: list[Any]) -> None:
        self.processes = processes
        self._errors = errors

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def _first_failure(self) -> ProcessException:
        raised = [(*pipe.recv(), index) for index, (pipe, _) in enumerate(self._errors) if pipe.poll()]
        if raised:
            _, trace, index = min(raised)
            message = f"\n\n-- Process {index} terminated with the following error:\n{trace}"
            return ProcessRaisedException(message, index, self.processes[index].pid)
        failed = [(index, process) for index, process in enumerate(self.processes) if process.exitcode]
        index, process = min(failed, key=lambda item: item[1].exitcode in (1, -signal.SIGABRT))  # those may be effects
        name = signal.Signals(-process.exitcode).name if process.exitcode < 0 else None
        how = f"signal {name}" if name else f"exit code {process.exitcode}"
        return ProcessExitedException(
            f"process {index} terminated with {how}", index, process.pid, process.exitcode, name
        )

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Whether all have ended. It returns when one does, and raises if one failed."""
        running = {process.sentinel: process for process in self.processes if process.exitcode is None}
        if running and not any(process.exitcode for process in self.processes):
            for sentinel in wait(list(running), timeout):
                running[sentinel].join()
        if not any(process.exitcode for process in self.processes):
            return all(process.exitcode == 0 for process in self.processes)
        failure = self._first_failure()
        for action, patience in (("terminate", grace_period or 0), ("kill", _GRACE_SECONDS)):
            deadline = time.monotonic() + patience
            for process in self.processes:
                process.join(max(0, deadline - time.monotonic()))
                getattr(process, action)()
        raise failure


SpawnContext = ProcessContext


def start_processes(
    fn: Callable[..., Any],
    args: tuple = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    context: Any = multiprocessing.get_context(start_method)
    errors = [context.Pipe(duplex=False) for _ in range(nprocs)]
    parcels = [_Parcel(context, fn, args) for _ in range(nprocs)]
    processes = [context.Process(target=_run, args=(parcels[i], i, errors[i][1]), daemon=daemon) for i in range(nprocs)]
    port = free_port()
    try:
        for index, process in enumerate(processes):
            # OneFlow joins its ranks when it is imported, which is before the function can ask for it.
            if start_method == "spawn" and nprocs > 1:
                os.environ[ranks.JOIN] = f"127.0.0.1 {port} {nprocs} {index}"
            process.start()
    finally:
        os.environ.pop(ranks.JOIN, None)
    for parcel in parcels:
        threading.Thread(target=parcel.send, daemon=True).start()
    started = ProcessContext(processes, errors)
    if not join:
        return started
    while not started.join():
        pass
    return None


def spawn(
    fn: Callable[..., Any],
    args: tuple = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    return start_processes(fn, args, nprocs, join, daemon, start_method)
