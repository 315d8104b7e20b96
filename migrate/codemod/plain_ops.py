"""Writes the module of plain OneFlow that `--target oneflow` calls, with only what a project uses of it."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .model import Change, Outcome, Place, Unreadable
from .project import Project, read_bytes
from .storage import is_read_only

MODULE = "oneflow_ops"
_TEMPLATE = Path(__file__).with_name(f"{MODULE}.py")
_MAIN_GUARD = re.compile(r"(?m)^if __name__ *==")


class _Piece(NamedTuple):
    code: str
    needs: set[str]


@cache
def _template() -> tuple[str, dict[str, _Piece]]:
    """Its head, and its parts: each function by its name, and each method that it sets as `Tensor.name`."""
    text = _TEMPLATE.read_text(encoding="utf-8")
    pieces = {}
    for node in ast.parse(text).body:
        if isinstance(node, (ast.FunctionDef, ast.Assign)):
            name = (
                node.name if isinstance(node, ast.FunctionDef) else ast.unparse(node.targets[0]).removeprefix("flow.")
            )
            needs = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            pieces[name] = _Piece("".join(text.splitlines(keepends=True)[node.lineno - 1 : node.end_lineno]), needs)
    return text[: text.index("\n\ndef ")], pieces


def has(name: str) -> bool:
    return name in _template()[1]


def is_ours(path: Path) -> bool:
    try:
        return path.name == _TEMPLATE.name and b"flowmigrate wrote it" in read_bytes(path)
    except Unreadable:
        return False


def home_for(project: Project, path: Path) -> tuple[Path, str]:
    """The folder from which this file can import the module, and the package that that is, if it is one."""
    root = project.tree.root
    base = path.parent
    while (base / "__init__.py").exists() and base != root and not _is_script(project, path):
        base = base.parent
    for folder in reversed([above for above in path.parent.parents if above.is_relative_to(root)]):
        package = ".".join(path.parent.relative_to(folder).parts)
        imported = re.compile(rf"\b(from|import) +{re.escape(package)}(\.{re.escape(path.stem)}\b| +import\b)")
        if any(imported.search(project.text(other)) for other in project.tree.sources):
            base = folder
            break
    top = base / path.relative_to(base).parts[0]
    is_installed = base.name == "src" or any((base / name).exists() for name in ("setup.py", "pyproject.toml"))
    return (top, top.name) if is_installed and (top / "__init__.py").exists() else (base, "")


def _is_script(project: Project, path: Path) -> bool:
    text = project.text(path)
    return bool(_MAIN_GUARD.search(text)) and not re.search(r"(?m)^from \.", text)


def modules_for(project: Project, outcomes: Sequence[Outcome]) -> list[Outcome]:
    wanted: dict[Path, set[str]] = defaultdict(set)
    for outcome in (outcome for outcome in outcomes if outcome.helpers):
        folder, package = home_for(project, outcome.path)
        wanted[folder] |= outcome.helpers
        if not package and _is_script(project, outcome.path):  # started by its path, it sees only its own folder
            wanted[outcome.path.parent] |= outcome.helpers
    written = (_written(folder / _TEMPLATE.name, names) for folder, names in wanted.items())
    return [outcome for outcome in written if outcome.after or outcome.error]


def _written(path: Path, names: set[str]) -> Outcome:
    """One that is there already may have been edited, so it is only added to."""
    head, pieces = _template()
    outcome = Outcome(path, is_new=not path.exists())
    if not outcome.is_new and (not is_ours(path) or is_read_only(path)):
        outcome.fail("flowmigrate needs to write its own module of this name here; rename this one, and run again")
        return outcome
    outcome.before = b"" if outcome.is_new else read_bytes(path)
    present = set(re.findall(r"(?m)^(?:def |flow\.(?=Tensor))([\w.]+)", outcome.before.decode(errors="replace")))
    added = [name for name in pieces if name in set(_with_needs(names, pieces)) - present]
    if added:
        functions = "".join(f"\n\n{pieces[name].code}" for name in added if "." not in name)
        methods = "".join(pieces[name].code for name in added if "." in name)
        outcome.after = (outcome.before or head.encode()) + (functions + "\n\n" * bool(methods) + methods).encode()
        listed = ", ".join(name for name in added if not name.startswith("_"))
        outcome.changes = [
            Change("oneflow-ops", Place(1, 1), f"{'a new module, with' if outcome.is_new else 'added'} {listed}")
        ]
    return outcome


def _with_needs(names: set[str], pieces: dict[str, _Piece]) -> Iterator[str]:
    for name in names & pieces.keys():
        yield name
        yield from _with_needs(pieces[name].needs - {name}, pieces)
