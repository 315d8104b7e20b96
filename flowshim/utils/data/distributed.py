"""Giving each rank its share of a dataset."""

from collections.abc import Iterator
from typing import Any, TypeVar

import flowshim as fs
from flowshim.utils.data.sampler import Sampler

_T_co = TypeVar("_T_co", covariant=True)


class DistributedSampler(Sampler[_T_co]):
    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = fs.distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = fs.distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"Invalid rank {self.rank}, rank should be in the interval [0, {self.num_replicas - 1}]")
        self.dataset = dataset
        self.epoch = 0
        self.drop_last = drop_last
        full, rest = divmod(len(dataset), self.num_replicas)
        self.num_samples = full + bool(rest and not drop_last)
        self.total_size = self.num_samples * self.num_replicas
        self.shuffle = shuffle
        self.seed = seed

    def __iter__(self) -> Iterator[Any]:
        order = range(len(self.dataset))
        if self.shuffle:
            order = fs.randperm(len(order), generator=fs.Generator().manual_seed(self.seed + self.epoch)).tolist()
        return iter([order[i % len(order)] for i in range(self.rank, self.total_size, self.num_replicas)])

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
