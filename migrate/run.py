"""Starts an unchanged script with `import torch` giving flowshim."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from .codemod.model import UsageError
from .codemod.support import flowshim_folder


def not_redirected(environment: Mapping[str, str]) -> dict[str, str]:
    """An environment in which torch is PyTorch, even if this process hands a redirect on to its children."""
    entries = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    kept = [entry for entry in entries if Path(entry).parts[-2:] != ("flowshim", "_site")]
    return {**environment, "PYTHONPATH": os.pathsep.join(kept)}


def redirected(environment: Mapping[str, str]) -> dict[str, str]:
    """An environment in which every Python process redirects torch from its start."""
    path = [str(flowshim_folder() / "_site"), *filter(None, [not_redirected(environment)["PYTHONPATH"]])]
    return {**environment, "PYTHONPATH": os.pathsep.join(path)}


def large_table_settings(folder: Path | None, min_rows: int | None) -> dict[str, str]:
    """They go by the environment, so that ranks and other children have them too."""
    if folder is None:
        if min_rows is not None:
            raise UsageError("--min-rows needs --large-tables")
        return {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--large-tables cannot use {folder}: {error.strerror}") from None
    return {"FLOWSHIM_LARGE_TABLES": str(folder.resolve()), "FLOWSHIM_LARGE_TABLES_MIN_ROWS": str(min_rows or "")}


def become(
    script: str, args: Sequence[str], is_module: bool, ranks: int | None, settings: Mapping[str, str]
) -> NoReturn:
    """Replaces this process with Python itself, so argv, sys.path, signals and the exit status are Python's own."""
    if not is_module and script != "-" and not os.path.exists(script):
        raise UsageError(f"there is no file {script}")
    launcher = ["-m", "flowshim.distributed.run", "--nproc-per-node", str(ranks)] if ranks else []
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and an ignored signal outlives exec
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    os.execve(
        sys.executable,
        [sys.executable, *launcher, *["-m"] * is_module, script, *args],
        redirected({**os.environ, **settings}),
    )
