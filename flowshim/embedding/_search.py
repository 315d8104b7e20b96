"""Scoring queries against all rows, a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import flowshim as fs
from flowshim._core.arrays import array_beside, to_array
from flowshim._core.tensor import Tensor
from flowshim.embedding._store import chunk_rows, spans
from flowshim.embedding._table import Limit, Table

Score = Callable[[Tensor, Tensor], Tensor]
_SCORES_AT_ONCE = 1 << 22


@dataclass
class Search:
    table: Table
    limit: Limit | None
    queries: Tensor
    p: float | None
    score: Score | None
    largest: bool | None

    def __post_init__(self) -> None:
        queries, width = self.queries, self.table.shape[1]
        if self.p is not None and self.score is not None:
            raise ValueError("give either p or score, not both")
        if self.score is None and (queries.dim() != 2 or queries.shape[1] != width):
            raise ValueError(f"queries must have shape (count, {width}), not {tuple(queries.shape)}")
        self.largest = self.p is None if self.largest is None else self.largest
        most = max(self.table.group._gather("searching a LargeEmbedding", len(queries)))
        self._step = min(chunk_rows(width), max(1, _SCORES_AT_ONCE // max(1, most)))

    def _scores(self, wanted: Callable[[np.ndarray], bool] = lambda _: True) -> Iterator[tuple[np.ndarray, Tensor]]:
        for ids in filter(wanted, spans(self.table.shape[0], self._step)):
            rows, queries = self.table.look_up(ids, False, self.limit, lasting=False), self.queries
            if self.score is not None:
                yield ids, self.score(queries, rows)
            else:
                yield ids, queries @ rows.t() if self.p is None else fs.cdist(queries, rows, self.p)

    @fs.no_grad()
    def best(self, k: int) -> tuple[Tensor, Tensor]:
        best: list[Tensor] = []
        for ids, scores in self._scores():
            values, places = scores.topk(min(k, len(ids)), 1, self.largest)
            found = [values, places + int(ids[0])]
            candidates = [fs.cat(pair, 1) for pair in zip(best, found)] or found
            values, places = candidates[0].topk(min(k, candidates[0].shape[1]), 1, self.largest)
            best = [values, candidates[1].gather(1, places)]
        return best[0], best[1]

    def _of_targets(self, targets: np.ndarray) -> Tensor:
        """From the very chunks that they are compared with, so that equal rows tie."""
        everyone = np.concatenate(self.table.group._gather("ranking in a LargeEmbedding", targets))
        starts, own = set((everyone // self._step * self._step).tolist()), np.zeros(len(targets))
        dtype = fs.float32
        for ids, scores in self._scores(lambda ids: ids[0] in starts):
            here, dtype = np.flatnonzero((ids[0] <= targets) & (targets <= ids[-1])), scores.dtype
            own[here] = to_array(
                scores[tuple(array_beside(x, scores, fs.int64) for x in (here, targets[here] - ids[0]))]
            )
        return fs.tensor(own, dtype=dtype, device=self.table.device).unsqueeze(1)

    @fs.no_grad()
    def ranks(self, targets: np.ndarray, excluded: Sequence[np.ndarray]) -> Tensor:
        own = self._of_targets(targets)
        askers = np.repeat(np.arange(len(targets)), [len(rows) + 1 for rows in excluded])
        left_out = np.concatenate([np.empty(0, np.int64), *(np.append(*each) for each in zip(excluded, targets))])
        order = np.argsort(left_out)
        askers, left_out = askers[order], left_out[order]
        halves = fs.full((len(targets),), 2, dtype=fs.int64, device=own.device)  # a tie counts as half a place
        for ids, scores in self._scores():
            ahead = (scores > own if self.largest else scores < own).int() * 2 + (scores == own).int()
            part = slice(*np.searchsorted(left_out, [ids[0], ids[-1] + 1]))
            ahead[tuple(array_beside(x, ahead, fs.int64) for x in (askers[part], left_out[part] - ids[0]))] = 0
            halves += ahead.sum(1)
        return (halves.double() / 2).masked_fill(own[:, 0].isnan(), float("nan"))
