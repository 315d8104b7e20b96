"""Time per TransE step with a LargeEmbedding, beside PyTorch's table in memory.

    python benchmarks/embedding.py [--entities 4200000] [--optimizer SGD|Adagrad|Adam]

Each contender runs in a process of its own, on uniformly random triples, which is the worst case for a cache.
PyTorch's dense table needs its size three times over in memory, and with Adam six times.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

SPARSE = "PyTorch, sparse=True"
DENSE = "PyTorch, dense"


def trainer(torch: Any, entities: Any, optimizer_name: str, options: argparse.Namespace) -> Callable[[int], float]:
    relations = torch.nn.Embedding(100, options.dimension, sparse=entities.sparse)
    if optimizer_name == "Adam" and entities.sparse:
        optimizer_name = "SparseAdam"
    optimizer = getattr(torch.optim, optimizer_name)([*entities.parameters(), *relations.parameters()], lr=0.01)
    random = np.random.default_rng(0)

    def step() -> float:
        head, tail, false_head, false_tail, relation = torch.tensor(
            random.integers(options.entities, size=(5, options.batch))
        )
        started = time.perf_counter()
        optimizer.zero_grad()
        shift = relations(relation % 100)
        true = (entities(head) + shift - entities(tail)).norm(dim=1)
        false = (entities(false_head) + shift - entities(false_tail)).norm(dim=1)
        loss = (1 + true - false).relu().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - started

    return lambda steps: 1000 * statistics.mean(step() for _ in range(steps))


def measure_pytorch(options: argparse.Namespace) -> dict[str, float]:
    torch = importlib.import_module("torch")
    sparse = options.side == "sparse"
    run = trainer(
        torch, torch.nn.Embedding(options.entities, options.dimension, sparse=sparse), options.optimizer, options
    )
    run(20 if sparse else 1)
    return {SPARSE: run(options.steps)} if sparse else {DENSE: run(5)}


def measure_flowshim(options: argparse.Namespace) -> dict[str, float]:
    torch = importlib.import_module("flowshim")
    with tempfile.TemporaryDirectory(prefix="table-", dir=options.folder) as path:
        table = torch.embedding.LargeEmbedding(options.entities, options.dimension, path=path, store="disk")
        run = trainer(torch, table, options.optimizer, options)
        run(20)
        times = {"LargeEmbedding, rows made on first use": run(options.steps)}
        for start in range(0, options.entities, 50_000):
            table(torch.arange(start, min(options.entities, start + 50_000)))
        run(options.steps)
        times["LargeEmbedding, all rows in the page cache"] = run(options.steps)
        table.weight._shard.store.evict()
        times["LargeEmbedding, cold: first step"] = run(1)
        times["LargeEmbedding, cold: next 20 steps"] = run(20)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--entities", type=int, default=4_200_000)
    parser.add_argument("--dimension", type=int, default=100)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--optimizer", default="SGD", choices=["SGD", "Adagrad", "Adam"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    parser.add_argument("--no-dense", action="store_true", help="leave out PyTorch's dense table")
    parser.add_argument("--side", choices=["sparse", "dense", "flowshim"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps((measure_flowshim if options.side == "flowshim" else measure_pytorch)(options)))
        return
    times: dict[str, float] = {}
    for side in ["sparse", "flowshim", *["dense"] * (not options.no_dense)]:
        environment = {**os.environ, "OMP_NUM_THREADS": str(options.threads), "PYTHONWARNINGS": "ignore"}
        done = subprocess.run([sys.executable, *sys.argv, "--side", side], stdout=subprocess.PIPE, env=environment)
        if done.returncode and side != "dense":
            sys.exit(f"the {side} run failed with status {done.returncode}")
        if done.returncode:
            print(f"PyTorch's dense table ended with status {done.returncode}, perhaps for lack of memory")
        else:
            times.update(json.loads(done.stdout))
    print(
        f"TransE, {options.entities:,} x {options.dimension}, batch {options.batch}, {options.optimizer}, "
        f"{options.threads} thread(s)"
    )
    print(f"{'':44}{'ms a step':>10}{'over sparse':>13}{'dense over it':>15}")
    for name, milliseconds in times.items():
        against_dense = f"{times[DENSE] / milliseconds:15.1f}" if DENSE in times else ""
        print(f"{name:44}{milliseconds:10.2f}{milliseconds / times[SPARSE]:13.2f}{against_dense}")


if __name__ == "__main__":
    main()
