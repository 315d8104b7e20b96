"""Tells an op on global tensors that waits for another rank from one that is merely slow.

OneFlow has no call for that, and CPU time is no guide, since its scheduler spins in both cases. So this looks at
which of OneFlow's functions have return addresses near the top of each sleeping thread's stack.
"""

import contextlib
import ctypes
import os
import struct
from pathlib import Path

_WORDS = 120
_libc = ctypes.CDLL(None)


def _symbol(address: int) -> bytes:
    info = (ctypes.c_char_p * 4)()  # a Dl_info, whose third field is the name
    return info[2] or b"" if _libc.dladdr(ctypes.c_void_p(address), info) else b""


def _functions_on_stack(thread: Path) -> bytes:
    with contextlib.suppress(OSError, IndexError), open("/proc/self/mem", "rb", buffering=0) as memory:
        stack_pointer = int((thread / "syscall").read_text().split()[-2], 16)  # a running thread has none
        words = struct.iter_unpack("Q", os.pread(memory.fileno(), 8 * _WORDS, stack_pointer))
        return b" ".join(_symbol(word) for (word,) in words)
    return b""


def waits_for_a_rank() -> bool:
    for thread in Path("/proc/self/task").iterdir():
        names = _functions_on_stack(thread)
        # A worker thread waits on a counter only for the network. The main thread also does so for the workers.
        for_network = thread.name != str(os.getpid()) or b"TransportUtil" in names or b"RankGroup" in names
        if b"BlockingCounter21WaitUntil" in names and for_network or b"BlockingUnaryCallImplIN7oneflow" in names:
            return True
    return False
