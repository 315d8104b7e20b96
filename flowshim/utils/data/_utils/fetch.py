"""Reading one batch from a dataset."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.utils.data._utils.collate import default_collate
from flowshim.utils.data.dataset import Subset, TensorDataset, _fetch


def _gathered(dataset: Any, indices: Any) -> list[Tensor] | None:
    """A TensorDataset's batch in one op for each tensor, instead of one for each sample."""
    while type(dataset) is Subset and isinstance(dataset.indices, (list, range)):
        dataset, indices = dataset.dataset, [dataset.indices[i] for i in indices]
    if type(dataset) is not TensorDataset or not isinstance(indices, list) or set(map(type, indices)) != {int}:
        return None
    if not all(isinstance(tensor, Tensor) and not tensor.is_sparse for tensor in dataset.tensors):
        return None
    rows = fs.tensor(np.array(indices), device="cpu")
    return [tensor[rows] for tensor in dataset.tensors]


class Fetcher:
    def __init__(
        self, is_iterable: bool, dataset: Any, batched: bool, collate_fn: Callable[[Any], Any], drop_last: bool
    ) -> None:
        self.is_iterable = is_iterable
        self.dataset = dataset
        self.batched = batched
        self.collate_fn = collate_fn
        self.drop_last = drop_last
        self.dataset_iter: Iterator | None = None
        self.ended = False

    def restart(self) -> None:
        if self.is_iterable:
            self.dataset_iter, self.ended = iter(self.dataset), False

    def fetch(self, indices: Any) -> Any:
        if not self.batched:
            return self.collate_fn(self.dataset[indices] if self.dataset_iter is None else next(self.dataset_iter))
        if self.dataset_iter is None:
            batch = _gathered(self.dataset, indices) if self.collate_fn is default_collate else None
            return batch or self.collate_fn(_fetch(self.dataset, indices))
        samples = [] if self.ended else list(itertools.islice(self.dataset_iter, len(indices)))
        if len(samples) < len(indices):
            self.ended = True
            if self.drop_last or not samples:
                raise StopIteration
        return self.collate_fn(samples)
