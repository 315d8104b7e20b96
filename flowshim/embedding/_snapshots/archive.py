"""Saves a table at its path, writing only what has changed, and restores it."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

import numpy as np

from flowshim._core.arrays import to_array
from flowshim.embedding._history import History
from flowshim.embedding._initializer import Initializer
from flowshim.embedding._keys import KeyIndex
from flowshim.embedding._one_embedding import remove_stale_scratch
from flowshim.embedding._shard import Shard
from flowshim.embedding._snapshots import folder
from flowshim.embedding._snapshots.claims import Claim
from flowshim.embedding._snapshots.manifest import (
    FORMAT,
    VERSION,
    Entry,
    InitializerFields,
    Manifest,
    Snapshot,
    SnapshotError,
    record_type,
)
from flowshim.embedding._snapshots.parts import Contents, Part, extended, signature_of
from flowshim.embedding._snapshots.references import Reference
from flowshim.embedding._store import WEIGHT, chunk_rows
from flowshim.embedding._table import Table, together

Layout = list[tuple[str, int | None]] | None


@dataclass
class _Chains:
    lineage: int
    rows: list[Part] = field(default_factory=list)
    history: list[Part] = field(default_factory=list)
    keys: list[Part] = field(default_factory=list)


def _entries(chain: list[Part]) -> list[Entry]:
    return [{"sha256": part.sha256, "count": part.count} for part in chain]


def _log(items: np.ndarray) -> Contents:
    """An array that is only appended to."""
    step = chunk_rows(2 * items.shape[1])
    return Contents(
        len(items),
        8 * items.shape[1],
        lambda mark: len(items) - mark,
        lambda mark: (items[start : start + step] for start in range(mark, len(items), step)),
    )


def _rows(shard: Shard) -> Contents:
    counts = shard.rows_by_generation()

    def blocks(generation: int) -> Iterator[np.ndarray]:
        for written in shard.written_after(generation):
            stamps = shard.stamps(written)
            for where, names in ((stamps == 0, [WEIGHT]), (stamps > 0, shard.names)):
                if where.any():
                    records = np.empty(int(where.sum()), record_type(shard.width, len(names)))
                    records["id"], records["stamp"] = written[where], stamps[where]
                    for i, column in enumerate(shard.stored(written[where], names)):
                        records["values"][:, i] = to_array(column)
                    yield records

    size = record_type(shard.width, len(shard.names)).itemsize
    return Contents(shard.generation, size, lambda generation: int(counts[generation + 1 :].sum()), blocks)


def _version_of(table: Table) -> object:
    shard = table.shard
    return shard.lineage, shard.writes, shard.count, shard.history.count, shard.names, table.optimizer


def check_fits(snapshot: Snapshot, first_shape: tuple[int, int], has_keys: bool, layout: Layout) -> None:
    """A table takes the size of a snapshot of itself from after it grew."""
    manifest, (first, width) = snapshot.manifest, first_shape
    shape, theirs = tuple(manifest["shape"]), manifest["layout"] and [(name, n) for name, n in manifest["layout"]]
    if theirs != layout:
        raise ValueError(
            f"{snapshot.folder} holds {dict(theirs or ()) or 'one table'}, not {dict(layout or ()) or 'one'}"
        )
    if (manifest["keys"] is not None) != has_keys:
        raise ValueError(f"{snapshot.folder} holds a table {'with' if has_keys else 'without'} a num_embeddings")
    if shape[1] != width or not manifest["first_rows"] <= first <= shape[0]:
        raise ValueError(f"{snapshot.folder} holds a table of shape {shape}, not {first_shape}")


class Archive:
    def __init__(self, path: Path, keep: int | None, layout: Layout = None) -> None:
        self.path, self._keep, self._layout = path, keep, layout
        self._claim: Claim | None = None
        self._chains = _Chains(0)
        self._last: tuple[object, Reference] | None = None  # with the table's version at that time
        self._has_warned = False

    def claim(self, leads: bool) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if leads:
            self._claim = Claim(self.path)
            folder.tidy(self.path)
            remove_stale_scratch(self.path)

    def release(self) -> None:
        if (claim := self._claim) is not None:
            self._claim = None
            claim.release()

    def _unchanged(self, table: Table, must_be_newest: bool) -> Reference | None:
        if self._last is None or self._last[0] != _version_of(table):
            return None
        reference, chains = self._last[1], self._chains
        parts = (*chains.rows, *chains.history, *chains.keys)
        if any(signature_of(self.path / "parts" / part.sha256) != part.signature for part in parts):
            return None
        with contextlib.suppress(SnapshotError):
            if reference.snapshot in folder.listed(self.path)[-1 if must_be_newest else 0 :]:
                return reference if Snapshot(reference.folder).digest == reference.sha256 else None
        return None

    def save(self, table: Table, label: str | None = None, read_only: bool = False) -> Reference:
        folder.check_label(label)
        with table.lock:
            same = table.group._gather("a large table's snapshot", self._unchanged(table, not read_only))
            if label is None and all(same):
                return cast(Reference, same[0])
            if read_only:
                raise RuntimeError(f"{self.path} was opened with read_only=True")
            leads = table.group.rank() == 0
            together(table.group, "starting a snapshot", self._claim.require if self._claim else tuple)
            try:
                shards = together(table.group, "writing a snapshot", lambda: self._write_parts(table.shard, leads))
                name, digest = together(
                    table.group,
                    "finishing a snapshot",
                    lambda: folder.commit(self.path, label, self._manifest(table, shards)) if leads else ("", ""),
                )[0]
            except OSError:
                if leads and table.group.size() == 1:  # a full disk gets its room back
                    folder.tidy(self.path)
                raise
            self._last = _version_of(table), Reference(str(self.path), name, digest)
            if self._keep:
                together(table.group, "pruning snapshots", self._prune if leads else tuple)
            return self._last[1]

    def _write_parts(self, shard: Shard, leads: bool) -> list[Entry]:
        (parts := self.path / "parts").mkdir(parents=True, exist_ok=True)
        if self._chains.lineage != shard.lineage:
            self._chains = _Chains(shard.lineage)
        chains, rows = self._chains, _rows(shard)
        shard.generation += 1
        chains.rows = extended(chains.rows, parts, rows)
        if leads:
            chains.history = extended(chains.history, parts, _log(shard.history.log))
            if shard.keys is not None:
                chains.keys = extended(chains.keys, parts, _log(shard.keys.pairs.values))
        return _entries(chains.rows)

    def _manifest(self, table: Table, shards: list[list[Entry]]) -> Manifest:
        shard = table.shard
        return {
            "format": FORMAT,
            "version": VERSION,
            "shape": list(table.shape),
            "first_rows": table.first_count,
            "layout": self._layout,
            "initializer": cast(InitializerFields, asdict(shard.initializer)),
            "optimizer": table.optimizer,
            "state": list(shard.store.fills.items()),
            "decaying": list(shard.history.names),
            "normalize": shard.normalize,
            "shards": shards,
            "history": _entries(self._chains.history),
            "keys": None if shard.keys is None else _entries(self._chains.keys),
        }

    def _prune(self) -> None:
        if (names := folder.prune(self.path, self._keep or 1)) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"keep_snapshots={self._keep} has removed the snapshot {names[0]} of {self.path}, which a state_dict() "
                "named. A checkpoint keeps its snapshot only while it is where save() wrote it: one that was copied, "
                "moved or written in another way no longer loads. This is said once.",
                stacklevel=2,
            )

    def load(self, table: Table, snapshot: Snapshot) -> None:
        """A damaged snapshot leaves the table as it was."""
        rank, size = table.group.rank(), table.group.size()
        with table.lock, contextlib.ExitStack() as held:
            together(table.group, "checking a snapshot", lambda: snapshot.open(rank, size, held))
            if table.is_open:
                table.fault = None
            table.reset(Initializer(**snapshot.manifest["initializer"]), snapshot.manifest["shape"][0])
            shard, table.fault = table.shard, "this table holds only a part of the snapshot that it failed to load"
            chains = together(table.group, "loading a snapshot", lambda: self._restore(shard, snapshot))[rank]
            table.fault, table.first_count = None, snapshot.manifest["first_rows"]
            table.optimizer, table.is_restored = snapshot.manifest["optimizer"], True
            is_own = snapshot.path == self.path
            goes_on = is_own and snapshot.version > 1 and len(snapshot.manifest["shards"]) == size
            self._chains = chains if goes_on else _Chains(shard.lineage)
            reference = Reference(str(self.path), snapshot.folder.name, snapshot.digest)
            self._last = (_version_of(table), reference) if is_own else None

    @staticmethod
    def _restore(shard: Shard, snapshot: Snapshot) -> _Chains:
        manifest, chains = snapshot.manifest, _Chains(shard.lineage)

        def log(entries: list[Entry], chain: list[Part]) -> Iterator[np.ndarray]:
            for entry, mark in zip(entries, itertools.accumulate(entry["count"] for entry in entries)):
                chain.append(snapshot.part(entry, mark))
                yield from snapshot.blocks(entry)

        shard.store.reset_state(dict(manifest["state"]))
        shard.history = History(tuple(manifest["decaying"]))
        for line in itertools.chain.from_iterable(log(manifest["history"], chains.history)):
            shard.history.append(line)
        if manifest["keys"] is not None:
            shard.keys = KeyIndex(shard.folder)
            for pairs in log(manifest["keys"], chains.keys):
                shard.keys.add(pairs)
        for entry in itertools.chain.from_iterable(snapshot.shards_for(shard.rank, shard.size)):
            for records in snapshot.blocks(entry):
                records = records[records["id"] % shard.size == shard.rank]
                shard.put(records["id"], dict(zip(shard.names, records["values"].swapaxes(0, 1))), records["stamp"])
            chains.rows.append(snapshot.part(entry, shard.generation))
            shard.generation += 1
        if (own := shard.normalize) != manifest["normalize"]:
            try:
                shard.normalize = manifest["normalize"]
                shard.settle()
            finally:
                shard.normalize = own
        return chains
