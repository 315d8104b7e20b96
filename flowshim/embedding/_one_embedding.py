"""Rows in OneEmbedding's key-value store, which needs CUDA."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import flowshim as fs
from flowshim._backend import flow
from flowshim._backend.key_value_store import KeyValueStore
from flowshim._core.tensor import Tensor
from flowshim.embedding._disk import DiskStore
from flowshim.embedding._footprint import BLOCK_BYTES, MOST_KEYS, bytes_on_disk
from flowshim.embedding._mapped import MappedArray
from flowshim.embedding._planning import Plan
from flowshim.embedding._store import WEIGHT, Columns, chunk_rows, copy_rows, known_ids
from flowshim.nn._memory import free_host_memory

_SCRATCH = ".one-embedding-scratch-"
_MOST_COPIES = 3  # of the rows on the disk, before their old versions are dropped
_LEAST_GROWN = 4096  # rows
_SMALL_ON_DISK = 64 << 20  # old versions that are not worth dropping


def _try_lock(folder: str | Path, held: contextlib.ExitStack) -> bool:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        held.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def remove_stale_scratch(parent: Path) -> None:
    for other in parent.glob(f"{_SCRATCH}*/rows"):
        with contextlib.ExitStack() as held:
            if _try_lock(other.parent, held):
                shutil.rmtree(other.parent, ignore_errors=True)


@contextlib.contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """It is locked while in use, so that those of processes that were killed can be told, and removed."""
    remove_stale_scratch(parent)
    folder, process = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=parent)), os.getpid()
    with contextlib.ExitStack() as held:
        _try_lock(folder, held)
        (folder / "rows").mkdir()
        try:
            yield folder / "rows"
        finally:
            if os.getpid() == process:
                shutil.rmtree(folder, ignore_errors=True)


def _require_direct_io(folder: Path) -> None:
    try:
        os.close(os.open(folder / "probe", os.O_CREAT | os.O_RDWR | os.O_DIRECT))
    except OSError as error:
        raise OSError(error.errno, "OneEmbedding needs a file system with direct I/O", str(folder)) from None


def _require_memory(plan: Plan, device: fs.device, freed: Plan | None = None) -> None:
    """An allocation that fails inside OneEmbedding ends the process."""
    on_device = plan.device_bytes - (freed.device_bytes if freed else 0)
    on_host = plan.host_bytes - (freed.host_bytes if freed else 0)
    if on_device > fs.cuda.mem_get_info(device)[0]:
        fs.cuda.empty_cache()
    for place, needed, free, budget in (
        (str(device), on_device, fs.cuda.mem_get_info(device)[0], "memory_budget"),
        ("the host", on_host, free_host_memory(), "host_memory_budget"),
    ):
        if needed > free:
            raise fs.OutOfMemoryError(
                f"OneEmbedding's {plan.store} store needs {needed / 1e9:.2f} GB, and {place} has {free / 1e9:.2f} GB "
                f"free: give LargeEmbedding a smaller {budget}"
            )


class OneEmbeddingStore:
    """A row's columns lie side by side in one line. `plan_for` plans anew, for more columns or more rows."""

    def __init__(
        self, folder: Path, rows: int, width: int, plan: Plan, plan_for: Callable[[int, int], Plan], device: fs.device
    ) -> None:
        self.device, self._folder, self._shape, self._plan_for = device, folder, (rows, width), plan_for
        self.fills: dict[str, float] = {}
        self._process, self._count = os.getpid(), 0
        self._opened = contextlib.ExitStack()
        self._written = MappedArray(folder, np.bool_, (rows,))
        try:
            self._open(plan)
        except BaseException:
            self.close()
            raise

    def _open(self, plan: Plan) -> None:
        _require_memory(plan, self.device)
        self._scratch = self._opened.enter_context(_scratch_folder(self._folder))
        options = replace(plan, capacity=self._shape[0]).store_options(self._scratch)
        if plan.store == "cached_ssd":
            _require_direct_io(self._scratch)
        else:  # no row reaches the disk, so its index need take no memory
            del options["kv_store"]["persistent_table"]["capacity_hint"]
        self.plan, self._line = plan, plan.size_factor * self._shape[1]
        self._step = min(MOST_KEYS, chunk_rows(self._line))
        place = flow.device("cuda", self.device.index)
        self._lines: KeyValueStore | None = KeyValueStore(options, self._line, self._step, place)
        self._opened.callback(self._lines.free)

    def _usable(self) -> KeyValueStore:
        if os.getpid() != self._process:
            raise RuntimeError("a forked process cannot use a large table whose rows are on a GPU")
        if self._lines is None:
            raise RuntimeError("this table lost its rows while they were being moved: open it again")
        return self._lines

    def _rebuild(self, plan: Plan, rows: int) -> None:
        """Takes the rows to a new store by way of the disk, since the GPU may have no room for both."""
        _require_memory(plan, self.device, freed=self.plan)
        with contextlib.closing(DiskStore(self._folder, *self._shape)) as aside:
            copy_rows(self, aside, *self._shape)
            try:
                self._opened.close()
                self.clear()
                self._shape, before = (rows, self._shape[1]), self._shape
                self._open(plan)
                copy_rows(aside, self, *before)
            except BaseException:
                self._lines = None  # the rows that are missing would pass for new ones
                raise

    def _make_room_on_disk(self, rows: int) -> None:
        """The table on the disk only appends, and a write that fails there ends the process."""
        used = sum(file.stat().st_size for file in self._scratch.glob("*/values/*"))
        if used > _MOST_COPIES * bytes_on_disk(self._count, 4 * self._line) + _SMALL_ON_DISK:
            self._rebuild(self.plan, self._shape[0])
        if shutil.disk_usage(self._scratch).free < 2 * bytes_on_disk(rows, 4 * self._line) + 256 * BLOCK_BYTES:
            raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}: the table cannot grow", str(self._folder))

    def _keys(self, ids: np.ndarray) -> Tensor:
        return fs.tensor(ids, dtype=fs.int64, device=self.device)

    def _column(self, lines: Tensor, name: str) -> Tensor:
        return lines.narrow(1, [WEIGHT, *self.fills].index(name) * self._shape[1], self._shape[1])

    def known(self, ids: np.ndarray) -> np.ndarray:
        return self._written.take(ids)

    def read(self, ids: np.ndarray, columns: Sequence[str]) -> list[Tensor]:
        store = self._usable()
        if not len(ids):
            return [fs.empty((0, self._shape[1]), dtype=fs.float32, device=self.device) for _ in columns]
        parts = [store.get(self._keys(ids[start : start + self._step])) for start in range(0, len(ids), self._step)]
        return [fs.cat([self._column(lines, name) for lines in parts]) for name in columns]

    def _write_some(self, ids: np.ndarray, columns: dict[str, Tensor | float]) -> None:
        if self.plan.store == "cached_ssd":
            self._make_room_on_disk(len(ids))
        store, keys, known = self._usable(), self._keys(ids), self.known(ids)
        left_out = [name for name in (WEIGHT, *self.fills) if name not in columns]
        if left_out and known.any():
            lines = store.get(keys)
        else:
            lines = fs.zeros((len(ids), self._line), dtype=fs.float32, device=self.device)
        if not known.all():
            new = fs.tensor(~known, device=self.device).unsqueeze(1)
            for name in left_out:
                self._column(lines, name).masked_fill_(new, self.fills[name])
        for name, values in columns.items():
            self._column(lines, name)[...] = values
        store.put(keys, lines)
        self._written.values[ids] = True
        self._count += len(ids) - int(known.sum())

    def write(self, ids: np.ndarray, columns: Columns) -> None:
        for start in range(0, len(ids), self._step):
            part = slice(start, start + self._step)
            self._write_some(
                ids[part],
                {name: fs.as_tensor(values[part], fs.float32, self.device) for name, values in columns.items()},
            )

    def prefetch(self, ids: np.ndarray) -> None:
        """Only a put brings a line into OneEmbedding's cache."""
        if self.plan.store != "device_mem":
            ids = np.unique(ids[self.known(ids)])
            for start in range(0, len(ids), self._step):
                self._write_some(ids[start : start + self._step], {})

    def grow(self, rows: int) -> None:
        """A store's capacity is fixed, so it is built anew with room to spare."""
        if rows > self._shape[0]:
            rows = max(rows, self._shape[0] * 3 // 2, _LEAST_GROWN)
            self._written.grow(rows)
            self._rebuild(self._plan_for(self.plan.size_factor, rows), rows)

    def reset_state(self, fills: dict[str, float]) -> None:
        self.fills = {}
        if len(fills) >= self.plan.size_factor:
            self._rebuild(self._plan_for(1 + len(fills), self._shape[0]), self._shape[0])
        self.fills = dict(fills)
        for ids in known_ids(self, self._shape[0] if fills and self._count else 0, self._step):
            self._write_some(ids, dict(fills))

    def clear(self) -> None:
        if self._count:
            self._written.values[:] = False
        self.fills, self._count = {}, 0

    def close(self) -> None:
        self._lines = None
        self._opened.close()
        self._written.close()
