"""Collectives and DistributedDataParallel, on ranks that have a GPU each."""

import copy
import os
from functools import partial

import flowshim as fs
import flowshim.distributed as dist
from flowshim import nn
from flowshim._core.dtypes import DType
from flowshim._core.tensor import Tensor

from ..trial import ALLOWED, Trials, difference


def _join() -> None:
    fs.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")


def _everyones(size: int, dtype: DType = fs.float32) -> Tensor:
    """A row for each rank. All ranks have the same seed."""
    return fs.randint(-50, 50, [dist.get_world_size(), size]).to(dtype)


def _all_reduce(size: int, dtype: DType) -> float:
    rows = _everyones(size, dtype)
    own = rows[dist.get_rank()].cuda()
    dist.all_reduce(own)
    return difference("the sum", own, rows.sum(0), 0)


def _movements() -> None:
    rows, rank = _everyones(1001), dist.get_rank()
    last, every, part = rows[rank].cuda(), fs.empty_like(rows, device="cuda"), fs.empty(1001, device="cuda")
    dist.broadcast(last, len(rows) - 1)
    dist.all_gather_into_tensor(every, rows[rank].cuda())
    dist.reduce_scatter_tensor(part, rows.cuda())
    difference("broadcast", last, rows[-1], 0)
    difference("all_gather", every, rows, 0)
    difference("reduce_scatter", part, rows[rank] * len(rows), 0)


def _training() -> float:
    rank, size = dist.get_rank(), dist.get_world_size()
    batch = fs.randn(8 * size, 9)
    alone = nn.Sequential(nn.Linear(9, 33), nn.BatchNorm1d(33), nn.Tanh(), nn.Linear(33, 3))
    own = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)).cuda()
    for model, inputs in ((alone, batch), (nn.parallel.DistributedDataParallel(own), batch[rank::size].cuda())):
        optimizer = fs.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
    found = own.state_dict()
    return max(difference(name, found[name], x, ALLOWED[fs.float32]) for name, x in alone.state_dict().items())


def trials() -> Trials:
    yield "init_process_group", _join
    for size, dtype in ((1, fs.float32), (1 << 21, fs.float32), (1001, fs.float16), (1001, fs.int64)):
        yield f"all_reduce of {size} {dtype}", partial(_all_reduce, size, dtype)
    yield "broadcast, all_gather, reduce_scatter", _movements
    yield "DistributedDataParallel, SyncBatchNorm", _training
