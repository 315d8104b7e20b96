"""Ports on which ranks meet."""

import contextlib
import hashlib
import os
import socket
import time

PATIENCE_SECONDS = 600
_NEIGHBOURS = 16


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def listen(address: str, port: int) -> socket.socket:
    """For ranks that know this machine by that address. A machine's own name may mean loopback to it."""
    return socket.create_server((address if address in ("localhost", "127.0.0.1") else "", port), backlog=1024)


def is_held_by_torchrun() -> bool:
    """Whether its store listens on MASTER_PORT."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "False"


def agree_on_another(address: str, held: int, size: int, rank: int) -> int:
    """Rank 0 announces a free port on the first neighbour of `held` that it can get, and the others look for that."""
    job = [held, size, *(os.environ.get(f"TORCHELASTIC_{name}") for name in ("RUN_ID", "RESTART_COUNT"))]
    mark = hashlib.blake2b(repr(job).encode(), digest_size=16).digest()
    neighbours = [1024 + (held - 1024 + step) % (65536 - 1024) for step in range(1, _NEIGHBOURS + 1)]
    return _look_for(address, neighbours, mark) if rank else _announce(address, neighbours, mark, size - 1)


def _first_free(address: str, ports: list[int]) -> socket.socket:
    for port in ports:
        with contextlib.suppress(OSError):
            return listen(address, port)
    raise OSError(f"torchrun holds MASTER_PORT, and the ports from {ports[0]} to {ports[-1]} are all in use")


def _announce(address: str, ports: list[int], mark: bytes, waiting: int) -> int:
    with _first_free(address, ports) as server:
        chosen = free_port()
        server.settimeout(PATIENCE_SECONDS)
        while waiting:
            caller = server.accept()[0]
            with contextlib.suppress(OSError), caller:
                caller.settimeout(10)
                caller.sendall(mark + chosen.to_bytes(2, "little"))
                waiting -= caller.makefile("rb").read(len(mark)) == mark
    return chosen


def _look_for(address: str, ports: list[int], mark: bytes) -> int:
    """Nothing is sent to a server that does not show the mark."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        for port in ports:
            with contextlib.suppress(OSError), socket.create_connection((address, port), timeout=1) as server:
                greeting = server.makefile("rb").read(len(mark) + 2)
                if greeting[:-2] == mark:
                    server.sendall(mark)
                    return int.from_bytes(greeting[-2:], "little")
        time.sleep(0.1)
    raise TimeoutError(f"rank 0 did not appear at {address} within {PATIENCE_SECONDS} seconds")
