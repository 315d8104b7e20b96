"""Imports OneFlow quietly, and leaves the environment as it was."""

import contextlib
import ctypes
import importlib
import importlib.util
import itertools
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from types import ModuleType

from . import ranks

VERSION = "0.9.0"
_NOISE = (b"libibverbs not available", b"cuda_device_descriptor_class.cpp")
_NEEDS = f"flowshim needs OneFlow {VERSION}, which has wheels for Python 3.10 on x86-64 Linux"


def _process_environment() -> dict[bytes, bytes]:
    """What child processes inherit. os.environ does not see what C++ sets."""
    table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    entries = itertools.takewhile(lambda entry: entry is not None, (table[i] for i in itertools.count()))
    return {name: value for name, _, value in (entry.partition(b"=") for entry in entries)}


@contextlib.contextmanager
def _environment_kept() -> Iterator[None]:
    seen_by_python, seen_by_children = dict(os.environ), _process_environment()
    try:
        yield
    finally:
        for key in os.environ.keys() - seen_by_python.keys():
            del os.environ[key]
        os.environ.update(seen_by_python)
        for name in _process_environment().keys() - seen_by_children.keys():
            os.unsetenv(name)
        for name, value in seen_by_children.items():
            os.putenv(name, value)


@contextlib.contextmanager
def _noise_dropped() -> Iterator[None]:
    """OneFlow writes to descriptor 2 from C++, and no setting stops it."""
    with contextlib.ExitStack() as stack:
        try:
            captured = stack.enter_context(tempfile.TemporaryFile())
            original = os.dup(2)
        except OSError:
            yield
            return
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            captured.seek(0)
            os.write(2, b"".join(line for line in captured if not any(noise in line for noise in _NOISE)))


def load_oneflow() -> ModuleType:
    if "oneflow" not in sys.modules and importlib.util.find_spec("oneflow") is None:
        raise ImportError(
            f"{_NEEDS}. This is Python {platform.python_version()} on {platform.machine()} {platform.system()}, "
            "without OneFlow. Install flowshim into a Python 3.10 environment, for example one from "
            "`uv venv --python 3.10`. The flowmigrate codemod works without OneFlow."
        )
    try:
        with _environment_kept():
            waits = ranks.before_import()
            # A start-up between ranks may end in an abort, whose message must not be held back.
            with contextlib.nullcontext() if waits else _noise_dropped():
                flow = importlib.import_module("oneflow")
    except ImportError as error:
        raise ImportError(f"OneFlow is installed but did not load: {error}. Run `flowmigrate doctor`.") from error
    if flow.__version__.split("+")[0] != VERSION:
        raise ImportError(f"{_NEEDS}, but found {flow.__version__}. Run `pip install oneflow=={VERSION}`.")
    return flow
