"""Starts the four runs, joins them with pipes, and hands on what they say."""

import contextlib
import fcntl
import json
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..run import not_redirected, redirected
from .probe.wire import HEADER

TWINS = ("float64", "threads")  # PyTorch against itself
ROLES = ("reference", *TWINS, "port")
_PROBE = Path(__file__).parent / "probe" / "__main__.py"
_LOG_BYTES = 16384


class Who(NamedTuple):
    rank: int
    role: str


@dataclass(frozen=True)
class Job:
    script: str
    args: Sequence[str]
    against: str | None
    steps: int | None
    torch_python: str
    timeout: float
    ranks: int | None = None  # None for a script that no launcher starts
    narrows: bool = False  # whether ops and changed statements are compared too


@dataclass
class _Run:
    folder: Path
    pid: int | None = None
    ended: bool = False
    log: bytes = b""
    unread: bytearray = field(default_factory=bytearray)


class Runs(contextlib.ExitStack):
    def __init__(self, job: Job, scratch: Path, aligned: bool) -> None:
        super().__init__()
        self._job, self._aligned, self._scratch = job, aligned, scratch
        self._runs = {
            Who(rank, role): _Run(scratch / f"{role}-{rank}") for rank in range(job.ranks or 1) for role in ROLES
        }
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._children: dict[Who, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        ports = dict(zip(ROLES, _free_ports(len(ROLES)))) if self._job.ranks else {}
        for rank in range(self._job.ranks or 1):
            self._start_rank(rank, ports)

    def _start_rank(self, rank: int, ports: dict[str, int]) -> None:
        job = self._job
        events = {role: _wide_pipe() for role in ROLES[1:]}
        lifeline, held = os.pipe()
        self.callback(os.close, held)
        configs = {}
        for role in ROLES:
            run, files = self._runs[Who(rank, role)], self._scratch / role  # a rank reads what another has written
            for folder in (run.folder, files / "files", files / "tmp"):
                folder.mkdir(parents=True, exist_ok=True)
            (run.folder / "waiting").write_bytes(b"\0")
            configs[role] = {
                "role": role,
                "script": job.against if role == "port" and job.against else job.script,
                "original": os.path.abspath(job.script),
                "port": os.path.abspath(job.against or job.script),
                "same_script": role != "port" or job.against is None,
                "args": list(job.args),
                "steps": job.steps,
                "aligned": self._aligned,
                "narrows": job.narrows,
                "variables": _rank_variables(rank, job.ranks, ports[role]) if job.ranks else {},
                "folder": str(run.folder),
                "files": str(files),
                "events": [ends[1] for ends in events.values()] if role == "reference" else [events[role][0]],
                "results": self._listen(Who(rank, role), "results"),
                "log": self._listen(Who(rank, role), "log"),
                "lifeline": lifeline,
            }
        # Four processes share the cores, so idle threads must not spin. Compiled code would hide its modules.
        environment = {
            "OMP_WAIT_POLICY": "PASSIVE",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
            "MPLBACKEND": "Agg",
            **({"OMP_NUM_THREADS": "1"} if job.ranks else {}),
            **os.environ,
            "TORCHDYNAMO_DISABLE": "1",
        }
        eager = {**not_redirected(environment), "PYTORCH_JIT": "0"}
        try:
            self._spawn(rank, job.torch_python, [configs[role] for role in ("reference", *TWINS)], eager)
            self._spawn(rank, sys.executable, [configs["port"]], redirected(environment))
        finally:
            for descriptor in {number for config in configs.values() for number in _descriptors(config)}:
                os.close(descriptor)

    def messages(self) -> Iterator[tuple[Who, dict[str, Any]]]:
        """Until every run has ended. A run's last message is of the kind "done", "failed" or "parted"."""
        deadline = time.monotonic() + self._job.timeout
        while not all(run.ended for run in self._runs.values()):
            ready = self._selector.select(0.2)
            for key, _ in ready:
                who, stream = key.data
                for message in self._receive(key.fd, who, stream):
                    deadline = time.monotonic() + self._job.timeout
                    if not self._runs[who].ended:
                        self._runs[who].ended = message["kind"] in ("done", "failed")
                        yield who, message
                    if message["kind"] in ("failed", "parted") and who.role in TWINS:
                        self._kill_other_ranks(who)
            for who, child in self._children.items():  # its workers may keep its pipes open
                if (
                    not ready
                    and child.poll() is not None
                    and not self._runs[who].ended
                    and not self._selector.select(0)
                ):
                    self._runs[who].ended = True
                    yield who, {"kind": "failed", "reason": self._cause_of_death(who)}
            if time.monotonic() > deadline:
                who = self._stop_the_hung_one()
                deadline = time.monotonic() + (5 if who.role in TWINS else 0)
                reason = f"it hung: nothing to compare came for {self._job.timeout:g} s (--timeout)"
                yield who, {"kind": "failed", "reason": reason}

    def output(self, who: Who) -> str:
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and (
            ready := [k for k, _ in self._selector.select(0.2) if k.data == (who, "log")]
        ):
            self._receive(ready[0].fd, who, "log")
        return self._runs[who].log.decode(errors="replace")

    def _listen(self, who: Who, stream: str) -> int:
        ours, theirs = os.pipe()
        self.callback(os.close, ours)
        self._selector.register(ours, selectors.EVENT_READ, (who, stream))
        return theirs

    def _spawn(self, rank: int, python: str, configs: list[dict[str, Any]], environment: dict[str, str]) -> None:
        log = configs[0]["log"]
        child = subprocess.Popen(
            [python, str(_PROBE), json.dumps(configs)],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[number for config in configs for number in _descriptors(config)],
            start_new_session=True,
        )
        self._children[Who(rank, configs[0]["role"])] = child
        self.callback(_end_group, child)

    def _receive(self, descriptor: int, who: Who, stream: str) -> list[dict[str, Any]]:
        run, data = self._runs[who], os.read(descriptor, 2**16)
        if not data:
            self._selector.unregister(descriptor)
            is_death = stream == "results" and not run.ended
            return [{"kind": "failed", "reason": self._cause_of_death(who)}] if is_death else []
        if stream == "log":
            run.log = (run.log + data)[-_LOG_BYTES:]
            return []
        run.unread += data
        messages = []
        while len(run.unread) >= HEADER.size and len(run.unread) >= (
            end := HEADER.size + HEADER.unpack_from(run.unread)[0]
        ):
            messages.append(pickle.loads(run.unread[HEADER.size : end]))
            run.pid = messages[-1].get("pid", run.pid)
            del run.unread[:end]
        return messages

    def _cause_of_death(self, who: Who) -> str:
        status = None
        if child := self._children.get(who):
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(2)
        if status is not None and status < 0:
            return f"it was killed by {signal.Signals(-status).name}"
        return "it ended without a word" + ("" if status is None else f", with exit status {status}")

    def _kill_other_ranks(self, lost: Who) -> None:
        """They would wait for it in their next collective."""
        for who, run in self._runs.items():
            if who.role == lost.role and who != lost and not run.ended and run.pid is not None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(run.pid, signal.SIGKILL)

    def _stop_the_hung_one(self) -> Who:
        live = sorted((who for who, run in self._runs.items() if not run.ended), key=lambda who: who.role in TWINS)
        who = next((w for w in live if (self._runs[w].folder / "waiting").read_bytes() == b"\0"), live[0])
        run = self._runs[who]
        run.ended = True
        if run.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(run.pid, signal.SIGUSR1)  # it prints where it stands
                time.sleep(0.3)
                os.kill(run.pid, signal.SIGKILL)
        return who


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _rank_variables(rank: int, size: int, port: int) -> dict[str, str]:
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size, "GROUP_RANK": 0}
    shared = {"MASTER_ADDR": "127.0.0.1", "TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": "False"}
    return {**shared, "MASTER_PORT": str(port), **{name: str(number) for name, number in numbers.items()}}


def _descriptors(config: dict[str, Any]) -> list[int]:
    return [config["results"], config["log"], config["lifeline"], *config["events"]]


def _wide_pipe() -> tuple[int, int]:
    ends = os.pipe()
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(ends[1], fcntl.F_SETPIPE_SZ, 2**20)
    return ends


def _end_group(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
