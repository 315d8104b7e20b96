"""The pipes that wrap, map, filter and batch."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flowshim.utils.data.datapipes._decorator import functional_datapipe
from flowshim.utils.data.datapipes.datapipe import DataChunk, IterDataPipe


class IterableWrapper(IterDataPipe[object]):
    def __init__(self, iterable: Any, deepcopy: bool = True) -> None:
        self.iterable, self.deepcopy = iterable, deepcopy

    def __iter__(self) -> Iterator[object]:
        try:
            return iter(copy.deepcopy(self.iterable) if self.deepcopy else self.iterable)
        except TypeError:  # a generator cannot be copied
            return iter(self.iterable)

    def __len__(self) -> int:
        return len(self.iterable)


@functional_datapipe("map")
class Mapper(IterDataPipe[object]):
    def __init__(self, datapipe: Any, fn: Callable[[Any], object]) -> None:
        self.datapipe, self.fn = datapipe, fn

    def __iter__(self) -> Iterator[object]:
        return map(self.fn, self.datapipe)

    def __len__(self) -> int:
        return len(self.datapipe)


@functional_datapipe("filter")
class Filter(IterDataPipe[object]):
    def __init__(self, datapipe: Iterable[object], filter_fn: Callable[[Any], bool]) -> None:
        self.datapipe, self.filter_fn = datapipe, filter_fn

    def __iter__(self) -> Iterator[object]:
        return filter(self.filter_fn, self.datapipe)


@functional_datapipe("batch")
class Batcher(IterDataPipe[object]):
    def __init__(
        self,
        datapipe: Any,
        batch_size: int,
        drop_last: bool = False,
        wrapper_class: Callable[[list[object]], object] = DataChunk,
    ) -> None:
        if batch_size <= 0:
            raise AssertionError("Batch size is required to be larger than 0!")
        self.datapipe, self.batch_size, self.drop_last = datapipe, batch_size, drop_last
        self.wrapper_class = wrapper_class

    def __iter__(self) -> Iterator[object]:
        items = iter(self.datapipe)
        while batch := list(itertools.islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield self.wrapper_class(batch)

    def __len__(self) -> int:
        return (len(self.datapipe) + (0 if self.drop_last else self.batch_size - 1)) // int(self.batch_size)
