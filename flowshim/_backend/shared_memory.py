"""Memory that other processes can map: forked ones inherit it, and spawned ones are handed its descriptor."""

import mmap
import os
import weakref

import numpy as np

_blocks: dict[int, tuple[int, int]] = {}  # address -> size and descriptor


def _forget(address: int, descriptor: int) -> None:
    if _blocks.get(address, (0, 0))[1] == descriptor:
        del _blocks[address]
    os.close(descriptor)


def attach(descriptor: int) -> np.ndarray:
    """The bytes of a block. The descriptor is closed when the last array over them is gone."""
    mapping = mmap.mmap(descriptor, 0)
    block = np.frombuffer(mapping, np.uint8)
    _blocks[block.ctypes.data] = block.size, descriptor
    weakref.finalize(mapping, _forget, block.ctypes.data, descriptor)
    return block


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
