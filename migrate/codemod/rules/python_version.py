"""Syntax, modules and declarations that Python 3.10, the newest with a OneFlow wheel, cannot take."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ..context import File
from ..model import Edit, Remark
from .lines import code_lines

_WHY = "OneFlow 0.9.0 needs Python 3.10: "
_TYPING = """Self Never LiteralString Required NotRequired ReadOnly TypeVarTuple Unpack TypeIs TypeAliasType override
    assert_never assert_type reveal_type dataclass_transform"""
_NEWER_NAMES = {
    "tomllib": "use the tomli package",
    "enum.StrEnum": "derive from both str and enum.Enum",
    "datetime.UTC": "use datetime.timezone.utc",
    "itertools.batched": "use more_itertools.batched",
    "contextlib.chdir": "call os.chdir in try and finally",
    "hashlib.file_digest": "hash the file's bytes",
    "asyncio.TaskGroup": "use asyncio.gather",
    "asyncio.timeout": "use asyncio.wait_for",
    "warnings.deprecated": "import it from typing_extensions",
    **{f"math.{name}": "use NumPy" for name in ("cbrt", "exp2", "sumprod", "fma")},
    **{f"typing.{name}": "import it from typing_extensions" for name in _TYPING.split()},
}
_DECLARED = re.compile(
    r"""(?:\b(?:requires-python|python_requires|python_version) ?= ?["']?|^(?:- ?)?python(?: ?= ?["'])?"""
    r"""|^FROM python:|(?<= )python(?==\d))(?P<version>[<>=!~^ ]{0,5}\d[\d.*,<>=!~ ]*)"""
)


def apply(file: File) -> None:
    for offset, construct in file.source.newer_syntax:
        file.report(offset, "blocker", f"Python 3.10 cannot parse {construct}", _WHY + "write it in the older form")
    for place, reason in file.source.unread:
        file.report_at(
            place, "warning", f"this cell was passed over: {reason}", "it does not import torch; mend it and run again"
        )
    for item in file.imports:
        name = item.name if item.name in _NEWER_NAMES else item.module
        if name in _NEWER_NAMES and len(item.position.blocks) == 1:  # otherwise it is behind a check
            file.report(item.alias, "blocker", f"{name} is not in Python 3.10", _WHY + _NEWER_NAMES[name])
    for use in file.uses:
        if use.name in _NEWER_NAMES and use.reference.attributes and not use.position.guarded:
            file.report(use.node, "blocker", f"{use.name} is not in Python 3.10", _WHY + _NEWER_NAMES[use.name])


def scan(path: Path, text: str, target: str) -> Iterator[Remark]:
    pattern = re.compile(r"(?P<version>\d[\d.]*)") if path.name in (".python-version", "runtime.txt") else _DECLARED
    for offset, line in code_lines(text):
        match = pattern.search(line)
        if match is None or ("==" in match[0] and "python_version" in match[0]):  # a marker, not a demand
            continue
        if not _allows_310(declared := match["version"].strip(" ,")):
            message = f"the project asks for Python {declared.lstrip('=')}"
            start, is_conda = offset + match.start("version"), path.suffix in (".yml", ".yaml") and line.startswith("-")
            build = re.match(r"(=\w+)?", line[match.end() :])
            edits = [Edit(start, offset + len(line[: match.end()].rstrip()) + len(build[0] if build else ""), "=3.10")]
            advice = _WHY + "allow it here"
            yield Remark(start, "warning", message, advice, tuple(edits * is_conda), f"python{declared} -> python=3.10")


def _allows_310(declared: str) -> bool:
    if pinned := re.fullmatch(r"[=~]?\s*(\d+(?:\.\d+)?)[\d.*]*(=.*)?", declared):  # conda's, pyenv's and Docker's way
        return pinned[1] in ("3", "3.10")
    try:
        versions = SpecifierSet(declared.replace("^", ">="))
    except InvalidSpecifier:
        return True
    return any(f"3.10.{patch}" in versions for patch in range(30))
