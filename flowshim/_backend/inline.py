"""Without the plugin: runs OneFlow's ops on the calling thread, which is faster on CPU and leaves nothing to race with.

OneFlow does that in forked children, by a flag. The flag forbids CUDA, and neither nn.Graph nor several ranks can
do without the scheduler thread, so it is set only while none of them is in use.
"""

import ctypes
import functools
import os
from typing import Any

from . import C, flow, internal
from .symbols import library

_LOAD_BYTE, _RETURN = b"\x0f\xb6\x05", 0xC3  # movzbl offset(%rip), %eax; ret
_IMPORTING_PROCESS = os.getpid()


def _find_flag() -> ctypes.c_bool | None:
    """The flag is not exported, but the function that returns it is one instruction long."""
    getter = ctypes.cast(library._ZN7oneflow12pthread_fork18IsForkedSubProcessEv, ctypes.c_void_p).value or 0
    code = ctypes.string_at(getter, 8)
    if not code.startswith(_LOAD_BYTE) or code[7] != _RETURN:
        return None
    return ctypes.c_bool.from_address(getter + 7 + int.from_bytes(code[3:7], "little", signed=True))


_flag = _find_flag()


def is_wanted() -> bool:
    return os.environ.get("FLOWSHIM_INLINE") != "0"


def is_on() -> bool:
    return _flag is not None and _flag.value


def has_scheduler() -> bool:
    """A forked child has no such thread."""
    return os.getpid() == _IMPORTING_PROCESS


def wait_for_ops() -> None:
    if not is_on():
        internal.eager.Sync()


def leave() -> None:
    """Hands ops back to the scheduler thread, for good."""
    if _flag is not None and has_scheduler():
        _flag.value = False


def make_streams() -> None:
    """Has the scheduler thread make the two streams that CPU ops use, and finish all that it was given."""
    C.constant((), 0.0, dtype=flow.float32, device=flow.device("cpu"))
    internal.eager.Sync()


def enter_if_possible() -> None:
    if _flag is None or flow.env.get_world_size() > 1 or flow.cuda.is_available() or not is_wanted():
        return
    # Under the flag, a thread that needs a new stream runs the scheduler's loop itself, which aborts if the scheduler
    # thread is still in it. Nothing else that an op does touches the scheduler.
    make_streams()
    _flag.value = True
    start_graph = flow.nn.Graph.__init__

    @functools.wraps(start_graph)
    def leave_and_start_graph(*args: Any, **kwargs: Any) -> None:
        leave()
        start_graph(*args, **kwargs)

    flow.nn.Graph.__init__ = leave_and_start_graph
