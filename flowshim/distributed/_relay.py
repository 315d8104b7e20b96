"""Joining ranks after OneFlow's import, which is too late for this process: a helper process joins for it."""

import contextlib
import multiprocessing.util
import os
import pickle
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection, Pipe
from typing import Any

import flowshim as fs
from flowshim._backend import ranks
from flowshim._core.arrays import array_beside, to_array
from flowshim._core.tensor import Tensor
from flowshim.distributed._link import Link, Transfer, own_link, timed_out


class Relay(Link):
    def __init__(self, address: str, port: int, size: int, rank: int, timeout: float) -> None:
        self.rank, self.size, self.process = rank, size, os.getpid()
        self._pipe, far_end = Pipe()
        environment = {
            **os.environ,
            ranks.JOIN: f"{address} {port} {size} {rank}",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        command = [sys.executable, "-c", f"from {__name__} import serve; serve({far_end.fileno()})"]
        self._helper = subprocess.Popen(command, env=environment, pass_fds=[far_end.fileno()], stdin=subprocess.DEVNULL)
        far_end.close()
        self._follower = threading.Thread(target=self._follow_helper, daemon=True)
        self._follower.start()
        # Unlike atexit, this also runs in a process that multiprocessing forked.
        multiprocessing.util.Finalize(None, self._finish, exitpriority=0)
        self.transfer([], "init_process_group", timeout)

    def _follow_helper(self) -> None:
        if self._helper.wait():  # it has said why
            time.sleep(1)  # this process may be about to print an error of its own
            sys.stdout.flush()
            os._exit(1)

    def _finish(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(None)

    def transfer(self, transfers: list[Transfer], label: str = "", timeout: float | None = None) -> list[Any]:
        try:
            self._pipe.send_bytes(pickle.dumps(transfers))  # send() would move the tensors in them to shared memory
            if not self._pipe.poll(timeout):
                self._helper.kill()
                raise RuntimeError(timed_out(self.rank, label, timeout or 0))
            return self._pipe.recv()
        except (EOFError, OSError):
            raise RuntimeError("the connection to the other ranks has ended; the cause is printed above") from None

    def total(self, tensor: Tensor) -> Tensor:
        self._pipe.send(to_array(tensor))
        return array_beside(self._pipe.recv(), tensor)


def _next_request(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except EOFError:
        sys.exit(f"flowshim: rank {own_link.rank} was killed")


def serve(descriptor: int) -> None:
    pipe = Connection(descriptor)
    while (request := _next_request(pipe)) is not None:
        if isinstance(request, list):
            pipe.send_bytes(pickle.dumps(own_link.transfer(request)))
        else:
            pipe.send(to_array(own_link.total(fs.tensor(request))))
