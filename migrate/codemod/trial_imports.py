"""`--try-imports`: makes the project's imports of each library under the redirect, in a child process."""

import json
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..doctor import run_alone
from ..run import redirected
from .libraries import Libraries
from .library_cache import stamp_of
from .model import UsageError
from .storage import digest
from .support import flowshim_folder

Import = tuple[str, str]  # a module, and a name from it or ""
_SECONDS = 300
_MARK = "flowmigrate-tried "
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "NO_ALBUMENTATIONS_UPDATE": "1", "MPLBACKEND": "Agg"}
_CHILD = f"""
import importlib, json, os, sys
for module, name in json.loads(sys.argv[1]):
    try:
        found = __import__(module, fromlist=[name] if name else [])
        name and getattr(found, name)
        failure = None
    except BaseException as error:
        failure = type(error).__name__ + ": " + str(error).strip().partition("\\n")[0][:300]
    os.write(1, ("\\n{_MARK}" + json.dumps(failure) + "\\n").encode())
os._exit(0)
"""


def try_imports(libraries: Libraries, imports: Sequence[Import]) -> dict[Import, str | None]:
    """Why each fails, or None. What worked is not tried again while the installed releases stay the same."""
    by_library: dict[str, list[Import]] = {}
    for pair in imports:
        by_library.setdefault(pair[0].partition(".")[0], []).append(pair)
    environment = digest(f"{libraries.releases} {stamp_of(flowshim_folder() / 'support.json')}".encode())

    def try_library(top: str) -> dict[Import, str | None]:
        installed = libraries.installed(top)
        assert installed is not None
        is_release = installed.version and "-packages" in installed.paths[0].parent.name
        known = [pair for pair in by_library[top] if is_release and installed.cache.get(f"tried {pair}", environment)]
        found = _run(installed.paths[0], [pair for pair in by_library[top] if pair not in known])
        for pair, failure in found.items():
            installed.cache.put(f"tried {pair}", environment, failure is None)
        return {**dict.fromkeys(known), **found}

    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return {pair: failure for found in pool.map(try_library, by_library) for pair, failure in found.items()}


def _run(library: Path, imports: list[Import]) -> dict[Import, str | None]:
    if not imports:
        return {}
    if sys.version_info[:2] != (3, 10) or sys.platform != "linux":
        raise UsageError("--try-imports needs a flowmigrate that can run OneFlow: Python 3.10 on x86-64 Linux")
    python, path = sys.executable, redirected(os.environ)["PYTHONPATH"]
    site = library.parent
    if any(site.glob("*flowshim*")) and (own := site.parent.parent.parent / "bin/python").is_file():
        python = str(own)
    elif str(site) not in sys.path and "-packages" in site.name:
        path = os.pathsep.join([path, *filter(None, sys.path), str(site)])
    output, death = run_alone([python, "-c", _CHILD, json.dumps(imports)], _SECONDS, {**_QUIET, "PYTHONPATH": path})
    failures = [json.loads(line[len(_MARK) :]) for line in output.splitlines() if line.startswith(_MARK)]
    if len(failures) < len(imports):
        failures.append(death or "it ended the process")
    return {**dict(zip(imports, failures)), **_run(library, imports[len(failures) :])}
