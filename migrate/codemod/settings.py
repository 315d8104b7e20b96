"""Options from the command line, laid over `[tool.flowmigrate]` in the nearest pyproject.toml."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .model import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TARGETS = ("flowshim", "oneflow")
_KEYS = {"target": str, "select": list, "ignore": list, "exclude": list, "strict": bool, "all-files": bool}


@dataclass(frozen=True)
class Settings:
    target: str
    rules: frozenset[str]
    strict: bool
    excludes: tuple[tuple[Path, tuple[str, ...]], ...]  # gitignore patterns, with the folder they are relative to
    all_files: bool = False
    try_imports: bool = False


@dataclass(frozen=True)
class Options:
    """What the command line said; empty where it said nothing."""

    target: str | None = None
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    exclude: Sequence[str] = ()
    strict: bool = False
    all_files: bool = False
    try_imports: bool = False


def load_settings(root: Path, options: Options, known_rules: Sequence[str]) -> Settings:
    folder, table = _find_table(root)
    target = options.target or table.get("target", "flowshim")
    if target not in TARGETS:
        raise UsageError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
    selected = _rule_names(options.select or table.get("select", known_rules), known_rules)
    ignored = _rule_names(options.ignore, known_rules)
    if not options.select:
        ignored |= _rule_names(table.get("ignore", ()), known_rules)
    patterns = tuple(_as_pattern(text, root) for text in options.exclude)
    excludes = ((folder, tuple(table.get("exclude", ()))), (root, patterns))
    if options.try_imports and (target != "flowshim" or "libraries" not in selected - ignored):
        raise UsageError("--try-imports needs the target flowshim, and the rule `libraries`")
    strict, all_files = options.strict or table.get("strict", False), options.all_files or table.get("all-files", False)
    return Settings(target, selected - ignored, strict, excludes, all_files, options.try_imports)


def _as_pattern(text: str, root: Path) -> str:
    """A shell completes paths from the working folder, so take those as well as patterns."""
    path = Path(text).resolve()
    if "/" in text.rstrip("/") and path.exists() and root in path.parents:
        return "/" + path.relative_to(root).as_posix()
    return text[1:] if text.startswith("./") else text


def _rule_names(given: Iterable[str], known: Sequence[str]) -> frozenset[str]:
    names = frozenset(name.strip() for item in given for name in item.split(",") if name.strip())
    if unknown := sorted(names.difference(known)):
        raise UsageError(f"no rule is named {', '.join(unknown)}; the rules are {', '.join(known)}")
    return names


def _find_table(root: Path) -> tuple[Path, dict[str, Any]]:
    for folder in (root, *root.parents):
        path = folder / "pyproject.toml"
        if path.is_file() and (table := _read_table(path)) is not None:
            return folder, table
        if (folder / ".git").exists():
            break
    return root, {}


def _read_table(path: Path) -> dict[str, Any] | None:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        table = tomllib.loads(text).get("tool", {}).get("flowmigrate") if "flowmigrate" in text else None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if table is not None and not isinstance(table, dict):
        raise UsageError(f"{path}: tool.flowmigrate must be a table")
    for key, value in (table or {}).items():
        if key not in _KEYS:
            raise UsageError(f"{path}: [tool.flowmigrate] has no setting {key!r}; it takes {', '.join(_KEYS)}")
        if not isinstance(value, _KEYS[key]) or (isinstance(value, list) and {type(v) for v in value} - {str}):
            kind = {str: "a string", list: "a list of strings", bool: "true or false"}[_KEYS[key]]
            raise UsageError(f"{path}: [tool.flowmigrate] {key} must be {kind}")
    return table
