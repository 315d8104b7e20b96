"""`flowmigrate verify`: progress, the verdict, and the files that were asked for."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..codemod.model import UsageError
from . import page
from .comparison import compare
from .text import verdict_text


def verify(script: str, args: Sequence[str], html: Path | None, json_path: Path | None, **options: Any) -> int:
    for path in filter(None, (html, json_path)):
        if not path.parent.is_dir():
            raise UsageError(f"there is no folder {path.parent} to write {path.name} in")
    with tqdm(desc="starting", total=options["steps"], unit="step", leave=False, disable=None) as bar:

        def progress(stage: str, step: int) -> None:
            if step < bar.n:
                bar.reset(bar.n)
            bar.set_description_str(stage, refresh=False)
            bar.update(step - bar.n)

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
