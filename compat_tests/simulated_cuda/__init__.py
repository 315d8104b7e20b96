"""Simulated GPUs for OneFlow. docs/gpu.md says what they can show."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

SIMULATE = Path(__file__).with_name("simulate")


def run(code, *arguments, timeout=300, **environment):
    """Runs a program in a new process on simulated GPUs, for what aborts or needs settings of its own."""
    command = [SIMULATE, sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    settings = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=settings)


def _take_counts():
    sys.modules["oneflow"]._oneflow_internal.eager.Sync()
    return json.loads(sys.simulated_cuda.simulated_cuda_counts())


@contextlib.contextmanager
def counted():
    """Gives a Counter, which after the block holds what the block did: "launch", "device_to_host", "op relu", ..."""
    _take_counts()
    counts = Counter()
    yield counts
    counts.update(_take_counts())


def launches(counts):
    """All that is queued on a GPU's stream."""
    return sum(counts[kind] for kind in ("launch", "library_call", "memset", "device_to_device"))
