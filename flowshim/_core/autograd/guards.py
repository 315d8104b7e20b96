"""Writes through `.data` to a tensor that PyTorch saves, between the two passes.

PyTorch does not notice them, and its formula then mixes old and new values. A derivative of ours that reads the same
tensors gives the same mixture. Any other would give another in silence, so it refuses.
"""

from typing import NoReturn

from ..errors import refuse
from ..tensor import Tensor, state_of


def raise_mixed(op: str) -> NoReturn:
    refuse(
        f"the gradient of {op} after a write through .data to a tensor that it saved",
        "PyTorch would mix old and new values. Write after backward(), or to a clone",
    )


class Guard:
    __slots__ = ("_memory", "_counter", "_count")

    def __init__(self, tensor: Tensor) -> None:
        own = state_of(tensor)
        self._memory, self._counter = own.memory, own.counter
        self._count = self._unnoticed_writes()

    def _unnoticed_writes(self) -> int:
        return (self._memory.version or 0) + (self._memory.other_writes or 0) - (self._counter.version or 0)

    def check(self, op: str) -> None:
        if self._unnoticed_writes() != self._count:
            raise_mixed(op)
