"""What one file needs to know of the others: which modules are the project's own, and what they hand on."""

import os
import re
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path

from .discovery import Tree
from .libraries import Libraries
from .model import Unreadable
from .notebook import Notebook
from .resolve import Meaning, Resolver
from .scopes import Names
from .settings import Settings
from .source import Source
from .support import Support

SOURCE_LIMIT = 5 * 2**20
NOTEBOOK_LIMIT = 100 * 2**20  # most of a large notebook is pictures
_IMPORTS_TORCH = re.compile(r"\b(import|from)\s[\w\s.,]{0,80}?\b(torch|flowshim)")
_BINDINGS = (
    re.compile(r"import\b(\s*\([^)]*|(?:\\\r?\n|[^\r\n])*)"),
    re.compile(r"\n *(?:(?:def|class) (?=\w)|(?=\w[\w, ]*[=:]))([\w, ]+)"),
)
_FROM_IMPORT = re.compile(r"\bfrom\s+([\w.]+)\s+import\s*(\*|\([^)]*\)|(?:\\\r?\n|[^\r\n])*)")


def read_bytes(path: Path) -> bytes:
    limit = NOTEBOOK_LIMIT if path.suffix == ".ipynb" else SOURCE_LIMIT
    try:
        if path.stat().st_size > limit:
            raise Unreadable(f"it is larger than the limit of {limit >> 20} MiB; migrate it by hand, or --exclude it")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"it cannot be read ({error.strerror})") from None


def load_source(path: Path, raw: bytes) -> Source:
    return Notebook(raw) if path.suffix == ".ipynb" else Source(raw)


class Project:
    def __init__(self, tree: Tree, settings: Settings, support: Support) -> None:
        self.tree, self.settings, self.support = tree, settings, support
        self.libraries = Libraries(tree)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in tree.sources:
            if path.suffix == ".py":
                self._by_name[path.stem].append(path)
        for folder in {path.parent for path in tree.sources}:
            self._by_name[folder.name].append(folder)
        # Remembered for each project, and freed with it.
        self.text = cache(self._text)
        self.owns_torch = cache(self._owns_torch)
        self.sets = cache(self._sets)
        self._top = cache(self._find_top)
        self._child = cache(_child)
        self._resolver = cache(self._load_resolver)
        self._definitions = cache(self._find_definitions)
        self._bindable = cache(self._find_bindable)
        self._borrowers = cache(self._find_borrowers)
        self._stars: dict[tuple[Path, str], bool] = {}

    def is_framework(self, dotted: str, importer: Path) -> bool:
        """Whether this is PyTorch, under its own name or the one that it has after migration."""
        top = dotted.partition(".")[0]
        if top == "torch":
            return not self.owns_torch(importer.parent) or importer.name == "torch.py"
        return top == self.settings.target

    def locate(self, dotted: str, importer: Path) -> tuple[Path, list[str]] | None:
        """The project's own file or folder that `dotted` leads to, and the names that are left over."""
        parts = dotted.lstrip(".").split(".") if dotted.strip(".") else []
        found: Path | None
        if level := len(dotted) - len(dotted.lstrip(".")):
            found = importer.parents[min(level, len(importer.parents)) - 1]
        else:
            found = self._top(parts.pop(0), importer.parent)
            if found == importer and not parts:
                return None
        while found and parts and (child := self._child(found, parts[0])):
            found, parts = child, parts[1:]
        return (found, parts) if found else None

    def follow(self, dotted: str, importer: Path) -> Meaning | None:
        if self.is_framework(dotted, importer):
            return Meaning(".".join(("torch", *dotted.split(".")[1:])))
        located = self.locate(dotted, importer)
        if located is None:
            return None if dotted.startswith((".", "torch.")) or dotted == "torch" else Meaning(dotted)
        module, rest = _module_file(located[0]), located[1]
        if not rest or rest[0] in self._definitions(module) or len(rest) > 20:
            return None
        resolver = self._resolver(module)
        try:
            return resolver.attribute(rest[0], tuple(rest[1:])) if resolver else None
        except Unreadable:  # that is the other file's fault, and is reported there
            return None

    def star_gives(self, module: str, name: str, importer: Path) -> bool:
        if self.is_framework(module, importer):
            return self.support.has(".".join(("torch", *module.split(".")[1:], name))) and not name.startswith("_")
        located = self.locate(module, importer)
        if located is None or located[1]:
            return False
        key = (located[0], name)
        if key not in self._stars:
            self._stars[key] = False  # modules may star-import each other
            self._stars[key] = self._exports(_module_file(located[0]), name)
        return self._stars[key]

    def is_opaque(self, module: str, importer: Path) -> bool:
        """Whether we cannot tell what a star import of `module` binds."""
        harmless = module.partition(".")[0] in ("math", "typing", "collections", "itertools", "functools", "os")
        return not (harmless or self.is_framework(module, importer) or self.locate(module, importer))

    def is_left_out(self, path: Path) -> bool:
        return any(part in self.tree.skipped for part in (path, *path.parents))

    def lends(self, path: Path, name: str) -> bool:
        """Whether another file may take `name` from this one. It errs towards yes."""
        borrowers = self._borrowers(name)[path.stem]
        return path.name == "__init__.py" or bool(borrowers - {path})

    def _sets(self, name: str) -> bool:
        """Whether some file may give a module an attribute of this name, as one does to mend an old import."""
        word = re.escape(name)
        pattern = re.compile(rf"""\.{word}(?<!self\.{word}) *=[^=]|setattr\([^,]+, *["']{word}\b""")
        return any(name in self.text(path) and pattern.search(self.text(path)) for path in self.tree.sources)

    @cached_property
    def uses_torch(self) -> bool:
        return any(_IMPORTS_TORCH.search(self.text(path)) for path in self.tree.sources)

    def _exports(self, path: Path, name: str) -> bool:
        text = self.text(path)
        if name in self._definitions(path) and "__all__" not in text:
            return not name.startswith("_")
        if name not in self._bindable(path) and "*" not in self._bindable(path):
            return False
        resolver = self._resolver(path)
        return resolver is not None and resolver.exports(name)

    def _find_bindable(self, path: Path) -> frozenset[str]:
        """More than the names that a module binds, from its text alone."""
        statements = " ".join(found for pattern in _BINDINGS for found in pattern.findall("\n" + self.text(path)))
        return frozenset(re.findall(r"\w+|\*", statements))

    def _text(self, path: Path) -> str:
        try:
            return read_bytes(path).decode("utf-8", "replace")
        except Unreadable:
            return ""

    def _find_borrowers(self, name: str) -> dict[str, set[Path]]:
        """By the last part of the lending module's name."""
        paths = set(self.tree.sources) if self.tree.whole else {*self.tree.sources, *self.tree.root.glob("*.py")}
        word = re.compile(rf"\b{re.escape(name)}\b")
        attribute = re.compile(rf"\b(\w+)\.{re.escape(name)}\b")
        borrowers: dict[str, set[Path]] = defaultdict(set)
        statements = {path: _FROM_IMPORT.findall(self.text(path)) for path in paths}
        # Star imports chain, so each counts as soon as any file uses the name without importing it.
        stars_count = any(
            word.search(self.text(path)) and not any(word.search(names) for _, names in statements[path])
            for path in paths
            if any(names == "*" for _, names in statements[path])
        )
        for path in paths:
            text = self.text(path)
            for module, names in statements[path]:
                if stars_count if names == "*" else word.search(names):
                    borrowers[module.rpartition(".")[2]].add(path)
            for owner in set(attribute.findall(text)) if "." + name in text else ():
                for module in (owner, *re.findall(rf"\b(\w+)\s+as\s+{owner}\b", text)):
                    borrowers[module].add(path)
        return borrowers

    def _find_definitions(self, path: Path) -> frozenset[str]:
        """Most imported names are plainly defined where they come from, which saves parsing that file again."""
        return frozenset(re.findall(r"\n(?:class|def) (\w+)", self.text(path)))

    def _load_resolver(self, path: Path) -> Resolver | None:
        try:
            return Resolver(self, path, Names(Source(read_bytes(path)).tree))
        except Unreadable:
            return None

    def _owns_torch(self, folder: Path) -> bool:
        while (folder / "__init__.py").exists() and folder != self.tree.root:
            folder = folder.parent
        if (folder / "__init__.py").exists():
            return False
        return (folder / "torch.py").is_file() or (folder / "torch" / "__init__.py").is_file()

    def _find_top(self, name: str, folder: Path) -> Path | None:
        if name == "torch" and not self.owns_torch(folder):
            return None
        for base in (folder, *folder.parents):
            found = self._child(base, name)
            in_package = os.path.exists(base / "__init__.py")
            if found and not self.libraries.is_foreign(name, weak_claim=in_package or not _module_file(found).exists()):
                return found
            if base == self.tree.root or self.tree.root not in base.parents:
                if not in_package or "site-packages" in base.parent.name:
                    break
        # Scripts often put another of the project's folders on sys.path.
        candidates = self._by_name.get(name, [])
        if candidates and not self.libraries.is_foreign(name, weak_claim=True):
            return min(candidates, key=lambda path: (-len(os.path.commonpath([path, folder])), len(path.parts), path))
        return None


def _child(folder: Path, name: str) -> Path | None:
    package, module = folder / name, folder / f"{name}.py"
    if os.path.isfile(package / "__init__.py"):
        return package
    return module if os.path.isfile(module) else package if name and os.path.isdir(package) else None


def _module_file(path: Path) -> Path:
    return path if path.suffix == ".py" else path / "__init__.py"
