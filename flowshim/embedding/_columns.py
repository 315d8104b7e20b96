"""A table's weight and its optimizer state, as storages of streamed tensors."""

import warnings
import weakref
from collections.abc import Callable

import numpy as np

import flowshim as fs
from flowshim._core.portable import Reduced
from flowshim._core.tensor import Tensor
from flowshim.embedding import _steps
from flowshim.embedding._initializer import Initializer
from flowshim.embedding._store import WEIGHT
from flowshim.embedding._streamed.storages import Cell, Storage
from flowshim.embedding._streamed.tensor import Streamed, streamed
from flowshim.embedding._table import Limit, Table
from flowshim.nn._rows import AfterSaving
from flowshim.optim._rule import Group, RuleOptimizer, State

Refer = Callable[[Table, str, AfterSaving], Reduced | None]  # gives what stands for a column in a checkpoint
_STEPS_WITH_A_PASS = 3  # in a row, before it is said


class Column(Storage):
    dtype = fs.float32

    def __init__(self, table: Table, name: str, refer: Refer | None) -> None:
        self.table, self.name, self._refer = table, name, refer
        self.row_shape, self.folder = table.shape[1:], table.choice.folder
        self.group = table.group if table.group.size() > 1 else None
        table.watchers.add(self)

    count = property(lambda self: self.table.shape[0])  # type: ignore[assignment]
    device = property(lambda self: self.table.device)  # type: ignore[assignment]
    is_readable = property(lambda self: self.table.fault is None)  # type: ignore[assignment]
    lock = property(lambda self: self.table.lock)

    def read(self, ids: np.ndarray) -> Tensor:
        return self._as_at_a_fork(self.table.read(ids, self.name))

    def _as_at_a_fork(self, rows: Tensor) -> Tensor:
        if self.is_strict:
            self.table.shard.forks.after_reading()
        return rows

    def read_to_write(self, ids: np.ndarray) -> Tensor:
        return self.table.read_own(ids, self.name)

    def write(self, ids: np.ndarray, values: Tensor) -> None:
        self.table.write(ids, self.name, values)

    def reduced(self, afterwards: AfterSaving) -> Reduced | None:
        return self._refer and self._refer(self.table, self.name, afterwards)


class Weight(Column):
    """That of an nn.Embedding. Its optimizer's state shows the other columns."""

    is_table = True

    def __init__(self, table: Table, refer: Refer | None) -> None:
        super().__init__(table, WEIGHT, refer)
        self.warned: set[str] = set()
        self.checked: set[object] = set()  # the kinds of step that PyTorch has been seen to accept
        self._state: weakref.WeakValueDictionary[str, Cell] = weakref.WeakValueDictionary()
        self.owner: State | None = None  # in a LargeEmbedding, that of the optimizer whose columns the rows hold
        self._rows_passed = self._steps_with_a_pass = 0

    def look_up(self, ids: np.ndarray, training: bool, limit: Limit | None) -> Tensor:
        return self._as_at_a_fork(self.table.look_up(ids, training, limit))

    def move(self, device: fs.device) -> None:
        self.table.move(device)

    def step(self, parameter: Tensor, optimizer: RuleOptimizer, group: Group) -> bool:
        return _steps.step(self, parameter, optimizer, group)

    def shows(self, name: str, tensor: object) -> bool:
        storage = tensor._whole_storage() if isinstance(tensor, Streamed) else None
        return isinstance(storage, Column) and (storage.table, storage.name) == (self.table, name)

    def show_state(self, name: str) -> Tensor:
        tensor = streamed(Column(self.table, name, self._refer))
        self._state[name] = tensor._own.cell
        return tensor

    def give_up_state(self) -> None:
        """Whoever still has a tensor of it keeps its values."""
        for cell in list(self._state.values()):
            cell.let_go()
        self._state.clear()
        self.table.before_write()

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self.warned:
            self.warned.add(topic)
            warnings.warn(message, stacklevel=2)

    def note_pass(self, rows: int) -> None:
        self._rows_passed += rows

    def note_backward(self) -> None:
        if self.original is not None and self.original.is_in_use:
            self.warn_once(
                "original",
                f"The {self.count} x {self.width} table has a copy of the tensor that it was made from. On PyTorch "
                "that tensor would change as the table trains, and here it keeps its values: read the table's weight.",
            )
        has_passed, self._rows_passed = 2 * self._rows_passed >= self.count > 0, 0
        self._steps_with_a_pass = self._steps_with_a_pass + 1 if has_passed else 0
        if self._steps_with_a_pass == _STEPS_WITH_A_PASS:
            self.warn_once(
                "passes",
                f"Each step is a pass over the whole {self.count} x {self.width} table, since the program uses all of "
                "its weight. The numbers are right. It is cheaper to penalise or renormalise only the rows that the "
                "batch looks up, or to pass normalize= or max_norm= to a LargeEmbedding, and to score sampled rows.",
            )


class OwnWeight(Weight):
    """That of a LargeEmbedding. Its rows are made on first use, and its snapshots hold the optimizer's state."""

    is_strict = False

    def __init__(self, table: Table, seed: int | None) -> None:
        super().__init__(table, None)
        self._seed = seed

    @property
    def gains_rows(self) -> bool:  # type: ignore[override]
        return self.table.has_keys

    def start_anew(self, kind: str, first: float, second: float, generator: object) -> bool:
        seed = self._seed or 0
        if self._seed is None and kind != "constant":
            # Every rank draws, to stay in step with a run on one rank, and rank 0's draw counts.
            drawn = int(fs.randint(2**62, (), generator=generator, device="cpu"))
            seed = self.table.group._gather("seeding a LargeEmbedding", drawn)[0]
        self.table.reset(Initializer(kind, float(first), float(second), seed))
        return True
