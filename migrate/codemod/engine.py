"""Plans the migration of a project, on every core if it is large, and carries it out."""

import contextlib
import gc
import multiprocessing
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from . import journal, plain_ops
from .companions import apply_text_rules, examine_companion
from .context import File
from .discovery import Tree, discover
from .library_judging import Judging
from .model import Finding, LibrarySummary, Outcome, Place, Unreadable, UsageError
from .project import Project, load_source, read_bytes
from .rules import RULE_NAMES, SOURCE_RULES
from .rules.support import count_uses
from .settings import Options, Settings, load_settings
from .storage import Writer, copy_project, is_read_only
from .support import Support

T = TypeVar("T")
_MANY_FILES = 100
_worker_project: Project


@dataclass
class Migration:
    tree: Tree
    settings: Settings
    outcomes: list[Outcome]
    libraries: list[LibrarySummary]


def group(paths: Sequence[Path]) -> list[tuple[Path, list[Path]]]:
    """Each folder is a project; files are grouped by the folder that they are in."""
    resolved = list(dict.fromkeys(path.resolve() for path in paths))
    folders = [path for path in resolved if path.is_dir()]
    groups: dict[Path, list[Path]] = {}
    for path in resolved:
        if not any(folder in path.parents for folder in folders):
            groups.setdefault(path, []) if path in folders else groups.setdefault(path.parent, []).append(path)
    return list(groups.items())


def plan(root: Path, files: Sequence[Path], options: Options, in_place: bool = True) -> Migration:
    """Works out every change and finding. Writes nothing."""
    settings = load_settings(root, options, RULE_NAMES)
    tree = discover(root, files, settings)
    project = Project(tree, settings, Support.load())
    outcomes = list(_examine_all(project))
    with _deep_stack() as run:
        libraries = run.submit(Judging(project).judge, outcomes).result()
    for folder, cause in tree.unlisted.items():
        outcomes.append(Outcome(folder, error=f"the folder cannot be read ({cause})"))
    for outcome in outcomes:
        if in_place and outcome.after is not None and is_read_only(outcome.path):
            outcome.fail("it is read-only; make it writable, or write a copy with -o")
        outcome.findings.sort(key=lambda found: (found.place.cell or 0, found.place))
    outcomes += plain_ops.modules_for(project, outcomes)
    return Migration(tree, settings, sorted(outcomes, key=lambda outcome: outcome.path), libraries)


def write_in_place(migration: Migration) -> None:
    journal.commit(migration.tree.root, migration.outcomes)


def check_destination(destination: Path) -> None:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UsageError(f"{destination} exists and is not an empty folder; -o never overwrites")


def write_copy(migration: Migration, destination: Path) -> None:
    tree, writer = migration.tree, Writer()
    destination.mkdir(parents=True, exist_ok=True)
    if tree.whole:
        copy_project(tree.root, destination.resolve())
    for outcome in migration.outcomes:
        copy = destination / outcome.path.relative_to(tree.root)
        if not tree.whole and not outcome.is_new:
            shutil.copy2(outcome.path, copy)
        if outcome.after is not None:
            writer.write(copy, outcome.after)


def examine(project: Project, path: Path) -> Outcome:
    outcome = Outcome(path)
    enabled = project.settings.rules
    try:
        raw = read_bytes(path)
    except Unreadable as error:
        outcome.fail(str(error))
        return outcome
    try:
        _apply_rules(project, outcome, raw)
    except Exception as error:  # one odd file must not cost the others their migration
        reason = _reason_for(error)
        place = getattr(error, "place", None)
        if b"torch" in raw.replace(b"\0", b""):
            outcome.fail(reason, place)
        elif "python-version" in enabled:
            advice = "it does not mention torch, so there is nothing to migrate in it"
            outcome.findings.append(Finding("python-version", place or Place(1, 1), "warning", reason, advice))
    outcome.changes.sort(key=lambda change: (change.place.cell or 0, change.place))
    outcome.findings = list(dict.fromkeys(outcome.findings))
    return outcome


def _reason_for(error: Exception) -> str:
    if isinstance(error, (RecursionError, MemoryError)):
        return "its expressions are nested too deeply to analyse"
    return str(error) if isinstance(error, Unreadable) else f"flowmigrate has a fault that this file meets ({error!r})"


def _apply_rules(project: Project, outcome: Outcome, raw: bytes) -> None:
    source = load_source(outcome.path, raw)
    file = File(project, source, outcome)
    for file.rule, apply in SOURCE_RULES.items():
        if file.rule in project.settings.rules:
            apply(file)
    count_uses(file)
    if outcome.path.name == "setup.py" or outcome.path.suffix == ".ipynb":
        # Of a notebook, only the lines that are not Python can be shell commands.
        shell = "".join(a if a != b or a in "\r\n" else " " for a, b in zip(source.text, source.parsed))
        text = source.text if outcome.path.name == "setup.py" else _whole_lines(source.text, shell)
        file.edits += apply_text_rules(project.settings, outcome, text, source.place)
    if file.edits:
        outcome.before, outcome.after = raw, source.splice(sorted(file.edits, key=lambda edit: edit[:2]))
        if any(change.rule != "imports" for change in outcome.changes):
            try:
                load_source(outcome.path, outcome.after)
            except Unreadable:
                raise Unreadable("the rewritten file would not parse; this is a fault in flowmigrate") from None


def _whole_lines(text: str, marked: str) -> str:
    pairs = zip(text.split("\n"), marked.split("\n"))
    return "\n".join(line if marks.strip() else " " * len(line) for line, marks in pairs)


def _examine_all(project: Project) -> Iterator[Outcome]:
    tree, settings, support = project.tree, project.settings, project.support
    yield from (examine_companion(settings, path) for path in tree.companions)
    sources = [path for path in tree.sources if not plain_ops.is_ours(path)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, len(sources) // (_MANY_FILES // 2))
    batches = [sources[start : start + 16] for start in range(0, len(sources), 16)]
    if workers < 2:
        _start_worker(tree, settings, support)
        yield from _with_progress(map(_examine_batch, batches), len(sources))
        return
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    with ProcessPoolExecutor(workers, context, _start_worker, (tree, settings, support, os.getpid())) as pool:
        try:
            yield from _with_progress(pool.map(_examine_batch, batches), len(sources))
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker(tree: Tree, settings: Settings, support: Support, parent: int | None = None) -> None:
    global _worker_project
    _worker_project = Project(tree, settings, support)
    if parent is not None:
        threading.Thread(target=_end_with_parent, args=(parent,), daemon=True).start()


def _end_with_parent(parent: int) -> None:
    """A pool's workers would wait for ever after `kill -9` of the command."""
    while os.getppid() == parent:
        threading.Event().wait(0.2)
    os._exit(1)


def _examine_batch(paths: Sequence[Path]) -> list[Outcome]:
    with _deep_stack() as run:
        return run.submit(lambda: [examine(_worker_project, path) for path in paths]).result()


@contextlib.contextmanager
def _deep_stack() -> Iterator[ThreadPoolExecutor]:
    """A sum of many terms is a deep tree, which needs a deep stack. Collecting while trees grow only wastes time."""
    limit, stack, collecting = sys.getrecursionlimit(), threading.stack_size(256 * 2**20), gc.isenabled()
    sys.setrecursionlimit(100_000)
    gc.disable()
    try:
        with ThreadPoolExecutor(1) as thread:
            yield thread
    finally:
        sys.setrecursionlimit(limit)
        threading.stack_size(stack)
        gc.collect(0)
        if collecting:
            gc.enable()


def _with_progress(batches: Iterable[list[T]], total: int) -> Iterator[T]:
    items = (item for batch in batches for item in batch)
    if total < _MANY_FILES or not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return iter(tqdm(items, total=total, unit="file", leave=False))
