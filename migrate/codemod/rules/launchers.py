"""Shell lines that start PyTorch's launchers, or import torch."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..model import Edit, Remark
from .lines import code_lines

_LAUNCHER = re.compile(r"(?<![\w./$={-])torchrun(?=\s|$)|(?<=-m)\s+torch\.distributed\.(launch|run)\b")
_OTHER = re.compile(r"(?<=-m)\s+torch\.[\w.]+|\bimport torch\b|\bfrom torch[ .]|(?<![\w-])torchrun\b")
_ONLY_NAMES = re.compile(r"\b(echo|printf|which|type|command -v|p?grep|pkill|killall)\b[^;&|]*$")


def scan(path: Path, text: str, target: str) -> Iterator[Remark]:
    if path.suffix in (".py", ".cpp", ".cc", ".cu"):
        return
    for offset, line in code_lines(text):
        launchers = [found for found in _LAUNCHER.finditer(line) if not _ONLY_NAMES.search(line, 0, found.start())]
        for match in launchers:
            old = match[0].lstrip()
            at, message = offset + match.end() - len(old), f"{old} needs PyTorch installed"
            if target == "oneflow":  # its launcher takes other options
                yield Remark(at, "warning", message, "start the ranks with `python -m oneflow.distributed.launch`")
                continue
            new = "python -m flowshim.distributed.run" if old == "torchrun" else "flowshim" + old.removeprefix("torch")
            advice = "start the ranks with `flowmigrate run --nproc-per-node N`, or let --all-files rewrite it"
            yield Remark(at, "warning", message, advice, (Edit(at, at + len(old), new),), f"{old} -> {new}")
        if not launchers and (other := _OTHER.search(line)):
            advice = f"name {target} in place of torch"
            yield Remark(offset + other.start(), "warning", "this command uses PyTorch itself", advice)
