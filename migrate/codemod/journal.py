"""Writes a migration to disk after recording how to take it back.

A record is `.flowmigrate/NNNNNN.zip`: manifest.json, and the old bytes of each file under their checksum. It is whole
on disk before the first file changes, and is named `NNNNNN.partial.zip` until the last one has.
"""

import contextlib
import json
import os
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .model import Outcome
from .storage import Writer, digest, replacing, scratch_for

FOLDER = ".flowmigrate"
VERSION = 1
_WITH_NEW_FILES = 2  # "before" is null for a file that the run made


class JournalError(Exception):
    pass


@dataclass
class Undone:
    restored: list[Path] = field(default_factory=list)
    refused: dict[Path, str] = field(default_factory=dict)


def commit(root: Path, outcomes: Sequence[Outcome]) -> None:
    """Writes each changed file; one that cannot be written gets an error in its outcome."""
    # A new module comes before the files that import it.
    changed = sorted((outcome for outcome in outcomes if outcome.after is not None), key=lambda it: not it.is_new)
    if not changed:
        return
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(_locked(root))
            record = _record(root, folder, changed)
        except (OSError, JournalError) as error:
            for outcome in changed:
                outcome.fail(f"the record for --undo cannot be written ({_cause(error)})")
            return
        writer = Writer()
        for outcome in changed:
            assert outcome.after is not None
            try:
                if not os.path.lexists(outcome.path) if outcome.is_new else outcome.path.read_bytes() == outcome.before:
                    writer.write(outcome.path, outcome.after)
                else:
                    outcome.fail("it was edited while flowmigrate ran; run again")
            except OSError as error:
                outcome.fail(f"it cannot be written ({_cause(error)})")
        with contextlib.suppress(OSError):  # a record that stays partial still undoes the run
            if all(outcome.error for outcome in changed):
                record.unlink()
            elif not any(outcome.error for outcome in changed):
                record.rename(record.with_name(record.name.replace(".partial", "")))
                (folder / "reserve").unlink()


def undo(root: Path, only: Sequence[Path] = ()) -> Undone:
    """Takes back the last run that changed anything, and the interrupted runs that it finished."""
    undone = Undone()
    if not (root / FOLDER).is_dir():
        return undone
    with _locked(root) as folder:
        (folder / "reserve").unlink(missing_ok=True)
        for record in reversed(_records(folder)):
            if undone.refused or (undone.restored and ".partial" not in record.name):
                break
            if _restore(root, record, only, undone):
                record.unlink()
        if not _records(folder):
            for leftover in (*folder.glob(".flowmigrate-*.tmp"), folder / ".gitignore"):
                leftover.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
    return undone


def _record(root: Path, folder: Path, changed: Sequence[Outcome]) -> Path:
    number = max((int(path.name.partition(".")[0]) for path in _records(folder)), default=0) + 1
    record = folder / f"{number:06}.partial.zip"
    files = [
        {
            "path": o.path.relative_to(root).as_posix(),
            "before": None if o.is_new else digest(o.before),
            "after": digest(o.after or b""),
        }
        for o in changed
    ]
    with replacing(folder / ".gitignore") as file:
        file.write(b"*\n")
    try:
        with replacing(folder / "reserve") as file:  # room for --undo to work in, should the disk fill up
            file.write(os.urandom(max(len(outcome.before) for outcome in changed) + 4096))
        with replacing(record) as file, zipfile.ZipFile(file, "w") as archive:
            version = _WITH_NEW_FILES if any(outcome.is_new for outcome in changed) else VERSION
            archive.writestr("manifest.json", json.dumps({"version": version, "files": files}))
            for name, data in {digest(o.before): o.before for o in changed if not o.is_new}.items():
                archive.writestr(name, data)
    except OSError:
        (folder / "reserve").unlink(missing_ok=True)
        raise
    return record


def _restore(root: Path, record: Path, only: Sequence[Path], undone: Undone) -> bool:
    """Returns whether nothing of the record is left to take back."""
    finished, writer = True, Writer()
    try:
        with zipfile.ZipFile(record) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["version"] not in (VERSION, _WITH_NEW_FILES):
                raise JournalError(
                    f"{record} has version {manifest['version']}; undo it with the release that wrote it"
                )
            for entry in sorted(manifest["files"], key=lambda entry: entry["before"] is None):
                path = root / entry["path"]
                if only and path not in only:
                    finished = False
                elif reason := _restore_file(root, path, entry, archive, writer, undone):
                    undone.refused[path] = reason
                    finished = False
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
        raise JournalError(f"{record} is damaged ({error}); delete it to reach the run before it") from None
    return finished


def _restore_file(
    root: Path, path: Path, entry: dict[str, str], archive: zipfile.ZipFile, writer: Writer, undone: Undone
) -> str | None:
    if Path(os.path.realpath(path)) != path or root not in path.parents:
        return "it is a link now, or lies outside the project"
    try:
        scratch_for(path).unlink(missing_ok=True)
        current = digest(path.read_bytes())
        if current == entry["after"] and entry["before"] is None and undone.refused:
            return "a file that stays migrated may need it"
        if current == entry["after"]:
            path.unlink() if entry["before"] is None else writer.write(path, archive.read(entry["before"]))
            undone.restored.append(path)
        elif current != entry["before"]:
            return "it was edited since the migration"
    except FileNotFoundError:
        return None if entry["before"] is None else "it was moved or deleted since the migration"
    except OSError as error:
        return f"it cannot be restored ({_cause(error)})"
    return None


def _records(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if re.fullmatch(r"\d+(\.partial)?\.zip", path.name))


@contextlib.contextmanager
def _locked(root: Path) -> Iterator[Path]:
    folder = root / FOLDER
    if folder.is_symlink():
        raise JournalError(f"{folder} is a link")
    folder.mkdir(exist_ok=True)
    if sys.platform == "win32":
        yield folder
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise JournalError("another flowmigrate is writing to this project") from None
        except OSError:  # some network file systems have no locks
            pass
        yield folder
    finally:
        os.close(descriptor)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
