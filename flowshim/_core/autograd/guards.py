"""Writes through `.data` to a tensor that PyTorch saves, between the two passes.

PyTorch does not notice them, and its formula then mixes old and new values. A derivative of ours that reads the same
tensors gives the same mixture. Any other would give another in silence, so it refuses if the values have changed.

A recorded pass saves those tensors again, and there few of our formulas are PyTorch's, so all the others are guarded.
"""

import weakref

from ... import _native
from ..errors import refuse
from ..memory import with_weak
from ..raw import bare, duplicate, views_are_copies
from ..tensor import Memory, Tensor, state_of

_ROUNDING = 1e-6  # as when a row that has length 1 is normalized again
# Ops whose recorded derivative keeps what PyTorch's keeps. The databases' variant `mixed_twice` holds this.
ALIKE_WHEN_RECORDED = frozenset(
    "abs addmm bmm cos div exp leaky_relu linear log mm mul relu sin sqrt square where".split()
)


class Guard:
    __slots__ = ("_op", "_source", "_counter", "_now", "_before", "__weakref__")

    def __init__(self, op: str, tensor: Tensor) -> None:
        own = state_of(tensor)
        self._op, self._source, self._counter = op, weakref.ref(tensor), own.counter
        self._now = bare(tensor)
        self._before: Tensor | None = None
        own.memory.readers = with_weak(own.memory.readers, self)

    def before_write(self, counter: Memory | None) -> bool:
        if counter is None:
            return False
        if counter is not self._counter:  # PyTorch raises after any other, and we give the true gradient
            self._before = duplicate(self._now)
            if not views_are_copies(self._before) and not self._before.is_cuda:
                _native.wait_for(self._before)
        return True

    def follow_rebinding(self, tensor: Tensor, new: Tensor) -> None:
        if self._source() is tensor:
            self._before, self._now = self._now if self._before is None else self._before, bare(new)

    def check(self) -> None:
        if self._before is not None and not self._now.allclose(self._before, _ROUNDING, 0, equal_nan=True):
            refuse(
                f"the gradient of {self._op} after a write through .data to a tensor that it saved",
                "PyTorch would mix old and new values. Write after backward(), or to a clone",
            )


class RereadGuard(Guard):
    """For a tensor that a derivative has read back. Any other in its memory may be the one that the program holds."""

    __slots__ = ()

    def follow_rebinding(self, tensor: Tensor, new: Tensor) -> None:
        if self._before is None:
            self._before, self._now = bare(tensor), bare(new)
