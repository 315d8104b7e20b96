"""The rows that lookups have brought up to date, so that the step which follows need not do it again."""

import numpy as np

from flowshim._core.arrays import to_array
from flowshim._core.tensor import Tensor
from flowshim.embedding._lines import copy_runs

_MOST_BYTES = 32 << 20


class KeptRows:
    """On the host. They are good for one `version` of the table."""

    def __init__(self) -> None:
        self._version, self._bytes = -1, 0
        self._lookups: list[tuple[np.ndarray, list[Tensor]]] = []

    def keep(self, version: int, ids: np.ndarray, columns: list[Tensor]) -> None:
        if version != self._version:
            self._version, self._bytes, self._lookups = version, 0, []
        self._bytes += columns[0].nbytes * len(columns) + 1024
        if self._bytes <= _MOST_BYTES:
            self._lookups.append((ids, columns))

    def take(self, version: int, ids: np.ndarray) -> list[Tensor] | None:
        """All columns of these rising ids, if all are here."""
        lookups, self._lookups, self._bytes = self._lookups, [], 0
        if version != self._version or not lookups or not len(ids):
            return None
        is_found, moves = np.zeros(len(ids), bool), []
        for own, _ in lookups:
            places = np.minimum(np.searchsorted(ids, own), len(ids) - 1)
            rows = np.flatnonzero(ids[places] == own)
            is_found[places[rows]] = True
            moves.append((places[rows], rows))
        if not is_found.all():
            return None
        width = lookups[0][1][0].shape[1]
        wholes = [column.new_empty((len(ids), width)) for column in lookups[0][1]]
        for number, whole in enumerate(map(to_array, wholes)):
            for (_, columns), (places, rows) in zip(lookups, moves):
                copy_runs(whole, places * width, to_array(columns[number]), rows * width, width)
        return wholes
