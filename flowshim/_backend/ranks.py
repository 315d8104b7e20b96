"""What must happen around OneFlow's import when there are several ranks: OneFlow joins them as it is imported."""

import contextlib
import os
import socket
import sys
import time

from . import ports

VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK")
JOIN = "FLOWSHIM_JOIN"  # the four values above, from a parent that wants them hidden from the program itself
TAKEN = "FLOWSHIM_RANK_TAKEN"  # tells a rank's own children that the variables they inherit are not for them

master_address = "127.0.0.1"


def _from_environment() -> str:
    return " ".join(os.environ.get(name, "") for name in VARIABLES)


def _place() -> list[str] | None:
    if os.environ.get(JOIN):
        return os.environ[JOIN].split()
    values = _from_environment().split()
    if len(values) < 4 or os.environ.get(TAKEN) == _from_environment() or not values[2].isdigit() or int(values[2]) < 2:
        return None
    address, port, size, rank = values
    if not (port.isdigit() and 0 < int(port) < 65535 and rank.isdigit() and int(rank) < int(size)):
        raise ImportError(f"flowshim cannot join other ranks with MASTER_PORT={port}, WORLD_SIZE={size}, RANK={rank}")
    return values


def _wait_for_rank_zero(address: str, port: int) -> None:
    """OneFlow would sleep ten seconds after each failed try, and abort in the end."""
    deadline = time.monotonic() + ports.PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((address, port), timeout=5):
            return
        time.sleep(0.05)
    raise TimeoutError(f"rank 0 did not appear at {address}:{port} within {ports.PATIENCE_SECONDS} seconds")


def _require_free(port: int) -> None:
    """OneFlow would abort."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError as error:
            raise RuntimeError(f"rank 0 cannot listen on port {port}: {error.strerror}. Choose another") from None


def before_import() -> bool:
    """Whether the import will wait for other ranks. Changes to os.environ are taken back after the import."""
    global master_address
    if "oneflow" in sys.modules:
        master_address = os.environ.get("MASTER_ADDR", master_address)
        return False
    place = _place()
    if place is None:
        for name in VARIABLES:
            os.environ.pop(name, None)
        return False
    master_address, port, size, rank = place
    if not os.environ.get(JOIN):
        sys.stderr.write(
            f"flowshim: rank {rank} is waiting for the other ranks (WORLD_SIZE={size}, at {master_address}:{port}). "
            "If this is a single process, unset WORLD_SIZE, RANK, MASTER_ADDR and MASTER_PORT.\n"
        )
        sys.stderr.flush()
        if ports.is_held_by_torchrun():
            port = str(ports.agree_on_another(master_address, int(port), int(size), int(rank)))
    if int(rank):
        _wait_for_rank_zero(master_address, int(port))
    else:
        _require_free(int(port))
    os.environ.update(zip(VARIABLES, (master_address, port, size, rank)))
    return True


def mark_taken() -> None:
    os.environ[TAKEN] = _from_environment()


def after_import() -> bool:
    """Whether this process is one of several ranks. If so, its children will not take its place."""
    joined = bool(sys.modules["oneflow"].env.get_world_size() > 1)
    if joined:
        os.environ.pop(JOIN, None)
        mark_taken()
    return joined
