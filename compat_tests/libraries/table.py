"""The table in docs/libraries.md."""

import itertools
import re
from pathlib import Path

from .catalog import Job

PAGE = Path(__file__).parents[2] / "docs/libraries.md"
_HEAD = "| Library | Version | Job | Same as PyTorch |\n|---|---|---|---|\n"


def text(problems: list[tuple[Job, str | None]]) -> str:
    rows = []
    ordered = sorted(problems, key=lambda pair: pair[0].library)
    for library, group in itertools.groupby(ordered, key=lambda pair: pair[0].library):
        for index, (job, problem) in enumerate(group):
            link = f"[{job.summary.removesuffix('.')}](../compat_tests/libraries/jobs/{job.path.name})"
            cells = *(("", "") if index else library), link, f"no: {problem}" if problem else "yes"
            rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n")
    return _HEAD + "".join(rows)


def write(problems: list[tuple[Job, str | None]], page: Path = PAGE) -> None:
    written, count = re.subn(re.escape(_HEAD) + r"(\|.*\n)*", lambda _: text(problems), page.read_text())
    if count != 1:
        raise ValueError(f"{page.name} must have one table that starts with {_HEAD!r}")
    page.write_text(written)
