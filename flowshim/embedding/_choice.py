"""Which store holds a table's rows, for the device that its model is on."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import flowshim as fs
from flowshim.embedding import _self_test
from flowshim.embedding._disk import DiskStore
from flowshim.embedding._one_embedding import OneEmbeddingStore
from flowshim.embedding._planning import Budgets, Plan, plan_within, size_factor
from flowshim.embedding._store import Store

_DYNAMIC_MEMORY = "ONEFLOW_ONE_EMBEDDING_USE_DYNAMIC_MEMORY_ALLOCATION"  # changes what the ops take and give


@dataclass(frozen=True)
class StoreChoice:
    kind: str  # LargeEmbedding's `store`
    folder: Path
    width: int
    world_size: int
    optimizer: object
    memory_budget: int | str | None
    host_memory_budget: int | str | None

    def store_for(self, device: fs.device, count: int, present: Store | None = None) -> Store:
        """For a table of `count` rows: `present` itself if it will do, or else a new and empty store."""
        rows = max(1, -(-count // self.world_size))
        if self.kind != "disk" and device.type == "cuda":
            if present is not None and present.device == device:
                return present
            if (store := self._one_embedding(device, rows, present)) is not None:
                return store
        elif self.kind == "one_embedding":
            if not fs.cuda.is_available():
                raise RuntimeError(
                    "store='one_embedding' cannot be used: there is no usable GPU. store='disk' works anywhere."
                )
            return present or self.store_for(fs.device("cuda", fs.cuda.current_device()), count)
        return present if isinstance(present, DiskStore) else DiskStore(self.folder, rows, self.width)

    def _one_embedding(self, gpu: fs.device, rows: int, present: Store | None) -> Store | None:
        columns = max(size_factor(self.optimizer), 1 + len(present.fills) if present else 1)
        budgets = Budgets.of(self.memory_budget, self.host_memory_budget, self.world_size, gpu)

        def plan_for(columns: int, rows: int) -> Plan:
            return plan_within(budgets, rows * self.world_size, self.width, columns, self.world_size)

        try:
            if os.environ.get(_DYNAMIC_MEMORY, "0").lower() in ("1", "true", "yes", "on", "y"):
                raise RuntimeError(f"flowshim cannot use OneEmbedding while {_DYNAMIC_MEMORY} is set")
            plan = plan_for(columns, rows)
            if self.kind == "auto" and (why := _self_test.failure(plan.store, gpu.index, self.folder)):
                raise RuntimeError(f"its self-test failed on {gpu} ({why}). `flowmigrate doctor --gpu` tells more")
            return OneEmbeddingStore(self.folder, rows, self.width, plan, plan_for, gpu)
        except (RuntimeError, ValueError, OSError) as obstacle:
            if self.kind != "auto":
                raise
            warnings.warn(f"A large table uses store='disk' in place of OneEmbedding: {obstacle}", stacklevel=2)
            return None
