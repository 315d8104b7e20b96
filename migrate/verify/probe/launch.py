"""Sets a process up for its role, and runs the user's script in it."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import importlib.machinery
import json
import os
import runpy
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from typing import Any

from .callers import Callers
from .clocks import skew_clocks
from .edits import Edits
from .exits import Exits
from .link import Link
from .operations import Operations
from .overlay import Overlay
from .patching import AfterImport, wrap
from .precision import compute_in_float64
from .printing import follow_output
from .randomness import Draws, order_sets_of_weights, seed_python
from .ranks import keep_to_own_group
from .statements import Program
from .values import is_pytorch, user_line
from .watch import Watch
from .wire import Waiting


def main(encoded: str) -> None:
    configs = json.loads(encoded)
    if configs[0]["role"] != "port":
        if not is_pytorch(importlib.import_module("torch")):
            sys.exit("in this interpreter `import torch` does not give PyTorch; name another with --torch-python")
        with contextlib.suppress(ImportError):
            importlib.import_module("torch._dynamo")  # any optimizer would, in each of the three
    Side(_fork(configs)).run()


def _fork(configs: list[dict[str, Any]]) -> dict[str, Any]:
    """PyTorch's runs share one import. Each process keeps only its own pipes, so that its end is seen."""
    own = next((config for config in configs[1:] if os.fork() == 0), configs[0])
    os.dup2(own["log"], 1)
    os.dup2(own["log"], 2)
    for config in configs:
        os.close(config["log"])
        for descriptor in (config["results"], *config["events"]):
            os.set_inheritable(descriptor, False) if config is own else os.close(descriptor)
    return own


class Side:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._link = Link(config, Waiting(os.path.join(config["folder"], "waiting")))
        self._callers = Callers(self._link, Program(config["original"], config["port"], config["role"] == "port"))
        self._watch: Watch | None = None
        self._process = os.getpid()

    def run(self) -> None:
        config, link = self._config, self._link
        link.tell("started", pid=self._process)
        faulthandler.register(signal.SIGUSR1, all_threads=False)
        threading.Thread(target=_end_with_judge, args=(config["lifeline"],), daemon=True).start()
        os.environ.update(config["variables"])
        self._isolate()
        seed_python()
        follow_output(self._callers)
        if link.role == "threads" and link.aligned:
            skew_clocks()
        if config["narrows"] and link.has_port:
            Edits(self._callers).install()
        if link.role == "port":
            AfterImport({"flowshim": self._attach, "oneflow": self._attach_plain})
        else:
            self._attach(sys.modules["torch"])
            sys.meta_path.insert(0, _NoPort())
        sys.argv = [config["script"], *config["args"]]
        sys.path.insert(0, os.path.dirname(os.path.realpath(config["script"])))
        try:
            runpy.run_path(config["script"], run_name="__main__")
        except SystemExit as exit:
            if exit.code not in (None, 0):
                self._fail(f"it exited with {exit.code!r}")
        except BaseException as error:
            traceback.print_exc()
            self._fail(traceback.format_exception_only(type(error), error)[-1].strip())
        if os.getpid() != self._process:
            return
        if self._watch is not None:
            self._watch.finish()
        link.barrier("end")
        link.stop()

    def _fail(self, reason: str) -> None:
        if os.getpid() == self._process:
            self._link.tell("failed", reason=reason)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)

    def _isolate(self) -> None:
        folder = self._config["files"]
        os.environ["TMPDIR"] = tempfile.tempdir = os.path.join(folder, "tmp")
        caches = [os.environ.get(name) for name in ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")]
        here = os.path.join(os.getcwd(), "")
        shared = [
            c for c in (*caches, os.path.expanduser("~/.cache")) if c and not here.startswith(os.path.join(c, ""))
        ]
        Overlay(os.path.join(folder, "files"), [tempfile.tempdir, *shared]).install()

        def cache_bytecode(original: Any, loader: Any, path: str, *args: Any, **kwargs: Any) -> None:
            if "-packages/" in path:
                original(loader, path, *args, **kwargs)

        wrap(importlib.machinery.SourceFileLoader, "set_data", cache_bytecode)
        if self._link.leads:
            sys.addaudithook(self._note_other_programs)

    def _note_other_programs(self, event: str, args: tuple) -> None:
        if event in ("os.system", "subprocess.Popen") and os.getpid() == self._process:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__") in ("subprocess", "os"):
                caller = caller.f_back
            where = user_line()
            if where and where.startswith(caller.f_code.co_filename):
                self._link.tell("program", where=where)

    def _attach_plain(self, oneflow: Any) -> None:
        """A port to plain OneFlow runs as it would with no torch installed, which libraries may look for."""

        def find(original: Callable[..., object], name: str, *args: object) -> object:
            return None if name == "torch" else original(name, *args)

        if "flowshim" not in sys.modules:
            sys.meta_path[:] = [finder for finder in sys.meta_path if not getattr(finder, "redirects_torch", False)]
            wrap(importlib.machinery.PathFinder, "find_spec", find)
            self._attach(oneflow)

    def _attach(self, framework: Any) -> None:
        link = self._link
        if link.framework is not None:
            self._fail("it imports plain OneFlow before flowshim; import flowshim, or torch, first")
        link.framework = framework
        if link.role == "threads":
            framework.set_num_threads(2 if framework.get_num_threads() == 1 else 1)
            wrap(framework, "set_num_threads", lambda *_: None)
        order_sets_of_weights(framework)
        self._watch = Watch(link)
        self._watch.install()
        Draws(link, self._watch.is_active).install()
        if self._config["variables"]:
            keep_to_own_group(framework, self._config["variables"])
        if link.aligned:
            self._callers.is_watched = self._watch.is_active
            if self._config["narrows"]:
                Operations(self._callers, framework, self._watch.is_in_module).install()
            Exits(self._callers, framework).install()
        link.describe = lambda: _environment(framework)
        link.tell("environment", facts=link.describe())
        if link.role == "float64":
            compute_in_float64(framework, updates_too=not link.aligned)


class _NoPort:
    """PyTorch's side must not turn out to be a second OneFlow side."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if (
            name in ("flowshim", "oneflow")
            and user_line() == f"{(caller := _importer()).f_code.co_filename}:{caller.f_lineno}"
        ):
            raise RuntimeError(
                f"the original imports {name}: give the PyTorch script, and the migrated one with --against"
            )


def _importer() -> Any:
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen"):
        frame = frame.f_back
    return frame


def _environment(framework: Any) -> dict[str, Any]:
    def setting(*path: str) -> Any:
        value = framework
        with contextlib.suppress(AttributeError, RuntimeError):
            for name in path:
                value = getattr(value, name)
            return int(value()) if callable(value) else bool(value)

    return {
        "framework": "PyTorch " + str(framework.__version__) if is_pytorch(framework) else framework.__package__,
        "threads": setting("get_num_threads"),
        "tf32_matmul": setting("backends", "cuda", "matmul", "allow_tf32"),
        "tf32_convolution": setting("backends", "cudnn", "allow_tf32"),
    }


def _end_with_judge(lifeline: int) -> None:
    """The judge never writes to this pipe; it closes when the judge ends, even by `kill -9`."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
