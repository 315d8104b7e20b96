"""Each rank trains on its part of every batch, and compares with PyTorch training on all of it."""

import contextlib
import sys
import warnings

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.embedding.transe import batches, margin_loss
from compat_tests.oracle import assert_same, plain
from flowshim import distributed as dist
from flowshim.embedding import LargeEmbedding
from flowshim.nn.parallel import DistributedDataParallel

dist.init_process_group()
RANK, SIZE = dist.get_rank(), dist.get_world_size()


def mean_over_ranks(loss):
    loss = loss.detach().clone()
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    return loss


def classifier(framework, parallel):
    nn = framework.nn
    framework.manual_seed(RANK if parallel else 0)
    model = nn.Sequential(
        nn.Embedding(9, 5, sparse=True), nn.Linear(5, 300), nn.BatchNorm1d(300), nn.Tanh(), nn.Linear(300, 3)
    )
    model[1].unused = nn.Parameter(framework.ones(1))
    if parallel:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    wrapped = DistributedDataParallel(model) if parallel else model
    optimizer, losses, random = framework.optim.SGD(wrapped.parameters(), 0.05, 0.5), [], np.random.default_rng(0)
    for step in range(10):
        ids = framework.tensor(random.integers(9, size=12)[slice(RANK, None, SIZE) if parallel else slice(None)])
        with wrapped.no_sync() if parallel and step % 2 == 0 else contextlib.nullcontext():
            loss = nn.functional.cross_entropy(wrapped(ids), ids % 3)
            loss.backward()
        losses.append(mean_over_ranks(loss) if parallel else loss)
        if step % 2:
            optimizer.step()
            optimizer.zero_grad()
    return plain(framework, [losses, dict(model.state_dict()), model[1].unused.grad])


class TransE(flowshim.nn.Module):
    def __init__(self, entities, relations):
        super().__init__()
        self.entities = LargeEmbedding.from_pretrained(
            entities, path=sys.argv[1], freeze=False, normalize=2, store="disk"
        )
        self.relations = flowshim.nn.Embedding.from_pretrained(flowshim.tensor(relations), freeze=False)

    def forward(self, batch):
        return margin_loss(flowshim, self.entities, self.relations, batch)


def transe():
    start = np.random.default_rng(0).standard_normal((2, 51, 8)).astype("float32")
    model = DistributedDataParallel(TransE(*start))
    tables = [torch.nn.Embedding.from_pretrained(torch.tensor(weight), freeze=False) for weight in start]
    ours = flowshim.optim.Adagrad(model.parameters(), 0.1, initial_accumulator_value=0.01)
    theirs = torch.optim.Adagrad([table.weight for table in tables], 0.1, initial_accumulator_value=0.01)
    for batch in batches(51, 30):
        tables[0].weight.data = torch.nn.functional.normalize(tables[0].weight.data)
        want, got = margin_loss(torch, *tables, batch), model(batch[:, RANK::SIZE])
        norms = []
        for framework, optimizer, loss in ((torch, theirs, want), (flowshim, ours, got)):
            optimizer.zero_grad()
            loss.backward()
            norms.append(framework.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.5).item())
            optimizer.step()
        np.testing.assert_allclose([mean_over_ranks(got).item(), norms[1]], [want.item(), norms[0]], atol=1e-5)
    table, whole = model.module.entities, torch.nn.functional.normalize(tables[0].weight.data)
    assert_same(plain(torch, whole), plain(flowshim, table.to_dense()), 0, 1e-5)
    assert table.topk(flowshim.tensor(whole[RANK : RANK + 1].numpy()), 1, p=2)[1].item() == RANK
    model.state_dict()
    dense = table.to_dense().numpy()
    if RANK == 0:
        np.save(f"{sys.argv[1]}.npy", dense)
    with pytest.raises(RuntimeError, match="out of step.*snapshot"):
        model.state_dict() if RANK == 0 else table(flowshim.tensor([1]))


warnings.simplefilter("ignore")
assert_same(classifier(torch, False), classifier(flowshim, True))
transe()
print(f"rank {RANK} passed", flush=True)
