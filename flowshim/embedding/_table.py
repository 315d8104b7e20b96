"""A whole table: this rank's shard, the way to the others, and the lock that lets threads share it."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Protocol, TypedDict, TypeVar

import numpy as np

import flowshim as fs
from flowshim._core.arrays import from_array, to_array
from flowshim._core.tensor import Tensor
from flowshim.distributed._group import ProcessGroup
from flowshim.distributed._link import own_link
from flowshim.embedding._choice import StoreChoice
from flowshim.embedding._initializer import Initializer
from flowshim.embedding._keys import hashed
from flowshim.embedding._shard import Shard, norms, picked
from flowshim.embedding._store import WEIGHT

T = TypeVar("T")
Limit = tuple[float, float]  # max_norm and norm_type
_tables: "weakref.WeakSet[Table]" = weakref.WeakSet()


def alone() -> ProcessGroup:
    return ProcessGroup(own_link, [own_link.rank])


def together(group: ProcessGroup, label: str, work: Callable[[], T]) -> list[T]:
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


class Watcher(Protocol):
    def before_write(self) -> None: ...


class HeldState(TypedDict):
    """The class of optimizer whose state the rows hold, and the rest of that state."""

    kind: str
    counters: dict[str, float]


class Table:
    def __init__(self, choice: StoreChoice, count: int, device: fs.device, group: ProcessGroup) -> None:
        self.choice, self.group, self.device = choice, group, device  # rows arrive there, wherever they are stored
        self.lock = threading.RLock()
        self.watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()
        self.first_count = count
        self.optimizer: HeldState | None = None
        self.is_restored = False  # that state came from a snapshot, and no optimizer has taken it up yet
        self.fault: str | None = None  # why it cannot be used
        store = choice.store_for(device, count)
        shard = self._shard = Shard(store, choice.folder, (count, choice.width), group.rank(), group.size())
        self._close = weakref.finalize(self, lambda: shard.store.close())
        _tables.add(self)

    @property
    def shard(self) -> Shard:
        if self.fault:
            raise RuntimeError(self.fault)
        return self._shard

    @property
    def shape(self) -> tuple[int, int]:
        return self._shard.count, self._shard.width

    @property
    def has_keys(self) -> bool:
        return self._shard.keys is not None

    @property
    def is_open(self) -> bool:
        return self._close.alive

    def close(self) -> None:
        with self.lock:
            self.fault = "this LargeEmbedding has been closed"
            self._close()

    def before_write(self) -> None:
        for watcher in list(self.watchers):
            watcher.before_write()

    def owns(self, ids: np.ndarray) -> np.ndarray:
        """The positions of this rank's rows."""
        return np.flatnonzero(ids % self.group.size() == self.group.rank())

    def _gather(self, ids: np.ndarray, read: Callable[[np.ndarray], Tensor]) -> Tensor:
        with self.lock, fs.no_grad():
            if self.group.size() == 1:
                rows = read(ids)
                return rows if rows.device == self.device else rows.to(self.device)
            owners, label = ids % self.group.size(), f"a lookup in a large table of shape {self.shape}"
            positions = [np.flatnonzero(owners == rank) for rank in range(self.group.size())]
            asked = self.group._exchange(label, [ids[part] for part in positions])
            found = np.array(to_array(read(np.concatenate(asked))))
            answers = np.split(found, np.cumsum([len(part) for part in asked])[:-1])
            values = np.empty((len(ids), self.shape[1]), np.float32)
            for part, answer in zip(positions, self.group._exchange(label, answers)):
                values[part] = answer
            return from_array(values, fs.float32, {"device": self.device})

    def read(self, ids: np.ndarray, name: str = WEIGHT) -> Tensor:
        return self._gather(ids, lambda own: self.shard.column(own, name))

    def read_own(self, ids: np.ndarray, name: str) -> Tensor:
        """With zeros for the rows of other ranks, which need not make the call."""
        if self.group.size() == 1:
            return self.read(ids, name)
        values, own = np.zeros((len(ids), self.shape[1]), np.float32), self.owns(ids)
        with self.lock:
            values[own] = to_array(self.shard.column(ids[own], name))
        return from_array(values, fs.float32, {"device": self.device})

    def look_up(self, ids: np.ndarray, training: bool, limit: Limit | None, lasting: bool = True) -> Tensor:
        """`lasting`: rows that the limit shortens are stored so, as in nn.Embedding."""

        def read(own: np.ndarray) -> Tensor:
            shard = self.shard
            if training:
                shard.make(own)
                if shard.normalize is not None and shard.history.count:  # so that the step need not replay them again
                    shard.bring_up_to_date(np.unique(own))
            rows = shard.before_a_step(own) if training else shard.column(own, WEIGHT)
            if limit is None:
                return rows
            lengths = norms(rows, limit[1])
            if len(too_long := np.flatnonzero(to_array(lengths > limit[0]))):
                rows = fs.where(lengths > limit[0], rows * (limit[0] / (lengths + 1e-7)), rows)
            if len(too_long) and lasting:
                distinct, first = np.unique(own[too_long], return_index=True)
                shard.assign(distinct, {WEIGHT: picked(rows, too_long[first])})
            return rows

        with self.lock:
            if limit is not None and lasting:
                self.before_write()
            return self._gather(ids, read)

    def write(self, ids: np.ndarray, name: str, values: Tensor) -> None:
        """Of these distinct rows, each rank sets its own."""
        with self.lock, fs.no_grad():
            if self.group.size() > 1:
                ids, values = ids[own := self.owns(ids)], picked(values, own)
            self.shard.assign(ids, {name: values})

    def prefetch(self, ids: np.ndarray) -> None:
        with self.lock:
            if self.group.size() > 1:
                ids = np.concatenate(self.group._gather("prefetching a large table's rows", ids))
            self.shard.store.prefetch(ids[self.owns(ids)] // self.group.size())

    def reset(self, initializer: Initializer, count: int | None = None) -> None:
        with self.lock:
            self.before_write()
            self.shard.reset(initializer, self.shape[0] if count is None else count)
            self.optimizer, self.is_restored = None, False

    def move(self, device: fs.device) -> None:
        with self.lock:
            if device != self.device and self.is_open:
                present = self.shard.store
                if (store := self.choice.store_for(device, self.shape[0], present)) is not present:
                    self.shard.move_to(store)
            self.device = device

    def rows_of(self, pairs: np.ndarray, adds: bool) -> np.ndarray:
        """The rows of these keys, or -1. Every rank knows all keys, so all must add them in the same call."""
        with self.lock:
            shard, keys = self.shard, self.shard.keys
            assert keys is not None
            fixed, numbers = shard.count - len(keys), keys.find(pairs)
            if adds and len(new := np.concatenate(self.group._gather("a large table's new keys", pairs[numbers < 0]))):
                shard.add_keys(np.unique(new, axis=0))
                numbers[numbers < 0] = keys.find(pairs[numbers < 0])
            return np.where(numbers < 0, -1, numbers + fixed)

    def first_rows_of(self, pairs: np.ndarray) -> Tensor:
        """What keys that have no row yet would start from."""
        values = self.shard.initializer.rows(hashed(pairs), self.shape[1])
        return self.shard.normalized(from_array(values, fs.float32, {"device": self.device}))


def _free_locks() -> None:
    for table in _tables:
        table.lock = threading.RLock()


os.register_at_fork(after_in_child=_free_locks)
