"""Written for PyTorch. Arguments: how the ranks start (launcher, spawn or fork), and how many."""

import os
import sys

import flowshim as torch
import flowshim.distributed as dist
import flowshim.distributed.nn
import flowshim.multiprocessing as mp


def reductions(rank, size):
    every = torch.arange(1.0, size + 1)
    operations = {"SUM": every.sum(), "AVG": every.mean(), "MAX": size, "MIN": 1, "PRODUCT": every.prod()}
    for name, want in operations.items():
        for shape in ((), (3, 1001)):
            x = torch.full(shape, rank + 1.0)
            dist.all_reduce(x, getattr(dist.ReduceOp, name))
            assert (x == want).all(), name
    for dtype in (torch.int64, torch.float16, torch.bfloat16, torch.int16, torch.complex64):
        grid = torch.ones(2, 2, dtype=dtype)
        dist.all_reduce(grid[:, 0], async_op=True).wait()
        assert grid.tolist() == [[size, 1]] * 2
    x = torch.tensor([rank + 1.0])
    dist.reduce(x, 1)
    assert x == (every.sum() if rank == 1 else rank + 1)
    dist.reduce_scatter_tensor(x, every)
    assert x == (rank + 1) * size
    leaf = torch.tensor([rank + 1.0], requires_grad=True)
    (torch.cat(torch.distributed.nn.all_gather(leaf)) * every).sum().backward()
    assert leaf.grad == (rank + 1) * size


def movements(rank, size):
    mine, every = torch.tensor([rank]), [[i] for i in range(size)]
    parts, x = [torch.zeros(1, dtype=torch.int64) for _ in range(size)], mine.clone()
    dist.all_gather(parts, mine)
    assert [part.tolist() for part in parts] == every
    dist.broadcast(x, 1)
    assert x == 1
    dist.scatter(x, [part * 2 for part in parts] if rank == 0 else None)
    assert x == 2 * rank
    dist.gather(x, parts if rank == 0 else None)
    assert rank or [part.item() for part in parts] == list(range(0, 2 * size, 2))
    swapped = torch.zeros(size)
    dist.all_to_all_single(swapped, torch.arange(float(size)) + 10 * rank)
    assert swapped.tolist() == [rank + 10 * i for i in range(size)]
    objects, chosen = [None] * size, [{"from": rank}]
    dist.all_gather_object(objects, "x" * 1000 * rank)
    dist.broadcast_object_list(chosen, 1)
    assert list(map(len, objects)) == list(range(0, 1000 * size, 1000)) and chosen == [{"from": 1}]
    for work in [dist.isend(mine, (rank + 1) % size), dist.irecv(x, (rank - 1) % size)]:
        work.wait()
    assert x == (rank - 1) % size


def groups(rank, size):
    ends, x = dist.new_group([0, size - 1]), torch.tensor([rank + 1])
    dist.all_reduce(x, group=ends)
    assert x == (size + 1 if rank in (0, size - 1) else rank + 1)
    assert dist.get_rank(ends) == {0: 0, size - 1: 1}.get(rank, -1)
    loader = torch.utils.data.DataLoader(
        range(6), 6, sampler=torch.utils.data.DistributedSampler(range(6), shuffle=False), num_workers=1
    )
    assert next(iter(loader)).tolist() == list(range(rank, 6, size))


def main(rank=-1, size=-1, more_than_a_pipe_holds=None):
    if rank >= 0:
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="12355", RANK=str(rank), WORLD_SIZE=str(size))
    dist.init_process_group("gloo", rank=rank, world_size=size)
    rank, size = dist.get_rank(), dist.get_world_size()
    for check in (reductions, movements, groups):
        check(rank, size)
    dist.barrier()
    dist.destroy_process_group()
    print(f"rank {rank} passed", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "launcher":
        main()
    else:
        mp.start_processes(main, (int(sys.argv[2]), torch.zeros(100_000)), int(sys.argv[2]), start_method=sys.argv[1])
