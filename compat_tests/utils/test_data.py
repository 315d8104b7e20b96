import collections
import itertools
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import flowshim
from flowshim.utils.data import DataLoader

Pair = collections.namedtuple("Pair", "left right")

pytestmark = pytest.mark.cpu_only  # a forked worker can have no GPU


@pytest.mark.parametrize(
    "options",
    """shuffle=True shuffle=True,drop_last=True shuffle=True,generator=torch.Generator().manual_seed(3)
    shuffle=True,num_workers=2 shuffle=True,num_workers=2,persistent_workers=True sampler=RandomSampler(d,True,40)
    sampler=RandomSampler(d,num_samples=25) sampler=SubsetRandomSampler([1,5,7,8])
    sampler=WeightedRandomSampler(range(10),7) sampler=WeightedRandomSampler(range(10),5,False)
    sampler=DistributedSampler(d,3,1) sampler=DistributedSampler(d,3,2,seed=4,drop_last=True)""".split(),
)
def test_order_of_batches(same_as_torch, options):
    def run(torch):
        data = torch.utils.data
        whole = data.TensorDataset(torch.arange(14), torch.randn(14, 2))
        loader = eval(
            f"DataLoader(d,3,{options})", {**vars(data), "torch": torch, "d": data.random_split(whole, [0.7, 0.3])[0]}
        )
        return len(loader), list(loader), list(loader), torch.rand(1)

    same_as_torch(run)


@pytest.mark.parametrize("batch_size", [2, None])
def test_collation(same_as_torch, batch_size):
    sample = {
        "array": np.ones((2, 3), "float32"),
        "pair": Pair(1, 2.5),
        "text": "a",
        "nested": (np.int32(1), [True, np.float64(2)]),
    }
    same_as_torch(lambda torch: list(torch.utils.data.DataLoader([sample] * 3, batch_size)))


def test_joined_datasets(same_as_torch):
    def run(torch):
        data = torch.utils.data
        joined = data.TensorDataset(torch.arange(2)) + data.Subset(data.TensorDataset(torch.arange(9)), [7, 4])
        return joined[-1], list(data.DataLoader(data.StackDataset(a=joined, b=range(4)), 3))

    same_as_torch(run)


@pytest.mark.parametrize("workers", [0, 3])
def test_workers_are_seeded_and_streams_interleave_as_in_pytorch(same_as_torch, workers):
    def run(torch):
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                info = torch.utils.data.get_worker_info()
                for _ in range(3 * info.id + 1 if info else 5):
                    yield torch.rand(1), random.random(), np.random.rand()

        random.seed(0)
        np.random.seed(0)
        return list(torch.utils.data.DataLoader(Stream(), 2, num_workers=workers))

    same_as_torch(run)


def test_spawned_workers():
    dataset = flowshim.utils.data.TensorDataset(flowshim.arange(4.0))
    assert [batch.tolist() for (batch,) in DataLoader(dataset, 2, num_workers=1, multiprocessing_context="spawn")] == [
        [0, 1],
        [2, 3],
    ]


class Faulty:
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.fault() if index == 3 else np.zeros(100_000)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: {}["label"], KeyError, "worker process 1(.|\n)*label"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "killed by SIGKILL"),
        (lambda: os._exit(3), RuntimeError, "status 3"),
        (lambda: time.sleep(60), RuntimeError, "timed out"),
    ],
)
def test_a_failing_worker_raises_in_the_main_process(fault, error, message):
    batches = iter(DataLoader(Faulty(fault), num_workers=2, timeout=5 if message == "timed out" else 0))
    workers = list(batches._workers)
    with pytest.raises(error, match=message):
        list(batches)
    batches._shutdown_workers()
    assert not any(worker.is_alive() for worker in workers)


def test_workers_end_with_an_abandoned_iterator():
    batches = iter(DataLoader(Faulty(int), num_workers=2))
    workers = list(batches._workers)
    next(batches)
    del batches
    assert not any(worker.is_alive() for worker in workers)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_workers_do_not_outlive_the_program(ending):
    loader = "flowshim.utils.data.DataLoader(range(99), num_workers=2)"
    program = f"import os, flowshim; it = iter({loader}); print(next(it).item(), flush=True); {ending}"
    # The pipes close only when the workers, which hold them too, are gone.
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100).stdout == "0\n"


@pytest.mark.parametrize("is_iterable", [False, True])
def test_a_librarys_iterator_can_be_built_from_the_parts(same_as_torch, is_iterable):
    def run(torch):
        data = torch.utils.data

        class Stream(data.IterableDataset):
            def __iter__(self):
                return iter(range(5))

        class Iterator(data.dataloader._BaseDataLoaderIter):
            def __init__(self, loader):
                super().__init__(loader)
                settings = self._dataset_kind, self._dataset, self._auto_collation, self._collate_fn, self._drop_last
                self.fetcher = data._DatasetKind.create_fetcher(*settings)

            def _next_data(self):
                return self.fetcher.fetch(self._next_index())

        loader = data.DataLoader(Stream() if is_iterable else range(5), 2)
        loader.check_worker_number_rationality()
        it = Iterator(loader)
        batches = list(itertools.islice(it, 9))
        facts = it._num_yielded, it._num_workers, it._timeout, it._world_size, it._rank, it._shared_seed
        return batches, facts, is_iterable and it.fetcher.ended

    same_as_torch(run)
