"""OneFlow's CUDA generators, each lent for one kernel, with a seed of its own.

Their own state cannot be saved: it has three counters, and two are left out. Seeding one waits for the GPU. And the
normal and dropout kernels count apart, so under one seed they read the same bits.

A lent generator serves only the kernels that use Philox: normal, exponential and dropout. The others keep XORWOW states
on the GPU, whose first numbers after a seeding are far from independent.
"""

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from . import C, flow, internal
from .objects import memory_address
from .symbols import PYTHON_HEADER, WORD, WORDS

_LENT_AT_MOST = 16  # on each GPU. One takes over a megabyte there
_COUNTERS_AT_ONCE, _COUNTER_BYTES = 4096, 16
# Where OneFlow 0.9.0 keeps things, in words.
_GENERATOR, _OWNERS = 0, 2  # in the Python object: the generator, and the count of its shared pointer
_SEED, _DROPOUT_COUNTER, _PHILOX_OFFSET = 1, 10, 11  # in a CUDAGeneratorImpl

_queues: dict[int, deque[Any]] = {}
_counters: dict[int, Iterator[int]] = {}
_counter_blocks: dict[int, deque[Any]] = {}
_lock = threading.Lock()


def _field(generator: Any, place: int) -> int:
    return WORDS[(id(generator) + PYTHON_HEADER) // WORD + place]


def _new(index: int) -> Any:
    generator = flow.Generator(f"cuda:{index}")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(generator))  # its destructor would free a counter that is not its own
    return generator


def make_for(index: int) -> None:
    """Before the GPU can be full: OneFlow aborts if there is no room for a generator."""
    _queues[index] = deque(_new(index) for _ in range(_LENT_AT_MOST))
    _counters[index], _counter_blocks[index] = iter(()), deque(maxlen=2)  # the one before may still have a user


def _next_free(index: int) -> Any:
    queue = _queues[index]
    queue.rotate(-1)
    owners = ctypes.c_int.from_address(_field(queue[-1], _OWNERS) + WORD)
    if owners.value > 1:  # its kernel is not launched yet
        internal.eager.Sync()
    if owners.value > 1 or sys.getrefcount(queue[-1]) > 3:  # another thread, or a traceback, still has it
        queue.append(_new(index))
    return queue[-1]


def _unused_counter(index: int) -> int:
    """The dropout kernel keeps its offset on the GPU. To set that to zero would take a launch for each call."""
    if (address := next(_counters[index], None)) is None:
        size = _COUNTERS_AT_ONCE * _COUNTER_BYTES
        block = C.constant([size], 0, dtype=flow.uint8, device=flow.device("cuda", index))
        internal.eager.Sync()  # the scheduler does not know that the kernels to come read it
        _counter_blocks[index].append(block)
        address = memory_address(block)
        _counters[index] = iter(range(address + _COUNTER_BYTES, address + size, _COUNTER_BYTES))
    return address


def seeded(index: int, seed: int, for_dropout: bool) -> Any:
    with _lock:
        generator = _next_free(index)
        inner = WORDS[_field(generator, _GENERATOR) // WORD] // WORD
        WORDS[inner + _SEED], WORDS[inner + _PHILOX_OFFSET] = seed, 0
        if for_dropout:
            WORDS[inner + _DROPOUT_COUNTER] = _unused_counter(index)
    return generator
