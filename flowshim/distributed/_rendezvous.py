"""How the launchers of several machines get their numbers, for --rdzv-backend=c10d. The endpoint's is the first."""

import contextlib
import json
import socket
import time
from dataclasses import asdict, dataclass

from flowshim._backend import ports


@dataclass(frozen=True)
class Place:
    node: int
    nodes: int
    port: int  # on which the ranks meet


@dataclass(frozen=True)
class Rendezvous:
    host: str
    port: int
    job: str
    least: int
    most: int
    join_timeout: float
    last_call_timeout: float  # for more machines, once there are enough

    def meet(self) -> Place:
        deadline = time.monotonic() + self.join_timeout
        while time.monotonic() < deadline:
            if server := self._server():
                with server:
                    return self._lead(server, deadline)
            with contextlib.suppress(OSError, ValueError, TypeError):
                with socket.create_connection((self.host, self.port), self.join_timeout) as leader:
                    leader.sendall(self._greeting())
                    return Place(**json.loads(leader.makefile("rb").readline()))
            time.sleep(0.2)
        raise TimeoutError(f"no launcher of the job {self.job!r} answered at {self.host}:{self.port}")

    def _greeting(self) -> bytes:
        return json.dumps({"job": self.job}).encode() + b"\n"

    def _server(self) -> socket.socket | None:
        """None on another machine than the endpoint, or if a launcher there was quicker."""
        with contextlib.suppress(OSError):
            with socket.socket() as probe:
                probe.bind((self.host, 0))
            return ports.listen(self.host, self.port)
        return None

    def _lead(self, server: socket.socket, deadline: float) -> Place:
        with contextlib.ExitStack() as callers:
            others: list[socket.socket] = []
            while len(others) + 1 < self.most and time.monotonic() < deadline:
                if len(others) + 1 >= self.least:
                    deadline = min(deadline, time.monotonic() + self.last_call_timeout)
                with contextlib.suppress(OSError):
                    server.settimeout(max(deadline - time.monotonic(), 0.01))
                    caller = callers.enter_context(server.accept()[0])
                    caller.settimeout(10)
                    if caller.makefile("rb").readline(len(self._greeting())) == self._greeting():
                        others.append(caller)
            if len(others) + 1 < self.least:
                raise TimeoutError(f"only {len(others) + 1} of {self.least} machines came to {self.host}:{self.port}")
            port = ports.free_port()
            for node, other in enumerate(others, 1):
                other.sendall(json.dumps(asdict(Place(node, len(others) + 1, port))).encode() + b"\n")
            return Place(0, len(others) + 1, port)
