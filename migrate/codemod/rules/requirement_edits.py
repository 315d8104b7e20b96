"""Puts one requirement in the place of another, as each kind of file spells them."""

import re
from pathlib import Path
from typing import NamedTuple

from ..model import Edit
from .requirement_places import conda_dependencies

_CONDA_COMMAND = re.compile(r"\b(conda|mamba|micromamba)\s+(install|create)\b")
_PIP_LIST = re.compile(r"(?m)^([ \t]*)-[ \t]*pip:[ \t]*(#.*)?\r?\n(?:[ \t]*(?:#.*)?\r?\n)*([ \t]*-[ \t]*)")


class Requirement(NamedTuple):
    name: str
    versions: str
    start: int
    end: int
    is_conda: bool
    channel: int  # the length of a `channel::` before it


def is_of_conda(path: Path, text: str, offset: int) -> bool:
    """Whether conda installs what stands here, and not pip."""
    start = text.rfind("\n", 0, offset) + 1
    if path.suffix not in (".yml", ".yaml") or not re.search(r"(?m)^dependencies:", text):
        while text[:start].endswith(("\\\n", "\\\r\n")):
            start = text.rfind("\n", 0, start - 1) + 1
        return _CONDA_COMMAND.search(re.split(r"&&|;|\|", text[start:offset])[-1]) is not None
    pip = _PIP_LIST.search(text, 0, offset)
    return pip is None or text.find("-", start) - start <= len(pip[1])


def as_pip_versions(of_conda: str) -> str:
    pinned = re.fullmatch(r"\s*==?([\d.]+?)(\.?\*)?(=.*)?", of_conda)
    return f"=={pinned[1]}{'.*' * (pinned[1].count('.') < 2)}" if pinned else of_conda.strip()


class Editor:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._has_hashes = "--hash=" in text
        self._is_environment = path.suffix in (".yml", ".yaml") and re.search(r"(?m)^dependencies:", text) is not None

    def replace(self, old: Requirement, new: str) -> tuple[Edit, ...]:
        """An empty `new` drops it. No edit comes back where none would be safe."""
        text = self._text
        start, end = text.rfind("\n", 0, old.start) + 1, (text.find("\n", old.end) + 1) or len(text)
        before, rest = text[start : old.start - old.channel], text[old.start + len(old.name) : end]
        is_own_line = before.strip() in ("", "-", '- "', "- '")
        if self._has_hashes or (old.is_conda and not (self._is_environment and is_own_line)):
            return ()
        if old.is_conda:
            return (Edit(start, end, ""), *self._for_pip(new, before.rstrip("\"'")))
        if self._path.suffix == ".toml" or self._path.name == "Pipfile":
            if is_own_line:
                return self._in_table(old, new, rest)
        if not new:
            is_list = self._path.suffix in (".txt", ".in") or self._is_environment
            return (Edit(start, end, ""),) if is_own_line and is_list else ()
        address = re.compile(r"[ \t]*@[ \t]*[^\s\"']+").match(text, old.end)
        is_bare_word = "<" in new and before[-1:] not in ("'", '"') and self._is_shell
        return (Edit(old.start, address.end() if address else old.end, f"'{new}'" if is_bare_word else new),)

    @property
    def _is_shell(self) -> bool:
        return not self._is_environment and self._path.suffix not in (".txt", ".in", ".cfg", ".ini", ".toml", ".py")

    def _in_table(self, old: Requirement, new: str, rest: str) -> tuple[Edit, ...]:
        """Poetry's and Pipenv's `torch = "^2.0"`."""
        value = re.match(r"""\s*=\s*("[^"]*"|'[^']*'|\{[^{}]*\})""", rest)
        heading = re.findall(r"(?m)^\[(.*)\]", self._text[: old.start])[-1:]
        if value is None or not new or not re.search("dependencies|packages", "".join(heading)):
            return ()
        name, versions = re.split(r"(?=[=<])|$", new, maxsplit=1)
        return (Edit(old.start, old.start + len(old.name) + value.end(), f'{name} = "{versions or "*"}"'),)

    def _for_pip(self, new: str, bullet: str) -> tuple[Edit, ...]:
        text, newline = self._text, self._newline
        if not new:
            return ()
        if pip := _PIP_LIST.search(text):
            return (Edit(pip.start(3), pip.start(3), f"{pip[3]}{new}{newline}"),)
        listed = conda_dependencies(text)
        assert listed
        last = listed.start() + len(listed[0].rstrip())
        end = (text.find("\n", last) + 1) or len(text)
        has_pip = re.search(r"(?m)^\s*-\s*pip\b", listed[0])
        opening = newline * (text[end - 1] != "\n") + f"{bullet}pip{newline}" * (not has_pip) + f"{bullet}pip:{newline}"
        return Edit(end, end, opening), Edit(end, end, f"    {bullet}{new}{newline}")
