"""Ranks with a simulated GPU each. The argument says whether each sees all GPUs, or "one"."""

import copy
import os
import sys

import collectives

import flowshim as torch
import flowshim.distributed as dist
from compat_tests.simulated_cuda import counted
from flowshim import nn

sees_all = sys.argv[1] != "one"
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def check_contexts():
    assert all(torch.cuda.get_device_properties(i).major == 8 for i in range(torch.cuda.device_count()))
    torch.manual_seed(0)
    torch.cuda.set_device(rank if sees_all else 0)
    torch.randn(3).pin_memory().cuda() + torch.randn(3, device="cuda")
    torch.cuda.synchronize()
    seen = sys.simulated_cuda.simulated_cuda_counts().decode()
    assert [i for i in range(size) if f"context on {i}" in seen] == [torch.cuda.current_device()], seen


def check_that_collectives_stay_on_the_gpus():
    own, every = torch.full([2, 2], rank + 1.0).cuda(), torch.empty(size, 2, 2).cuda()
    uneven, flags = [torch.empty(i).cuda() for i in range(size)], torch.tensor([rank == 1, rank == 0]).cuda()
    most, elsewhere, part = own.half(), own.to(0, copy=True), torch.empty(2, 2).cuda()
    with counted() as counts:
        dist.all_gather_into_tensor(every, own.t())
        dist.all_gather(uneven, own.view(-1)[:rank])
        dist.all_reduce(most, dist.ReduceOp.MAX)
        dist.reduce_scatter_tensor(part, every)
        dist.broadcast(flags, 1)
    assert counts["nccl"] and not counts["device_to_host"], counts
    dist.all_reduce(elsewhere)
    assert every[:, 0, 0].tolist() == [*range(1, size + 1)] and uneven[1].tolist() == [2] and (most == size).all()
    assert (part == own * size).all() and flags.tolist() == [True, False] and (elsewhere == every.sum(0).to(0)).all()


def check_training():
    torch.manual_seed(0)
    x, y = torch.randn(4 * size, 2, 5, 5), torch.randn(4 * size, 3)
    alone = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Flatten(), nn.Linear(27, 3))
    own = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)).cuda()
    for tensor in own.state_dict().values():
        tensor += rank
    together = nn.parallel.DistributedDataParallel(own, device_ids=["cuda"])
    for model, data, target in ((alone, x, y), (together, x[rank::size], y[rank::size].cuda())):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        with counted() as counts:
            for _ in range(3):
                optimizer.zero_grad()
                nn.functional.mse_loss(model(data), target).backward()
                optimizer.step()
    assert not sees_all or (counts["nccl"] and not counts["device_to_host"] + counts["synchronize"]), counts
    torch.testing.assert_close(own.cpu().state_dict(), alone.state_dict(), atol=1e-5, rtol=1e-4)


def check_a_parameter_that_one_rank_leaves_out():
    class Branches(nn.ParameterList):
        def forward(self):
            return self[min(rank, 1)].sum()

    model = Branches(torch.ones(2) for _ in range(3)).cuda()
    together = nn.parallel.DistributedDataParallel(model)
    with counted() as counts:
        (together() * size).backward()
    assert [model[0].grad.tolist(), model[1].grad.tolist(), model[2].grad] == [[1, 1], [size - 1] * 2, None]
    assert not sees_all or not counts["device_to_host"], counts


def check_global_tensors():
    import oneflow

    everywhere, sbp = oneflow.placement.all("cuda"), oneflow.sbp
    rows = torch.full([2, size], rank + 1.0).cuda().to_global(everywhere, sbp.split(0))
    assert rows.to_global(everywhere, sbp.broadcast).to_local()[::2, 0].tolist() == [*range(1, size + 1)]
    assert rows.sum().item() == size * size * (size + 1)


check_contexts()
dist.init_process_group("nccl")
with torch.device("cuda"):
    collectives.reductions(rank, size)
    collectives.movements(rank, size)
check_training()
check_a_parameter_that_one_rank_leaves_out()
if sees_all:
    check_that_collectives_stay_on_the_gpus()
    check_global_tensors()
print(f"rank {rank} passed", flush=True)
