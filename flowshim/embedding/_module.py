"""LargeEmbedding."""

import contextlib
import json
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._backend import engine
from flowshim._core.arrays import to_array
from flowshim._core.errors import refuse
from flowshim._core.primitives import with_gradient
from flowshim._core.state import context
from flowshim._core.tensor import Tensor
from flowshim.distributed._group import ProcessGroup, all_ranks
from flowshim.distributed._link import own_link
from flowshim.embedding import _persistent, _snapshots
from flowshim.embedding._choice import StoreChoice
from flowshim.embedding._initializer import Initializer
from flowshim.embedding._one_embedding import OneEmbeddingStore
from flowshim.embedding._planning import Plan, positive
from flowshim.embedding._shard import Shard
from flowshim.embedding._store import WEIGHT, chunk_rows
from flowshim.embedding._weight import TableWeight, row_numbers
from flowshim.nn._memory import check_table_fits
from flowshim.nn.modules.module import Module

_REFERENCE = "snapshot"  # the key in a state dict
_SCORES_AT_ONCE = 1 << 22


def _reference(path: Path, name: str) -> Tensor:
    """A tensor, so that code which clones or moves every value of a state dict still works."""
    text = json.dumps({"version": _snapshots.VERSION, "path": str(path), "snapshot": name})
    return fs.tensor(list(text.encode()), dtype=fs.uint8, device="cpu")


class LargeEmbedding(Module):
    """nn.Embedding for a table that does not fit in memory. docs/large-embeddings.md describes each argument."""

    __module__ = "flowshim.embedding"

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        path: str | os.PathLike,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        sparse: bool = False,
        normalize: float | None = None,
        initializer: Callable[[Any], Any] | None = None,
        seed: int | None = None,
        snapshot: str | None = "auto",
        keep_snapshots: int | None = None,
        read_only: bool = False,
        shard: bool = True,
        store: str = "auto",
        optimizer: Any = "adam",
        memory_budget: int | str | None = None,
        host_memory_budget: int | str | None = None,
        device: Any = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = positive("num_embeddings", num_embeddings)
        self.embedding_dim = positive("embedding_dim", embedding_dim)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is not within num_embeddings {num_embeddings}")
        if store not in ("auto", "disk", "one_embedding"):
            raise ValueError(f"store must be 'auto', 'disk' or 'one_embedding', not {store!r}")
        if normalize is not None and (isinstance(normalize, bool) or not normalize > 0):
            raise ValueError(f"normalize is the order of a norm, such as 2, not {normalize!r}")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a function of the weight, such as nn.init.xavier_uniform_")
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type, self.normalize, self.sparse = max_norm, norm_type, normalize, sparse
        self.path = Path(path).expanduser().resolve()
        self.read_only = read_only
        self._keep = None if keep_snapshots is None else positive("keep_snapshots", keep_snapshots)
        self._initializer = initializer
        self._last_snapshot: str | None = None
        self._group = all_ranks() if shard else ProcessGroup(own_link, [own_link.rank])
        self._anchor = fs.zeros(1, dtype=fs.float32, device="cpu", requires_grad=True)  # makes autograd reach a lookup
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)
        try:
            if device is None and fs.get_default_device().type == "cuda":
                device = fs.get_default_device()
            place = self._checked(fs.zeros(1, dtype=fs.float32, device="cpu").to(device))
            self._open(snapshot, seed, place, store, (optimizer, memory_budget, host_memory_budget))
        except BaseException:
            self._resources.close()
            raise

    def _together(self, label: str, work: Callable[[], Any]) -> list[Any]:
        return _snapshots.together(self._group, label, work)

    def _claim_path(self) -> None:
        if not self.read_only:
            self.path.mkdir(parents=True, exist_ok=True)
            if self._group.rank() == 0:
                self._resources.callback(_snapshots.lock(self.path))

    def _open(self, snapshot: str | None, seed: int | None, device: fs.device, kind: str, budgets: tuple) -> None:
        shape = self.num_embeddings, self.embedding_dim

        def prepare() -> None:
            self._claim_path()
            if names := _snapshots.listed(self.path):  # one path never holds tables of two shapes
                _snapshots.Snapshot(self.path, names[-1] if snapshot in ("auto", None) else str(snapshot)).check_shape(
                    shape
                )
            folder = self.path if os.access(self.path, os.W_OK) else Path(tempfile.gettempdir())
            self._choice = StoreChoice(kind, folder, shape, self._group.size(), *budgets)
            store = self._choice.store_for(device)
            shard = Shard(store, shape, self._group.rank(), self._group.size(), Initializer("constant", 0, 0, 0))
            self._resources.callback(lambda: shard.store.close())
            shard.max_norm, shard.norm_type, shard.normalize = self.max_norm, self.norm_type, self.normalize
            self._parameters[WEIGHT] = TableWeight(shard, self._group, seed)

        self._together("opening a LargeEmbedding", prepare)
        self.weight.device = device
        self.reset_parameters()
        if snapshot == "auto":
            snapshot = "latest" if self.read_only or _snapshots.listed(self.path) else None
        if snapshot is not None:
            self.load_snapshot(snapshot)

    def reset_parameters(self) -> None:
        (self._initializer or fs.nn.init.normal_)(self.weight)
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0.0

    @property
    def plan(self) -> Plan | None:
        """OneEmbedding's, while the rows are there."""
        shard = self.weight._open
        return shard.store.plan if shard and isinstance(shard.store, OneEmbeddingStore) else None

    @staticmethod
    def _checked(sample: Tensor) -> fs.device:
        if sample.dtype != fs.float32 or sample.is_meta:
            refuse(
                f"a LargeEmbedding of {sample.dtype} on {sample.device}", "rows are float32; cast what a lookup returns"
            )
        return sample.device

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "LargeEmbedding":
        weight = self.weight
        device = self._checked(fn(fs.zeros(1, dtype=fs.float32, device=weight.device)))
        if device != weight.device and weight._open:
            present = weight._open.store
            if (store := self._choice.store_for(device, present)) is not present:
                weight._move_to(store)
        weight.device = device
        return self

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            raise TypeError(f"LargeEmbedding: argument 'input' must be a Tensor, not {type(input).__name__}")
        if engine.is_tracing() or input.is_global:
            refuse("LargeEmbedding in nn.Graph or on global ids", "give it each rank's own ids, eagerly")
        weight, padding = self.weight, self.padding_idx
        ids, training = row_numbers(input, self.num_embeddings), weight.requires_grad and fs.is_grad_enabled()
        rows = weight._gather(ids, lambda own: weight._shard.read(own, training))
        if rows.device != weight.device:
            rows = rows.to(weight.device)

        def backward(grad: Tensor) -> None:
            if context.passes[-1].accumulates:
                kept = None if padding is None else np.flatnonzero(ids != padding)
                if kept is None:
                    weight._receive(ids, grad)
                else:
                    weight._receive(ids[kept], grad.index_select(0, fs.tensor(kept, device=grad.device)))

        if training:
            weight._was_read = True
            rows = with_gradient("LargeEmbedding", rows, [self._anchor], backward)
        return rows if input.dim() == 1 else rows.reshape(*input.shape, self.embedding_dim)

    def _scan(self, rows: int, read: Callable[[np.ndarray], Tensor]) -> Iterator[tuple[np.ndarray, Tensor]]:
        for start in range(0, self.num_embeddings, rows):
            ids = np.arange(start, min(self.num_embeddings, start + rows))
            yield ids, self.weight._gather(ids, read).to(self.weight.device)

    def chunks(self, rows: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """All of the table in order, a part at a time: ids, and their rows as a lookup would give them."""
        step = chunk_rows(self.embedding_dim) if rows is None else positive("rows", rows)
        for ids, values in self._scan(step, lambda own: self.weight._shard.read(own, False, lasting=False)):
            yield fs.tensor(ids, device=values.device), values

    def topk(
        self,
        queries: Tensor,
        k: int,
        *,
        p: float | None = None,
        score: Callable[[Tensor, Tensor], Tensor] | None = None,
        largest: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The best `k` rows for each query, best first: their scores, and their ids.

        Best is the largest dot product, or with `p` the smallest p-norm distance, or the largest of
        score(queries, rows), which has a row for each query and a column for each row.
        """
        if p is not None and score is not None:
            raise ValueError("give either p or score, not both")
        if positive("k", k) > self.num_embeddings:
            raise ValueError(f"k is {k}, but the table has only {self.num_embeddings} rows")
        if score is None and (queries.dim() != 2 or queries.shape[1] != self.embedding_dim):
            raise ValueError(f"queries must have shape (count, {self.embedding_dim}), not {tuple(queries.shape)}")
        largest = p is None if largest is None else largest
        most = max(self._group._gather("LargeEmbedding.topk", len(queries)))
        step = min(chunk_rows(self.embedding_dim), max(1, _SCORES_AT_ONCE // max(1, most)))
        best: list[Tensor] = []
        with fs.no_grad():
            for ids, rows in self.chunks(step):
                scores = (
                    score(queries, rows) if score else queries @ rows.t() if p is None else fs.cdist(queries, rows, p)
                )
                values, places = scores.topk(min(k, len(ids)), 1, largest)
                candidates = [fs.cat(pair, 1) for pair in zip(best, (values, ids[places]))] or [values, ids[places]]
                values, places = candidates[0].topk(min(k, candidates[0].shape[1]), 1, largest)
                best = [values, candidates[1].gather(1, places)]
        return best[0], best[1]

    def to_dense(self) -> Tensor:
        """A copy of the whole table, for nn.Embedding.from_pretrained. It raises if that would not fit in memory."""
        check_table_fits(self.num_embeddings, self.embedding_dim, "cpu", fs.float32)
        whole, shard = fs.empty(self.weight.shape, dtype=fs.float32, device="cpu"), self.weight._shard
        for ids, rows in self._scan(chunk_rows(self.embedding_dim), lambda own: shard.normalized(shard.raw(own))):
            whole[int(ids[0]) : int(ids[-1]) + 1] = rows.cpu()
        return whole

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, *, path: str | os.PathLike, freeze: bool = True, **options: Any
    ) -> "LargeEmbedding":
        """From a tensor such as an nn.Embedding's weight, or from an array, which may be memory-mapped."""
        if len(embeddings.shape) != 2:
            raise ValueError(f"embeddings must have two dimensions, but has shape {tuple(embeddings.shape)}")
        table = cls(*embeddings.shape, path=path, **{"snapshot": None, "seed": 0, **options})
        table.weight.copy_(embeddings)
        return table.requires_grad_(not freeze)

    def snapshots(self) -> list[str]:
        """Oldest first."""
        return _snapshots.listed(self.path)

    def save_snapshot(self, name: str | None = None) -> str:
        """Makes the rows and their optimizer state durable, and returns the snapshot's full name."""
        shard = self.weight._shard
        changed = any(self._group._gather("a LargeEmbedding's snapshot", shard.changed))
        if name is None and not changed and self._last_snapshot in self.snapshots()[0 if self.read_only else -1 :]:
            return str(self._last_snapshot)
        if self.read_only:
            raise RuntimeError(f"{self.path} was opened with read_only=True")
        saved = self._last_snapshot = _snapshots.write(
            self.path, name, shard.description(), shard.stored(), self._group
        )
        shard.changed = False
        if keep := self._keep:
            self._together("pruning snapshots", lambda: None if shard.rank else _snapshots.prune(self.path, keep))
        return saved

    def load_snapshot(self, name: str = "latest", *, path: str | os.PathLike | None = None) -> None:
        """From this table's own path, or from another's. A damaged snapshot leaves the table as it was."""
        source, shard = self.path if path is None else Path(path).expanduser().resolve(), self.weight._shard
        found: list[_snapshots.Snapshot] = []

        def check() -> None:
            found.append(_snapshots.Snapshot(source, name))
            found[0].check_shape(shard.shape)
            found[0].verify(shard.rank, shard.size)

        self._together("checking a snapshot", check)
        self._together("loading a snapshot", lambda: shard.restore(found[0]))
        self._last_snapshot = found[0].folder.name if source == self.path else None

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        destination[prefix + _REFERENCE] = _reference(self.path, self.save_snapshot())

    def _load_from_state_dict(
        self,
        state_dict: dict,
        prefix: str,
        local_metadata: dict,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = {key[len(prefix) :]: value for key, value in state_dict.items() if key.startswith(prefix)}
        unexpected_keys += [prefix + key for key in given if key not in (_REFERENCE, WEIGHT)]
        if _REFERENCE in given:
            reference = json.loads(bytes(given[_REFERENCE].tolist()))
            # The folder may have been moved, or copied to this table's path.
            moved = not Path(reference["path"], "snapshots", reference["snapshot"]).is_dir()
            self.load_snapshot(reference["snapshot"], path=None if moved else reference["path"])
        elif WEIGHT not in given:
            missing_keys.append(prefix + _REFERENCE)
        elif tuple(given[WEIGHT].shape) != tuple(self.weight.shape):
            error_msgs.append(f"size mismatch for {prefix}weight: {given[WEIGHT].shape} against {self.weight.shape}")
        else:
            self.weight.copy_(given[WEIGHT])

    def export_one_embedding(
        self, path: str | os.PathLike, snapshot: str, *, world_size: int = 1, size_factor: int | None = None
    ) -> None:
        """Writes every row as a OneEmbedding table for `world_size` ranks, with optimizer state after each weight.

        `size_factor` is that of the program that will open it. By default it fits the state that the rows have.
        """
        shard, width = self.weight._shard, self.embedding_dim
        if self._group.size() > 1:
            refuse("export_one_embedding on several ranks", "open the snapshot in one process, and export it there")
        factor = 1 + len(shard.store.fills) if size_factor is None else positive("size_factor", size_factor)
        kept = list(shard.store.fills.items())[: factor - 1]

        def lines() -> Iterator[_persistent.Rows]:
            for ids, rows in self._scan(chunk_rows(width * factor), lambda own: shard.normalized(shard.raw(own))):
                values, known = np.zeros((len(ids), factor, width), np.float32), shard.store.known(ids)
                values[:, 0] = to_array(rows)
                for i, (name, fill) in enumerate(kept, 1):
                    values[:, i] = fill
                    values[known, i] = to_array(shard.store.read(ids[known], [name])[0])
                yield ids, values.reshape(len(ids), -1)

        needed = self.num_embeddings * (8 * width * factor + 16)  # padding to whole blocks may double the values
        _persistent.write(
            Path(path).resolve(), snapshot, positive("world_size", world_size), width * factor, lines(), needed
        )

    def import_one_embedding(self, path: str | os.PathLike, snapshot: str) -> None:
        """Sets the weights of the rows that a OneEmbedding snapshot holds. Its keys must be row numbers."""
        chunks = _persistent.read(Path(path), snapshot, self.embedding_dim)
        for ids, _ in chunks():  # all keys are checked before any row changes
            row_numbers(ids, self.num_embeddings)
        for ids, lines in chunks():
            self.weight._shard.assign(ids, lines[:, : self.embedding_dim])

    def close(self) -> None:
        """Frees the rows' memory, and lets another writer open the path. What is in no snapshot is lost."""
        self.weight._open = None
        self._resources.close()

    def __enter__(self) -> "LargeEmbedding":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def extra_repr(self) -> str:
        options = [
            f", {name}={value}"
            for name in ("padding_idx", "max_norm", "normalize")
            if (value := getattr(self, name)) is not None
        ]
        return f"{self.num_embeddings}, {self.embedding_dim}, path={str(self.path)!r}{''.join(options)}"
