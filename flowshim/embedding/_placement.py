"""large_tables: puts the weights of big nn.Embedding and nn.EmbeddingBag modules on a large store."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np

import flowshim as fs
from flowshim._core.emulation import swap
from flowshim._core.tensor import Parameter, Tensor
from flowshim.distributed._group import all_ranks
from flowshim.embedding._checkpoints import Saver
from flowshim.embedding._choice import StoreChoice
from flowshim.embedding._columns import Weight
from flowshim.embedding._mapped import MappedArray
from flowshim.embedding._planning import positive
from flowshim.embedding._streamed.originals import Original
from flowshim.embedding._streamed.storages import Deferred, Spill, Storage
from flowshim.embedding._streamed.tensor import Streamed, streamed
from flowshim.embedding._streamed.writes import keeping_hooks
from flowshim.embedding._table import Table, alone
from flowshim.nn._memory import total_host_memory
from flowshim.nn._rows import Placements, placement

_MOST_ROWS = 1_000_000
_SHARE_OF_MEMORY = 16  # a table trains beside its gradient, its optimizer's state and their temporaries


class large_tables:
    """From this call on, or inside a `with` block. docs/large-embeddings.md describes each argument."""

    __module__ = "flowshim.embedding"

    def __init__(
        self,
        path: str | os.PathLike[str],
        min_rows: int | None = None,
        *,
        keep_snapshots: int | None = None,
        shard: bool = False,
    ) -> None:
        self._min_rows = None if min_rows is None else positive("min_rows", min_rows)
        self._keep = None if keep_snapshots is None else positive("keep_snapshots", keep_snapshots)
        self._shard, self._folder = shard, Path(path).expanduser().resolve()
        self._folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self._folder, os.W_OK):
            raise PermissionError(f"large tables cannot be kept in {self._folder}: it is read-only")
        self._outer, Placements.current = placement(), self

    def __enter__(self) -> "large_tables":
        return self

    def __exit__(self, *exception: object) -> None:
        Placements.current = self._outer

    def _empty_weight(self, rows: int, width: int, device: object, dtype: fs.dtype | None) -> Tensor | None:
        sample = fs.empty(0, device=device, dtype=dtype)
        if not width or sample.is_meta or sample._is_stand_in or not sample.is_floating_point():
            return None
        fitting = total_host_memory() // _SHARE_OF_MEMORY // (width * sample.element_size())
        if rows < (self._min_rows or max(1, min(_MOST_ROWS, fitting))):
            return None
        self._require_room(int(rows), int(width), sample.element_size())
        storage: Storage = Spill(self._folder, int(rows), (int(width),), sample)
        if sample.dtype is fs.float32:
            group = all_ranks() if self._shard else alone()
            choice = StoreChoice("auto", self._folder, int(width), group.size(), "adam", None, None)
            storage = Weight(Table(choice, int(rows), sample.device, group), Saver(self._folder, self._keep))
        return streamed(storage)

    def _require_room(self, rows: int, width: int, item: int) -> None:
        """Before its first rows fill the disk."""
        self._folder.mkdir(parents=True, exist_ok=True)
        needed = rows * width * item // (all_ranks().size() if self._shard else 1)
        if needed > (free := shutil.disk_usage(self._folder).free):
            sizes = f"needs {needed / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free"
            raise OSError(errno.ENOSPC, f"An embedding table of {rows} x {width} {sizes}", str(self._folder))

    def _room_for(self, size: int) -> np.ndarray:
        return MappedArray(self._folder, np.uint8, (size,)).seen_anew()

    def _adopt(self, weight: Tensor) -> None:
        if weight.dim() != 2 or weight.is_sparse or weight.is_global or not weight.is_leaf:
            return
        if isinstance(weight, Streamed) and weight._whole_storage():
            storage = weight._own.cell.home or weight._storage
            if storage.is_table or (weight.dtype is not fs.float32 and not isinstance(storage, Deferred)):
                return
        if (empty := self._empty_weight(len(weight), weight.shape[1], weight.device, weight.dtype)) is None:
            return
        grad, former = weight.grad, Parameter(empty.copy_(weight.detach()), weight.requires_grad)
        with keeping_hooks(weight):
            swap(weight, former)
        weight.grad = grad
        if not former._is_stand_in:
            weight._storage.original = Original(former)
