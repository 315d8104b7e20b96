"""A table to and from OneEmbedding's persistent format."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import flowshim as fs
from flowshim._core.arrays import to_array
from flowshim._core.errors import refuse
from flowshim.embedding import _persistent
from flowshim.embedding._store import WEIGHT, chunk_rows, spans
from flowshim.embedding._table import Table


def export(table: Table, path: Path, snapshot: str, world_size: int, factor: int | None) -> None:
    if table.group.size() > 1:
        refuse("export_one_embedding on several ranks", "open the snapshot in one process, and export it there")
    shard, (count, width) = table.shard, table.shape
    names = shard.names[:factor]
    columns = factor or len(names)

    def lines() -> Iterator[_persistent.Rows]:
        for ids in spans(count, chunk_rows(width * columns)):
            values = np.zeros((len(ids), columns, width), np.float32)
            for i, name in enumerate(names):
                values[:, i] = to_array(shard.column(ids, name))
            yield ids if shard.keys is None else shard.keys.pairs.take(ids)[:, 1], values.reshape(len(ids), -1)

    needed = count * (8 * width * columns + 16)  # padding to whole blocks may double the values
    with table.lock:
        _persistent.write(path, snapshot, world_size, width * columns, lines(), needed)


def take_in(table: Table, path: Path, snapshot: str, rows_of: Callable[[np.ndarray], np.ndarray]) -> None:
    chunks = _persistent.read(path, snapshot, width := table.shape[1])
    for keys, _ in chunks():  # all keys are checked before any row changes
        rows_of(keys)
    table.before_write()
    for keys, lines in chunks():
        table.write(rows_of(keys), WEIGHT, fs.tensor(lines[:, :width], device="cpu"))
