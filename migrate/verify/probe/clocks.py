"""In one run the script's clocks leap, so that whatever it makes of a time is seen not to repeat."""

from __future__ import annotations

import builtins
import datetime
import functools
import os
import time
import timeit
from collections import Counter
from collections.abc import Callable
from types import FrameType, ModuleType

from .callers import asker, package_of
from .patching import passes_on, wrap_op
from .values import is_users

_LEAP_SECONDS, _LEAPS_AT_A_LINE = 1.37, 2


class _Lead:
    """It grows only at the first readings of each line, so that a script with a time limit goes on as before."""

    def __init__(self) -> None:
        self._leaps: Counter[tuple[str, int]] = Counter()
        self._process, self._seconds = os.getpid(), 0.0

    def is_for(self, frame: FrameType | None) -> bool:
        return (
            frame is not None and os.getpid() == self._process and is_users(frame.f_code.co_filename, package_of(frame))
        )

    def seconds(self, frame: FrameType | None) -> float:
        if frame is None or not self.is_for(frame):
            return 0.0
        self._leaps[place := (frame.f_code.co_filename, frame.f_lineno)] += 1
        self._seconds += _LEAP_SECONDS * (self._leaps[place] <= _LEAPS_AT_A_LINE)
        return self._seconds


def skew_clocks() -> None:
    lead = _Lead()

    def read(per_second: int, original: Callable[[], float]) -> float:
        now = original()
        return now + type(now)(lead.seconds(asker()) * per_second)

    for name in ("time", "perf_counter", "monotonic", "process_time"):
        wrap_op(time, name, functools.partial(read, 1))
        wrap_op(time, f"{name}_ns", functools.partial(read, 10**9))
    wrap_op(timeit, "default_timer", functools.partial(read, 1))
    _skew_datetime(lead)


def _skew_datetime(lead: _Lead) -> None:
    """The class cannot be changed, so the script's own imports get one that stands for it."""

    class Standing(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, datetime.datetime)

        def __call__(cls, *args: object, **kwargs: object) -> object:
            return type.__call__(datetime.datetime, *args, **kwargs)

    def now(name: str, *args: object, **kwargs: object) -> object:
        return getattr(datetime.datetime, name)(*args, **kwargs) + datetime.timedelta(seconds=lead.seconds(asker()))

    readers = {name: staticmethod(functools.partial(now, name)) for name in ("now", "utcnow", "today")}
    module = ModuleType("datetime")
    vars(module).update(vars(datetime), datetime=Standing("datetime", (datetime.datetime,), readers))

    @passes_on
    def load(original: Callable[..., object], name: str, /, *args: object, **kwargs: object) -> object:
        found = original(name, *args, **kwargs)
        importer = args[0] if found is datetime and args and isinstance(args[0], dict) else {}
        package = str(importer.get("__name__")).partition(".")[0]
        return module if "__file__" in importer and is_users(importer["__file__"], package) else found

    wrap_op(builtins, "__import__", load)
