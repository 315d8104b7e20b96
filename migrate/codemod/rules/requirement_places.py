"""Finds the stretches of a file that list requirements. The word "torch" anywhere else is none."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from ..syntax import line_starts, parse_310
from .lines import code_lines

Stretch = tuple[int, str]  # an offset, and the text there
_INSTALL = re.compile(r"\b(?:pip3?|conda|mamba|micromamba|uv|poetry)\s+(?:install|add)\b")
_OPTION_WITH_VALUE = re.compile(r"(?<!\S)(-[cnrefit]|--(channel|name|requirement|editable|target|extra|group))\s+\S+")
_ABOUT_REQUIREMENTS = re.compile(r"(?i)requires?$|requirements?|required|dependenc|deps|extras")
_KEY = re.compile(r"""["']?([\w.-]+)["']?\s*[=:](?!=)""")


def stretches(path: Path, text: str) -> Iterator[Stretch]:
    if path.suffix in (".txt", ".in"):
        yield from ((at, _without_options(line)) for at, line in code_lines(text))
    elif path.name == "setup.py":
        yield from _of_python(text)
    elif path.suffix in (".toml", ".cfg", ".ini") or path.name == "Pipfile":
        yield from _of_tables(text, is_toml=path.suffix not in (".cfg", ".ini"))
    elif path.suffix in (".yml", ".yaml") and (listed := conda_dependencies(text)):
        yield from ((listed.start() + at, line) for at, line in code_lines(listed[0]))
    else:
        yield from _of_commands(text)


def conda_dependencies(text: str) -> re.Match[str] | None:
    return re.search(r"(?m)^dependencies:.*(\n[ \t\r]*(?=\n)|\n[ \t#-].*)*", text)


def _without_options(line: str) -> str:
    return _OPTION_WITH_VALUE.sub(lambda match: " " * len(match[0]), line)


def _of_commands(text: str) -> Iterator[Stretch]:
    installing = False
    for offset, line in code_lines(text):
        for number, command in enumerate(re.finditer(r"""(?:"[^"]*"|'[^']*'|[^;&|])+""", line)):
            install = _INSTALL.search(command[0])
            if installing := install is not None or (installing and number == 0 and command.start() == 0):
                start = command.start() + (install.end() if install else 0)
                yield offset + start, _without_options(line[start : command.end()])
        installing = installing and line.endswith("\\")


def _of_tables(text: str, is_toml: bool) -> Iterator[Stretch]:
    table = key = ""
    for offset, line in code_lines(text):
        is_indented = text[offset - 1 : offset] in (" ", "\t")
        if heading := re.fullmatch(r"\[+([^\]]*)\]+", line):
            table, key = heading[1], ""
            continue
        assignment = _KEY.match(line) if is_toml or not is_indented else None
        key, start = (assignment[1], assignment.end()) if assignment else (key, 0)
        is_by_name = is_toml and re.search(r"^(dev-)?packages$|(poetry|pixi).*dependencies$", table)
        if is_by_name:  # `torch = "^2.0"`
            yield offset, line
        elif _ABOUT_REQUIREMENTS.search(key) or _ABOUT_REQUIREMENTS.search(table.rpartition(".")[2]):
            yield offset + start, line[start:]


def _of_python(text: str) -> Iterator[Stretch]:
    try:
        tree = parse_310(text)
    except SyntaxError:
        return
    starts = line_starts(text)
    named = [
        node.value
        for node in ast.walk(tree)
        if (isinstance(node, ast.keyword) and _ABOUT_REQUIREMENTS.search(node.arg or ""))
        or (isinstance(node, ast.Assign) and _ABOUT_REQUIREMENTS.search(ast.unparse(node.targets[0])))
    ]
    lists = (node for value in named for node in ast.walk(value) if isinstance(node, (ast.List, ast.Tuple)))
    for item in dict.fromkeys(item for listed in lists for item in listed.elts):
        if isinstance(item, ast.Constant) and isinstance(item.value, str):
            line = text[starts[item.lineno - 1] :].partition("\n")[0].encode(errors="replace")
            start = starts[item.lineno - 1] + len(line[: item.col_offset].decode(errors="replace"))
            yield start, text[start : start + len(item.value) + 2]
