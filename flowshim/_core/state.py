"""Every process-wide setting that changes what an op does."""

import os
from typing import Any

from .._backend import flow


def _threads_at_start() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(wanted) if wanted.isdigit() and int(wanted) else len(os.sched_getaffinity(0))


class State:
    def __init__(self) -> None:
        self.default_dtype: Any = flow.float32
        self.default_device: Any = None  # None is the CPU
        self.autocast: dict[str, Any] = {}  # device type -> lower precision, while enabled
        self.inference = False
        self.overrides = False  # a class with __torch_function__ exists
        self.races = False  # ops run on another thread, and NumPy shares memory with some tensor
        self.special = False  # any of autocast, overrides, races
        self.threads = _threads_at_start()
        self.clock = 0  # counts in-place writes
        self.passes: list[Any] = []  # the backward passes that are under way

    def refresh(self) -> None:
        self.special = bool(self.autocast) or self.overrides or self.races


state = State()
