"""What the modules on a large store have in common: opening, moving, snapshots and closing."""

import contextlib
import functools
import os
import tempfile
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

import numpy as np

import flowshim as fs
from flowshim._backend import engine
from flowshim._core.arrays import array_beside, to_array
from flowshim._core.errors import refuse
from flowshim._core.tensor import Parameter, Tensor
from flowshim.distributed._group import all_ranks
from flowshim.embedding._choice import StoreChoice
from flowshim.embedding._columns import OwnWeight
from flowshim.embedding._keys import KeyIndex
from flowshim.embedding._one_embedding import OneEmbeddingStore
from flowshim.embedding._planning import Plan, positive
from flowshim.embedding._snapshots import folder
from flowshim.embedding._snapshots.archive import Archive, Layout, check_fits
from flowshim.embedding._snapshots.manifest import Snapshot
from flowshim.embedding._snapshots.references import Reference
from flowshim.embedding._store import WEIGHT
from flowshim.embedding._streamed.tensor import Streamed, streamed
from flowshim.embedding._table import Limit, Table, alone, together
from flowshim.nn._rows import refuse_for_new_rows, when_saved
from flowshim.nn.modules.module import Module

T = TypeVar("T", bound="StoredModule")
Initialize = Callable[[Tensor], object]
Budgets = tuple[object, int | str | None, int | str | None]  # the optimizer, and the memory of the GPU and the host
_REFERENCE = "snapshot"  # the key in a state dict


def integers_of(ids: object) -> np.ndarray:
    numbers = np.array(to_array(ids) if isinstance(ids, Tensor) else ids)
    if numbers.dtype.kind not in "iu" and (numbers.size or isinstance(ids, Tensor)):
        raise RuntimeError(f"Expected indices of an integer type, but got {numbers.dtype}")
    return numbers.astype(np.int64, copy=False).ravel()


def within(ids: np.ndarray, count: int) -> np.ndarray:
    if ids.size and not (0 <= ids.min() and ids.max() < count):
        raise IndexError(
            f"index out of range in self: the table has {count} rows, and ids go from {ids.min()} to {ids.max()}"
        )
    return ids


def _checked_device(sample: Tensor) -> fs.device:
    if sample.dtype != fs.float32 or sample.is_meta:
        refuse(f"a LargeEmbedding of {sample.dtype} on {sample.device}", "rows are float32; cast what a lookup returns")
    return sample.device


class StoredModule(Module):
    """Its first rows have fixed numbers. With keys, more rows follow in the order in which their keys arrive."""

    weight: Streamed

    def __init__(
        self,
        embedding_dim: int,
        path: str | os.PathLike[str],
        max_norm: float | None,
        norm_type: float,
        normalize: float | None,
        initializer: Initialize | None,
        read_only: bool,
    ) -> None:
        super().__init__()
        self.embedding_dim = positive("embedding_dim", embedding_dim)
        if normalize is not None and (isinstance(normalize, bool) or not normalize > 0):
            raise ValueError(f"normalize is the order of a norm, such as 2, not {normalize!r}")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a function of the weight, such as nn.init.xavier_uniform_")
        self.max_norm, self.norm_type, self.normalize, self._initializer = max_norm, norm_type, normalize, initializer
        self.path, self.read_only = Path(path).expanduser().resolve(), read_only
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)

    def _open(
        self,
        rows: int,
        has_keys: bool,
        layout: Layout,
        seed: int | None,
        snapshot: str | None,
        keep_snapshots: int | None,
        shard: bool,
        store: str,
        budgets: Budgets,
        device: object,
    ) -> None:
        if store not in ("auto", "disk", "one_embedding"):
            raise ValueError(f"store must be 'auto', 'disk' or 'one_embedding', not {store!r}")
        if device is None and fs.get_default_device().type == "cuda":
            device = fs.get_default_device()
        place = _checked_device(fs.zeros(1, dtype=fs.float32, device="cpu").to(device))
        keep = None if keep_snapshots is None else positive("keep_snapshots", keep_snapshots)
        self._archive, self._group, self._layout = (
            Archive(self.path, keep, layout),
            all_ranks() if shard else alone(),
            layout,
        )

        def prepare() -> bool:
            if not self.read_only:
                self._resources.callback(self._archive.release)
                self._archive.claim(self._group.rank() == 0)
            if has_snapshots := bool(folder.listed(self.path)):  # one path never holds tables of two shapes
                newest = folder.named(self.path, "latest" if snapshot in ("auto", None) else str(snapshot))
                check_fits(newest, (rows, self.embedding_dim), has_keys, layout)
            scratch = self.path if os.access(self.path, os.W_OK) else Path(tempfile.gettempdir())
            choice = StoreChoice(store, scratch, self.embedding_dim, self._group.size(), *budgets)
            self._table = Table(choice, rows, place, self._group)
            self._table.shard.normalize = self.normalize
            self._table.shard.keys = KeyIndex(scratch) if has_keys else None
            return has_snapshots

        try:
            has_snapshots = together(self._group, "opening a LargeEmbedding", prepare)[0]
            self.weight = Parameter(streamed(OwnWeight(self._table, seed)))
            self.reset_parameters()
            if snapshot not in ("auto", None) or (snapshot == "auto" and (self.read_only or has_snapshots)):
                found = self._load(lambda: folder.named(self.path, "latest" if snapshot == "auto" else str(snapshot)))
                if snapshot == "auto" and not self.read_only and self._group.rank() == 0:
                    warnings.warn(
                        f"{type(self).__name__} resumes from the snapshot {found.folder.name} in {self.path}, so its "
                        "rows are not those of the seed. snapshot=None starts afresh, and snapshot='latest' resumes "
                        "without this message.",
                        stacklevel=3,
                    )
        except BaseException:
            self.close()
            raise

    def reset_parameters(self) -> None:
        shard = self._table.shard
        (self._initializer or fs.nn.init.normal_)(self.weight)
        if shard.keys is not None and self._initializer is not None:
            self._require_rule_for_new_rows()

    def _require_rule_for_new_rows(self) -> None:
        """Tried on a small table, since this one may have no rows yet."""
        choice = StoreChoice("disk", self._table.choice.folder, self.embedding_dim, 1, "sgd", None, None)
        trial = Table(choice, 2, fs.device("cpu"), alone())
        with fs.random.fork_rng(devices=[]):
            (self._initializer or fs.nn.init.normal_)(Parameter(streamed(OwnWeight(trial, 0))))
        if trial.shard.rows_by_generation()[1:].any():
            refuse_for_new_rows("this initializer")

    @property
    def plan(self) -> Plan | None:
        """OneEmbedding's, while the rows are there."""
        store = self._table.shard.store if self._table.is_open else None
        return store.plan if isinstance(store, OneEmbeddingStore) else None

    @property
    def _limit(self) -> Limit | None:
        return None if self.max_norm is None else (self.max_norm, self.norm_type)

    def _apply(self: T, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> T:
        self.weight._move(_checked_device(fn(fs.zeros(1, dtype=fs.float32, device=self.weight.device))))
        return self

    def _is_training(self) -> bool:
        return bool(self.weight.requires_grad and fs.is_grad_enabled())

    def _ids_of(self, input: Tensor) -> np.ndarray:
        if not isinstance(input, Tensor):
            raise TypeError(f"{type(self).__name__}: argument 'input' must be a Tensor, not {type(input).__name__}")
        if engine.is_tracing() or input.is_global:
            refuse("LargeEmbedding in nn.Graph or on global ids", "give it each rank's own ids, eagerly")
        return integers_of(input)

    def _rows_of_keys(self, keys: np.ndarray, space: int, adds: bool) -> np.ndarray:
        return self._table.rows_of(np.column_stack([np.full(len(keys), space), keys]), adds)

    def _look_up(self, ids: np.ndarray, padding: int | None = None) -> Tensor:
        rows = self._table.look_up(ids, training := self._is_training(), self._limit)
        return self.weight._as_leaf().attached(rows, ids, padding=padding) if training else rows

    def _look_up_keys(self, keys: np.ndarray, space: int) -> Tensor:
        """Only training gives a new key a row. Until then it reads as that row will begin."""
        with self._table.lock:  # another thread may load a snapshot that numbers the keys otherwise
            ids = self._rows_of_keys(keys, space, adds=self._is_training())
            known = self._look_up(ids[ids >= 0])
            if len(known) == len(ids):
                return known
            rows = self._table.first_rows_of(np.column_stack([np.full(len(keys), space), keys]))
        rows = rows if self.max_norm is None else rows.renorm(self.norm_type, 0, self.max_norm)
        return rows.index_copy(0, array_beside(np.flatnonzero(ids >= 0), rows, fs.int64), known)

    def snapshots(self) -> list[str]:
        """Oldest first."""
        return folder.listed(self.path)

    def save_snapshot(self, name: str | None = None) -> str:
        """Makes the rows and their optimizer state durable, and returns the snapshot's full name."""
        return self._archive.save(self._table, name, self.read_only).snapshot

    def _load(self, find: Callable[[], Snapshot]) -> Snapshot:
        table, found = self._table, list[Snapshot]()

        def check() -> None:
            found.append(snapshot := find())
            rows = table.shape[0] if snapshot.manifest["shape"][0] == table.shape[0] else table.first_count
            check_fits(snapshot, (rows, self.embedding_dim), table.has_keys, self._layout)

        together(self._group, "finding a snapshot", check)
        self._archive.load(table, found[0])
        if (grad := self.weight.grad) is not None and (table.has_keys or grad.shape != self.weight.shape):
            self.weight.grad = None  # its rows are no longer these
        return found[0]

    def load_snapshot(self, name: str = "latest", *, path: str | os.PathLike[str] | None = None) -> None:
        """From this table's own path, or from another's. A damaged snapshot leaves the table as it was."""
        self._load(lambda: folder.named(self.path if path is None else Path(path).expanduser().resolve(), name))

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        reference = self._archive.save(self._table, None, self.read_only)
        # A tensor, so that code which clones or moves every value of a state dict still works.
        tensor = destination[prefix + _REFERENCE] = fs.tensor(
            list(str(reference).encode()), dtype=fs.uint8, device="cpu"
        )
        folder.note_checkpoint(reference.folder)
        when_saved(tensor, functools.partial(folder.note_checkpoint, reference.folder))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Tensor],
        prefix: str,
        local_metadata: dict[str, object],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = {key[len(prefix) :]: value for key, value in state_dict.items() if key.startswith(prefix)}
        unexpected_keys += [prefix + key for key in given if key not in (_REFERENCE, WEIGHT)]
        if _REFERENCE in given:
            self._load(lambda: Reference.of(bytes(given[_REFERENCE].tolist())).find([self.path]))
        elif WEIGHT not in given or self._table.has_keys:
            missing_keys.append(prefix + _REFERENCE)
        elif tuple(given[WEIGHT].shape) != tuple(self.weight.shape):
            error_msgs.append(f"size mismatch for {prefix}weight: {given[WEIGHT].shape} against {self.weight.shape}")
        else:
            self.weight.copy_(given[WEIGHT])

    def close(self) -> None:
        """Frees the rows' memory, and lets another writer open the path. What is in no snapshot is lost."""
        if "_table" in vars(self):
            self._table.close()
        self._resources.close()

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> NoReturn:
        refuse("pickling or copying a LargeEmbedding", "save its state_dict(), which refers to a snapshot")
