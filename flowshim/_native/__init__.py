"""Native CPU kernels for OneFlow. See docs/speed.md.

src/kernels computes, src/adapter registers that with OneFlow, and src/eager answers the commonest calls in C++.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .._backend import inline
from . import binding, build

_OFF = ("0", "false", "no", "off")
_ON = ("", "1", "true", "yes", "on")

plugin: Any = None
_status = "stock OneFlow kernels"
ENTRIES: dict[str, list[str]] = {}  # the parameters that each reads
ATTACHED: set[str] = set()
Function = TypeVar("Function", bound=Callable[..., object])


def status() -> str:
    """Which kernels are in use, and if they are not the native ones, why."""
    return _status


def _say(message: str) -> None:
    if sys.stderr is not None:
        print(f"flowshim: {message}", file=sys.stderr, flush=True)


@functools.cache
def _announce_build() -> None:
    _say("compiling the CPU kernels. This is done once, and takes a minute or two.")


def _level(setting: str) -> str:
    if setting not in (*_ON, *build.LEVELS):
        raise ValueError(f"FLOWSHIM_NATIVE must be 0, 1 or one of {', '.join(build.LEVELS)}, not {setting!r}")
    return build.best_level("avx512" if setting in _ON else setting)


def _setting() -> str:
    return os.environ.get("FLOWSHIM_NATIVE", "").strip().lower()


def _load(level: str) -> Any:
    module = build.load(level, _announce_build)
    inline.make_streams()  # which also sees to it that no op is looking up a kernel meanwhile
    module.install(inline.is_wanted())
    return module


def install() -> None:
    """Called once, before any op is declared."""
    global plugin, _status
    if plugin is not None:  # an import that was interrupted is being tried again
        return
    if _setting() in _OFF:
        _status = "stock OneFlow kernels, because FLOWSHIM_NATIVE=0"
        return
    level = _level(_setting())
    try:
        plugin = _load(level)
    except (build.Unavailable, ImportError, OSError) as error:
        _status = f"stock OneFlow kernels, because {error}"
        if not _started_by_a_program_that_has_said_so():
            _say(f"using the {_status}. They are several times slower. FLOWSHIM_NATIVE=0 silences this.")
    else:
        _status = f"native kernels ({level})"
        ENTRIES.update({name: read.split() for name, read in plugin.entry_parameters().items()})


def _started_by_a_program_that_has_said_so() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    is_worker = processes is not None and (
        processes.parent_process() is not None or getattr(processes.current_process(), "_inheriting", False)
    )
    return is_worker or os.environ.get("LOCAL_RANK", "0") not in ("0", "-1")


def set_num_threads(count: int) -> None:
    if plugin is not None:
        plugin.set_threads(count)


def attach(function: Callable[..., object], bound: binding.Binding) -> None:
    plugin.attach(function, bound)
    if bound.entry:
        ATTACHED.add(bound.entry)


def accelerated(function: Function) -> Function:
    """Lets the entry of the same name answer for a function that is no op."""
    if (name := inspect.unwrap(function).__name__) in ENTRIES:
        attach(function, binding.bind(name, ENTRIES[name], inspect.signature(function)))
    return function


def runs_host_ops_inline() -> bool:
    return inline.is_on() or (plugin is not None and inline.is_wanted())


def wait_for(tensor: object) -> None:
    """Until OneFlow's scheduler is done with the memory of a CPU tensor."""
    if plugin is None:
        inline.wait_for_ops()
    else:
        plugin.wait_for(tensor)
