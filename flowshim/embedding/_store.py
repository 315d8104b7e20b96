"""The interface of the two stores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from flowshim._core.devices import device as Device
from flowshim._core.tensor import Tensor

WEIGHT = "weight"
CHUNK_BYTES = 4 << 20

Columns = Mapping[str, Tensor | np.ndarray]


def chunk_rows(width: int) -> int:
    return max(1, CHUNK_BYTES // (4 * max(1, width)))


def spans(count: int, step: int) -> Iterator[np.ndarray]:
    """The numbers below `count`, in parts of at most `step`."""
    return (np.arange(start, min(count, start + step)) for start in range(0, count, step))


class Store(Protocol):
    """One rank's rows, by their numbers within the rank. A row has columns: its weight, and optimizer state."""

    device: Device
    fills: dict[str, float]  # the columns of optimizer state, each with the value that it starts from

    def known(self, ids: np.ndarray) -> np.ndarray:
        """Which of the rows have been written."""

    def read(self, ids: np.ndarray, columns: Sequence[str]) -> list[Tensor]:
        """Copies of known rows. Ids may repeat."""

    def write(self, ids: np.ndarray, columns: Columns) -> None:
        """The weight alone, or all columns. Ids are distinct."""

    def prefetch(self, ids: np.ndarray) -> None:
        """Brings those that are known into the fastest cache."""

    def reset_state(self, fills: dict[str, float]) -> None: ...

    def grow(self, rows: int) -> None: ...

    def clear(self) -> None: ...

    def close(self) -> None: ...


def known_ids(store: Store, rows: int, step: int) -> Iterator[np.ndarray]:
    """Those below `rows`, in parts of at most `step`."""
    for ids in spans(rows, step):
        if len(ids := ids[store.known(ids)]):
            yield ids


def copy_rows(source: Store, target: Store, rows: int, width: int) -> None:
    """Into an empty store, with their optimizer state."""
    names = [WEIGHT, *source.fills]
    target.reset_state(source.fills)
    for ids in known_ids(source, rows, chunk_rows(width * len(names))):
        target.write(ids, dict(zip(names, source.read(ids, names))))
