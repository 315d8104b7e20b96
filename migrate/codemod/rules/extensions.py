"""Code compiled against PyTorch's C++ library, which no redirect can make work."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..context import File
from ..model import Remark
from ..reach import is_behind_a_check, when

_ADVICE = (
    "it cannot run on OneFlow; use the pure Python fallback if there is one, or write the operation with tensor ops"
)
_HEADER = re.compile(r"(?m)^[ \t]*#[ \t]*include[ \t]*[<\"](torch|ATen|TH|THC)/")


def apply(file: File) -> None:
    for item in file.foreign_imports:
        if (name := file.project.libraries.compiled_part(item.name)) and when(item.position) != "never":
            optional = item.position.guarded or is_behind_a_check(item.position, item.alias)
            message = f"{name} is a compiled PyTorch extension" + " (inside `try`, or behind a check)" * optional
            file.report(item.position.statement, "warning" if optional else "blocker", message, _ADVICE)
    for use in file.torch_uses:
        if use.name == "torch.ops.load_library" and use.reference.call:
            optional = use.position.guarded or is_behind_a_check(use.position, use.node)
            message = "torch.ops.load_library loads a compiled PyTorch extension"
            file.report(use.node, "warning" if optional else "blocker", message, _ADVICE)


def scan(path: Path, text: str, target: str) -> Iterator[Remark]:
    if path.suffix in (".cpp", ".cc", ".cu") and (match := _HEADER.search(text)):
        yield Remark(match.start(), "warning", f"{path.name} is the source of a compiled PyTorch extension", _ADVICE)
