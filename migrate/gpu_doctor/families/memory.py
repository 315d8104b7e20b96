"""Copies that run beside kernels, and the errors that must not end the process."""

from collections.abc import Callable
from functools import partial

import numpy as np

import flowshim as fs
import flowshim.nn.functional as F

from ..trial import Skipped, Trials, Wrong, difference, require

_SIZE = 1 << 20


def _round_trips() -> None:
    for dtype in (fs.float64, fs.float32, fs.float16, fs.bfloat16, fs.int64, fs.int32, fs.uint8, fs.bool):
        values = fs.randint(100, [65, 33]).to(dtype)
        difference(f"a copy of {dtype}", values.cuda().t()[1:].cpu(), values.t()[1:], 0)


def _source_is_reused() -> None:
    """The next batch is written while earlier work may still be queued."""
    source, sums = np.zeros(_SIZE, np.float32), []
    for step in range(16):
        source[:] = step
        sums.append((fs.from_numpy(source).cuda() + 1).aminmax())
    require([[x.item() for x in pair] for pair in sums] == [[i, i] for i in range(1, 17)], "a copy saw a later write")


def _pinned() -> None:
    total = fs.zeros(_SIZE, device="cuda")
    for step in range(16):
        total += fs.full([_SIZE], float(step)).pin_memory().cuda(non_blocking=True)
    difference("the sum", total, fs.full([_SIZE], 120.0), 0)


def _between_gpus() -> None:
    if fs.cuda.device_count() < 2:
        raise Skipped("it takes two GPUs")
    values = fs.randint(1000, [_SIZE])
    moved = values.cuda(0)
    for index in range(1, fs.cuda.device_count()):
        moved = moved.cuda(index) + 1
        difference(f"the copy on GPU {index}", moved, values + index, 0)


def _is_survived(mistake: Callable[[], object], expected: type[Exception]) -> None:
    try:
        mistake()
        fs.cuda.synchronize()
    except expected:
        require(fs.ones(9, device="cuda").sum().item() == 9, "the GPU is of no use afterwards")
    else:
        raise Wrong(f"there was no {expected.__name__}")


def trials() -> Trials:
    yield "to the GPU and back", _round_trips
    yield "a source that is reused", _source_is_reused
    yield "pinned memory", _pinned
    yield "between GPUs", _between_gpus
    mistakes = {
        "an index out of range": (
            lambda: F.embedding(fs.tensor([9]).cuda() ** 9, fs.ones(5, 2).cuda()).cpu(),
            IndexError,
        ),
        "a label out of range": (
            lambda: F.cross_entropy(fs.ones(1, 5).cuda(), fs.tensor([3]).cuda() ** 2).item(),
            IndexError,
        ),
        "running out of memory": (lambda: fs.ones(fs.cuda.mem_get_info()[1], device="cuda"), fs.OutOfMemoryError),
    }
    for name, (mistake, expected) in mistakes.items():
        yield name, partial(_is_survived, mistake, expected)
