"""Snapshots on disk. Each is a folder that gets its name only when all of it has been synced."""

import errno
import fcntl
import gc
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from flowshim.distributed._group import ProcessGroup
from flowshim.embedding._store import chunk_rows
from flowshim.serialization._atomic import sync_folder

VERSION = 1
_FORMAT = "flowshim.embedding snapshot"
_FOLDER = re.compile(r"(\d{6,})(?:-(.+))?")
_locked: set[Path] = set()

Chunk = tuple[np.ndarray, list[np.ndarray]]  # row numbers, and their values in each column


class SnapshotError(RuntimeError):
    pass


def together(group: ProcessGroup, label: str, work: Callable[[], Any]) -> list[Any]:
    """Every rank's result. If the work fails on one rank, it fails on all."""
    try:
        outcome = work(), None
    except Exception as error:
        group._gather(label, (None, f"{type(error).__name__}: {error}"))
        raise
    outcomes = group._gather(label, outcome)
    for rank, (_, problem) in enumerate(outcomes):
        if problem:
            raise RuntimeError(f"{label} failed on rank {rank}: {problem}")
    return [result for result, _ in outcomes]


def lock(path: Path) -> Callable[[], None]:
    """Makes this the one writer, and returns what undoes that. The kernel undoes it when the process dies."""
    busy = RuntimeError(
        f"{path} is open for writing already. close() that table, use another path, or pass read_only=True."
    )
    if path in _locked:
        gc.collect()  # the table that has it may be garbage
    if path in _locked:  # a process does not conflict with its own POSIX locks
        raise busy
    file = open(path / "lock", "ab")
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        raise busy if error.errno in (errno.EACCES, errno.EAGAIN) else error from None
    _locked.add(path)
    for left_over in (*path.glob("snapshots/.partial-*"), *path.glob(".one-embedding-scratch-*")):
        shutil.rmtree(left_over, ignore_errors=True)

    def unlock() -> None:
        _locked.discard(path)
        file.close()

    return unlock


def listed(path: Path) -> list[str]:
    """Oldest first."""
    names = [entry.name for entry in path.glob("snapshots/*") if _FOLDER.fullmatch(entry.name)]
    return sorted(names, key=lambda name: int(name.partition("-")[0]))


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _record(width: int, columns: int) -> np.dtype:
    return np.dtype([("id", "<i8"), ("values", "<f4", (columns, width))])


class Snapshot:
    def __init__(self, path: Path, name: str) -> None:
        names = listed(path)
        matches = names if name == "latest" else [n for n in names if name in (n, n.partition("-")[2])]
        if not matches:
            raise FileNotFoundError(f"{path} has no snapshot {name!r}. It has: {', '.join(names) or 'none'}")
        self.folder = path / "snapshots" / matches[-1]
        try:
            self.manifest = json.loads((self.folder / "manifest.json").read_bytes())
            version, checksum = self.manifest["version"], self.manifest.pop("sha256")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged(f"its manifest cannot be read ({error})") from error
        if version != VERSION:
            raise SnapshotError(f"{self.folder} has format version {version}, and this flowshim reads {VERSION}")
        if checksum != _digest(self.manifest):
            raise self._damaged("its manifest does not match its checksum")

    def _damaged(self, reason: str) -> SnapshotError:
        return SnapshotError(f"the snapshot {self.folder} is damaged: {reason}. An older one opens with snapshot=NAME.")

    def check_shape(self, shape: tuple[int, int]) -> None:
        if tuple(self.manifest["shape"]) != shape:
            raise ValueError(f"{self.folder} holds a table of shape {tuple(self.manifest['shape'])}, not {shape}")

    def _files(self, rank: int, size: int) -> list[dict[str, Any]]:
        shards = self.manifest["shards"]
        return [shards[rank]] if len(shards) == size else shards

    def verify(self, rank: int, size: int) -> None:
        for shard in self._files(rank, size):
            digest = hashlib.sha256()
            try:
                with open(self.folder / shard["file"], "rb") as file:
                    while block := file.read(1 << 22):
                        digest.update(block)
            except OSError as error:
                raise self._damaged(str(error)) from error
            if digest.hexdigest() != shard["sha256"]:
                raise self._damaged(f"{shard['file']} does not match its checksum")

    def chunks(self, rank: int, size: int) -> Iterator[Chunk]:
        """The rows of one rank in `size`, however many ranks wrote the snapshot."""
        width, columns = self.manifest["shape"][1], 1 + len(self.manifest["state"])
        for shard in self._files(rank, size):
            with open(self.folder / shard["file"], "rb") as file:
                while len(records := np.fromfile(file, _record(width, columns), chunk_rows(width * columns))):
                    records = records[records["id"] % size == rank]
                    yield records["id"], list(records["values"].swapaxes(0, 1))


def _write_synced(path: Path, blocks: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    with open(path, "xb") as file:
        for block in blocks:
            digest.update(block)
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def _packed(chunk: Chunk) -> np.ndarray:
    ids, columns = chunk
    records = np.empty(len(ids), _record(columns[0].shape[1], len(columns)))
    records["id"] = ids
    for i, values in enumerate(columns):
        records["values"][:, i] = values
    return records.view(np.uint8)


def _begin(path: Path, label: str | None) -> str:
    names = listed(path)
    name = f"{int(names[-1].partition('-')[0]) + 1 if names else 1:06d}" + (f"-{label}" if label else "")
    (path / "snapshots" / f".partial-{name}").mkdir(parents=True)
    return name


def write(
    path: Path, label: str | None, description: dict[str, Any], chunks: Iterable[Chunk], group: ProcessGroup
) -> str:
    if label is not None and (label == "latest" or not re.fullmatch(r"\w[\w.-]{0,99}", label)):
        raise ValueError(
            f"a snapshot's name is up to 100 letters, digits, '_', '.' and '-', and not 'latest': {label!r}"
        )
    leads = group.rank() == 0
    name = together(group, "starting a snapshot", lambda: _begin(path, label) if leads else None)[0]
    partial, file = path / "snapshots" / f".partial-{name}", f"rows-{group.rank()}-of-{group.size()}"

    def finish(shards: list[dict[str, Any]]) -> None:
        manifest = {"format": _FORMAT, "version": VERSION, **description, "shards": shards}
        _write_synced(
            partial / "manifest.json", [json.dumps({**manifest, "sha256": _digest(manifest)}, indent=1).encode()]
        )
        sync_folder(partial)
        partial.rename(partial.with_name(name))
        sync_folder(partial.parent)
        sync_folder(path)

    try:
        shards = together(
            group,
            "writing a snapshot",
            lambda: {"file": file, "sha256": _write_synced(partial / file, map(_packed, chunks))},
        )
        together(group, "finishing a snapshot", lambda: finish(shards) if leads else None)
    finally:
        if leads:
            shutil.rmtree(partial, ignore_errors=True)
    return name


def prune(path: Path, keep: int) -> None:
    """Named snapshots stay, and do not count."""
    for name in [name for name in listed(path) if name.isdigit()][:-keep]:
        doomed = (path / "snapshots" / name).rename(path / "snapshots" / f".partial-old-{name}")
        shutil.rmtree(doomed)
