"""Without the plugin: takes the pool out of OneFlow's CPU allocator, since it keeps all the memory that it ever had."""

import ctypes

from . import C, flow, inline
from .objects import stream_of
from .symbols import WORD, WORDS, library, procedure

_MACHINE = "_ZZN7oneflow9SingletonINS_14VirtualMachineEvE7GetPPtrEvE3ptr"
_FIND_STREAM = "_ZN7oneflow14VirtualMachine11GetVmStreamENS_6SymbolINS_6StreamEEE"
# In words: a stream's policy, the policy's allocator, and what that gets its memory from.
_POLICY, _ALLOCATOR, _BACKEND = 5, 6, 2


def _is_a(address: int, name: str) -> bool:
    functions = getattr(library, f"_ZTVN7oneflow2vm{name}E", None)
    table = 0 if functions is None else ctypes.cast(functions, ctypes.c_void_p).value or 0
    return bool(address and table) and WORDS[address // WORD] == table + 2 * WORD


def bypass_pool() -> None:
    """The pool is never destroyed, so tensors that were made before can still return their memory to it."""
    if not hasattr(library, _MACHINE) or not hasattr(library, _FIND_STREAM):
        return
    probe = C.constant((), 0.0, dtype=flow.float32, device=flow.device("cpu"))
    inline.make_streams()  # which also sees to it that no op is using the pool meanwhile
    machine, outcome = ctypes.c_size_t.in_dll(library, _MACHINE).value, (ctypes.c_size_t * 4)()
    procedure(_FIND_STREAM, 3)(ctypes.addressof(outcome), machine, stream_of(probe))
    is_found, stream = outcome[0] & 1, outcome[1]
    if not is_found or not _is_a(policy := WORDS[stream // WORD + _POLICY], "14EpStreamPolicy"):
        return
    if not _is_a(pool := WORDS[policy // WORD + _ALLOCATOR], "12BinAllocatorINS0_14ThreadSafeLockEE"):
        return
    if _is_a(backend := WORDS[pool // WORD + _BACKEND], "18EpBackendAllocator"):
        WORDS[policy // WORD + _ALLOCATOR] = backend
