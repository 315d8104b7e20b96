"""TransE on a graph whose entities do not fit in memory.

    python examples/large_embedding.py --entities 4200000
    python examples/large_embedding.py --entities 42000000
    flowmigrate run --nproc-per-node 2 examples/large_embedding.py    # the rows are shared out among the ranks

The graph is made up as it is read. Entities come in groups of eight, and relation r leads from a group's first entity
to its (r + 1)-th. A few groups are asked about far more often than the rest, as in real graphs, so a short run learns
those while it touches rows all over the table.
"""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np
from tqdm import trange

import flowshim as torch
from flowshim import distributed, nn
from flowshim.embedding import LargeEmbedding

GROUP, POPULAR_GROUPS = 8, 200


class TransE(nn.Module):
    def __init__(self, entities: int, dimension: int, path: str) -> None:
        super().__init__()
        # In place of nn.Embedding(entities, dimension), and of renormalising its whole weight at each step.
        self.entities = LargeEmbedding(entities, dimension, path=path, normalize=2, optimizer="sgd", snapshot=None)
        self.relations = nn.Embedding(GROUP - 1, dimension)
        nn.init.xavier_uniform_(self.entities.weight)
        nn.init.xavier_uniform_(self.relations.weight)

    def forward(
        self, head: torch.Tensor, relation: torch.Tensor, tail: torch.Tensor, false_tail: torch.Tensor
    ) -> torch.Tensor:
        target = self.entities(head) + self.relations(relation)
        true, false = ((target - self.entities(ids)).norm(dim=1) for ids in (tail, false_tail))
        return (1 + true - false).relu().sum()


def triples(random: np.random.Generator, entities: int, count: int, popular_share: float) -> np.ndarray:
    groups = entities // GROUP
    popular = random.integers(POPULAR_GROUPS, size=count) * (groups // POPULAR_GROUPS)
    head = GROUP * np.where(random.random(count) < popular_share, popular, random.integers(groups, size=count))
    relation = random.integers(GROUP - 1, size=count)
    return np.stack([head, relation, head + relation + 1, random.integers(entities, size=count)])


def anonymous_megabytes() -> float:
    """Memory that the kernel cannot take back. The table's pages are in the page cache, which it can."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(fields[kind].split()[0]) for kind in ("RssAnon", "RssShmem")) * 1024 / 1e6


def run(options: argparse.Namespace, path: str, rank: int) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = TransE(options.entities, options.dimension, path).to(device)
    trained = nn.parallel.DistributedDataParallel(model) if distributed.is_initialized() else model
    optimizer = torch.optim.SGD(
        [{"params": model.entities.parameters()}, {"params": model.relations.parameters(), "lr": 1e-4}], lr=0.05
    )
    random, peak, losses = np.random.default_rng(rank), 0.0, []
    for _ in trange(options.steps, desc="training", disable=rank > 0 or None):
        optimizer.zero_grad()
        loss = trained(*torch.tensor(triples(random, options.entities, options.batch, 0.5), device=device))
        loss.backward()
        optimizer.step()
        losses.append(loss.item() / options.batch)
        peak = max(peak, anonymous_megabytes())

    def score(queries: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        nonlocal peak
        peak = max(peak, anonymous_megabytes())
        return queries @ rows.t()  # on rows of unit length, this ranks as the distance does

    head, relation, tail, _ = torch.tensor(triples(random, options.entities, 50, 1.0), device=device)
    with torch.no_grad():
        _, best = model.entities.topk(model.entities(head) + model.relations(relation), 10, score=score)
    hits = (best == tail[:, None]).any(1).float().mean().item()
    state = model.state_dict() if options.path else None  # takes a snapshot, so all ranks call it
    if rank == 0:
        print(
            f"table: {options.entities:,} x {options.dimension}, {options.entities * options.dimension * 4 / 1e9:.1f} "
            "GB"
        )
        print(f"loss: {losses[0]:.3f} at first, {np.mean(losses[-20:]):.3f} at the end")
        print(f"Hits@10 for popular entities, among all entities: {hits:.2f}")
        print(f"anonymous memory at most: {max(peak, anonymous_megabytes()):.0f} MB")
        if state:
            torch.save(state, Path(path, "model.pt"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--entities", type=int, default=4_200_000)
    parser.add_argument("--dimension", type=int, default=100)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--path", help="where to keep the table and a snapshot (default: a temporary folder here)")
    options = parser.parse_args()
    if options.entities < GROUP * POPULAR_GROUPS or min(options.dimension, options.batch, options.steps) < 1:
        parser.error(f"--entities must be at least {GROUP * POPULAR_GROUPS}, and the other numbers at least 1")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        distributed.init_process_group()
    rank, paths = distributed.get_rank() if distributed.is_initialized() else 0, [options.path]
    with contextlib.ExitStack() as stack:
        if not options.path and rank == 0:
            paths = [stack.enter_context(tempfile.TemporaryDirectory(prefix="table-", dir="."))]  # /tmp may be memory
        if distributed.is_initialized():
            distributed.broadcast_object_list(paths)
        run(options, paths[0], rank)


if __name__ == "__main__":
    main()
