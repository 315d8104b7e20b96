"""Settings that change what an op does. As in PyTorch, a few hold for the process, and the modes for one thread."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._backend import flow

if TYPE_CHECKING:
    from .autograd.passes import Pass
    from .autograd.saved import Saved, SavedTensorHooks


def _threads_at_start() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(wanted) if wanted.isdigit() and int(wanted) else len(os.sched_getaffinity(0))


class State:
    def __init__(self) -> None:
        self.default_dtype: Any = flow.float32
        self.threads = _threads_at_start()
        self.has_exported = False  # NumPy shares memory with some tensor
        self.finds_anomalies = False
        self.anomalies_include_nan = True


class Context(threading.local):
    """Grad mode is OneFlow's own, and belongs to a thread too."""

    def __init__(self) -> None:
        self.default_device: Any = None  # None is the CPU
        self.current_gpu = 0
        self.outer_devices: tuple[Any, ...] = ()
        self.autocast: dict[str, Any] = {}  # device type -> lower precision, while enabled
        self.inference = False
        self.function_modes: tuple[Any, ...] = ()  # the innermost last
        self.overrides_off = False
        self.saved_tensor_hooks: SavedTensorHooks | None = None
        self.why_no_hooks: str | None = None
        self.saves: list[Saved] | None = None  # inside an op, what it has saved so far
        self.is_repeatable = False  # inside an op whose nodes no backward pass frees
        self.passes: tuple[Pass, ...] = ()  # the backward passes that are under way, the innermost last

    @contextlib.contextmanager
    def changed(self, **settings: object) -> Iterator[None]:
        current = vars(self)
        before = {name: current[name] for name in settings}
        current.update(settings)
        try:
            yield
        finally:
            current.update(before)


state = State()
context = Context()
