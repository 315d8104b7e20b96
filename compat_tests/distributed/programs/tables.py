"""Large tables on several ranks, each with a part of the batch, against PyTorch's dense table in one process."""

import contextlib
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import flowshim
from compat_tests.oracle import assert_same, plain, randn
from flowshim import distributed as dist
from flowshim.embedding import LargeEmbedding, LargeEmbeddingBag, _checkpoints, large_tables
from flowshim.embedding._streamed import results, sizes

dist.init_process_group()
RANK, SIZE, FOLDER = dist.get_rank(), dist.get_world_size(), Path(sys.argv[1])
sizes.WHOLE_BYTES = sizes.CHUNK_BYTES = 400
_checkpoints._SAVED_WHOLE, results.free_host_memory = 0, lambda: 0
warnings.simplefilter("ignore")
warnings.filterwarnings("error", ".*in place of OneEmbedding")
DEVICE = f"cuda:{RANK}" if flowshim.cuda.is_available() else "cpu"
if DEVICE != "cpu":
    flowshim.cuda.set_device(RANK)


def model_for(framework, make_table):
    class Model(framework.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = make_table(), framework.nn.Linear(6, 6)

        def forward(self, ids, step):
            rows, weight = self.head(self.table(ids)), self.table.weight
            if step % 4 == 3:
                return (
                    framework.nn.functional.cross_entropy(rows @ weight.T, ids) + (weight.norm(dim=1) - 1).relu().sum()
                )
            return rows.sin().mean()

    return Model()


def train(framework, model, optimizer, steps):
    for step in steps:
        ids = framework.tensor(np.random.default_rng(step).integers(67, size=2 * SIZE))
        optimizer.zero_grad()
        model(ids if framework is torch else ids[RANK::SIZE].to(DEVICE), step).backward()
        framework.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step == 5:
            weight = getattr(model, "module", model).table.weight
            weight.data = framework.nn.functional.normalize(weight.data) * 2
            weight.data[[3, 4]] *= 2


def started(framework, placement, make_table):
    framework.manual_seed(0 if framework is torch else RANK)  # the first rank's rows count
    with placement:
        model = model_for(framework, make_table)
    wrapped = model if framework is torch else flowshim.nn.parallel.DistributedDataParallel(model.to(DEVICE))
    return model, wrapped, framework.optim.AdamW(model.parameters(), 0.01)


def unchanged_program(shard):
    dense, _, theirs = started(torch, contextlib.nullcontext(), lambda: torch.nn.Embedding(67, 6))
    train(torch, dense, theirs, range(14))
    model, wrapped, optimizer = started(
        flowshim, large_tables(FOLDER, 40, shard=shard), lambda: flowshim.nn.Embedding(67, 6)
    )
    train(flowshim, wrapped, optimizer, range(7))
    if shard or RANK == 0:
        flowshim.save([model.state_dict(), optimizer.state_dict()], FOLDER / f"{RANK}.pt")
    dist.barrier()
    with large_tables(FOLDER, 40, shard=shard):
        model, wrapped, optimizer = started(flowshim, contextlib.nullcontext(), lambda: flowshim.nn.Embedding(67, 6))
        for part, state in zip((model, optimizer), flowshim.load(FOLDER / "0.pt")):
            part.load_state_dict(state)
    train(flowshim, wrapped, optimizer, range(7, 14))
    assert_same(plain(torch, dense.state_dict()), plain(flowshim, model.state_dict()))
    assert model.table.weight._storage.table.shard.own_count == len(range(RANK, 67, SIZE) if shard else range(67))
    dist.barrier()


def keys_and_bags():
    keys = np.random.default_rng(0).integers(2**63, size=30)
    bag = LargeEmbeddingBag(None, 4, path=FOLDER / "keys", mode="sum", seed=0, device=DEVICE)
    with flowshim.no_grad():
        twin = torch.nn.EmbeddingBag.from_pretrained(
            torch.tensor(bag(flowshim.tensor(keys[:, None])).tolist()), False, mode="sum"
        )
    theirs, ours = torch.optim.Adam(twin.parameters(), 0.1), flowshim.optim.Adam(bag.parameters(), 0.1)
    for step in range(8):
        ids = np.random.default_rng(step).integers(30, size=(SIZE, 3))
        bag.prefetch(own := flowshim.tensor(keys[ids[RANK : RANK + 1]]))
        for optimizer, pooled in ((theirs, twin(torch.tensor(ids))), (ours, bag(own))):
            optimizer.zero_grad()
            pooled.sin().mean().backward()
            optimizer.step()
        bag.load_snapshot(bag.save_snapshot())
    assert_same(plain(torch, twin.weight), plain(flowshim, bag(flowshim.tensor(keys[:, None]))))


def growing_and_ranking():
    table = LargeEmbedding.from_pretrained(randn(9, 6), path=FOLDER / "grown", device=DEVICE)
    table.grow(60)
    rows = table.to_dense().to(DEVICE)
    queries = rows[[5, 50, 51][: RANK + 1]]  # so the scores are small on one rank, and large on another
    assert table.ranks(queries, [5, 50, 51][: RANK + 1], p=2).tolist() == [1] * len(queries)
    assert (queries @ table.weight.T).logsumexp(1).allclose((queries @ rows.T).logsumexp(1), atol=1e-5)


unchanged_program(shard=False)
unchanged_program(shard=True)
keys_and_bags()
growing_and_ranking()
print(f"rank {RANK} passed", flush=True)
