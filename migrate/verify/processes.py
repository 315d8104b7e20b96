"""Starts the four runs, joins them with pipes, and hands on what they say."""

import contextlib
import fcntl
import json
import os
import pickle
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..run import not_redirected, redirected
from .probe.wire import HEADER

TWINS = ("float64", "threads")  # PyTorch against itself
ROLES = ("reference", *TWINS, "port")
_PROBE = Path(__file__).parent / "probe" / "__main__.py"
_LOG_BYTES = 16384


@dataclass(frozen=True)
class Job:
    script: str
    args: Sequence[str]
    against: str | None
    steps: int | None
    torch_python: str
    timeout: float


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
        self._job, self._aligned = job, aligned
        self._runs = {role: _Run(scratch / role) for role in ROLES}
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        job = self._job
        events = {role: _wide_pipe() for role in ROLES[1:]}
        lifeline, held = os.pipe()
        self.callback(os.close, held)
        configs = {}
        for role, run in self._runs.items():
            for folder in ("files", "tmp"):
                (run.folder / folder).mkdir(parents=True)
            (run.folder / "waiting").write_bytes(b"\0")
            configs[role] = {
                "role": role,
                "script": job.against if role == "port" and job.against else job.script,
                "same_script": role != "port" or job.against is None,
                "args": list(job.args),
                "steps": job.steps,
                "aligned": self._aligned,
                "folder": str(run.folder),
                "events": [ends[1] for ends in events.values()] if role == "reference" else [events[role][0]],
                "results": self._listen(role, "results"),
                "log": self._listen(role, "log"),
                "lifeline": lifeline,
            }
        # Four processes share the cores, so idle threads must not spin. Compiled code would hide its modules.
        environment = {
            "OMP_WAIT_POLICY": "PASSIVE",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
            "MPLBACKEND": "Agg",
            **os.environ,
            "TORCHDYNAMO_DISABLE": "1",
        }
        eager = {**not_redirected(environment), "PYTORCH_JIT": "0"}
        try:
            self._spawn(job.torch_python, [configs[role] for role in ("reference", *TWINS)], eager)
            self._spawn(sys.executable, [configs["port"]], redirected(environment))
        finally:
            for descriptor in {number for config in configs.values() for number in _descriptors(config)}:
                os.close(descriptor)

    def messages(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Until every run has ended. A run's last message is of the kind "done", "failed" or "parted"."""
        deadline = time.monotonic() + self._job.timeout
        while not all(run.ended for run in self._runs.values()):
            ready = self._selector.select(0.2)
            for key, _ in ready:
                role, stream = key.data
                for message in self._receive(key.fd, role, stream):
                    deadline = time.monotonic() + self._job.timeout
                    if not self._runs[role].ended:
                        self._runs[role].ended = message["kind"] in ("done", "failed")
                        yield role, message
            for role, child in self._children.items():  # its workers may keep its pipes open
                if (
                    not ready
                    and child.poll() is not None
                    and not self._runs[role].ended
                    and not self._selector.select(0)
                ):
                    self._runs[role].ended = True
                    yield role, {"kind": "failed", "reason": self._cause_of_death(role)}
            if time.monotonic() > deadline:
                role = self._stop_the_hung_one()
                deadline = time.monotonic() + (5 if role in TWINS else 0)
                yield (
                    role,
                    {
                        "kind": "failed",
                        "reason": f"it hung: nothing to compare came for {self._job.timeout:g} s (--timeout)",
                    },
                )

    def output(self, role: str) -> str:
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and (
            ready := [k for k, _ in self._selector.select(0.2) if k.data == (role, "log")]
        ):
            self._receive(ready[0].fd, role, "log")
        return self._runs[role].log.decode(errors="replace")

    def _listen(self, role: str, stream: str) -> int:
        ours, theirs = os.pipe()
        self.callback(os.close, ours)
        self._selector.register(ours, selectors.EVENT_READ, (role, stream))
        return theirs

    def _spawn(self, python: str, configs: list[dict[str, Any]], environment: dict[str, str]) -> None:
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
        self._children[configs[0]["role"]] = child
        self.callback(_end_group, child)

    def _receive(self, descriptor: int, role: str, stream: str) -> list[dict[str, Any]]:
        run, data = self._runs[role], os.read(descriptor, 2**16)
        if not data:
            self._selector.unregister(descriptor)
            return (
                [{"kind": "failed", "reason": self._cause_of_death(role)}]
                if stream == "results" and not run.ended
                else []
            )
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

    def _cause_of_death(self, role: str) -> str:
        status = None
        if child := self._children.get(role):
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(2)
        if status is not None and status < 0:
            return f"it was killed by {signal.Signals(-status).name}"
        return "it ended without a word" + ("" if status is None else f", with exit status {status}")

    def _stop_the_hung_one(self) -> str:
        live = [role for role in ("reference", "port", *TWINS) if not self._runs[role].ended]
        role = next((r for r in live if (self._runs[r].folder / "waiting").read_bytes() == b"\0"), live[0])
        run = self._runs[role]
        run.ended = True
        if run.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(run.pid, signal.SIGUSR1)  # it prints where it stands
                time.sleep(0.3)
                os.kill(run.pid, signal.SIGKILL)
        return role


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
