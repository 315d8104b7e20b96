"""LargeEmbeddingBag and LargeEmbeddingCollection."""

import os
from collections.abc import Callable, Mapping

import numpy as np

import flowshim as fs
from flowshim._core.arrays import array_beside
from flowshim._core.tensor import Tensor
from flowshim.embedding._module import Ids, LargeEmbedding
from flowshim.embedding._planning import positive
from flowshim.embedding._stored import Initialize, StoredModule, integers_of, within

Bags = tuple[Tensor] | tuple[Tensor, Tensor | None] | tuple[Tensor, Tensor | None, Tensor | None]


def _checked_mode(mode: str) -> str:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode has to be one of sum, mean or max, not {mode!r}")
    return mode


def _pooled(
    module: "LargeEmbeddingBag | LargeEmbeddingCollection",
    look_up: Callable[[np.ndarray], Tensor],
    padding: int | None,
    input: Tensor,
    offsets: Tensor | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    distinct, inverse = np.unique(module._ids_of(input), return_inverse=True)
    rows = look_up(distinct)
    rows = rows if len(distinct) else fs.cat([rows, rows.new_zeros(1, module.embedding_dim)])
    offsets, weights = (x if x is None else x.to(rows.device) for x in (offsets, weights))
    return fs.nn.functional.embedding_bag(
        array_beside(inverse.reshape(tuple(input.shape)), rows, fs.int64),
        rows,
        offsets if offsets is None else offsets.long(),
        mode=module.mode,
        per_sample_weights=weights,
        include_last_offset=module.include_last_offset,
        padding_idx=int(np.searchsorted(distinct, padding)) if padding is not None and padding in distinct else None,
    )


class LargeEmbeddingBag(LargeEmbedding):
    """nn.EmbeddingBag for a table that does not fit in memory."""

    __module__ = "flowshim.embedding"

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        *,
        path: str | os.PathLike[str],
        mode: str = "mean",
        include_last_offset: bool = False,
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
        _checked_mode(mode)
        super().__init__(
            num_embeddings, embedding_dim, path=path, padding_idx=padding_idx, max_norm=max_norm, norm_type=norm_type,
            sparse=sparse, normalize=normalize, initializer=initializer, seed=seed, snapshot=snapshot,
            keep_snapshots=keep_snapshots, read_only=read_only, shard=shard, store=store, optimizer=optimizer,
            memory_budget=memory_budget, host_memory_budget=host_memory_budget, device=device,
        )  # fmt: skip
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        return _pooled(self, self._rows_for, self.padding_idx, input, offsets, per_sample_weights)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


class LargeEmbeddingCollection(StoredModule):
    """Many tables of one width in one store, with one weight and one snapshot. A size of None takes any 64-bit key."""

    __module__ = "flowshim.embedding"

    def __init__(
        self,
        tables: Mapping[str, int | None],
        embedding_dim: int,
        *,
        path: str | os.PathLike[str],
        mode: str = "mean",
        include_last_offset: bool = False,
        max_norm: float | None = None,
        norm_type: float = 2.0,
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
        if not isinstance(tables, Mapping) or not tables or not all(isinstance(name, str) for name in tables):
            raise TypeError("tables must map each table's name to its number of rows, or to None for any key")
        self.tables = {
            name: None if rows is None else positive(f"tables[{name!r}]", rows) for name, rows in tables.items()
        }
        self.mode, self.include_last_offset = _checked_mode(mode), include_last_offset
        *starts, fixed = np.cumsum([0, *(rows or 0 for rows in self.tables.values())]).tolist()
        self._places = dict(zip(self.tables, enumerate(starts)))  # each table's number, and its first row
        budgets, layout = (optimizer, memory_budget, host_memory_budget), list(self.tables.items())
        self._open(
            fixed, None in self.tables.values(), layout, seed, snapshot, keep_snapshots, shard, store, budgets, device
        )

    def _place_of(self, name: str) -> tuple[int, int, int | None]:
        if name not in self.tables:
            raise KeyError(f"there is no table {name!r}. There are: {', '.join(self.tables)}")
        return *self._places[name], self.tables[name]

    def _answer(self, name: str, given: Tensor | Bags) -> Tensor:
        space, start, count = self._place_of(name)

        def look_up(ids: np.ndarray) -> Tensor:
            return self._look_up_keys(ids, space) if count is None else self._look_up(within(ids, count) + start)

        if isinstance(given, (tuple, list)):
            return _pooled(self, look_up, None, *given)
        return look_up(self._ids_of(given)).reshape(*given.shape, self.embedding_dim)

    def forward(self, inputs: Mapping[str, Tensor | Bags]) -> dict[str, Tensor]:
        """For each table, ids as for nn.Embedding, or a tuple of nn.EmbeddingBag's arguments."""
        return {name: self._answer(name, given) for name, given in inputs.items()}

    def weight_of(self, name: str) -> Tensor:
        """A view of `weight`, for a table that has a size."""
        _, start, count = self._place_of(name)
        if count is None:
            raise ValueError(f"the table {name!r} takes any key, so its rows have no fixed place")
        return self.weight[start : start + count]

    def prefetch(self, inputs: Mapping[str, Ids | Bags]) -> None:
        """Starts to bring the rows of a later batch into the store's fastest cache."""
        for name, given in inputs.items():
            space, start, count = self._place_of(name)
            ids = integers_of(given[0] if isinstance(given, tuple) and isinstance(given[0], Tensor) else given)
            rows = self._rows_of_keys(ids, space, adds=False) if count is None else within(ids, count) + start
            self._table.prefetch(rows[rows >= 0])

    def extra_repr(self) -> str:
        return f"{self.tables}, {self.embedding_dim}, path={str(self.path)!r}, mode={self.mode!r}"
