"""The GPUs that OneFlow sees. Nothing here makes a CUDA context until a GPU is used."""

import ctypes
import os
from typing import Any

from . import flow, inline, internal
from .symbols import BYTES, address_of, procedure, word_at

# Asked once, since a forked child may ask CUDA nothing.
COUNT = int(flow.cuda.device_count())
VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES")
# OneFlow takes the GPU with the number of the local rank for this process's own, whichever the program uses.
HOME_IS_VISIBLE = flow.env.get_local_rank() < COUNT


def _target(instruction: int, opcode: bytes) -> int:
    """Of an x86 instruction that ends in a displacement from the next."""
    start, end = instruction + len(opcode), instruction + len(opcode) + 4
    if BYTES[instruction:start] != opcode:
        raise ImportError("this build of OneFlow counts its GPUs in a way that flowshim does not know")
    return end + int.from_bytes(BYTES[start:end], "little", signed=True)


def _make_first_gpu_home() -> None:
    """OneFlow selects its own GPU just to count them, and aborts where each rank is shown only one."""
    stub = _target(address_of("_ZN7oneflow18GetCudaDeviceCountEv") + 21, b"\xe8")  # call GetCudaDeviceIndex@plt
    gives_zero = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
    word_at(_target(stub, b"\xff\x25")).value = gives_zero  # jmp *slot


def _properties(index: int) -> Any:
    procedure("_ZN7oneflow20InitDevicePropertiesEi", 1)(index)
    with internal.lazy_mode.guard(True):  # otherwise the question makes a context, of some hundred megabytes
        return internal._get_device_properties(index)


if COUNT and not HOME_IS_VISIBLE:
    _make_first_gpu_home()
if COUNT:  # OneFlow reads it whenever it makes a stream. The plugin turns TF32 on for a program that asks
    os.environ["ONEFLOW_EP_CUDA_ENABLE_TF32_EXECUTION"] = "0"
PROPERTIES = [_properties(index) for index in range(COUNT)]


def require_unforked() -> None:
    if not inline.has_scheduler():
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, you must use the "
            "'spawn' start method"
        )


def synchronize(index: int) -> None:
    """Waiting for OneFlow's scheduler only sees to it that the kernels have been launched."""
    require_unforked()
    internal.eager.Sync()
    _synchronize(index)


def driver_memory_used(index: int) -> int:
    """By all processes, and the contexts too."""
    require_unforked()
    internal.SetCudaDeviceIndex(index)
    return int(internal.GetCUDAMemoryUsed() * 2**20)


_synchronize = ctypes.CFUNCTYPE(None, ctypes.c_int)(address_of("_ZN7oneflow15CudaSynchronizeEi"))  # lets go of the GIL
