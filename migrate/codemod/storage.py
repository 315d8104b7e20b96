"""Writes files so that each is wholly old or wholly new, whatever happens meanwhile."""

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .discovery import TOOL_FOLDERS, is_environment


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_read_only(path: Path) -> bool:
    # The mode counts for root too: someone meant the file to stay as it is.
    return not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK))


def scratch_for(path: Path) -> Path:
    """Always the same name, so that the next run clears what a killed one left."""
    return path.with_name(f".flowmigrate-{digest(os.fsencode(path.name))[:16]}.tmp")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    scratch = scratch_for(path)
    scratch.unlink(missing_ok=True)
    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            old = path.stat()
            with contextlib.suppress(OSError, AttributeError):  # only root may give a file away
                os.chown(scratch, old.st_uid, old.st_gid)
            scratch.chmod(stat.S_IMODE(old.st_mode))
        os.replace(scratch, path)
    except BaseException:
        scratch.unlink(missing_ok=True)
        raise


class Writer:
    """Replaces files. Names that were hard links to one file still are; a name outside the project keeps the old."""

    def __init__(self) -> None:
        self._written: dict[tuple[int, int, str], Path] = {}

    def write(self, path: Path, data: bytes) -> None:
        if not path.exists():
            with replacing(path) as file:
                file.write(data)
            return path.chmod(path.parent.stat().st_mode & 0o666)
        old = path.stat()
        key = (old.st_dev, old.st_ino, digest(path.read_bytes() + data))
        if twin := self._written.get(key):
            scratch = scratch_for(path)
            scratch.unlink(missing_ok=True)
            os.link(twin, scratch)
            os.replace(scratch, path)
            return
        with replacing(path) as file:
            file.write(data)
        if old.st_nlink > 1:
            self._written[key] = path


def copy_project(root: Path, destination: Path) -> None:
    """Copies all but version control, caches and environments. Links lead where they did, or to the copy's own file."""

    def leave_out(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [p.name for p in paths if p.name in TOOL_FOLDERS or p == destination or _is_not_for_copying(p)]

    shutil.copytree(root, destination, symlinks=True, ignore=leave_out, dirs_exist_ok=True)
    for folder, folders, files in os.walk(destination):
        os.chmod(folder, os.stat(folder).st_mode | stat.S_IWUSR)
        for link in (Path(folder, name) for name in folders + files):
            if link.is_symlink():
                target = Path(os.path.realpath(root / link.relative_to(destination)))
                inside = target.is_relative_to(root)
                if not inside or link.readlink().is_absolute():
                    link.unlink()
                    link.symlink_to(
                        os.path.relpath(destination / target.relative_to(root), folder) if inside else target
                    )


def _is_not_for_copying(path: Path) -> bool:
    return not path.is_symlink() and (is_environment(path) if path.is_dir() else not path.is_file())
