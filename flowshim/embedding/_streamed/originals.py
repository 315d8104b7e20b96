"""A plain tensor that a table has copied, where PyTorch's table would have gone on sharing its memory."""

import weakref

from flowshim._core.errors import refuse
from flowshim._core.memory import mark_shared, with_weak
from flowshim._core.tensor import Memory, Tensor


class Original:
    def __init__(self, tensor: Tensor) -> None:
        memory = mark_shared(tensor)
        memory.readers, self._memory = with_weak(memory.readers, self), weakref.ref(memory)

    @property
    def is_in_use(self) -> bool:
        return self._memory() is not None

    def before_write(self, counter: Memory | None) -> bool:
        if counter is not None:
            refuse("writing to a tensor that became a large table's weight", "the table has a copy. Give it a clone()")
        return False
