"""What stands for a LargeEmbedding's weight and its gradient, before modules, optimizers and initialisers."""

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

import flowshim as fs
from flowshim import _prims as prims
from flowshim._backend import flow
from flowshim._core.arrays import from_array, to_array
from flowshim._core.errors import refuse
from flowshim._core.primitives import bare
from flowshim._core.tensor import Tensor
from flowshim.distributed._group import ProcessGroup
from flowshim.embedding._initializer import Initializer
from flowshim.embedding._shard import Shard
from flowshim.embedding._store import Store, chunk_rows
from flowshim.nn._rows import RowParameter
from flowshim.optim._rule import RuleOptimizer

_INSTEAD = (
    "Read rows with table(ids), scan them with table.chunks() or table.topk(), keep them at unit length with "
    "LargeEmbedding(normalize=2), or copy a table that fits in memory with table.to_dense()."
)


def refuse_whole(what: str) -> NoReturn:
    refuse(f"{what} on a LargeEmbedding's weight", f"it would load the whole table. {_INSTEAD}")


def row_numbers(ids: Any, count: int) -> np.ndarray:
    numbers = np.array(to_array(ids) if isinstance(ids, Tensor) else ids)
    if numbers.dtype.kind not in "iu":
        raise RuntimeError(f"Expected indices of an integer type, but got {numbers.dtype}")
    if numbers.size and not (0 <= numbers.min() and numbers.max() < count):
        raise IndexError(
            f"index out of range in self: the table has {count} rows, and ids go from {numbers.min()} to "
            f"{numbers.max()}"
        )
    return numbers.astype(np.int64, copy=False).ravel()


class RowGradient:
    """The gradient of the rows that were read and that this rank holds: `values[i]` is that of row `ids[i]`."""

    is_sparse = True
    requires_grad = False

    def __init__(self, ids: np.ndarray, values: Tensor, group: ProcessGroup) -> None:
        self.ids, self.values, self._group = ids, values, group
        self.device, self.dtype = values.device, values.dtype

    @property
    def data(self) -> "RowGradient":
        return self

    def detach(self) -> "RowGradient":
        return self

    def norm(self, p: float = 2.0) -> Tensor:
        own = float(fs.linalg.vector_norm(self.values, p)) if len(self.ids) else 0.0
        return fs.linalg.vector_norm(
            self.values.new_tensor(self._group._gather("a LargeEmbedding's gradient norm", own)), p
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("mul_", "div_", "clamp_", "zero_", "nan_to_num_"):
            return getattr(self.values, name)
        raise AttributeError(
            f"a LargeEmbedding's gradient has `ids` and `values` for the rows that were read, but no {name!r}"
        )

    def _refuse_as_tensor(self) -> NoReturn:
        refuse("ops on a LargeEmbedding's gradient", "it has `ids` and `values`, for the rows that were read")


class TableWeight(RowParameter):
    ndim = 2
    dtype = flow.float32
    is_sparse = is_meta = is_global = False
    grad_fn = None

    def __init__(self, shard: Shard, group: ProcessGroup, seed: int | None) -> None:
        self._open: Shard | None = shard
        self._group, self._seed = group, seed
        self.shape = fs.Size(shard.shape)
        self.device = shard.store.device  # where lookups arrive
        self.requires_grad = True
        self._arrived: list[tuple[np.ndarray, Tensor]] = []
        self._gradient: RowGradient | None = None
        self._was_read = self._warned = False

    @property
    def _shard(self) -> Shard:
        if self._open is None:
            raise RuntimeError("this LargeEmbedding has been closed")
        return self._open

    def _by_owner(self, ids: np.ndarray) -> list[np.ndarray]:
        """For each rank, the positions in `ids` of its rows."""
        owners = ids % self._group.size()
        return [np.flatnonzero(owners == rank) for rank in range(self._group.size())]

    def _gather(self, ids: np.ndarray, read: Callable[[np.ndarray], Tensor]) -> Tensor:
        if self._group.size() == 1:
            return read(ids)
        positions, label = self._by_owner(ids), f"a lookup in a LargeEmbedding of shape {tuple(self.shape)}"
        asked = self._group._exchange(label, [ids[part] for part in positions])
        answers = np.split(
            np.array(to_array(read(np.concatenate(asked)))), np.cumsum([len(part) for part in asked])[:-1]
        )
        rows = np.empty((len(ids), self.shape[1]), np.float32)
        for part, values in zip(positions, self._group._exchange(label, answers)):
            rows[part] = values
        return from_array(rows, fs.float32, {"device": self.device})

    def _move_to(self, store: Store) -> None:
        self._shard.move_to(store)
        self._arrived = [(ids, grad.to(store.device)) for ids, grad in self._arrived]
        if self._gradient is not None:
            self._gradient = RowGradient(self._gradient.ids, self._gradient.values.to(store.device), self._group)

    def _receive(self, ids: np.ndarray, grad: Tensor) -> None:
        device = self._shard.store.device
        self._arrived.append((ids, bare(grad) if grad.device == device else grad.detach().to(device)))

    def _collect(self) -> None:
        """Sends each row's gradient to its rank, averaged over ranks as DistributedDataParallel does, and sums."""
        parts, self._arrived, self._was_read = self._arrived, [], False
        place = {"device": self._shard.store.device}
        if self._group.size() > 1:
            ids = np.concatenate([np.empty(0, np.int64), *(ids for ids, _ in parts)])
            values = np.concatenate(
                [np.empty((0, self.shape[1]), np.float32), *(np.array(to_array(grad)) for _, grad in parts)]
            )
            outgoing = [
                (ids[part], values[part] / self._group.size()) if parts else None for part in self._by_owner(ids)
            ]
            incoming = self._group._exchange("a LargeEmbedding's update", outgoing)
            parts = [(ids, from_array(values, fs.float32, place)) for ids, values in filter(None, incoming)]
        if not parts:
            return
        if self._gradient is not None:
            parts.append((self._gradient.ids, self._gradient.values))
        ids, inverse = np.unique(np.concatenate([ids for ids, _ in parts]), return_inverse=True)
        with fs.no_grad():
            values = fs.cat([grad for _, grad in parts])
            if len(ids):
                values = prims.sum_rows(values, from_array(inverse, fs.int64, place), 0, len(ids))
        self._gradient = RowGradient(ids, values, self._group)

    @property
    def grad(self) -> RowGradient | None:
        if self._arrived or self._was_read and self._group.size() > 1:
            self._collect()
        return self._gradient

    @grad.setter
    def grad(self, value: None) -> None:
        if value is not None:
            refuse_whole("assigning a gradient")
        self._arrived, self._gradient = [], None

    def _step(self, optimizer: Any, group: dict[str, Any]) -> None:
        if (grad := self.grad) is None:
            return
        name = type(optimizer).__name__
        if not isinstance(optimizer, RuleOptimizer) or not optimizer._elementwise:
            refuse(f"{name} for a LargeEmbedding", "it needs the whole table. SGD, Adagrad, Adam and their kin do not")
        if group.get("dampening") and group.get("momentum"):
            refuse("dampening for a LargeEmbedding", "a row cannot tell its first step")
        if not self._warned and optimizer._moves_unread_rows(group):
            self._warned = True
            warnings.warn(
                f"With these settings, {name} updates only the rows of a LargeEmbedding that were read, where PyTorch "
                "would go on moving all rows of a dense table. SparseAdam, and SGD or Adagrad without momentum and "
                "weight decay, give PyTorch's numbers.",
                stacklevel=4,
            )
        self._shard.update(grad.ids, grad.values, optimizer, group, optimizer.state[self])

    def _reset(self, kind: str, first: float, second: float, generator: Any) -> "TableWeight":
        seed = draw_seed(self._group, generator) if self._seed is None and kind != "constant" else self._seed or 0
        self._shard.reset(Initializer(kind, float(first), float(second), seed))
        return self

    def uniform_(self, a: float = 0.0, b: float = 1.0, *, generator: Any = None) -> "TableWeight":
        return self._reset("uniform", a, b, generator)

    def normal_(self, mean: float = 0.0, std: float = 1.0, *, generator: Any = None) -> "TableWeight":
        return self._reset("normal", mean, std, generator)

    def fill_(self, value: float) -> "TableWeight":
        return self._reset("constant", value, 0.0, None)

    def zero_(self) -> "TableWeight":
        return self.fill_(0.0)

    def copy_(self, source: Any) -> "TableWeight":
        """`source` is a tensor, or an array, which may be memory-mapped."""
        if tuple(source.shape) != tuple(self.shape):
            raise ValueError(f"cannot copy a weight of shape {tuple(source.shape)} into a table of {tuple(self.shape)}")
        step = chunk_rows(self.shape[1])
        for start in range(0, self.shape[0], step):
            part = source[start : start + step]
            self._shard.assign(
                np.arange(start, start + len(part)), to_array(part) if isinstance(part, Tensor) else part
            )
        return self

    def __setitem__(self, ids: Any, values: Any) -> None:
        if isinstance(ids, (slice, tuple)) or ids is ...:
            refuse_whole("assigning to a slice")
        numbers = row_numbers(ids, self.shape[0])
        values = np.broadcast_to(
            to_array(values) if isinstance(values, Tensor) else values, (*np.shape(ids), self.shape[1])
        )
        distinct, last = np.unique(numbers[::-1], return_index=True)
        self._shard.assign(distinct, values.reshape(-1, self.shape[1])[::-1][last])

    @property
    def data(self) -> "TableWeight":
        return self

    @data.setter
    def data(self, source: Any) -> None:
        if source is not self:
            self.copy_(source)

    def detach(self) -> "TableWeight":
        return self

    def requires_grad_(self, requires_grad: bool = True) -> "TableWeight":
        self.requires_grad = requires_grad
        return self

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return self.shape[0] * self.shape[1]

    def dim(self) -> int:
        return 2

    nelement, ndimension = numel, dim

    def element_size(self) -> int:
        return 4

    def is_floating_point(self) -> bool:
        return True

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<the weight of a LargeEmbedding, {self.shape[0]} x {self.shape[1]}>"

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(Tensor, name):
            refuse_whole(f".{name}")
        raise AttributeError(f"a LargeEmbedding's weight has no attribute {name!r}")

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        refuse("pickling or copying a LargeEmbedding", "save its state_dict(), which refers to a snapshot")

    def _refuse_as_tensor(self, *operands: Any, **options: Any) -> NoReturn:
        refuse_whole("an op")

    __getitem__ = __array__ = __neg__ = __pow__ = __matmul__ = __rmatmul__ = _refuse_as_tensor
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse_as_tensor


def draw_seed(group: ProcessGroup, generator: Any = None) -> int:
    """Every rank draws, to stay in step with a run on one rank, and rank 0's draw counts."""
    drawn = int(fs.randint(2**62, (), generator=generator, device="cpu"))
    return group._gather("seeding a LargeEmbedding", drawn)[0]
