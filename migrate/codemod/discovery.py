"""Finds the files of a project, leaving out what is not the project's own."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from .model import UsageError
from .settings import Settings

SOURCE_SUFFIXES = (".py", ".pyi", ".pyw", ".ipynb")
TOOL_FOLDERS = frozenset(".git .hg .svn .flowmigrate .ipynb_checkpoints __pycache__ .tox .nox .eggs".split())
_OTHERS_CODE = frozenset({"site-packages", "dist-packages", "node_modules", "__pypackages__"})
_COMPANION = re.compile(
    r"(^|/)([^/]*(requirements?|constraints)[^/]*\.(txt|in)|requirements/[^/]*\.(txt|in)|[^/]*(env|conda)[^/]*\.ya?ml"
    r"|pyproject\.toml|setup\.cfg|tox\.ini|Pipfile|\.python-version|runtime\.txt|[^/]*Dockerfile[^/]*|Makefile"
    r"|[^/]*\.(sh|bash|zsh|slurm|sbatch|pbs|bat|ps1|cpp|cc|cu))$",
    re.IGNORECASE,
)


@dataclass
class Tree:
    root: Path
    whole: bool  # false when single files were named
    sources: list[Path] = field(default_factory=list)
    companions: list[Path] = field(default_factory=list)  # requirements, launchers and C++
    environments: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # with the reason
    unlisted: dict[Path, str] = field(default_factory=dict)  # folders that could not be read


@dataclass(frozen=True)
class _Patterns:
    folder: str
    spec: GitIgnoreSpec

    @classmethod
    def of(cls, folder: Path | str, lines: Sequence[str]) -> "_Patterns":
        return cls(os.path.join(folder, ""), GitIgnoreSpec.from_lines(lines))

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        return self.spec.check_file(path[len(self.folder) :] + ("/" if is_folder else "")).include


def is_environment(folder: str | Path) -> bool:
    return any(
        os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta", "bin/activate_this.py")
    )


def discover(root: Path, files: Sequence[Path], settings: Settings) -> Tree:
    """Lists `files` if there are any, and otherwise everything under `root`."""
    tree = Tree(root, whole=not files)
    try:
        excludes = [_Patterns.of(folder, lines) for folder, lines in settings.excludes if lines]
    except ValueError as error:
        raise UsageError(f"cannot exclude that: {error}") from None
    for path in files:
        if any(patterns.verdict(str(path), False) for patterns in excludes):
            tree.skipped[path] = "excluded"
        elif (kind := _kind(str(path))) is not None:
            getattr(tree, kind).append(path)
        else:
            raise UsageError(f"{path} is not Python source, a notebook, a requirements file or a launcher")
    if not files:
        _walk(tree, excludes)
    return tree


def _walk(tree: Tree, excludes: list[_Patterns]) -> None:
    pending: list[tuple[str, set[str] | None, list[_Patterns]]] = [(str(tree.root), _ask_git(str(tree.root)), [])]
    while pending:
        folder, ignored, gitignores = pending.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            tree.unlisted[Path(folder)] = error.strerror or str(error)
            continue
        names = {entry.name for entry in entries}
        if ".git" in names and folder != str(tree.root):
            ignored, gitignores = _ask_git(folder), []
        if ignored is None and ".gitignore" in names:
            gitignores = [_read_gitignore(folder), *gitignores]
        for entry in entries:
            if entry.is_symlink():
                _note_link(tree, Path(entry.path))
                continue
            is_folder = entry.is_dir()
            kind = _kind(entry.path) if entry.is_file() else None
            if entry.name in TOOL_FOLDERS or not (is_folder or kind):
                continue
            verdicts = (patterns.verdict(entry.path, is_folder) for patterns in gitignores)
            if is_folder and (entry.name in _OTHERS_CODE or is_environment(entry.path)):
                tree.environments.append(Path(entry.path))
                tree.skipped[Path(entry.path)] = "installed packages"
            elif any(patterns.verdict(entry.path, is_folder) for patterns in excludes):
                tree.skipped[Path(entry.path)] = "excluded"
            elif entry.path in (ignored or ()) or next((v for v in verdicts if v is not None), False):
                tree.skipped[Path(entry.path)] = "ignored by git"
            elif kind:
                getattr(tree, kind).append(Path(entry.path))
            else:
                pending.append((entry.path, ignored, gitignores))
    tree.sources.sort()
    tree.companions.sort()


def _note_link(tree: Tree, link: Path) -> None:
    """A link into the project needs nothing: its target is reached by its own name."""
    target = Path(os.path.realpath(link))
    if not target.is_relative_to(tree.root) and (os.path.isdir(target) or link.name.endswith(SOURCE_SUFFIXES)):
        tree.skipped[link] = "a link out of the project"


def _kind(path: str) -> str | None:
    name = os.path.basename(path)
    if name.startswith("._"):  # macOS keeps a file's attributes under this name
        return None
    if name.endswith(SOURCE_SUFFIXES):
        return "sources"
    if _COMPANION.search("/".join(path.split(os.sep)[-2:])):
        return "companions"
    if "." in name:
        return None
    try:
        with open(path, "rb") as file:
            first = file.readline(200)
    except OSError:
        return None
    if not first.startswith(b"#!"):
        return None
    return "sources" if b"python" in first else "companions"


def _ask_git(folder: str) -> set[str] | None:
    """What git ignores under `folder`; None outside a repository, or if the folder itself is ignored."""
    git = ["git", "-c", "core.fsmonitor=false", "-C", folder]
    try:
        if subprocess.run([*git, "check-ignore", "-q", "."], capture_output=True, timeout=60).returncode != 1:
            if not os.path.exists(os.path.join(folder, ".git")):
                return None
        command = [*git, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
        listed = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return {os.path.normpath(os.path.join(folder, os.fsdecode(name))) for name in listed.split(b"\0") if name}


def _read_gitignore(folder: str) -> _Patterns:
    try:
        lines = Path(folder, ".gitignore").read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError:
        lines = []
    return _Patterns.of(folder, [line for line in lines if _is_pattern(line)])


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):  # git passes over such a line too
        return False
    return True
