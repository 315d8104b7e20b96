"""One rank's part of a table: rows made on first use, kept in a store, and updated by an optimizer."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._core.arrays import from_array, to_array
from flowshim._core.errors import refuse
from flowshim._core.tensor import Tensor
from flowshim.embedding._initializer import Initializer
from flowshim.embedding._snapshots import Chunk, Snapshot
from flowshim.embedding._store import WEIGHT, Store, chunk_rows, copy_rows, known_ids


def _norms(rows: Tensor, order: float) -> Tensor:
    return fs.linalg.vector_norm(rows, order, 1, True)


class Shard:
    """Holds the rows whose number leaves `rank` when divided by `size`. All ids here are numbers in the whole table."""

    def __init__(self, store: Store, shape: tuple[int, int], rank: int, size: int, initializer: Initializer) -> None:
        self.store, self.shape, self.rank, self.size = store, shape, rank, size
        self.initializer = initializer
        self.max_norm: float | None = None
        self.norm_type = 2.0
        self.normalize: float | None = None
        self.optimizer: dict[str, Any] | None = None  # the kind whose state the rows hold, and its counters
        self.restored = False  # that state came from a snapshot, and no optimizer has taken it up yet
        self.changed = True  # since the last snapshot
        self._process = os.getpid()

    def _tensor(self, values: np.ndarray) -> Tensor:
        return from_array(values, fs.float32, {"device": self.store.device})

    def write(self, ids: np.ndarray, columns: dict[str, Any]) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("a forked process may read a LargeEmbedding under no_grad, but not change it")
        self.changed = True
        self.store.write(ids // self.size, columns)

    def assign(self, ids: np.ndarray, values: np.ndarray) -> None:
        """Sets the weights of those of the distinct `ids` that are here."""
        own = ids % self.size == self.rank
        self.write(ids[own], {WEIGHT: values[own]})

    def reset(self, initializer: Initializer) -> None:
        self.store.clear()
        self.initializer, self.optimizer, self.restored, self.changed = initializer, None, False, True

    def _make(self, ids: np.ndarray) -> None:
        known = self.store.known(ids // self.size)
        if not known.all():
            new = np.unique(ids[~known])
            self.write(new, {WEIGHT: self.initializer.rows(new, self.shape[1])})

    def raw(self, ids: np.ndarray) -> Tensor:
        """Rows that were never written are computed, and not stored."""
        known = self.store.known(ids // self.size)
        if known.all():
            return self.store.read(ids // self.size, [WEIGHT])[0]
        values = np.empty((len(ids), self.shape[1]), np.float32)
        values[~known] = self.initializer.rows(ids[~known], self.shape[1])
        values[known] = to_array(self.store.read(ids[known] // self.size, [WEIGHT])[0])
        return self._tensor(values)

    def normalized(self, rows: Tensor) -> Tensor:
        return rows if self.normalize is None else rows / _norms(rows, self.normalize).clamp(min=1e-12)

    def read(self, ids: np.ndarray, training: bool, lasting: bool = True) -> Tensor:
        """`lasting`: rows that max_norm shortens are stored so, as in nn.Embedding."""
        if training:
            self._make(ids)
        rows = self.normalized(self.store.read(ids // self.size, [WEIGHT])[0] if training else self.raw(ids))
        if self.max_norm is not None:
            norms = _norms(rows, self.norm_type)
            too_long = np.flatnonzero(to_array(norms > self.max_norm))
            if len(too_long):
                rows = fs.where(norms > self.max_norm, rows * (self.max_norm / (norms + 1e-7)), rows)
            if len(too_long) and lasting:
                distinct, first = np.unique(ids[too_long], return_index=True)
                self.write(distinct, {WEIGHT: rows.index_select(0, fs.tensor(too_long[first], device=rows.device))})
        return rows

    def _take_up(self, optimizer: Any, group: dict[str, Any], counters: dict[str, Any]) -> None:
        """Gives the rows the state that this optimizer needs, and `counters` the rest of it."""
        kind, row = type(optimizer).__name__, fs.zeros((1, 1), dtype=fs.float32, device="cpu")
        template = optimizer._rule_state(row, group)
        fills = {
            name: 0.0 if value is None else float(value)
            for name, value in template.items()
            if value is None or getattr(value, "ndim", 0) == 2
        }
        matches = (
            self.optimizer is not None and self.optimizer["kind"] == kind and list(fills) == list(self.store.fills)
        )
        fresh = {name: value for name, value in template.items() if name not in fills}
        if counters and not matches and fills:
            raise RuntimeError(
                f"{kind} has taken steps, but the table does not hold its state for each row. Load the table's "
                "snapshot from the same moment as the optimizer's state_dict, or make a new optimizer."
            )
        if not counters and matches and self.restored and self.optimizer:
            saved = self.optimizer["counters"]
            counters.update(
                {
                    name: fs.full_like(v, saved[name]) if isinstance(v, Tensor) else int(saved[name])
                    for name, v in fresh.items()
                }
            )
        elif not counters:
            self.optimizer = None
            self.store.reset_state(fills)
            counters.update(fresh)
        counters["rows"] = "in the table"  # so that even SGD's state shows that it has taken steps
        self.optimizer, self.restored = {"kind": kind, "counters": {}}, False

    def update(
        self, ids: np.ndarray, grad: Tensor, optimizer: Any, group: dict[str, Any], counters: dict[str, Any]
    ) -> None:
        if (
            not counters
            or self.optimizer is None
            or self.restored
            or self.optimizer["kind"] != type(optimizer).__name__
        ):
            self._take_up(optimizer, group, counters)
        self._make(ids)
        names = list(self.store.fills)
        rows, *columns = self.store.read(ids // self.size, [WEIGHT, *names])
        rows, state = self.normalized(rows), {**counters, **dict(zip(names, columns))}
        optimizer._apply_rule_to_rows(rows, grad, state, group)
        columns = [state.pop(name) for name in names]
        if state.keys() != counters.keys():
            refuse("turning on momentum for a LargeEmbedding in mid-run", "make a new optimizer")
        self.write(ids, {WEIGHT: rows, **dict(zip(names, columns))})
        counters.update(state)
        self.optimizer = {"kind": type(optimizer).__name__, "counters": counters}

    def description(self) -> dict[str, Any]:
        optimizer = self.optimizer and {
            "kind": self.optimizer["kind"],
            "counters": {name: float(value) for name, value in self.optimizer["counters"].items() if name != "rows"},
        }
        state = [[name, fill] for name, fill in self.store.fills.items()]
        return {
            "shape": list(self.shape),
            "initializer": asdict(self.initializer),
            "optimizer": optimizer,
            "state": state,
        }

    def stored(self) -> Iterator[Chunk]:
        names = [WEIGHT, *self.store.fills]
        count, step = len(range(self.rank, self.shape[0], self.size)), chunk_rows(self.shape[1] * len(names))
        for local in known_ids(self.store, count, step):
            yield local * self.size + self.rank, [np.array(to_array(part)) for part in self.store.read(local, names)]

    def move_to(self, store: Store) -> None:
        """Closes the old store, or after a failure the new one."""
        try:
            copy_rows(self.store, store, len(range(self.rank, self.shape[0], self.size)), self.shape[1])
            self.store, store = store, self.store
        finally:
            store.close()

    def restore(self, snapshot: Snapshot) -> None:
        self.reset(Initializer(**snapshot.manifest["initializer"]))
        self.store.reset_state(dict(snapshot.manifest["state"]))
        for ids, columns in snapshot.chunks(self.rank, self.size):
            self.write(ids, dict(zip([WEIGHT, *self.store.fills], columns)))
        self.optimizer, self.restored, self.changed = snapshot.manifest["optimizer"], True, False
