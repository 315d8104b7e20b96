"""Shell lines that start PyTorch's launchers, or import torch."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..model import Severity
from .lines import code_lines

_LAUNCHER = re.compile(r"(?<![\w-])torchrun\b|(?<=-m)\s+torch\.distributed\.(launch|run)\b")
_OTHER = re.compile(r"(?<=-m)\s+torch\.[\w.]+|\bimport torch\b|\bfrom torch[ .]")


def scan(path: Path, text: str, target: str) -> Iterator[tuple[int, Severity, str, str]]:
    if path.suffix in (".py", ".cpp", ".cc", ".cu"):
        return
    launcher = "flowmigrate run --nproc-per-node N" if target == "flowshim" else "python -m oneflow.distributed.launch"
    for offset, line in code_lines(text):
        if match := _LAUNCHER.search(line):
            at = offset + match.end() - len(match[0].lstrip())
            yield at, "warning", f"{match[0].strip()} needs PyTorch installed", f"start the ranks with `{launcher}`"
        elif match := _OTHER.search(line):
            yield (
                offset + match.start(),
                "warning",
                "this command uses PyTorch itself",
                f"name {target} in place of torch",
            )
