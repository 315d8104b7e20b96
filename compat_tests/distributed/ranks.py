"""Runs a program on several ranks. OneFlow's listen on every interface, so they get a network of their own."""

import functools
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from compat_tests.simulated_cuda import SIMULATE

PROGRAMS = Path(__file__).parent / "programs"
LAUNCHERS = {
    "flowshim": ["-m", "flowshim.distributed.run", "--nproc-per-node"],
    "torchrun": ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"],
    "oneflow": ["-m", "oneflow.distributed.launch", "--nproc_per_node"],
}
_RAISE_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
_ISOLATED = ["unshare", "-rn", sys.executable, "-c", _RAISE_LOOPBACK]


@functools.cache
def _can_isolate():
    try:
        return subprocess.run([*_ISOLATED, "-c", ""], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@dataclass
class Outcome:
    status: int
    output: str
    ended: float


def python(*arguments, cwd, gpus=0):
    if not _can_isolate():
        pytest.skip("`unshare -rn` is not allowed here, and without it the ranks would listen on every interface")
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    environment["SIMULATED_CUDA_DEVICES"] = str(gpus)
    process = subprocess.Popen(
        [*[SIMULATE] * bool(gpus), *_ISOLATED, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=environment,
        start_new_session=True,
    )
    try:
        output, _ = process.communicate(timeout=120)  # returns once every rank has closed the pipe
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail(f"the ranks hung:\n{process.communicate()[0][-4000:]}")
    return Outcome(process.returncode, output, time.time())


def launch(count, program, *arguments, cwd, launcher="flowshim", gpus=0):
    return python(*LAUNCHERS[launcher], count, PROGRAMS / program, *arguments, cwd=cwd, gpus=gpus)


def assert_all_passed(outcome, count):
    assert outcome.status == 0, outcome.output[-6000:]
    assert [rank for rank in range(count) if f"rank {rank} passed" not in outcome.output] == [], outcome.output[-6000:]
