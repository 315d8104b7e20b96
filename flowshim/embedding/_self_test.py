"""Tries OneEmbedding on a GPU. Its failures end the process, so `failure` tries it in a child."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import flowshim as fs
from flowshim._backend import ranks
from flowshim._core.arrays import to_array
from flowshim.embedding._one_embedding import OneEmbeddingStore
from flowshim.embedding._planning import Plan
from flowshim.embedding._store import WEIGHT

_ROWS, _WIDTH = 40_000, 20  # several times what the smallest caches hold
_PATIENCE_SECONDS = 300
_CHILD = """
import sys
sys.path[:] = sys.argv[4:]
from flowshim.embedding._self_test import check
check(sys.argv[1], int(sys.argv[2]), sys.argv[3])
"""
_outcomes: dict[tuple[str, int, int], str | None] = {}


def check(kind: str, gpu: int, folder: str | Path) -> None:
    """Writes, overwrites and reads rows of a small store of this kind, and raises if any comes back changed."""
    random, names = np.random.default_rng(0), [WEIGHT, "state"]
    expected = np.stack([np.zeros((_ROWS, _WIDTH), np.float32), np.full((_ROWS, _WIDTH), 0.5, np.float32)])
    plan = Plan(kind, _ROWS, len(names), cache_budget_mb=1, host_cache_budget_mb=2, explanation="")
    store = OneEmbeddingStore(Path(folder), _ROWS, _WIDTH, plan, lambda *_: plan, fs.device("cuda", gpu))
    try:
        store.reset_state({"state": 0.5})
        for count, columns in ((1, 2), (_ROWS // 2, 1), (_ROWS, 1), (1000, 2), (_ROWS // 2, 2)):
            ids = random.permutation(_ROWS)[:count]
            expected[:columns, ids] = random.standard_normal((columns, count, _WIDTH), np.float32)
            store.write(ids, dict(zip(names, expected[:columns, ids])))
            asked = random.choice(np.flatnonzero(store.known(np.arange(_ROWS))), count)
            found = np.stack([to_array(column) for column in store.read(asked, names)])
            if wrong := int((found != expected[:, asked]).any((0, 2)).sum()):
                raise AssertionError(f"{wrong} of {count} rows came back changed from the {kind} store")
    finally:
        store.close()


def _in_child(kind: str, gpu: int, folder: Path) -> str | None:
    hidden = (*ranks.VARIABLES, ranks.JOIN, "LOCAL_RANK")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    with tempfile.TemporaryDirectory(prefix=".self-test-", dir=folder) as scratch:
        try:
            done = subprocess.run(
                [sys.executable, "-c", _CHILD, kind, str(gpu), scratch, *map(str, sys.path)],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"no answer in {_PATIENCE_SECONDS} s"
    if done.returncode == 0:
        return None
    lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
    if done.returncode > 0:
        return lines[-1]
    return f"{signal.Signals(-done.returncode).name}: {next((x for x in lines if x.startswith('F')), lines[-1])}"


def failure(kind: str, gpu: int, folder: Path) -> str | None:
    """Why the self-test failed, if it did. A process runs it once for each kind of store, GPU and file system."""
    key = kind, gpu, folder.stat().st_dev
    if key not in _outcomes:
        _outcomes[key] = _in_child(kind, gpu, folder)
    return _outcomes[key]
