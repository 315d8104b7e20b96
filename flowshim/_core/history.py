"""Notices a tensor that was changed between the forward and the backward pass. OneFlow does not.

Beside OneFlow's graph runs one of small lists, [clock, op name, parents, saved, reread]. `saved` holds the Memory
of what PyTorch saves too: any write to it is an error, as there. `reread` holds the Memory of what our backward
pass may read besides: only a write that really overwrote it is an error, and most writes do not (see writes.py).
"""

from collections.abc import Iterable, Sequence
from typing import Any

from .memory import memory_of
from .state import state
from .tensor import Tensor

CLOCK, NAME, PARENTS, SAVED, REREAD = range(5)


def record(
    name: str, results: Sequence[Tensor], inputs: Sequence[Tensor], saved: Iterable[Tensor], reread: Iterable[Tensor]
) -> None:
    parents = [tensor._history for tensor in inputs if tensor._history is not None]
    entry = [state.clock, name, parents, [memory_of(t) for t in saved], [memory_of(t) for t in reread]]
    for result in results:
        if result.requires_grad:
            result._history = entry


def modified_error(name: str) -> RuntimeError:
    return RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace operation: "
        f"a tensor that {name} saved was written to after the forward pass. Clone it before writing."
    )


def check(outputs: Iterable[Tensor], inputs: Sequence[Tensor] = ()) -> None:
    """With `inputs`, only ops between them and the outputs count, as far as the lists can tell."""
    seen = {id(tensor._history) for tensor in inputs} if all(not t.is_leaf for t in inputs) else set()
    pending: list[Any] = [tensor._history for tensor in outputs if tensor._history is not None]
    now = state.clock
    while pending:
        entry = pending.pop()
        if id(entry) in seen:
            continue
        seen.add(id(entry))
        clock, name, parents, saved, reread = entry
        if clock != now and (any(m.written > clock for m in saved) or any(m.overwritten > clock for m in reread)):
            raise modified_error(name)
        pending += parents
