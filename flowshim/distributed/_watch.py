"""Makes the ranks end together. Left to OneFlow, all of them hang when one raises or leaves."""

import atexit
import contextlib
import functools
import itertools
import json
import os
import queue
import secrets
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from flowshim._backend import internal, ports
from flowshim.distributed._link import out_of_step, own_link, timed_out
from flowshim.distributed._stacks import waits_for_a_rank

_LATE_SECONDS = 3  # for what a rank sent just before it left
_STUCK_SECONDS = 10  # for a wait inside OneFlow, which may be for another rank than the one that left
_FAREWELL_SECONDS = 0.5  # lets the others hear the cause before OneFlow sees a closed socket and aborts


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


@dataclass
class _Pending:
    """A collective on the GPUs that not all ranks have reached. NCCL itself checks nothing, and waits for ever."""

    first_rank: int
    label: str
    timeout: float | None
    since: float = field(default_factory=time.monotonic)
    ranks: dict[int, list[int] | None] = field(default_factory=dict)  # and what each has to tell


class _Watch:
    """Rank 0 has a connection to every other rank, and passes on what it hears."""

    def __init__(self, peers: dict[int, socket.socket]) -> None:
        self.peers = peers
        self.finished: set[int] = set()
        self.all_finished = threading.Event()
        self.sending, self.ending = threading.Lock(), threading.Lock()
        self.exit_code: Any = 0
        self.last_drained = time.monotonic()
        self.process = os.getpid()
        self.numbers = itertools.count()
        self.pending: dict[int, _Pending] = {}  # kept by rank 0
        self.noting = threading.Lock()
        self.gathered: queue.SimpleQueue[list[list[int]]] = queue.SimpleQueue()

    def _tell(self, **news: Any) -> None:
        with self.sending:
            for connection in self.peers.values():
                with contextlib.suppress(OSError):
                    connection.sendall(json.dumps(news).encode() + b"\n")

    def fail(self, cause: str, status: int = 1, heard: bool = False) -> NoReturn:
        self.ending.acquire()  # only the first cause counts
        self._tell(cause=cause)
        os.write(2, f"flowshim: rank {own_link.rank} is stopping, because {cause}\n".encode())
        threading.Thread(target=_flush, daemon=True).start()  # the main thread may hold a stream's lock
        time.sleep(2 * _FAREWELL_SECONDS if heard else _FAREWELL_SECONDS)
        os._exit(status)

    def _note_finished(self, rank: int) -> None:
        first = not self.finished
        self.finished.add(rank)
        if own_link.rank in (0, rank):
            self._tell(finished=rank)
        if len(self.finished) == own_link.size:
            self.all_finished.set()
        elif first and rank != own_link.rank:
            threading.Thread(target=self._notice_waiting, args=(rank,), daemon=True).start()

    def announce(self, label: str, timeout: float | None, item: list[int] | None) -> list[list[int]]:
        """With an item, it waits for those of all ranks."""
        if own_link.rank:
            self._tell(reached=[next(self.numbers), label, timeout, item])
        else:
            self._note_reached(0, next(self.numbers), label, timeout, item)
        return [] if item is None else self.gathered.get()

    def _note_reached(self, rank: int, number: int, label: str, timeout: float | None, item: list[int] | None) -> None:
        with self.noting:
            call = self.pending.setdefault(number, _Pending(rank, label, timeout))
            if call.label != label:
                self.fail(f"the ranks are {out_of_step(rank, label, call.first_rank, call.label)}")
            call.ranks[rank] = item
            if len(call.ranks) == own_link.size:
                del self.pending[number]
                if item is not None:
                    items = [call.ranks[each] or [] for each in range(own_link.size)]
                    self._tell(gathered=items)
                    self.gathered.put(items)

    def keep_time(self) -> None:
        while not self.all_finished.wait(0.5):
            if (limit := own_link.limit) and time.monotonic() > limit[0]:
                self.fail(limit[1])
            with self.noting:
                call = next(iter(self.pending.values()), None)
                if call and (gone := self.finished - call.ranks.keys()):
                    self.fail(f"rank {min(gone)} exited early, and rank {call.first_rank} was still waiting for it")
                if call and call.timeout and time.monotonic() > call.since + call.timeout:
                    self.fail(timed_out(call.first_rank, call.label, call.timeout))

    def listen(self, peer: int) -> None:
        with contextlib.suppress(OSError, ValueError):
            for line in self.peers[peer].makefile("rb"):
                news = json.loads(line)
                if "cause" in news:
                    self.fail(news["cause"], heard=True)
                if "reached" in news:
                    self._note_reached(peer, *news["reached"])
                elif "gathered" in news:
                    self.gathered.put(news["gathered"])
                else:
                    self._note_finished(news["finished"])
        if not self.all_finished.is_set():
            self.fail(f"rank {peer} was killed, or its connection was lost", heard=True)

    def _notice_waiting(self, gone: int) -> None:
        """Working on alone is fine, for however long. Waiting for a rank that has left is not."""
        main, place, since = threading.main_thread().ident or 0, None, time.monotonic()
        while not self.all_finished.wait(0.5):
            frame, peers = sys._current_frames()[main], own_link.peers
            now = frame, frame.f_lasti
            if now != place or not (peers & self.finished if peers else waits_for_a_rank()):
                place, since = now, time.monotonic()
            elif time.monotonic() - since > (_LATE_SECONDS if peers else _STUCK_SECONDS):
                self.fail(f"rank {gone} exited early, and rank {own_link.rank} was still waiting for it")

    def on_exception(self, show: Callable[..., None], kind: type, error: BaseException, trace: Any) -> None:
        show(kind, error, trace)
        if os.getpid() == self.process:
            self.fail(f"rank {own_link.rank} raised {traceback.format_exception_only(kind, error)[-1].strip()}")

    def on_exit_call(self, leave: Callable[[Any], NoReturn], code: Any = None) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            self.exit_code = code
        leave(code or 0)

    def at_exit(self) -> None:
        if os.getpid() != self.process:
            return
        if self.exit_code:
            status = self.exit_code if isinstance(self.exit_code, int) else 1
            self.fail(f"rank {own_link.rank} exited with status {status}", status)
        _flush()
        internal.eager.Sync()
        self._note_finished(own_link.rank)
        self.all_finished.wait()

    def close(self) -> None:
        """In a forked child, which would otherwise hide its parent's death."""
        for connection in self.peers.values():
            with contextlib.suppress(OSError):
                os.close(connection.detach())


def _connect(address: str) -> dict[int, socket.socket]:
    if own_link.rank:
        ((port, secret),) = own_link.transfer([(0, own_link.rank, None)])
        connection = socket.create_connection((address, port))
        connection.sendall(secret + own_link.rank.to_bytes(4, "little"))
        return {0: connection}
    peers: dict[int, socket.socket] = {}
    secret = secrets.token_bytes(16)
    with ports.listen(address, 0) as server:
        own_link.transfer([(0, peer, (server.getsockname()[1], secret)) for peer in range(1, own_link.size)])
        while len(peers) < own_link.size - 1:
            connection, _ = server.accept()
            with contextlib.suppress(OSError):
                connection.settimeout(10)
                greeting = connection.recv(20, socket.MSG_WAITALL)
                connection.settimeout(None)
                if secrets.compare_digest(greeting[:16], secret):
                    peers[int.from_bytes(greeting[16:], "little")] = connection
    return peers


def start(address: str) -> None:
    watch = _Watch(_connect(address))
    for peer, connection in watch.peers.items():
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A machine that vanishes closes nothing, so it is probed.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            connection.setsockopt(socket.IPPROTO_TCP, option, 4)
        threading.Thread(target=watch.listen, args=(peer,), daemon=True).start()
    threading.Thread(target=watch.keep_time, daemon=True).start()
    own_link.announce = watch.announce
    sys.excepthook = functools.partial(watch.on_exception, sys.excepthook)
    sys.exit = functools.partial(watch.on_exit_call, sys.exit)
    atexit.register(watch.at_exit)
    os.register_at_fork(after_in_child=watch.close)
