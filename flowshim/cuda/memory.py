"""torch.cuda.memory. The plugin counts what tensors take. Without it, each figure is all that is in use on the GPU."""

from typing import NamedTuple

from .. import _native
from .._backend import flow, gpus, inline, internal
from .._core import devices
from .._core.errors import refuse, require

__all__ = [
    "empty_cache", "get_per_process_memory_fraction", "max_memory_allocated", "max_memory_cached",
    "max_memory_reserved", "mem_get_info", "memory_allocated", "memory_cached", "memory_reserved", "memory_stats",
    "memory_summary", "reset_max_memory_allocated", "reset_max_memory_cached", "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]  # fmt: skip


class _Usage(NamedTuple):
    allocated: int = 0
    most_allocated: int = 0
    reserved: int = 0
    most_reserved: int = 0
    failures: int = 0


_most_seen: dict[int, int] = {}
_fractions: dict[int, float] = {}


def _usage(device: devices.Named | None) -> _Usage:
    if not devices.started_gpus or (index := devices.gpu_index(device)) not in devices.started_gpus:
        return _Usage()
    if _native.plugin is not None:
        return _Usage(*_native.plugin.gpu_usage(index))
    used = gpus.driver_memory_used(index)
    most = _most_seen[index] = max(used, _most_seen.get(index, 0))
    return _Usage(used, most, used, most)


def memory_allocated(device: devices.Named | None = None) -> int:
    return _usage(device).allocated


def max_memory_allocated(device: devices.Named | None = None) -> int:
    return _usage(device).most_allocated


def memory_reserved(device: devices.Named | None = None) -> int:
    return _usage(device).reserved


def max_memory_reserved(device: devices.Named | None = None) -> int:
    return _usage(device).most_reserved


def reset_peak_memory_stats(device: devices.Named | None = None) -> None:
    if devices.started_gpus:
        _most_seen.pop(devices.gpu_index(device), None)
        if _native.plugin is not None:
            _native.plugin.reset_gpu_peaks(devices.gpu_index(device))


memory_cached, max_memory_cached = memory_reserved, max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def memory_stats(device: devices.Named | None = None) -> dict[str, int]:
    """Those of PyTorch's figures that are kept here."""
    usage = _usage(device)
    return {
        "active_bytes.all.current": usage.allocated,
        "active_bytes.all.peak": usage.most_allocated,
        "allocated_bytes.all.current": usage.allocated,
        "allocated_bytes.all.peak": usage.most_allocated,
        "num_ooms": usage.failures,
        "reserved_bytes.all.current": usage.reserved,
        "reserved_bytes.all.peak": usage.most_reserved,
    }


def memory_summary(device: devices.Named | None = None, abbreviated: bool = False) -> str:
    return "".join(f"{name:30}{value:>18,}\n" for name, value in memory_stats(device).items())


def mem_get_info(device: devices.Named | None = None) -> tuple[int, int]:
    index = devices.usable(devices.gpu_index(device)).index
    total = gpus.PROPERTIES[index].total_memory
    return total - gpus.driver_memory_used(index), total


def empty_cache() -> None:
    if devices.started_gpus and inline.has_scheduler():
        internal.eager.Sync()
        flow.cuda.empty_cache()


def set_per_process_memory_fraction(fraction: float, device: devices.Named | None = None) -> None:
    """It limits what tensors take, where PyTorch limits what its pool reserves for them."""
    index = devices.gpu_index(device)
    require(isinstance(fraction, float), "Invalid type for fraction argument, must be `float`", TypeError)
    require(0 <= fraction <= 1, f"Invalid fraction value: {fraction}. Allowed range: 0~1", ValueError)
    if _native.plugin is None:
        refuse("set_per_process_memory_fraction without the plugin", "`flowmigrate doctor` says why that is not in use")
    _native.plugin.limit_gpu_memory(index, int(fraction * gpus.PROPERTIES[index].total_memory))
    _fractions[index] = fraction


def get_per_process_memory_fraction(device: devices.Named | None = None) -> float:
    return _fractions.get(devices.gpu_index(device), 1.0)
