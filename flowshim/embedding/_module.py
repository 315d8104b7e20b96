"""LargeEmbedding."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.embedding import _exchange
from flowshim.embedding._planning import positive
from flowshim.embedding._search import Score, Search
from flowshim.embedding._store import chunk_rows, spans
from flowshim.embedding._stored import Initialize, StoredModule, integers_of, within
from flowshim.nn._memory import check_table_fits

T = TypeVar("T", bound="LargeEmbedding")
Ids = Tensor | np.ndarray | Sequence[int]


class LargeEmbedding(StoredModule):
    """nn.Embedding for a table that does not fit in memory. docs/large-embeddings.md describes each argument."""

    __module__ = "flowshim.embedding"

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        *,
        path: str | os.PathLike[str],
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        sparse: bool = False,
        normalize: float | None = None,
        initializer: Initialize | None = None,
        seed: int | None = None,
        snapshot: str | None = "auto",
        keep_snapshots: int | None = None,
        read_only: bool = False,
        shard: bool = True,
        store: str = "auto",
        optimizer: object = "adam",
        memory_budget: int | str | None = None,
        host_memory_budget: int | str | None = None,
        device: object = None,
    ) -> None:
        super().__init__(embedding_dim, path, max_norm, norm_type, normalize, initializer, read_only)
        rows = 0 if num_embeddings is None else positive("num_embeddings", num_embeddings)
        if padding_idx is not None and rows and not -rows <= padding_idx < rows:
            raise ValueError(f"padding_idx {padding_idx} is not within num_embeddings {num_embeddings}")
        self.padding_idx, self.sparse = padding_idx % rows if padding_idx is not None and rows else padding_idx, sparse
        budgets = optimizer, memory_budget, host_memory_budget
        self._open(rows, not rows, None, seed, snapshot, keep_snapshots, shard, store, budgets, device)

    @property
    def num_embeddings(self) -> int | None:
        return None if self._table.has_keys else self._table.shape[0]

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.padding_idx is not None and not self._table.has_keys:
            self.weight[self.padding_idx] = 0.0

    def _rows_for(self, ids: np.ndarray) -> Tensor:
        if not self._table.has_keys:
            return self._look_up(within(ids, self._table.shape[0]), self.padding_idx)
        if self.padding_idx is None:
            return self._look_up_keys(ids, 0)
        rows = self._look_up_keys(ids[ids != self.padding_idx], 0)
        places = fs.tensor(np.flatnonzero(ids != self.padding_idx), device=rows.device)
        return rows.new_zeros(len(ids), self.embedding_dim).index_copy(0, places, rows)

    def forward(self, input: Tensor) -> Tensor:
        rows = self._rows_for(self._ids_of(input))
        return rows if input.dim() == 1 else rows.reshape(*input.shape, self.embedding_dim)

    def _numbers(self, ids: Ids, adds: bool = False) -> np.ndarray:
        """The rows of these ids. A key that has none gives -1."""
        numbers = integers_of(ids)
        return self._rows_of_keys(numbers, 0, adds) if self._table.has_keys else within(numbers, self._table.shape[0])

    def _ids_at(self, rows: np.ndarray) -> np.ndarray:
        keys = self._table.shard.keys
        return rows if keys is None else keys.pairs.take(rows.ravel())[:, 1].reshape(rows.shape)

    def prefetch(self, ids: Ids) -> None:
        """Starts to bring the rows of a later batch into the store's fastest cache."""
        rows = self._numbers(ids)
        self._table.prefetch(rows[rows >= 0])

    def grow(self, num_embeddings: int) -> None:
        """The new rows follow the initializer. The others, and their optimizer state, stay as they are."""
        if self._table.has_keys:
            raise ValueError("a table without num_embeddings grows by itself, as its keys arrive")
        if positive("num_embeddings", num_embeddings) < self._table.shape[0]:
            raise ValueError(f"the table has {self._table.shape[0]} rows, and cannot shrink to {num_embeddings}")
        self._require_rule_for_new_rows()
        with self._table.lock:
            self._table.shard.grow(int(num_embeddings))

    def chunks(self, rows: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """All of the table in order, a part at a time: ids, and their rows as a lookup would give them."""
        step = chunk_rows(self.embedding_dim) if rows is None else positive("rows", rows)
        for numbers in spans(self._table.shape[0], step):
            values = self._table.look_up(numbers, False, self._limit, lasting=False)
            yield fs.tensor(self._ids_at(numbers), device=values.device), values

    def topk(
        self,
        queries: Tensor,
        k: int,
        *,
        p: float | None = None,
        score: Score | None = None,
        largest: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The best `k` rows for each query, best first: their scores, and their ids.

        Best is the largest dot product, or with `p` the smallest p-norm distance, or the largest of
        score(queries, rows), which has a row for each query and a column for each row.
        """
        if positive("k", k) > self._table.shape[0]:
            raise ValueError(f"k is {k}, but the table has only {self._table.shape[0]} rows")
        scores, rows = Search(self._table, self._limit, queries, p, score, largest).best(k)
        return scores, fs.tensor(self._ids_at(rows.cpu().numpy()), device=rows.device) if self._table.has_keys else rows

    def ranks(
        self,
        queries: Tensor,
        targets: Ids,
        *,
        exclude: Sequence[Ids] | None = None,
        p: float | None = None,
        score: Score | None = None,
        largest: bool | None = None,
    ) -> Tensor:
        """The place of each query's target among all rows, from 1, scored as in topk. Rows that tie share theirs.

        `exclude` has for each query the ids that do not compete, such as its other true answers.
        """
        rows = self._numbers(targets)
        if (rows < 0).any():
            raise KeyError(f"the key {integers_of(targets)[rows < 0][0]} has no row, so it has no rank")
        given = [()] * len(rows) if exclude is None else exclude
        if not len(queries) == len(rows) == len(given):
            raise ValueError(
                f"{len(queries)} queries need as many targets and lists to exclude, not {len(rows)} and {len(given)}"
            )
        excluded = [self._numbers(list(ids) if isinstance(ids, (set, frozenset)) else ids) for ids in given]
        return Search(self._table, self._limit, queries, p, score, largest).ranks(rows, [x[x >= 0] for x in excluded])

    def to_dense(self) -> Tensor:
        """A copy of the whole table, for nn.Embedding.from_pretrained. It raises if that would not fit in memory."""
        check_table_fits(*self._table.shape, "cpu", fs.float32)
        whole = fs.empty(self._table.shape, dtype=fs.float32, device="cpu")
        for ids in spans(len(whole), chunk_rows(self.embedding_dim)):
            whole[int(ids[0]) : int(ids[-1]) + 1] = self._table.read(ids).cpu()
        return whole

    @classmethod
    def from_pretrained(
        cls: type[T],
        embeddings: Tensor | np.ndarray,
        *,
        path: str | os.PathLike[str],
        freeze: bool = True,
        **options: Any,
    ) -> T:
        """From a tensor such as an nn.Embedding's weight, or from an array, which may be memory-mapped."""
        if len(embeddings.shape) != 2:
            raise ValueError(f"embeddings must have two dimensions, but has shape {tuple(embeddings.shape)}")
        table = cls(*embeddings.shape, path=path, **{"snapshot": None, "seed": 0, **options})
        table.weight.copy_(embeddings)
        return table.requires_grad_(not freeze)

    def export_one_embedding(
        self, path: str | os.PathLike[str], snapshot: str, *, world_size: int = 1, size_factor: int | None = None
    ) -> None:
        """Writes every row as a OneEmbedding table for `world_size` ranks, with optimizer state after each weight.

        `size_factor` is that of the program that will open it. By default it fits the state that the rows have.
        """
        factor = None if size_factor is None else positive("size_factor", size_factor)
        _exchange.export(self._table, Path(path).resolve(), snapshot, positive("world_size", world_size), factor)

    def import_one_embedding(self, path: str | os.PathLike[str], snapshot: str) -> None:
        """Sets the weights of the rows that a OneEmbedding snapshot holds."""
        _exchange.take_in(self._table, Path(path), snapshot, lambda keys: self._numbers(keys, adds=True))

    def extra_repr(self) -> str:
        options = [
            f", {name}={value}"
            for name in ("padding_idx", "max_norm", "normalize")
            if (value := getattr(self, name)) is not None
        ]
        return f"{self.num_embeddings}, {self.embedding_dim}, path={str(self.path)!r}{''.join(options)}"
