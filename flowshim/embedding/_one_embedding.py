"""Rows in OneEmbedding's key-value store, which needs CUDA."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import flowshim as fs
from flowshim import _prims as prims
from flowshim._backend import flow, internal
from flowshim._core.tensor import Tensor
from flowshim.embedding._planning import Plan
from flowshim.embedding._store import WEIGHT, MappedArray

_NAME = "flowshim_table"
_QUERY_LIMIT = 131072  # the store reserves room for this many keys at once


class OneEmbeddingStore:
    """Drives the three ops behind OneFlow's eager optimizer, since its Embedding module allows one lookup a step.

    Each op counts its calls, and aborts if its count differs from the others'. So a read is a lookup and a put of
    the same values, and a write is a lookup and a put of new ones. Each op also stays with the first table that it
    was called for, so a process can have only one.
    """

    taken = False

    def __init__(self, folder: Path, rows: int, width: int, plan: Plan, device: Any) -> None:
        self.device, self._width, self._factor = device, width, plan.size_factor
        self._written = MappedArray(folder, np.bool_, (rows,))
        self._written.reserve(rows)
        self.fills: dict[str, float] = {}
        scratch = tempfile.mkdtemp(prefix=".one-embedding-scratch-", dir=folder)
        self._remove_scratch = weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        # _init divides the capacity among OneFlow's ranks. Here each rank has a whole store of its own.
        options = replace(plan, capacity=rows * flow.env.get_world_size()).store_options(scratch)
        _, tables, settings = flow.one_embedding._init(
            _NAME, width, flow.float32, flow.int64, plan.table_options(), options, None
        )
        self._tables = json.dumps(tables)
        self._state_initializer = json.dumps([flow.one_embedding.make_constant_initializer(0)] * (self._factor - 1))
        OneEmbeddingStore.taken = True
        self._handler = internal.OneEmbeddingHandler(
            json.dumps({**settings, "parallel_num": 1}), device.index or 0, 0, 1
        )

    def _place(self, column: str) -> slice:
        start = [WEIGHT, *self.fills].index(column) * self._width
        return slice(start, start + self._width)

    def _visit(self, ids: np.ndarray, change: Callable[[Tensor], None] | None = None) -> Tensor:
        """The lines of distinct `ids`, in their order, after `change` has altered them."""
        keys, line = fs.tensor(ids, device=self.device), self._factor * self._width
        count, unique, table_ids, inverse = prims.one_embedding_unique_key_value_pair(keys, None, 1, _NAME)
        found = prims.one_embedding_lookup(
            count,
            unique,
            table_ids,
            flow.float32,
            flow.float32,
            line,
            self._width,
            _NAME,
            self._tables,
            self._state_initializer,
            seed=0,
        )
        try:
            order = inverse.long()
            lines = found.index_select(0, order)
            if change is not None:
                change(lines)
                found = found.index_copy(0, order, lines)
        finally:
            prims.one_embedding_embedding_put(count, unique, found, _NAME, line)
        return lines

    def known(self, ids: np.ndarray) -> np.ndarray:
        return self._written.values.take(ids)

    def read(self, ids: np.ndarray, columns: Sequence[str]) -> list[Tensor]:
        if not len(ids):
            return [fs.empty((0, self._width), dtype=fs.float32, device=self.device) for _ in columns]
        distinct, inverse = np.unique(ids, return_inverse=True)
        lines = fs.cat(
            [self._visit(distinct[start : start + _QUERY_LIMIT]) for start in range(0, len(distinct), _QUERY_LIMIT)]
        )
        order = fs.tensor(inverse, device=self.device)
        return [lines[:, self._place(name)].index_select(0, order) for name in columns]

    def _write_some(self, ids: np.ndarray, columns: dict[str, Any]) -> None:
        new = fs.tensor(~self.known(ids), device=self.device).unsqueeze(1)

        def change(lines: Tensor) -> None:
            for name, fill in self.fills.items():
                lines[:, self._place(name)].masked_fill_(new, fill)
            for name, values in columns.items():
                lines[:, self._place(name)] = values

        self._visit(ids, change)
        self._written.values[ids] = True

    def write(self, ids: np.ndarray, columns: dict[str, Any]) -> None:
        for start in range(0, len(ids), _QUERY_LIMIT):
            part = slice(start, start + _QUERY_LIMIT)
            self._write_some(
                ids[part],
                {name: fs.as_tensor(values[part], fs.float32, self.device) for name, values in columns.items()},
            )

    def reset_state(self, fills: dict[str, float]) -> None:
        if len(fills) >= self._factor:
            raise RuntimeError(
                f"this optimizer keeps {len(fills)} values for each weight, and the table was planned for "
                f"{self._factor - 1}: name the optimizer in LargeEmbedding(optimizer=...)"
            )
        self.fills = dict(fills)
        for start in range(0, len(self._written.values) if fills else 0, _QUERY_LIMIT):
            if len(ids := start + np.flatnonzero(self._written.values[start : start + _QUERY_LIMIT])):
                self._write_some(ids, fills)

    def clear(self) -> None:
        self._written.values[:] = False
        self.fills = {}

    def close(self) -> None:
        self._written.close()
        self._remove_scratch()
