"""Runs each family in a child process, and prints what they found as one block of text."""

import os
import platform
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

from .. import doctor
from ..doctor import Check
from .outcomes import Outcome, told_in

FAMILIES = {
    "basics": "basic kernels",
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "fused": "fused kernels",
    "updates": "multi-tensor updates",
    "halves": "half types",
    "sampling": "random ranges",
    "memory": "copies and errors",
    "tables": "OneEmbedding",
    "nccl": "NCCL",
    "timings": "timings",
}
_MOST_ABORTS = 3  # in one family
_MOST_SHOWN = 8  # failures of one family
_SETTINGS = ("FLOWSHIM_", "ONEFLOW_", "NCCL_", "SIMULATED_CUDA_", "CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE")
_DESCRIBE = """
import json, flowshim, flowshim._native
from flowshim._core.devices import cuda_problem
gpus = map(flowshim.cuda.get_device_properties, range(flowshim.cuda.device_count()))
gpus = [[gpu.name, gpu.major, gpu.minor, gpu.total_memory] for gpu in gpus]
print(json.dumps([cuda_problem(), gpus, flowshim._native.status()]))
"""
# OneFlow's ranks listen on every interface, so they get a network of their own, whose loopback starts switched off.
_RAISE_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
os.environ.pop("NCCL_SOCKET_IFNAME", None)
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
_ISOLATED = ("unshare", "-rn", sys.executable, "-c", _RAISE_LOOPBACK)
_TWO_RANKS = ("-m", "flowshim.distributed.run", "--nproc-per-node", "2", "-m", __package__, "nccl")


class Gpu(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int


def examine_gpu(timeout: float) -> int:
    try:
        problem, described, kernels = doctor.ask_child(_DESCRIBE, timeout)
    except doctor.ChildFailed as error:
        problem = f"flowshim does not start ({error})"
    if problem:
        print(f"No GPU was checked: {problem.rstrip('.')}.\n`flowmigrate doctor` says what to mend.")
        return 1
    gpus = [Gpu(*gpu) for gpu in described]
    is_simulated = gpus[0].name == "Simulated GPU"
    print("```text\nflowmigrate doctor --gpu")
    failed: list[str] = []
    for check in _checks(gpus, kernels, is_simulated, timeout):
        doctor.show(check)
        failed += [check.subject] * (check.verdict == "FAIL" and check.subject not in failed)
    print(f"Failed: {', '.join(failed)}." if failed else "No check failed.")
    if is_simulated:
        print("The GPU is simulated: this says nothing about real hardware, and the timings mean nothing.")
    print("```")
    return int(bool(failed))


def _checks(gpus: list[Gpu], kernels: str, is_simulated: bool, timeout: float) -> Iterator[Check]:
    yield Check("note", "system", f"Python {platform.python_version()} on {platform.platform()}")
    yield Check("note", "versions", ", ".join(map(_version, ("flowshim", "oneflow", "nvidia-cudnn-cu11", "numpy"))))
    yield Check("note", "kernels", kernels)
    if settings := [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(_SETTINGS)]:
        yield Check("note", "settings", " ".join(settings))
    if not is_simulated:
        try:
            yield doctor.check_driver(doctor.ask_driver(timeout))
        except doctor.ChildFailed as error:
            yield Check("FAIL", "driver", str(error))
    for index, gpu in enumerate(gpus):
        name = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"
        yield doctor.check_architecture(index, name, gpu.major, gpu.minor)
    for family in FAMILIES:
        yield from check_ranks(len(gpus), timeout) if family == "nccl" else check_family(family, timeout)


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


def _ended_by(failure: str | None, outcomes: list[Outcome]) -> list[Outcome]:
    """Lays a child's failure to the trials that it left unfinished, or else to the process."""
    why = failure or "the process ended"
    if any(x.state == "started" for x in outcomes):
        return [x._replace(state="failed", detail=why) if x.state == "started" else x for x in outcomes]
    return [*outcomes, Outcome(-1, "the process", "failed", why)] if failure or not outcomes else outcomes


def check_family(family: str, timeout: float) -> Iterator[Check]:
    """After an abort, a new child goes on with the next trial."""
    outcomes: list[Outcome] = []
    for _ in range(_MOST_ABORTS):
        output, failure = doctor.run_alone([sys.executable, "-m", __package__, family, str(len(outcomes))], timeout)
        told = told_in(output)
        is_cut_short = bool(told) and told[-1].state == "started"
        outcomes += _ended_by(failure, told) if told or failure or not outcomes else []
        if not is_cut_short or "no answer" in (failure or ""):
            break
    yield from _summary(family, outcomes)
    if is_cut_short:
        yield Check("note", FAMILIES[family], f"no trial after {outcomes[-1].name} was run")


def check_ranks(gpus: int, timeout: float) -> Iterator[Check]:
    if gpus < 2:
        yield Check("note", "NCCL", "not checked: it takes two GPUs")
    elif not _can_isolate(timeout):
        detail = "not checked: `unshare -rn` fails here, and without it the ranks listen on every interface"
        yield Check("note", "NCCL", detail, f"on a network that you trust: python {' '.join(_TWO_RANKS)}")
    else:
        output, failure = doctor.run_alone([*_ISOLATED, *_TWO_RANKS], timeout)
        yield from _summary("nccl", _ended_by(failure, told_in(output)))


def _can_isolate(timeout: float) -> bool:
    try:
        return doctor.run_alone([*_ISOLATED, "-c", ""], timeout)[1] is None
    except FileNotFoundError:
        return False


def _summary(family: str, outcomes: list[Outcome]) -> Iterator[Check]:
    subject = FAMILIES[family]
    passed, skipped, failed = ([x for x in outcomes if x.state == state] for state in ("passed", "skipped", "failed"))
    detail = f"{len(passed)} of {len(passed) + len(failed)} trials passed"
    if compared := [x for x in passed if x.difference]:
        worst = max(compared, key=lambda x: x.difference or 0)
        detail += f"; furthest from the CPU: {worst.name}, by {worst.difference:.0e}"
    if family != "timings":
        yield Check("FAIL" if failed else "ok" if passed else "note", subject, detail)
    yield from (Check("note", subject, f"{x.name}: {x.detail}") for x in passed if x.detail)
    yield from (Check("FAIL", subject, f"{x.name}: {x.detail}") for x in failed[:_MOST_SHOWN])
    if failed[_MOST_SHOWN:]:
        yield Check("FAIL", subject, f"also: {'; '.join(x.name for x in failed[_MOST_SHOWN:])}")
    for reason in dict.fromkeys(x.detail for x in skipped):
        names = [x.name for x in skipped if x.detail == reason]
        yield Check(
            "note", subject, f"not checked, {names[0] if len(names) == 1 else f'{len(names)} trials'}: {reason}"
        )
