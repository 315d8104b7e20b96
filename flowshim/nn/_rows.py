"""What modules, optimizers and checkpoints know of large tables, which flowshim.embedding builds on top of them."""

from __future__ import annotations

import importlib
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Protocol

from flowshim._core.errors import refuse

if TYPE_CHECKING:
    import numpy as np

    from flowshim._core.devices import device as Device
    from flowshim._core.dtypes import DType
    from flowshim._core.portable import Reduced
    from flowshim._core.tensor import Tensor
    from flowshim._ops.pickling import Placing
    from flowshim.distributed._group import ProcessGroup
    from flowshim.optim._rule import Group, RuleOptimizer

FOLDER_VARIABLE, ROWS_VARIABLE = "FLOWSHIM_LARGE_TABLES", "FLOWSHIM_LARGE_TABLES_MIN_ROWS"

AfterSaving = list[Callable[[Path], None]]  # each is told the file that save() has written
SAVED: dict[int, Callable[[Path], None]] = {}  # by the id of a plain tensor that names a snapshot


def when_saved(tensor: Tensor, tell: Callable[[Path], None]) -> None:
    SAVED[id(tensor)] = tell
    weakref.finalize(tensor, SAVED.pop, id(tensor), None)


def gains_rows(tensor: Tensor) -> bool:
    """Whether it is the weight of a table that takes any key. Its initializer is for the rows to come."""
    return getattr(tensor, "_gains_rows", False)


def require_fixed_rows(tensor: Tensor, initializer: str) -> None:
    if gains_rows(tensor):
        refuse_for_new_rows(initializer)


def refuse_for_new_rows(initializer: str) -> NoReturn:
    refuse(
        f"{initializer} for a table that gains rows",
        "new rows can follow only one call of uniform_, normal_, fill_ or zero_, as xavier_uniform_ makes",
    )


class InChunks:
    """A tensor that is never in memory as a whole."""

    __slots__ = ()
    dtype: DType
    device: Device

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _step(self, optimizer: RuleOptimizer, group: Group) -> bool:
        """Takes an optimizer's step by rows, or says that it cannot."""
        raise NotImplementedError

    def _move(self, device: Device) -> None:
        """Takes a table to the store for that device."""
        raise NotImplementedError

    def _reduced(self, place: Placing | None, afterwards: AfterSaving) -> Reduced:
        raise NotImplementedError

    def _is_replicated(self) -> bool:
        """For DistributedDataParallel, as are the next two. If it is not, it averages its own gradient."""
        raise NotImplementedError

    def _take_from_first(self, group: ProcessGroup) -> None:
        raise NotImplementedError

    def _average_gradient(self, group: ProcessGroup) -> None:
        raise NotImplementedError


class Placement(Protocol):
    """Decides which tables are large."""

    _folder: Path

    def _empty_weight(self, rows: int, width: int, device: object, dtype: DType | None) -> Tensor | None: ...

    def _room_for(self, size: int) -> np.ndarray:
        """Bytes that take no anonymous memory."""

    def _adopt(self, weight: Tensor) -> None:
        """Moves a parameter to a large store, if it belongs there. It stays the same object."""


class Placements:
    current: Placement | None = None
    has_read_environment = False


def placement() -> Placement | None:
    if not Placements.has_read_environment:
        Placements.has_read_environment = True
        try:
            if folder := os.environ.get(FOLDER_VARIABLE):
                rows = os.environ.get(ROWS_VARIABLE)
                importlib.import_module("flowshim.embedding").large_tables(folder, int(rows) if rows else None)
        except BaseException:
            Placements.has_read_environment = False
            raise
    return Placements.current
