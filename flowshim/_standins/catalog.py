"""Reads catalog.txt, the list of PyTorch's names, one module at a time. `python -m tools.catalog` writes it.

A section starts with `[module]`. Each line starts with a kind:

    package, settings                   the module has submodules; it holds only settings
    from MODULE name alias=name ...     names that are at home in another module; `.` is the top level
    def, decorator, no, object, type, typevar, logger
                                        then names; `no` is a function that answers False
    constant NAME LITERAL
    enum NAME BASE {member: value}
    namedtuple NAME {field: default}
    class NAME <base method .attribute {field: default}
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

Place = tuple[str, str]  # a module, and a name in it
_ONE_A_LINE = ("constant", "enum", "namedtuple", "class")


class Entry(NamedTuple):
    kind: str
    detail: str = ""  # the rest of its line; for an import, the full name at home


class Section(NamedTuple):
    marks: frozenset[str]
    entries: dict[str, Entry]


@functools.cache
def _text() -> str:
    return Path(__file__).with_name("catalog.txt").read_text(encoding="utf-8") + "["


def _imported(words: list[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        name, _, original = word.partition("=")
        yield name, original or name


def modules() -> list[str]:
    return re.findall(r"^\[(torch.*)\]$", _text(), re.MULTILINE)


@functools.cache
def section(module: str) -> Section | None:
    text, header = _text(), f"\n[{module}]"
    start = text.find(header)
    if start < 0:
        return None
    marks, entries = set(), {}
    for line in text[start + len(header) : text.index("\n[", start + 1)].splitlines()[1:]:
        kind, _, rest = line.partition(" ")
        if not rest:
            marks.add(kind)
        elif kind in _ONE_A_LINE:
            name, _, detail = rest.partition(" ")
            entries[name] = Entry(kind, detail)
        elif kind == "from":
            home, *words = rest.split()
            entries.update({name: Entry(kind, f"{home}.{original}".lstrip(".")) for name, original in _imported(words)})
        else:
            entries.update(dict.fromkeys(rest.split(), Entry(kind)))
    return Section(frozenset(marks), entries)


def entry(module: str, name: str) -> Entry | None:
    found = section(module)
    return found.entries.get(name) if found else None


def place(full_name: str) -> Place:
    module, _, name = full_name.rpartition(".")
    return module, name


def home(module: str, name: str) -> Place:
    found = entry(module, name)
    return place(found.detail) if found and found.kind == "from" else (module, name)


@functools.cache
def _importers(module: str) -> dict[str, list[Place]]:
    text = _text()
    found: dict[str, list[Place]] = {}
    for match in re.finditer(rf"\nfrom {re.escape(module)} (.*)", text):
        start = text.rindex("\n[", 0, match.start()) + 2
        for name, original in _imported(match[1].split()):
            found.setdefault(original, []).append((text[start : text.index("]", start)], name))
    return found


def other_places(module: str, name: str) -> list[Place]:
    """Where else PyTorch offers what is at home here."""
    return _importers(module).get(name, [])


def bases(module: str, name: str) -> list[Place]:
    found = entry(module, name)
    words = found.detail.partition("{")[0].split() if found and found.kind == "class" else []
    return [place(word[1:]) for word in words if word.startswith("<")]


@functools.cache
def lineage(module: str, name: str) -> frozenset[Place]:
    """A class and all its bases."""
    return frozenset({(module, name)}).union(*(lineage(*base) for base in bases(module, name)))
