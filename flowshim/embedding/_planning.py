"""Choosing among OneEmbedding's stores, and working out their options. It needs no GPU."""

import bisect
import math
import operator
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flowshim as fs
from flowshim._backend import flow
from flowshim.embedding._footprint import BUFFERED_LINES, LONGEST_LINE, MEBIBYTE, Footprint, full_cache_reads_right
from flowshim.nn._memory import free_host_memory

_SIZE_FACTORS = {"sgd": 1, "momentum": 2, "adagrad": 2, "rmsprop": 2, "adam": 3, "adamw": 3, "sparseadam": 3, "ftrl": 3}
_UNITS = {
    "": 1,
    "b": 1,
    **{f"{p}b": 1000**n for n, p in enumerate("kmgt", 1)},
    **{f"{p}ib": 1024**n for n, p in enumerate("kmgt", 1)},
}
_CACHED_SHARE = 0.25  # more of a table than this in a cache gains little


def _bytes(name: str, amount: Any) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*([a-z]*)\s*", amount.lower()) if isinstance(amount, str) else None
    if match and match[2] in _UNITS:
        return int(float(match[1]) * _UNITS[match[2]])
    if isinstance(amount, (str, bool)) or not 0 <= amount < math.inf:
        raise ValueError(f"{name} must be a number of bytes or a text such as '8GB', not {amount!r}")
    return int(amount)


def size_factor(optimizer: Any) -> int:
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
    device_bytes: int = 0  # all that the store takes on each GPU
    host_bytes: int = 0  # and on the host, for each rank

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


@dataclass(frozen=True)
class Budgets:
    """In bytes, for each rank."""

    device: int
    host: int

    @staticmethod
    def of(device: int | str | None, host: int | str | None, world_size: int, gpu: fs.device | None) -> "Budgets":
        if device is None and not fs.cuda.is_available():
            raise ValueError("there is no GPU here to take a default from: give memory_budget, such as '8GB'")
        budgets = Budgets(
            fs.cuda.mem_get_info(gpu)[0] // 2 if device is None else _bytes("memory_budget", device),
            free_host_memory() // 2 // world_size if host is None else _bytes("host_memory_budget", host),
        )
        if device is not None and budgets.device < MEBIBYTE:
            raise ValueError(f"memory_budget is {budgets.device} bytes, and OneEmbedding's smallest cache is 1 MiB")
        return budgets


def _largest(most: int, fits: Callable[[int], bool]) -> int:
    """Of the numbers up to `most`; 0 if none fits."""
    return bisect.bisect_left(range(1, most + 1), True, key=lambda number: not fits(number))


def _choose(sizes: Footprint, budgets: Budgets) -> tuple[str, int, int, str]:
    """The store, its caches on the GPU and on the host in MiB, and the reason."""

    def fits(store: str, cache: int = 0, host_cache: int = 0) -> bool:
        needed = sizes.of(store, cache, host_cache)
        return needed.device <= budgets.device and (needed.host <= budgets.host or not host_cache)

    whole, readable = math.ceil(sizes.rows * sizes.line / MEBIBYTE), full_cache_reads_right(sizes.rows, sizes.line)
    useful = max(64, int(whole * _CACHED_SHARE))
    if readable and fits("device_mem"):
        return "device_mem", 0, 0, f"the rows fit in the GPU budget of {_size(budgets.device)}."
    if not fits("device_mem") and sizes.of("cached_host_mem").host > budgets.host:
        obstacle = (
            f"the rows exceed the budgets of {_size(budgets.device)} on the GPU and {_size(budgets.host)} on the host"
        )
    elif not readable:
        obstacle, useful = "OneEmbedding's stores in memory misread more than 2^32 values", whole
    elif cache := _largest(useful, lambda size: fits("cached_host_mem", size)):
        reason = (
            f"the rows exceed the GPU budget of {_size(budgets.device)} and fit in the host's of "
            f"{_size(budgets.host)}; the GPU holds their index and a cache of {cache} MiB."
        )
        return "cached_host_mem", cache, 0, reason
    else:
        obstacle = f"the index and the buffers alone fill the GPU budget of {_size(budgets.device)}"
    # A cache on the host has its index and buffers on the GPU, and helps only if it is the larger.
    alone = _largest(useful, lambda size: fits("cached_ssd", size))
    host_cache = _largest(useful, lambda size: fits("cached_ssd", max(1, alone // 2), size))
    host_cache *= host_cache > alone
    cache = max(1, _largest(useful, lambda size: fits("cached_ssd", size, host_cache)))
    reason = (
        f"{obstacle}, so they stay on disk, behind {cache} MiB of cache on the GPU and {host_cache} MiB on the host."
    )
    return "cached_ssd", cache, host_cache, reason


def plan_within(budgets: Budgets, num_embeddings: int, embedding_dim: int, factor: int, world_size: int) -> Plan:
    rows, line = math.ceil(num_embeddings / world_size), embedding_dim * 4 * factor
    if line > LONGEST_LINE:
        raise ValueError(
            f"embedding_dim {embedding_dim} x size_factor {factor} is more than the {LONGEST_LINE // 4} values that "
            "OneEmbedding can hold in a row"
        )
    sizes = Footprint(rows, line)
    least = min(sizes.of("device_mem").device, sizes.of("cached_ssd", 1).device)
    store, cache, host_cache, reason = _choose(sizes if least <= budgets.device else Footprint(rows, line, 0), budgets)
    needed = sizes.of(store, cache, host_cache)
    reasons = [
        f"{rows:,} rows{' for each rank' * (world_size > 1)} x {embedding_dim} x 4 bytes x size_factor {factor} "
        f"(the weight and {factor - 1} of optimizer state) = {_size(rows * line)}.",
        f"{store}: {reason}",
        f"With its spare rows, indexes and buffers of {BUFFERED_LINES:,} rows, it takes {_size(needed.device)} on the "
        f"GPU and {_size(needed.host)} on the host.",
    ]
    for name, budget, taken in (
        ("memory_budget", budgets.device, needed.device),
        ("host_memory_budget", budgets.host, needed.host),
    ):
        if taken > budget:
            warnings.warn(
                f"{name} is {_size(budget)}, too little for OneEmbedding's buffers: the store will take {_size(taken)}",
                stacklevel=3,
            )
    return Plan(store, rows * world_size, factor, cache, host_cache, "\n".join(reasons), needed.device, needed.host)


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
    of what is free.
    """
    shape = positive("num_embeddings", num_embeddings), positive("embedding_dim", embedding_dim)
    world_size = positive("world_size", world_size)
    budgets = Budgets.of(memory_budget, host_memory_budget, world_size, None)
    return plan_within(budgets, *shape, size_factor(optimizer), world_size)
