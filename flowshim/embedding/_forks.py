"""A forked process shares a table's files with its parent, where on PyTorch it would have a copy of its own."""

import mmap
import os

from flowshim._core.errors import refuse


class ForkGuard:
    def __init__(self) -> None:
        self._process, self.changes = os.getpid(), 0
        self._parents_changes = memoryview(mmap.mmap(-1, 8)).cast("q")

    def before_change(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("a forked process may read a large table under no_grad, but not change it")
        self._parents_changes[0] = self.changes = self.changes + 1

    def after_reading(self) -> None:
        if os.getpid() != self._process and self._parents_changes[0] != self.changes:
            refuse(
                "reading a large table in a forked process after its parent has changed it",
                "PyTorch would give the rows from the moment of the fork. Look them up in the main process",
            )
