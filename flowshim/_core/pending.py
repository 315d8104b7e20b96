"""Checks of values on a GPU. Asking at once would make the host wait, so the answers are fetched at the next read."""

import os
import threading
from collections.abc import Hashable
from typing import NamedTuple

from .._backend import C
from .raw import bare, in_reach
from .tensor import Tensor

_MOST_PER_RULE, _MOST_RULES = 64, 256


class DeviceCheckError(RuntimeError, IndexError):
    """PyTorch raises the first for a bad index on a GPU, and the second on the CPU."""


class Rule(NamedTuple):
    low: int
    high: int
    message: str  # with a place for the value

    def fault(self, least: int, greatest: int) -> str | None:
        if self.low <= least and greatest <= self.high:
            return None
        return self.message.format(greatest if greatest > self.high else least)


_lock = threading.RLock()
# By rule, device and thread: the extremes of the values that were checked.
_extremes: dict[tuple[Rule, Hashable, threading.Thread], list[Tensor]] = {}
# Faults that another thread has come upon. It may drop its error, so the one that made the fault is told too.
_untold: dict[threading.Thread, str] = {}


def _extremes_of(values: Tensor) -> list[Tensor]:
    flat = C.reshape(in_reach(bare(values)), [values.numel()])
    return [C.reduce_min(flat, [0], True), C.reduce_max(flat, [0], True)]


def check_later(values: Tensor, rule: Rule) -> None:
    """Of int64 values, on a GPU."""
    with _lock:
        kept = _extremes.setdefault((rule, values.device, threading.current_thread()), [])
        kept += _extremes_of(values)
        if len(kept) >= _MOST_PER_RULE:
            kept[:] = _extremes_of(C.concat(kept, 0))
    if len(_extremes) > _MOST_RULES or os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
        raise_pending()


def _faults() -> list[tuple[threading.Thread, str]]:
    waiting = [(*key, kept) for key, kept in _extremes.items() if kept]
    read = {}
    for device in {device for _, device, _, _ in waiting}:
        joined = C.concat([each for _, place, _, kept in waiting if place == device for each in kept], 0)
        read[device] = iter(C.to(joined, "cpu").to_numpy().tolist())
    _extremes.clear()
    faults = []
    for rule, device, thread, kept in waiting:
        values = [next(read[device]) for _ in kept]
        if fault := rule.fault(min(values), max(values)):
            faults.append((thread, fault))
    return faults


def raise_pending() -> None:
    """Before anything is read from a GPU, and when the program waits for one."""
    if not _extremes and not _untold:
        return
    with _lock:
        faults, reader = _faults(), threading.current_thread()
        for thread, fault in faults:
            _untold.setdefault(thread, fault)
        message = _untold.pop(reader, None) or next((fault for _, fault in faults), None)
        for thread in [thread for thread in _untold if not thread.is_alive()]:
            del _untold[thread]
    if message:
        raise DeviceCheckError(
            f"{message.rstrip('.')}. An earlier call met this on the GPU (a device-side assert), and what was "
            "computed from it is wrong. With CUDA_LAUNCH_BLOCKING=1 that call raises."
        )
