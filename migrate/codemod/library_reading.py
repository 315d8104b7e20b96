"""Reads the modules of an installed library for what they import, bind and use of torch. Imports none of them."""

import os
import re
import sys
from collections import Counter
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, cast

from .context import File
from .discovery import Tree
from .libraries import Installed, head
from .library_cache import stamp_of
from .model import Outcome, Unreadable
from .project import Project, read_bytes
from .reach import When, is_behind_a_check, is_only_named, when
from .resolve import Meaning
from .source import Source

# With one of these, a module may have names, or submodules, that its source does not show.
_MAKES_NAMES = re.compile(
    r"(?m)^\s*def __getattr__\(\w+[:)]|sys\.modules|(globals|locals|vars)\(\)|exec\(|__dict__|setattr\(|\blazy|Lazy"
)


class Facts(NamedTuple):
    imports: list[tuple[str, str, int, When]]  # a module, a name from it or "", and the line
    uses: dict[str, int]  # of torch's names, where they may compute
    at_import: list[tuple[str, int, bool]]  # a name of torch's, the line, and whether it is called
    binds: list[str]
    is_open: bool
    error: str | None


class _Elsewhere(Project):
    """In site-packages `torch` is PyTorch, and following names from file to file would take long."""

    def is_framework(self, dotted: str, importer: Path) -> bool:
        return dotted.partition(".")[0] == "torch"

    def locate(self, dotted: str, importer: Path) -> None:
        return None

    def follow(self, dotted: str, importer: Path) -> Meaning | None:
        return Meaning(dotted) if self.is_framework(dotted, importer) else None


class Library:
    def __init__(self, installed: Installed, project: Project) -> None:
        self.installed = installed
        self._project = _Elsewhere(Tree(installed.paths[0].parent, whole=False), project.settings, project.support)
        self.file, self.facts = cache(self._find), cache(self._read)
        self._listing = cache(_modules_in)
        self._announce = cache(self._say_why_it_is_slow)

    def _say_why_it_is_slow(self) -> None:
        if sys.stderr.isatty():
            print(f"Reading {self.installed.paths[0].stem}. This is done once for each release.", file=sys.stderr)

    def _find(self, module: str) -> Path | None:
        """Its source, its binary, or the folder of a namespace package."""
        *above, name = module.split(".")
        if above and self.installed.paths[0].suffix in (".py", ".so"):
            return None
        namespace = None
        for root in self.installed.paths:
            folder = os.path.join(root, *above[1:]) if above else str(root.parent)
            listed = self._listing(folder)
            is_folder = listed.get(name + "/") is not None
            if package := is_folder and self._listing(os.path.join(folder, name)).get("__init__"):
                return Path(folder, name, package)
            if name in listed:
                return Path(folder, listed[name])
            namespace = namespace or (Path(folder, name) if is_folder else None)
        return namespace

    def carries(self, top: str) -> bool:
        """Whether it holds a copy of another package, which it may put on sys.path."""
        root = self.installed.paths[0]
        copies = (found for found in root.rglob(f"{top}*") if found.name.partition(".")[0] == top)
        return any(re.search("vendor|third|extern", str(found.parent.relative_to(root))) for found in copies)

    def _read(self, module: str) -> Facts:
        path = self.file(module)
        if path is None or path.suffix != ".py":
            links = path is not None and b"libtorch" in head(path)
            return Facts([], {}, [], [], True, "it is compiled against PyTorch" if links else None)
        stamp = stamp_of(path)
        if (known := self.installed.cache.get(module, stamp)) is None:
            self.installed.cache.put(module, stamp, known := self._parse(module, path))
        return Facts._make(cast(list[object], known))

    def _parse(self, module: str, path: Path) -> Facts:
        self._announce()
        try:
            return _facts(module, File(self._project, Source(read_bytes(path)), Outcome(path)))
        except (Unreadable, RecursionError) as error:
            is_broken = str(error).startswith(("it is not valid Python", "it looks like Python 2", "`async`"))
            return Facts([], {}, [], [], True, str(error) if is_broken else None)

    @cached_property
    def definitions(self) -> dict[str, str]:
        """Where each class and function is, if just one module has it. A lazy package imports it from there."""
        root, stamp = self.installed.paths[0], self.installed.version
        known = self.installed.cache.get("definitions", stamp) if stamp else None
        if known is None:
            homes: dict[str, list[str]] = {}
            for path in (path for path in root.rglob("*.py") if "dummy" not in path.name):
                module = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
                for name in re.findall(rb"\n(?:class|def) ([A-Za-z]\w*)", b"\n" + head(path)):
                    homes.setdefault(name.decode(), []).append(module)
            known = {name: modules[0] for name, modules in homes.items() if len(modules) == 1}
            self.installed.cache.put("definitions", stamp, known)
        return cast(dict[str, str], known)


def _modules_in(folder: str) -> dict[str, str]:
    """Each module's file by the module's name, and each folder by its name and a slash."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name.endswith(".py"))
    except OSError:
        return {}
    files = {entry.name.partition(".")[0]: entry.name for entry in entries if entry.name.endswith((".py", ".so"))}
    return {**files, **{entry.name + "/": entry.name for entry in entries if entry.is_dir()}}


def _facts(module: str, file: File) -> Facts:
    package = module.split(".") if file.path.name == "__init__.py" else module.split(".")[:-1]
    imports: list[tuple[str, str, int, When]] = []
    at_import: list[tuple[str, int, bool]] = []
    for item in file.imports:
        moment, line = when(item.position), item.position.statement.lineno
        if file.is_framework(item.module):
            at_import += [(item.name, line, False)] * (moment == "import")
        if moment != "never":
            inner = item.module.lstrip(".")
            level = len(item.module) - len(inner)
            absolute = ".".join(filter(None, (*package[: len(package) + 1 - level], inner))) if level else inner
            imports.append((absolute, item.alias.name if item.name != item.module else "", line, moment))
    uses: Counter[str] = Counter()
    postponed = any(item.name == "__future__.annotations" for item in file.imports)
    for use in file.torch_uses:
        moment, is_called = when(use.position), use.reference.call is not None
        uses[use.name] += is_called and moment != "never"
        runs = moment == "import" and use.certain and use.reference.scope.kind in ("module", "class")
        if runs and not is_behind_a_check(use.position, use.node):
            if not (postponed and is_only_named(use.position, use.node)) and not use.is_store:
                at_import.append((use.name, use.node.lineno, is_called))
    newer = file.source.newer_syntax
    is_open = bool(file.names.module.stars or _MAKES_NAMES.search(file.source.text))
    error = f"Python 3.10 cannot parse {newer[0][1]}" if newer else None
    return Facts(imports, dict(+uses), at_import, list(file.names.module.bindings), is_open, error)
