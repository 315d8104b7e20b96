"""Choosing among OneEmbedding's stores, and working out their options. It needs no GPU."""

import math
import operator
import os
import re
from dataclasses import dataclass
from typing import Any

import flowshim as fs
from flowshim._backend import flow
from flowshim.nn._memory import device_memory, free_host_memory

_SIZE_FACTORS = {"sgd": 1, "momentum": 2, "adagrad": 2, "rmsprop": 2, "adam": 3, "adamw": 3, "sparseadam": 3, "ftrl": 3}
_UNITS = {
    "": 1,
    "b": 1,
    **{f"{p}b": 1000**n for n, p in enumerate("kmgt", 1)},
    **{f"{p}ib": 1024**n for n, p in enumerate("kmgt", 1)},
}
# A full cache finds a row through a hash table on the GPU, wherever the row is: a key, an index and a dirty flag
# for each entry, at a load of 0.75.
_INDEX_BYTES = 23
_MEBIBYTE = 1 << 20
_CACHED_SHARE = 0.25  # more of a table than this in a cache gains little


def _bytes(name: str, amount: Any) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*([a-z]*)\s*", amount.lower()) if isinstance(amount, str) else None
    if match and match[2] in _UNITS:
        return int(float(match[1]) * _UNITS[match[2]])
    if isinstance(amount, (str, bool)) or not 0 <= amount < math.inf:
        raise ValueError(f"{name} must be a number of bytes or a text such as '8GB', not {amount!r}")
    return int(amount)


def _size_factor(optimizer: Any) -> int:
    if isinstance(optimizer, fs.optim.Optimizer):
        row = fs.zeros(1, 1)
        states = (
            optimizer._rule_state(row, group) for group in optimizer.param_groups if hasattr(optimizer, "_rule_state")
        )
        factors = [
            1 + sum(value is None or getattr(value, "ndim", 0) == 2 for value in state.values()) for state in states
        ]
        if factors:
            return max(factors)
    name = (optimizer if isinstance(optimizer, str) else getattr(optimizer, "__name__", "")).lower().replace("_", "")
    if name not in _SIZE_FACTORS:
        raise ValueError(
            f"optimizer must be one of flowshim's, or one of {', '.join(_SIZE_FACTORS)}, not {optimizer!r}"
        )
    return _SIZE_FACTORS[name]


def positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return operator.index(value)


def _size(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e8 else f"{count / 1e6:.2f} MB"


@dataclass(frozen=True)
class Plan:
    """Printing it gives the reasons."""

    store: str  # "device_mem", "cached_host_mem" or "cached_ssd"
    capacity: int  # rows, of all ranks together
    size_factor: int
    cache_budget_mb: int  # on each GPU
    host_cache_budget_mb: int
    explanation: str

    def __str__(self) -> str:
        return self.explanation

    def store_options(self, path: Any) -> dict[str, Any]:
        """The `store_options` of oneflow.one_embedding.MultiTableEmbedding."""
        options = {"persistent_path": os.fspath(path), "capacity": self.capacity, "size_factor": self.size_factor}
        if self.store != "device_mem":
            options["cache_budget_mb"] = self.cache_budget_mb
        if self.store == "cached_ssd":
            options["host_cache_budget_mb"] = self.host_cache_budget_mb
        return getattr(flow.one_embedding, f"make_{self.store}_store_options")(**options)

    def table_options(self, initializer: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        """Its `tables`. The default initializer is nn.Embedding's."""
        return [
            flow.one_embedding.make_table_options(initializer or flow.one_embedding.make_normal_initializer(0.0, 1.0))
        ]


def plan(
    num_embeddings: int,
    embedding_dim: int,
    *,
    optimizer: Any = "adam",
    memory_budget: int | str | None = None,
    host_memory_budget: int | str | None = None,
    world_size: int = 1,
) -> Plan:
    """The fastest of OneEmbedding's stores that holds the table.

    The budgets are what the table may use for each rank: of its GPU, and of host memory. By default they are half
    of the GPU and half of the free host memory.
    """
    rows = math.ceil(positive("num_embeddings", num_embeddings) / positive("world_size", world_size))
    factor = _size_factor(optimizer)
    if memory_budget is None and not fs.cuda.is_available():
        raise ValueError("there is no GPU here to take a default from: give memory_budget, such as '8GB'")
    device = device_memory() // 2 if memory_budget is None else _bytes("memory_budget", memory_budget)
    host = (
        free_host_memory() // 2 // world_size
        if host_memory_budget is None
        else _bytes("host_memory_budget", host_memory_budget)
    )
    values, index = rows * positive("embedding_dim", embedding_dim) * 4 * factor, rows * _INDEX_BYTES
    reasons = [
        f"{rows:,} rows{' for each rank' * (world_size > 1)} x {embedding_dim} x 4 bytes x size_factor {factor} "
        f"(the weight and {factor - 1} of optimizer state) = {_size(values)}, with an index of {_size(index)}."
    ]

    def chosen(store: str, reason: str, cache: int = 0, host_cache: int = 0) -> Plan:
        return Plan(store, rows * world_size, factor, cache, host_cache, "\n".join([*reasons, f"{store}: {reason}"]))

    def cache_size(room: int) -> int:
        return min(room // _MEBIBYTE, max(64, int(values * _CACHED_SHARE) // _MEBIBYTE))

    if values + index <= device:
        return chosen("device_mem", f"both fit in the GPU budget of {_size(device)}.")
    reasons.append(f"That is more than the GPU budget of {_size(device)}.")
    if values <= host and (cache := cache_size(device - index)) >= 1:
        return chosen(
            "cached_host_mem",
            f"the rows fit in the host budget of {_size(host)}; the GPU holds the index and a cache of {cache} MiB.",
            cache,
        )
    if device < _MEBIBYTE:
        raise ValueError(f"memory_budget is {device} bytes, and OneEmbedding's smallest cache is 1 MiB")
    obstacle = (
        f"the rows exceed the host budget of {_size(host)}" if values > host else "the index alone fills the GPU budget"
    )
    cache, host_cache = cache_size(device), cache_size(host)
    host_cache *= host_cache > cache  # a second cache helps only if it is the larger
    return chosen(
        "cached_ssd",
        f"{obstacle}, so they stay on disk, behind {cache} MiB of cache on the GPU and {host_cache} MiB on the host.",
        cache,
        host_cache,
    )
