"""`flowmigrate verify`: progress, the verdict, and the files that were asked for."""

import contextlib
import json
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..codemod.model import UsageError
from . import page
from .comparison import Progress, compare
from .text import verdict_text

_FIRST_LINE_SECONDS, _LINE_SECONDS = 5.0, 20.0


@contextlib.contextmanager
def _bar(steps: int | None) -> Iterator[Progress]:
    with tqdm(desc="starting", total=steps, unit="step", leave=False) as bar:

        def progress(stage: str, step: int) -> None:
            if step < bar.n:
                bar.reset(bar.n)
            bar.set_description_str(stage, refresh=False)
            bar.update(step - bar.n)

        yield progress


@contextlib.contextmanager
def _lines(steps: int | None) -> Iterator[Progress]:
    """For a pipe or a log. A thread prints them, since a long evaluation makes no step."""
    state, ended, start = ["starting"], threading.Event(), time.monotonic()

    def progress(stage: str, step: int) -> None:
        state[0] = f"{stage}, step {step:,}" + (f" of {steps:,}" if steps else "")

    def report() -> None:
        pause = _FIRST_LINE_SECONDS
        while not ended.wait(pause):
            print(f"verify: {state[0]} ({time.monotonic() - start:.0f} s)", file=sys.stderr, flush=True)
            pause = min(2 * pause, _LINE_SECONDS)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield progress
    finally:
        ended.set()


def verify(script: str, args: Sequence[str], html: Path | None, json_path: Path | None, **options: Any) -> int:
    for path in filter(None, (html, json_path)):
        if not path.parent.is_dir():
            raise UsageError(f"there is no folder {path.parent} to write {path.name} in")
    with (_bar if sys.stderr.isatty() else _lines)(options["steps"]) as progress:
        result = compare(script, args, progress=progress, **options)
    print(verdict_text(result))
    try:
        if html:
            html.write_text(page.render(result), encoding="utf-8", errors="backslashreplace")
        if json_path:
            json_path.write_text(json.dumps(result.as_json(), indent=2) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
    return result.status
