"""One rank's part of a table. Rows are made on first use, and catch up on missed steps when they are read."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

import flowshim as fs
from flowshim._core.arrays import from_array, to_array
from flowshim._core.tensor import Tensor
from flowshim.embedding._forks import ForkGuard
from flowshim.embedding._history import History
from flowshim.embedding._initializer import Initializer
from flowshim.embedding._kept import KeptRows
from flowshim.embedding._keys import KeyIndex, hashed
from flowshim.embedding._mapped import MappedArray
from flowshim.embedding._store import WEIGHT, Columns, Store, chunk_rows, copy_rows, spans
from flowshim.optim._idle import IdleStep

_STAMP, _GENERATION = range(2)
ZEROS = Initializer("constant", 0, 0, 0)


def norms(rows: Tensor, order: float) -> Tensor:
    return fs.linalg.vector_norm(rows, order, 1, True)


def picked(rows: Tensor, positions: np.ndarray) -> Tensor:
    return rows.index_select(0, from_array(positions, fs.int64, {"device": rows.device}))


class Shard:
    """Holds the rows whose number leaves `rank` when divided by `size`. All ids here are numbers in the whole table.

    A ledger has two numbers for each row. Its stamp is 0 while it is resting, and else 1 more than the steps of the
    history that it has taken. Its generation says between which snapshots it was last written.
    """

    def __init__(self, store: Store, folder: Path, shape: tuple[int, int], rank: int, size: int) -> None:
        self.store, self.folder, (self.count, self.width), self.rank, self.size = store, folder, shape, rank, size
        self.normalize: float | None = None
        self.keys: KeyIndex | None = None  # of the last rows
        self.lineage = 0  # changes when old snapshots stop being a part of new ones
        self.writes, self.forks, self._kept = 0, ForkGuard(), KeptRows()
        self._start(ZEROS)

    def _start(self, initializer: Initializer) -> None:
        self.initializer, self.history = initializer, History()
        vars(self).pop("_ledger", None)  # first, so that the new one gets its room in memory
        self._ledger = MappedArray(self.folder, np.uint32, (self.own_count, 2), is_index=True)
        self.generation, self.lineage = 1, self.lineage + 1

    @property
    def own_count(self) -> int:
        return len(range(self.rank, self.count, self.size))

    @property
    def names(self) -> list[str]:
        return [WEIGHT, *self.store.fills]

    def own_spans(self) -> Iterator[np.ndarray]:
        step = chunk_rows(self.width * len(self.names))
        return (local * self.size + self.rank for local in spans(self.own_count, step))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return from_array(values, fs.float32, {"device": self.store.device})

    def reset(self, initializer: Initializer, count: int) -> None:
        self.forks.before_change()
        self.store.clear()
        self.count = count
        self.store.grow(self.own_count)
        self._start(initializer)

    def _make_room(self, count: int) -> None:
        self.forks.before_change()
        own = len(range(self.rank, count, self.size))
        self.store.grow(own)
        self._ledger.grow(own)

    def grow(self, count: int) -> None:
        self._make_room(count)
        before, self.count = self.count, count
        if self.history.moves_resting_rows:  # the decay so far is not theirs
            for ids in spans(count - before, chunk_rows(self.width)):
                ids = (ids + before)[(ids + before) % self.size == self.rank]
                self.put(ids, {WEIGHT: self._first_values(ids)}, self.history.count + 1)

    def add_keys(self, pairs: np.ndarray) -> None:
        assert self.keys is not None
        self._make_room(self.count + len(pairs))  # a full disk raises before the keys and the rows differ in number
        self.keys.add(pairs)
        self.grow(self.count + len(pairs))

    def _first_values(self, ids: np.ndarray) -> np.ndarray:
        seeds = ids.astype(np.uint64)
        if self.keys is not None:
            numbers = ids - (self.count - len(self.keys))
            seeds[numbers >= 0] = hashed(self.keys.pairs.take(numbers[numbers >= 0]))
        return self.initializer.rows(seeds, self.width)

    def put(self, ids: np.ndarray, columns: Columns, stamps: np.ndarray | int) -> None:
        """The weight alone, or all columns, of distinct rows."""
        self.forks.before_change()
        local = ids // self.size
        self.writes += len(ids)
        self.store.write(local, columns)
        self._ledger.values[local, _STAMP], self._ledger.values[local, _GENERATION] = stamps, self.generation

    def put_stepped(self, ids: np.ndarray, columns: Columns) -> None:
        self.put(ids, columns, self.history.count + 1 if self.history.count or self.store.fills else 0)

    def make(self, ids: np.ndarray) -> None:
        known = self.store.known(ids // self.size)
        if not known.all():
            new = np.unique(ids[~known])
            self.put(new, {WEIGHT: self._first_values(new)}, 0)

    def stored(self, ids: np.ndarray, names: Sequence[str]) -> list[Tensor]:
        """Rows that were never written are computed, and not stored."""
        known = self.store.known(ids // self.size)
        if known.all():
            return self.store.read(ids // self.size, names)
        values = np.empty((len(names), len(ids), self.width), np.float32)
        for name, column, found in zip(names, values, self.store.read(ids[known] // self.size, names)):
            column[~known] = self._first_values(ids[~known]) if name == WEIGHT else self.store.fills[name]
            column[known] = to_array(found)
        return [self._tensor(column) for column in values]

    def stamps(self, ids: np.ndarray) -> np.ndarray:
        return self._ledger.take(ids // self.size)[:, _STAMP].astype(np.int64)

    def current(self, ids: np.ndarray, names: Sequence[str]) -> list[Tensor]:
        """As a dense table would have them now. Nothing is written, so reading a row does not change its rounding."""
        history = self.history
        if not history.count:
            return self.stored(ids, names)
        since = np.minimum(self.stamps(ids) - 1, history.count)  # a forked process has an older history
        since[since < 0] = 0 if history.moves_resting_rows else history.count
        due = np.flatnonzero(since < history.count)
        if 2 * len(due) > len(ids):
            return self._caught_up(ids, names, since)
        columns = self.stored(ids, names)
        if len(due):
            where = from_array(due, fs.int64, {"device": self.store.device})
            for column, values in zip(columns, self._caught_up(ids[due], names, since[due])):
                column.index_copy_(0, where, values)
        return columns

    def _caught_up(self, ids: np.ndarray, names: Sequence[str], since: np.ndarray) -> list[Tensor]:
        needed = [name for name in self.names if name in (WEIGHT, *names, *self.history.names)]
        columns = dict(zip(needed, self.stored(ids, needed)))
        self.history.catch_up(columns, since, self.normalize)
        return [columns[name] for name in names]

    def normalized(self, rows: Tensor) -> Tensor:
        return rows if self.normalize is None else rows / norms(rows, self.normalize).clamp(min=1e-12)

    def column(self, ids: np.ndarray, name: str) -> Tensor:
        values = self.current(ids, [name])[0]
        return self.normalized(values) if name == WEIGHT else values

    def before_a_step(self, ids: np.ndarray) -> Tensor:
        """The weights. Their state has to catch up with them, and is kept."""
        if not self.history.count or self.store.device.type != "cpu":
            return self.column(ids, WEIGHT)
        self._kept.keep(self.forks.changes, ids, columns := self.current(ids, self.names))
        return columns[0].clone() if self.normalize is None else self.normalized(columns[0])

    def for_a_step(self, ids: np.ndarray) -> list[Tensor]:
        """All columns of these rising ids."""
        return self._kept.take(self.forks.changes, ids) or self.current(ids, self.names)

    def bring_up_to_date(self, ids: np.ndarray) -> None:
        """Those of these distinct rows that are not resting."""
        stamps = self.stamps(ids)
        if len(ids := ids[(stamps > 0) & (stamps <= self.history.count)]):
            self.put_stepped(ids, dict(zip(self.names, self.current(ids, self.names))))

    def assign(self, ids: np.ndarray, columns: Mapping[str, Tensor]) -> None:
        """Sets some columns of these distinct rows. The others stay as they are now."""
        has_state = np.full(len(ids), list(columns) != [WEIGHT] or self.history.moves_resting_rows)
        if self.history.count or self.store.fills:
            has_state |= self.stamps(ids) > 0
        for where in (np.flatnonzero(has_state), np.flatnonzero(~has_state)):
            if not len(where):
                continue
            given = {name: x if len(where) == len(ids) else picked(x, where) for name, x in columns.items()}
            if has_state[where[0]]:
                self.put_stepped(ids[where], dict(zip(self.names, self.current(ids[where], self.names))) | given)
            else:
                self.put(ids[where], given, 0)

    def record(self, step: IdleStep) -> None:
        if step.changes_nothing():
            return
        self.forks.before_change()
        if not self.history.count:
            self.history.names = tuple(step.decays)
        if not self.history.accepts(step):
            self.settle()
            self._start_history(self.history.restarted(tuple(step.decays), keeps_state=True))
        self.history.record(step)

    def settle(self) -> None:
        for ids in self.own_spans() if self.history.count else ():
            self.bring_up_to_date(ids)

    def _start_history(self, fresh: History) -> None:
        if self.history.count:
            for local in spans(self.own_count, chunk_rows(2)):
                self._ledger.values[local[self._ledger.take(local)[:, _STAMP] > 0], _STAMP] = fresh.count + 1
            self.lineage += 1
        self.history = fresh

    def reset_state(self, fills: dict[str, float]) -> None:
        """The rows keep what the old optimizer has done to them."""
        self.forks.before_change()
        self.lineage += bool(self.store.fills)
        self.settle()
        self.store.reset_state(fills)
        self._start_history(self.history.restarted((), keeps_state=False))

    def rows_by_generation(self) -> np.ndarray:
        counts = np.zeros(self.generation + 1, np.int64)
        for local in spans(self.own_count, chunk_rows(2)):
            counts += np.bincount(self._ledger.take(local)[:, _GENERATION], minlength=len(counts))
        return counts

    def written_after(self, generation: int) -> Iterator[np.ndarray]:
        step = chunk_rows(self.width * len(self.names))
        for local in spans(self.own_count, chunk_rows(2)):
            ids = local[self._ledger.take(local)[:, _GENERATION] > generation] * self.size + self.rank
            yield from (ids[start : start + step] for start in range(0, len(ids), step))

    def move_to(self, store: Store) -> None:
        """Closes the old store, or after a failure the new one."""
        try:
            self.forks.before_change()
            copy_rows(self.store, store, self.own_count, self.width)
            self.store, store = store, self.store
        finally:
            store.close()

    def evict(self) -> None:
        self._ledger.evict()
        getattr(self.store, "evict", tuple)()
