"""Process groups, and the one exchange on which their collectives are built."""

import multiprocessing.util
import os
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlparse

from flowshim._backend import ports
from flowshim._backend.ranks import mark_taken
from flowshim._core.errors import refuse
from flowshim.distributed._link import Link, Transfer, out_of_step, own_link, timed_out


class Work:
    """A collective has ended when it returns. A send or receive ends at the next wait or collective."""

    def __init__(self, result: Any = None) -> None:
        self._result = result

    def wait(self, timeout: timedelta | None = None) -> bool:
        flush(timeout)
        return True

    is_completed = wait

    def result(self) -> Any:
        self.wait()
        return self._result


_posted: list[tuple["ProcessGroup", Transfer, Callable[[Any], None]]] = []


def seconds(timeout: timedelta | None, otherwise: float | None) -> float | None:
    if timeout is not None and not isinstance(timeout, timedelta):
        raise TypeError(f"Expected timeout argument to be of type datetime.timedelta, got {timeout!r}")
    return timeout.total_seconds() if timeout else otherwise


def post(group: "ProcessGroup", transfer: Transfer, on_arrival: Callable[[Any], None] = lambda message: None) -> None:
    _posted.append((group, transfer, on_arrival))


def flush(timeout: timedelta | None = None) -> None:
    batch, _posted[:] = list(_posted), []
    if batch:
        first, transfers = batch[0][0], [transfer for _, transfer, _ in batch]
        arrived = first._link.transfer(transfers, "send or recv", seconds(timeout, first._timeout))
        for (_, _, on_arrival), message in zip(batch, arrived):
            on_arrival(message)


def opened(message: tuple[str, Any], label: str, sender: int, receiver: int) -> Any:
    if message[0] != label:
        raise RuntimeError(f"The ranks are {out_of_step(receiver, label, sender, message[0])}")
    return message[1]


class ProcessGroup:
    def __init__(
        self, link: Link, members: Sequence[int], backend: str | None = None, timeout: float | None = None
    ) -> None:
        self._link, self._members, self._backend, self._timeout = link, list(members), backend, timeout
        self._wants_nccl = backend is None or "nccl" in backend

    def rank(self) -> int:
        return self._members.index(self._link.rank)

    def size(self) -> int:
        return len(self._members)

    def _check_process(self) -> None:
        if self._link.process != os.getpid() and self.size() > 1:
            raise RuntimeError("a forked child cannot talk to the other ranks in its parent's place")

    def _exchange(self, label: str, outgoing: Sequence[Any], timeout: timedelta | None = None) -> list[Any]:
        """Sends outgoing[i] to the i-th member, and returns what each member sent here."""
        self._check_process()
        flush()
        me = self._link.rank
        others = [(peer, message) for peer, message in zip(self._members, outgoing, strict=True) if peer != me]
        if not others:
            return list(outgoing)
        transfers = [(peer, me, None) for peer, _ in others] + [(me, peer, (label, item)) for peer, item in others]
        messages = self._link.transfer(transfers, label, seconds(timeout, self._timeout))
        arrived = [opened(message, label, peer, me) for (peer, _), message in zip(others, messages)]
        arrived.insert(self.rank(), outgoing[self.rank()])
        return arrived

    def _gather(self, label: str, item: Any) -> list[Any]:
        return self._exchange(label, [item] * self.size())


class _World:
    WORLD: Any = None
    NON_GROUP_MEMBER = -100


group = GroupMember = _World
_late_link: Link | None = None


def resolve(chosen: Any) -> ProcessGroup:
    if _World.WORLD is None:
        raise ValueError("Default process group has not been initialized, please make sure to call init_process_group.")
    return _World.WORLD if chosen is None else chosen


def all_ranks() -> ProcessGroup:
    """The default group, or without one the ranks that this process was started among."""
    return _World.WORLD or ProcessGroup(own_link, range(own_link.size))


def _meeting_point(url: Any, rank: int, size: int, timeout: float) -> tuple[str, int]:
    if url.scheme == "tcp":
        return url.hostname, url.port
    if url.scheme == "file":
        note = Path(url.path)
        if rank == 0:
            note.write_text(f"{os.environ.get('MASTER_ADDR', '127.0.0.1')} {ports.free_port()}\n")
            multiprocessing.util.Finalize(None, note.unlink, (True,), exitpriority=0)
        deadline = time.monotonic() + timeout
        while not (note.exists() and note.read_text().endswith("\n")):
            if time.monotonic() > deadline:
                raise RuntimeError(timed_out(rank, "init_process_group", timeout))
            time.sleep(0.1)
        address, port = note.read_text().split()
        return address, int(port)
    address, given = _variable("MASTER_ADDR"), int(_variable("MASTER_PORT"))
    return address, ports.agree_on_another(address, given, size, rank) if ports.is_held_by_torchrun() else given


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise ValueError(
            f"Error initializing torch.distributed using env:// rendezvous: environment variable {name} expected, but "
            "not set"
        )
    return os.environ[name]


def _link_for(url: Any, rank: int, size: int, timeout: float) -> Link:
    global _late_link
    for link in (own_link, _late_link):
        if link is not None and (link.rank, link.size) == (rank, size) and (size == 1 or link.process == os.getpid()):
            return link
    if size == 1:
        _late_link = Link()
        _late_link.rank, _late_link.size = 0, 1
    else:
        from flowshim.distributed._relay import Relay

        _late_link = Relay(*_meeting_point(url, rank, size, timeout), size, rank, timeout)
    return _late_link


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """`backend` says only whether tensors on GPUs may go through NCCL. All else uses OneFlow's own transport."""
    if _World.WORLD is not None:
        raise ValueError("trying to initialize the default process group twice!")
    if store is not None:
        refuse("init_process_group(store=...)", "give an init_method instead")
    url = urlparse(init_method or "env://")
    if url.scheme not in ("env", "tcp", "file"):
        raise RuntimeError(f"No rendezvous handler for {url.scheme}://")
    given = dict(parse_qsl(url.query))
    rank = int(given.get("rank") or _variable("RANK")) if rank < 0 else rank
    size = int(given.get("world_size") or _variable("WORLD_SIZE")) if world_size < 0 else world_size
    if rank >= size:
        raise ValueError(f"rank {rank} is not below world_size {size}")
    mark_taken()  # the program may have set the variables itself
    name = str(backend).lower() if backend else None
    limit = seconds(timeout, None) or (600 if name == "nccl" else 1800)  # PyTorch's defaults
    _World.WORLD = ProcessGroup(_link_for(url, rank, size, limit), range(size), name, limit)


def destroy_process_group(group: Any = None) -> None:
    flush()
    if resolve(group) is _World.WORLD:
        _World.WORLD = None


def new_group(
    ranks: Sequence[int] | None = None, timeout: Any = None, backend: Any = None, *hints: Any, **more_hints: Any
) -> Any:
    world = resolve(None)
    members = world._members if ranks is None else sorted(ranks)
    if len(set(members)) != len(members) or not set(members) <= set(world._members):
        raise ValueError(f"a group's ranks must be distinct and below {world.size()}, but are {members}")
    if world.rank() not in members:
        return _World.NON_GROUP_MEMBER
    return ProcessGroup(world._link, members, backend or world._backend, seconds(timeout, world._timeout))


def is_initialized() -> bool:
    return _World.WORLD is not None


def get_rank(group: Any = None) -> int:
    return -1 if group == _World.NON_GROUP_MEMBER else resolve(group).rank()


def get_world_size(group: Any = None) -> int:
    return -1 if group == _World.NON_GROUP_MEMBER else resolve(group).size()


def get_backend(group: Any = None) -> str:
    return resolve(group)._backend or "gloo"


def get_process_group_ranks(group: Any) -> list[int]:
    return list(resolve(group)._members)


def get_group_rank(group: Any, global_rank: int) -> int:
    if global_rank not in resolve(group)._members:
        raise ValueError(f"Global rank {global_rank} is not part of the group")
    return resolve(group)._members.index(global_rank)


def get_global_rank(group: Any, group_rank: int) -> int:
    return resolve(group)._members[group_rank]
