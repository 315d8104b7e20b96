"""Calls functions in a long-lived child process, since flowshim's mode is fixed at import and OneFlow can abort."""

import builtins
import faulthandler
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from compat_tests.simulated_cuda import SIMULATE

MODES = {"default": {}, "inline0": {"FLOWSHIM_INLINE": "0"}, "native0": {"FLOWSHIM_NATIVE": "0"}}
CUDA = "cuda"  # one more mode, which `every_mode` leaves out: the default one, on simulated GPUs
HERE = "here"  # pytest's own process and environment, for --pdb and -s
ROOT = Path(__file__).parent.parent


class WorkerDied(Exception):
    """The call aborted or hung. The next one gets a new process."""


class InWorker(Exception):
    """The cause of an error that a call raised: its traceback, and what it printed."""


class Worker:
    def __init__(self, mode, timeout=300):
        self.mode, self.timeout, self.process = mode, timeout, None

    def _start(self):
        switches = {pair for settings in MODES.values() for pair in settings.items()}
        inherited = dict(os.environ.items() - switches)
        self.link, theirs = Pipe()
        self.output = tempfile.TemporaryFile("a+b", buffering=0)
        launcher = [SIMULATE] if self.mode == CUDA else []
        with theirs:
            self.process = subprocess.Popen(
                [*launcher, sys.executable, "-u", "-m", "compat_tests.workers", str(theirs.fileno())],
                env={**inherited, **({} if launcher else MODES[self.mode])}, cwd=ROOT, pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL, stdout=self.output, stderr=self.output,
            )  # fmt: skip

    def _printed(self):
        self.output.seek(0)
        return self.output.read().decode(errors="replace")[-6000:]

    def _died(self, how):
        self.process.send_signal(signal.SIGABRT)  # one that still runs prints the stack of each thread
        try:
            status = self.process.wait(10)
        except subprocess.TimeoutExpired:
            status = None
        return WorkerDied(f"the {self.mode} worker {how} (status {status})\n{self._printed()}")

    def _exchange(self, request):
        try:
            self.link.send_bytes(request)
            if not self.link.poll(self.timeout):
                raise self._died(f"gave no answer in {self.timeout} s")
            return self.link.recv()
        except (EOFError, ConnectionError):
            raise self._died("ended") from None

    def call(self, function, /, *args, **kwargs):
        """All of it must pickle. An error comes back as its nearest built-in class, with its message."""
        request = pickle.dumps((function, args, kwargs))
        if self.process is None:
            self._start()
        self.output.truncate(0)
        try:
            result, problem = self._exchange(request)
        except BaseException:  # after an interruption, too, the next call would read this one's answer
            self.close()
            raise
        if problem:
            error, trace = problem
            raise error from InWorker(f"\n{trace}{self._printed()}")
        return result

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.link.close()
            self.output.close()
            self.process = None


def portable(error):
    """An error that pickles, and that opens without importing either framework."""
    for kind in type(error).__mro__:
        if getattr(builtins, kind.__name__, None) is kind and not issubclass(kind, UnicodeError):
            return kind(str(error) if kind is type(error) else f"{type(error).__name__}: {error}")


def _serve(link):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    while True:
        try:
            request = link.recv_bytes()
        except EOFError:
            return
        try:
            function, args, kwargs = pickle.loads(request)
            link.send((function(*args, **kwargs), None))
        except Exception as error:
            link.send((None, (portable(error), traceback.format_exc())))


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)  # a child that held it would hide this process's end
    _serve(Connection(int(sys.argv[1])))
