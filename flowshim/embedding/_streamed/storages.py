"""What a streamed tensor's rows are kept in."""

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import flowshim as fs
from flowshim._core import dtypes
from flowshim._core.arrays import from_array, to_array
from flowshim._core.portable import Reduced
from flowshim._core.tensor import Tensor
from flowshim.distributed._group import ProcessGroup
from flowshim.embedding._forks import ForkGuard
from flowshim.embedding._mapped import MappedArray
from flowshim.embedding._store import spans
from flowshim.embedding._streamed import sizes
from flowshim.embedding._streamed.originals import Original
from flowshim.embedding._streamed.sources import Evaluation, Like, Source, within
from flowshim.nn._rows import AfterSaving

if TYPE_CHECKING:
    from flowshim.optim._rule import Group, RuleOptimizer


class Storage:
    """The methods from `look_up` on are what a table does otherwise than other storages."""

    count: int
    row_shape: tuple[int, ...]
    dtype: dtypes.DType
    device: fs.device
    folder: Path  # for what is made from it
    lock: threading.RLock  # type: ignore[valid-type]
    group: ProcessGroup | None = None  # whose ranks must all read it together
    is_table = False
    is_strict = True  # or else it belongs to a LargeEmbedding, which has rules of its own
    is_exported = False
    is_readable = True
    gains_rows = False  # as keys arrive
    original: Original | None = None
    _reading: "weakref.ref[Reading] | None" = None

    @property
    def width(self) -> int:
        return max(1, math.prod(self.row_shape))

    def spans(self) -> Iterator[np.ndarray]:
        return spans(self.count, max(1, sizes.CHUNK_BYTES // (self.dtype.itemsize * self.width)))

    def read(self, ids: np.ndarray) -> Tensor:
        """A fresh, contiguous tensor."""
        raise NotImplementedError

    def read_to_write(self, ids: np.ndarray) -> Tensor:
        """Only the rows that this rank's write will reach have to be right."""
        return self.read(ids)

    def write(self, ids: np.ndarray, values: Tensor) -> None:
        """Of distinct rows, after before_write()."""
        raise NotImplementedError

    def source(self) -> Source:
        reading = None if self._reading is None else self._reading()
        if reading is None or (reading.count, reading.device) != (self.count, self.device):
            self.before_write()
            self._reading = weakref.ref(reading := Reading(self))
        return reading

    def before_write(self, exempt: object = None) -> None:
        """A result that has yet to be computed from these rows gets a copy of them."""
        if self._reading is not None:
            reading, self._reading = self._reading(), None
            if reading is not None and any(holder is not exempt for holder in reading.holders):
                reading.keep_a_copy()

    def look_up(self, ids: np.ndarray, training: bool, limit: tuple[float, float] | None) -> Tensor | None:
        return None

    def start_anew(self, kind: str, first: float, second: float, generator: object) -> bool:
        """Takes a fill as the rule for rows that are made on first use."""
        return False

    def move(self, device: fs.device) -> None:
        self.device = device

    def step(self, parameter: Tensor, optimizer: "RuleOptimizer", group: "Group") -> bool:
        return False

    def reduced(self, afterwards: AfterSaving) -> Reduced | None:
        """What stands for it in a checkpoint, if not its values."""
        return None

    def note_pass(self, rows: int) -> None:
        pass

    def note_backward(self) -> None:
        pass


class Reading(Source):
    """A storage as it is now. A result that outlasts the op that made it is among its `holders`."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage.count, storage.row_shape, storage)
        self.storage = storage
        self.holders: weakref.WeakSet[object] = weakref.WeakSet()

    def keep_a_copy(self) -> None:
        self.storage = Spill.of(self)

    def _rows(self, ids: np.ndarray, evaluation: Evaluation) -> Tensor:
        self.storage.note_pass(len(ids))
        rows = self.storage.read(ids)
        return rows if rows.device == self.device else rows.to(self.device)


def readings_in(sources: Sequence[Source]) -> list[Reading]:
    return [source for source in within(sources) if isinstance(source, Reading)]


def hold(holder: object, sources: Sequence[Source]) -> None:
    for reading in readings_in(sources):
        reading.holders.add(holder)
        if reading.storage.is_exported:  # NumPy writes without notice
            reading.storage.before_write()


def group_of(sources: Sequence[Source]) -> ProcessGroup | None:
    return next((reading.storage.group for reading in readings_in(sources) if reading.storage.group), None)


def most_of(sources: Sequence[Source], value: int) -> int:
    """Ranks that read a table together must cut it alike, though their batches differ."""
    group = group_of(sources)
    return value if group is None else max(group._gather("a pass over a large table", value))


def chunks(count: int, sources: Sequence[Source], multiple: int = 1) -> Iterator[np.ndarray]:
    """Their lengths are multiples of that, but for the last, which is no shorter."""
    step = max(1, sizes.CHUNK_BYTES // most_of(sources, max(source.cost for source in sources)) // multiple) * multiple
    short = count % step if count % step < multiple < count else 0
    for ids in spans(count - short, step):
        yield np.arange(ids[0], count) if ids[-1] + 1 == count - short else ids


class Spill(Storage):
    """Rows in a mapped file. Until the first write, all have one value and there is no file."""

    def __init__(self, folder: Path, count: int, row_shape: Sequence[int], like: Like, fill: float = 0) -> None:
        self.folder, self.count, self.row_shape, self.fill = folder, count, tuple(row_shape), fill
        self.dtype, self.device = like.dtype, like.device
        self.lock, self._forks = threading.RLock(), ForkGuard()
        self.file: MappedArray | None = None
        self._array: Callable[[], np.ndarray | None] = lambda: None

    @staticmethod
    def of(source: Source, folder: Path | None = None) -> "Spill":
        spill = Spill(folder or readings_in([source])[0].storage.folder, source.count, source.row_shape, source)
        with fs.no_grad():
            for ids in chunks(source.count, [source]):
                spill.write(ids, source.rows(ids))
        return spill

    def _opened(self) -> MappedArray:
        if self.file is None:
            file = MappedArray(self.folder, dtypes.to_numpy(self.dtype), (self.count, *self.row_shape))
            for ids in self.spans() if self.fill else ():
                file.put(ids, self.fill)
            self.file = file
        return self.file

    def read(self, ids: np.ndarray) -> Tensor:
        if self.file is None:
            return fs.full((len(ids), *self.row_shape), self.fill, dtype=self.dtype, device=self.device)
        rows = self.file.take(ids)
        self._forks.after_reading()
        return from_array(rows, self.dtype, {"device": self.device})

    def write(self, ids: np.ndarray, values: Tensor) -> None:
        self._forks.before_change()
        self._opened().put(ids, to_array(values))

    def grow(self, count: int) -> None:
        self.count = count
        if self.file is not None:
            self.file.grow(count)

    def array(self) -> np.ndarray:
        """Its very memory."""
        if (array := self._array()) is None:
            self._array = weakref.ref(array := self._opened().seen_anew())
        return array

    @property
    def is_exported(self) -> bool:  # type: ignore[override]
        return self._array() is not None


class Deferred(Storage):
    """A result that is computed where it is read."""

    def __init__(self, source: Source, folder: Path) -> None:
        self._source, self.folder, self.count, self.row_shape = source, folder, source.count, source.row_shape
        self.dtype, self.device, self.lock = source.dtype, source.device, threading.RLock()
        hold(self, [source])

    def source(self) -> Source:
        return self._source


def storage_for(source: Source, folder: Path) -> Storage:
    is_long = not source.requires_grad and len(within([source])) > sizes.MOST_SOURCES
    return Spill.of(source, folder) if is_long else Deferred(source, folder)


class Cell:
    """What the views and aliases of a streamed tensor share.

    While NumPy sees a table, the rows are in a file of their own, so that each sees the other's writes. They go home
    when the last array has gone.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage, self.version = storage, 0
        self.home: Storage | None = None
        self.overwritten: Deferred | None = None  # what autograd knows it as
        self.pinned: np.ndarray | None = None  # the memory whose address was given out

    @property
    def storage(self) -> Storage:
        if (home := self.home) is not None and not self._storage.is_exported:
            with home.lock:
                if self.home is not None:
                    self.write_home()
                    self._storage, self.home = home, None
        return self._storage

    @storage.setter
    def storage(self, storage: Storage) -> None:
        self._storage, self.home, self.overwritten, self.pinned = storage, None, None, None

    def write_home(self) -> None:
        """Only the rows that differ, so that a snapshot need not write the others."""
        if (home := self.home) is None:
            return
        for ids in home.spans():
            values = self._storage.read(ids)
            differs = (to_array(values).view(np.uint32) != to_array(home.read(ids)).view(np.uint32)).any(1)
            if differs.any():
                home.before_write()
                home.write(ids[differs], values[fs.from_numpy(differs)])

    @property
    def is_in_the_graph(self) -> bool:
        storage = self.overwritten or self._storage
        return isinstance(storage, Deferred) and storage.source().requires_grad

    def _write_out(self) -> None:
        if isinstance(storage := self.storage, Deferred):
            self.storage = Spill.of(storage.source(), storage.folder)
            self.overwritten = storage if storage.source().requires_grad else None

    def writable(self) -> Storage:
        self._write_out()
        self.version += 1
        return self._storage

    def array(self) -> np.ndarray:
        self._write_out()
        with (storage := self.storage).lock:
            spill = storage if isinstance(storage, Spill) else Spill.of(storage.source(), storage.folder)
            spill.before_write()
            array = spill.array()
            if spill is not storage:
                self._storage, self.home = spill, storage if storage.is_table else None
            return array

    def let_go(self) -> None:
        """It keeps today's values, and leaves the storage to others."""
        if not isinstance(storage := self.storage, Spill):
            self.storage = Deferred(storage.source(), storage.folder)
