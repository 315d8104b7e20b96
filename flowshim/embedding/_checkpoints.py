"""A table of large_tables in a checkpoint: save() writes a snapshot and names it, and load() opens that."""

import functools
import os
import secrets
import tempfile
import warnings
import weakref
from pathlib import Path

import flowshim as fs
from flowshim._core.portable import Reduced
from flowshim._core.tensor import Tensor
from flowshim.embedding._choice import StoreChoice
from flowshim.embedding._columns import Column
from flowshim.embedding._snapshots import folder
from flowshim.embedding._snapshots.archive import Archive
from flowshim.embedding._snapshots.references import Reference
from flowshim.embedding._streamed.storages import Deferred
from flowshim.embedding._streamed.tensor import streamed
from flowshim.embedding._table import Table, alone, together
from flowshim.nn._memory import free_host_memory
from flowshim.nn._rows import AfterSaving, placement
from flowshim.serialization._unpickling import Options

_SAVED_WHOLE = 256 << 10  # bytes. A snapshot's files would not be smaller


class Saver:
    """A table gets a folder of its own when it is first saved, so no run meets another's snapshots."""

    def __init__(self, path: Path, keep: int | None) -> None:
        self._path, self._keep = path, keep
        self._archive: Archive | None = None

    def _opened(self, table: Table) -> Archive:
        if self._archive is None:
            name = table.group._gather("saving a large table", "{}x{}-{}".format(*table.shape, secrets.token_hex(4)))[0]
            archive = Archive(self._path / name, self._keep)
            together(table.group, "saving a large table", lambda: archive.claim(table.group.rank() == 0))
            self._archive = archive
            weakref.finalize(table, archive.release)
            warnings.warn(
                f"A checkpoint names the rows of a large table, and does not hold them: keep {self._path} with it. "
                "To write them into the file, save a clone() of the tensor.",
                stacklevel=1,
            )
        return self._archive

    def __call__(self, table: Table, name: str, afterwards: AfterSaving) -> Reduced | None:
        if 4 * table.shape[0] * table.shape[1] <= _SAVED_WHOLE:
            return None
        reference = self._opened(table).save(table)
        folder.note_checkpoint(reference.folder)
        afterwards.append(functools.partial(folder.note_checkpoint, reference.folder))
        return _rebuild_table, (str(reference), name, str(table.device))


class Loader:
    """For one checkpoint. The columns of a table share its rows."""

    def __init__(self, options: Options | None = None) -> None:
        self._options = options
        self._tables: dict[str, Table] = {}

    def _table(self, text: str) -> Table:
        if text not in self._tables:
            reference, large = Reference.of(text), placement()
            nearby = [large._folder] if large else []
            if self._options is not None:
                nearby += [Path(self._options.name).parent / Path(reference.path).parent.name]
            snapshot = reference.find([path / Path(reference.path).name for path in nearby])
            own = snapshot.path if os.access(snapshot.path, os.W_OK) else Path(tempfile.gettempdir())
            count, width = snapshot.manifest["shape"]
            choice = StoreChoice("disk", large._folder if large else own, width, 1, "adam", None, None)
            table = Table(choice, count, fs.device("cpu"), alone())
            Archive(snapshot.path, None).load(table, snapshot)
            self._tables[text] = table
        return self._tables[text]

    def rebuild(self, text: str, name: str, location: str) -> Tensor:
        sample = fs.empty(1, dtype=fs.float32, device="cpu")
        device = location if self._options is None else self._options.place(sample, location).device
        column = Column(self._table(text), name, None)
        tensor = streamed(Deferred(column.source(), column.folder), 0)
        if placement() is None and 2 * tensor.nbytes < free_host_memory():
            return tensor._stored().to(device)
        return tensor.to(device)


def _rebuild_table(text: str, name: str, location: str) -> Tensor:
    """Checkpoints name this function: it must stay importable from flowshim.embedding."""
    return Loader().rebuild(text, name, location)


_rebuild_table.__module__ = "flowshim.embedding"
