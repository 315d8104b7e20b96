"""Reading a snapshot, of either version."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, TypedDict

import numpy as np

from flowshim.embedding._snapshots.parts import Part, blocks_in, checksum_of, signature_of
from flowshim.embedding._store import chunk_rows
from flowshim.embedding._table import HeldState

VERSION = 2
FORMAT = "flowshim.embedding snapshot"


class SnapshotError(RuntimeError):
    __module__ = "flowshim.embedding"


class Entry(TypedDict):
    sha256: str
    count: int


class InitializerFields(TypedDict):
    kind: str
    first: float
    second: float
    seed: int


class Manifest(TypedDict):
    format: str
    version: int
    shape: list[int]
    first_rows: int  # before it grew
    layout: list[tuple[str, int | None]] | None  # of a collection: each table's name and size
    initializer: InitializerFields
    optimizer: HeldState | None
    state: list[tuple[str, float]]
    decaying: list[str]
    normalize: float | None  # as in the steps that the rows have missed
    shards: list[list[Entry]]
    history: list[Entry]
    keys: list[Entry] | None


def digest_of(content: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def record_type(width: int, columns: int, has_stamp: bool = True) -> np.dtype:
    return np.dtype([("id", "<i8"), *[("stamp", "<u4")] * has_stamp, ("values", "<f4", (columns, width))])


class Snapshot:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder.parent.parent
        try:
            content = json.loads((folder / "manifest.json").read_bytes())
            self.version, self.digest = content["version"], content.pop("sha256")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged(f"its manifest cannot be read ({error})") from error
        if self.version not in (1, VERSION):
            raise SnapshotError(f"{folder} has format version {self.version}, and this flowshim reads 1 and {VERSION}")
        if self.digest != digest_of(content):
            raise self._damaged("its manifest does not match its checksum")
        self._own_files: dict[str, str] = {}
        if self.version == 1:  # one file for each rank, in the snapshot's own folder
            self._own_files = {shard["sha256"]: shard["file"] for shard in content["shards"]}
            content["shards"] = [[{"sha256": shard["sha256"], "count": 0}] for shard in content["shards"]]
            content.update(
                first_rows=content["shape"][0], layout=None, decaying=[], normalize=None, history=[], keys=None
            )
        self.manifest: Manifest = content
        self._files: dict[str, BinaryIO] = {}

    def _damaged(self, reason: str) -> SnapshotError:
        return SnapshotError(f"the snapshot {self.folder} is damaged: {reason}. An older one opens with snapshot=NAME.")

    def shards_for(self, rank: int, size: int) -> list[list[Entry]]:
        shards = self.manifest["shards"]
        return [shards[rank]] if len(shards) == size else shards

    def names_of_parts(self, rank: int = 0, size: int = 0) -> set[str]:
        chains = [*self.shards_for(rank, size), self.manifest["history"], self.manifest["keys"] or []]
        return {entry["sha256"] for chain in chains for entry in chain}

    def open(self, rank: int, size: int, held: contextlib.ExitStack) -> None:
        """Checks what that rank needs. Once open, a file outlasts a writer that prunes it."""
        places = {
            name: self.folder / self._own_files[name] if self.version == 1 else self.path / "parts" / name
            for name in self.names_of_parts(rank, size)
        }
        try:
            self._files = {name: held.enter_context(open(place, "rb")) for name, place in places.items()}
            for name, file in self._files.items():
                if checksum_of(file) != name:
                    raise self._damaged(f"{places[name]} does not match its checksum")
        except OSError as error:
            raise self._damaged(str(error)) from error

    def part(self, entry: Entry, mark: int) -> Part:
        return Part(entry["sha256"], entry["count"], mark, signature_of(self._files[entry["sha256"]].fileno()))

    def blocks(self, entry: Entry) -> Iterator[np.ndarray]:
        file = self._files[entry["sha256"]]
        file.seek(0)
        if self.version > 1:
            yield from blocks_in(file)
            return
        width, columns = self.manifest["shape"][1], 1 + len(self.manifest["state"])
        while len(old := np.fromfile(file, record_type(width, columns, False), chunk_rows(width * columns))):
            records = np.empty(len(old), record_type(width, columns))
            records["id"], records["stamp"], records["values"] = old["id"], columns > 1, old["values"]
            yield records
