"""Memory that other processes can map: forked ones inherit it, and spawned ones are handed its descriptor."""

import ctypes
import mmap
import os
import weakref

import numpy as np

_blocks: dict[int, tuple[int, int]] = {}  # address -> size and descriptor

# Python's mmap would hold a second descriptor for each block, and programs share hundreds of tensors.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}


def _detach(address: int) -> None:
    size, descriptor = _blocks.pop(address)
    _libc.munmap(address, size)
    os.close(descriptor)


def attach(descriptor: int) -> np.ndarray:
    """The bytes of a block. The descriptor is closed when the last array over them is gone."""
    size = os.fstat(descriptor).st_size
    address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        os.close(descriptor)
        raise OSError(ctypes.get_errno(), f"cannot map {size} bytes of shared memory")
    mapping = _Mapping(address, size)
    _blocks[address] = size, descriptor
    weakref.finalize(mapping, _detach, address).atexit = False
    return np.asarray(mapping)


def allocate(size: int) -> np.ndarray:
    descriptor = os.memfd_create("flowshim")
    os.ftruncate(descriptor, size)
    return attach(descriptor)


def locate(address: int) -> tuple[int, int] | None:
    """The descriptor of the block that holds an address, and the offset in it."""
    for start, (size, descriptor) in list(_blocks.items()):
        if start <= address < start + size:
            return descriptor, address - start
    return None
