"""Requirements on torch, and on versions that cannot be installed beside OneFlow."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ..libraries import COMPILED, normal
from ..model import Severity
from .lines import code_lines

_REQUIREMENT = re.compile(
    r"""(?<![\w./:=-])(?P<name>[A-Za-z][\w.-]*)(?:\[[\w,\s-]*\])?(?![\w./:-])"""
    r"""(?:\s*=\s*(?:\{\s*version\s*=\s*)?["'])?(?P<versions>(?:[\s,]*(?:[<>=!~^]=?)\s*[\w.*+]+)*)"""
)
_INSTALL = re.compile(r"\b(pip3?|conda|mamba|micromamba|uv|poetry)\s+(install|add)\b")
# The first release that cannot be had, and why.
_CEILINGS = {
    "numpy": ("2", "OneFlow 0.9.0 needs numpy<2"),
    "protobuf": ("4", "OneFlow 0.9.0 needs protobuf<4"),
    "scipy": ("1.16", "Python 3.10 needs scipy<1.16"),
    "pandas": ("3", "Python 3.10 needs pandas<3"),
    "networkx": ("3.5", "Python 3.10 needs networkx<3.5"),
    "scikit_learn": ("1.8", "Python 3.10 needs scikit-learn<1.8"),
    "ipython": ("9", "Python 3.10 needs ipython<9"),
}


def scan(path: Path, text: str, target: str) -> Iterator[tuple[int, Severity, str, str]]:
    for start, line in _requirement_lines(path, text):
        for match in _REQUIREMENT.finditer(line):
            name, at = normal(match["name"]), start + match.start()
            if path.suffix in (".py", ".toml") and line[: match.start()][-1:] not in ("", '"', "'"):
                continue
            if name in ("torch", "pytorch"):
                wanted = "flowshim" if target == "flowshim" else "oneflow==0.9.0"
                advice = f"add {wanted}; torch can go unless a library's install or `flowmigrate verify` needs it"
                yield at, "note", f"requires {match['name']}{match['versions'].strip()}", advice
            elif name in COMPILED or name in ("mmcv_full", "horovod"):
                advice = "it cannot run on OneFlow; drop it if the code can do without"
                yield at, "warning", f"requires {match['name']}, a compiled PyTorch extension", advice
            elif name in _CEILINGS and _starts_at(match["versions"], _CEILINGS[name][0]):
                yield (
                    at,
                    "blocker",
                    f"requires {match['name']}{match['versions'].strip()}",
                    f"{_CEILINGS[name][1]}; relax it",
                )


def _requirement_lines(path: Path, text: str) -> Iterator[tuple[int, str]]:
    is_list = path.suffix in (".txt", ".in", ".yml", ".yaml", ".toml", ".cfg", ".ini") or path.name in (
        "Pipfile",
        "setup.py",
    )
    continued, section = False, ""
    for offset, line in code_lines(text):
        line = re.sub(r"(-c|--channel|-n|--name)\s+\S+", lambda match: " " * len(match[0]), line)
        if heading := re.match(r"(\w+):|\[([^\]]*)\]\s*$|\s*([\w-]+)\s*=\s*[\[(\"']", line):
            section = heading[1] or heading[2] or heading[3]
        is_about_something_else = re.search(
            r"channels|keywords|classifiers|description|^name$|known|tool\.(?!poetry|uv|pdm)", section
        )
        installs = continued or _INSTALL.search(line) is not None
        if installs or (is_list and not is_about_something_else and not re.match(r"\s*(import|from)\s", line)):
            yield offset, line
        continued = installs and line.rstrip().endswith("\\")


def _starts_at(versions: str, ceiling: str) -> bool:
    """Whether no release below `ceiling` is allowed."""
    try:
        specifiers = SpecifierSet(re.sub(r"^\s*(=(?!=)|\^)", ">=", versions))
        floors = [Version(s.version.rstrip(".*")) for s in specifiers if s.operator in ("==", ">=", ">", "~=")]
    except (InvalidSpecifier, InvalidVersion):
        return False
    return any(floor >= Version(ceiling) for floor in floors)
