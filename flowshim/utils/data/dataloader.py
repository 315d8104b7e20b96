"""DataLoader: a dataset, an order, and optionally processes that read ahead."""

import itertools
import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import flowshim as fs
from flowshim.utils.data import _utils
from flowshim.utils.data._utils.collate import default_collate, default_convert
from flowshim.utils.data._utils.fetch import Fetcher
from flowshim.utils.data._utils.pool import WorkerPool
from flowshim.utils.data._utils.worker import get_worker_info
from flowshim.utils.data.dataset import Dataset, IterableDataset
from flowshim.utils.data.sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler, _draw_seed

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "_utils",
    "default_collate",
    "default_convert",
    "get_worker_info",
]

_T_co = TypeVar("_T_co", covariant=True)
_collate_fn_t = Callable[[list], Any]
_worker_init_fn_t = Callable[[int], None]
_FIXED = ("batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers")
_COPIED = """_dataset_kind _IterableDataset_len_called _auto_collation drop_last num_workers prefetch_factor timeout
    collate_fn persistent_workers""".split()


class _DatasetKind:
    Map = 0
    Iterable = 1

    @staticmethod
    def create_fetcher(
        kind: int, dataset: Dataset, auto_collation: bool, collate_fn: _collate_fn_t, drop_last: bool
    ) -> Fetcher:
        fetcher = Fetcher(kind == _DatasetKind.Iterable, dataset, auto_collation, collate_fn, drop_last)
        fetcher.restart()
        return fetcher


class _InfiniteConstantSampler(Sampler):
    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


def _check_workers(
    num_workers: int, timeout: float, prefetch_factor: int | None, persistent: bool, context: Any
) -> None:
    if num_workers < 0 or timeout < 0 or (prefetch_factor is not None and prefetch_factor <= 0):
        raise ValueError("num_workers and timeout should be non-negative, and prefetch_factor positive")
    options = {"prefetch_factor": prefetch_factor, "persistent_workers": persistent, "multiprocessing_context": context}
    for name, value in options.items():
        if value and not num_workers:
            raise ValueError(f"{name} option needs num_workers > 0")


class DataLoader(Generic[_T_co]):
    __initialized = False
    _IterableDataset_len_called: int | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Any = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Any = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        _check_workers(num_workers, timeout, prefetch_factor, persistent_workers, multiprocessing_context)
        iterable = isinstance(dataset, IterableDataset)
        if iterable and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError("DataLoader with IterableDataset: expected no shuffle, sampler or batch_sampler option")
        if sampler is not None and shuffle:
            raise ValueError("sampler option is mutually exclusive with shuffle")
        if batch_sampler is not None:
            if batch_size != 1 or shuffle or sampler is not None or drop_last:
                raise ValueError(
                    "batch_sampler option is mutually exclusive with batch_size, shuffle, sampler, and drop_last"
                )
            batch_size = None
        elif batch_size is None and drop_last:
            raise ValueError("batch_size=None option disables auto-batching and is mutually exclusive with drop_last")
        if iterable:
            sampler = _InfiniteConstantSampler()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        self.dataset = dataset
        self._dataset_kind = _DatasetKind.Iterable if iterable else _DatasetKind.Map
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.sampler = sampler
        self.batch_sampler = batch_sampler if batch_size is None else BatchSampler(sampler, batch_size, drop_last)
        self.generator = generator
        if collate_fn is None:
            collate_fn = default_collate if self._auto_collation else default_convert
        self.collate_fn = collate_fn
        self.num_workers = num_workers
        self.prefetch_factor = (prefetch_factor or 2) if num_workers else None
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self._iterator: _BaseDataLoaderIter | None = None
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED:
            raise ValueError(f"{name} attribute should not be set after {type(self).__name__} is initialized")
        super().__setattr__(name, value)

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def check_worker_number_rationality(self) -> None:
        if self.num_workers > (cores := len(os.sched_getaffinity(0))):
            warnings.warn(f"This DataLoader has {self.num_workers} workers for {cores} cores", stacklevel=2)

    def _get_iterator(self) -> "_BaseDataLoaderIter":
        return _MultiProcessingDataLoaderIter(self) if self.num_workers else _SingleProcessDataLoaderIter(self)

    def __iter__(self) -> "_BaseDataLoaderIter":
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if self._iterator is None or not self._iterator._restart():
            self._iterator = self._get_iterator()
        return self._iterator

    def __len__(self) -> int:
        if self._dataset_kind == _DatasetKind.Map:
            return len(self._index_sampler)
        return len(
            self.dataset if self.batch_size is None else BatchSampler(self.dataset, self.batch_size, self.drop_last)
        )


class _BaseDataLoaderIter:
    def __init__(self, loader: DataLoader) -> None:
        self._dataset = loader.dataset
        self._index_sampler = loader._index_sampler
        self._sampler_iter = iter(self._index_sampler)
        self._base_seed = _draw_seed(loader.generator)  # drawn without workers too, as PyTorch does
        is_iterable = loader._dataset_kind == _DatasetKind.Iterable  # fastai's dataset says so in no other way
        self._fetcher = Fetcher(
            is_iterable, loader.dataset, loader._auto_collation, loader.collate_fn, loader.drop_last
        )
        self._pin_memory = loader.pin_memory and fs.cuda.is_available()
        self._num_yielded = 0
        # Only libraries' subclasses read the rest.
        for name in _COPIED:
            setattr(self, f"_{name.lstrip('_')}", getattr(loader, name))
        self._pin_memory_device = "cuda" if self._pin_memory else None
        self._shared_seed = None
        in_group = fs.distributed.is_initialized()
        self._world_size: int = fs.distributed.get_world_size() if in_group else 1
        self._rank: int = fs.distributed.get_rank() if in_group else 0

    def _reset(self, loader: DataLoader, first_iter: bool = False) -> None:
        self._sampler_iter, self._num_yielded = iter(self._index_sampler), 0

    def _next_index(self) -> object:
        return next(self._sampler_iter)

    def __iter__(self) -> "_BaseDataLoaderIter":
        return self

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __next__(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        return _utils.pin_memory.pin_memory(batch) if self._pin_memory else batch

    next = __next__  # PyTorch had this until 1.13

    def _next_data(self) -> Any:
        raise NotImplementedError

    def _restart(self) -> bool:
        """Starts another epoch, if this iterator can."""
        return False

    def __getstate__(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} cannot be pickled")


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader) -> None:
        super().__init__(loader)
        self._fetcher.restart()

    def _next_data(self) -> Any:
        return self._fetcher.fetch(self._next_index())


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader) -> None:
        super().__init__(loader)
        self._persistent = loader.persistent_workers
        self._pool = WorkerPool(loader, self._fetcher, self._base_seed)
        self._workers = self._pool.processes
        self._restart()

    def _restart(self) -> bool:
        if self._pool.closed:
            return False
        self._num_yielded = 0
        self._pool.start_epoch(iter(self._index_sampler))
        return True

    def _next_data(self) -> Any:
        try:
            return self._pool.next_batch()
        except StopIteration:
            if not self._persistent:
                self._shutdown_workers()
            raise

    def _shutdown_workers(self) -> None:
        self._pool.close()
