"""Time per TransE step, and anonymous memory, of a large table beside PyTorch's table in memory.

    python benchmarks/embedding.py [--entities 4200000] [--optimizer Adam|Adagrad|SGD]

Each contender runs in a process of its own, on uniformly random triples, which is the worst case for a cache. The
program is the same for all but LargeEmbedding: one has sparse=True, and one runs under `flowmigrate run
--large-tables`. PyTorch's dense table needs its size three times over in memory, and with Adam six times.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

SPARSE, DENSE, UNCHANGED, OWN = SIDES = "PyTorch, sparse=True", "PyTorch, dense", "--large-tables", "LargeEmbedding"


class PeakMemory(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.megabytes = 0.0
        self.start()

    def run(self) -> None:
        while True:
            status = Path("/proc/self/status").read_text()
            kibibytes = sum(int(status.split(kind)[1].split()[0]) for kind in ("RssAnon:", "RssShmem:"))
            self.megabytes = max(self.megabytes, kibibytes * 1024 / 1e6)
            time.sleep(0.02)


def measure(options: argparse.Namespace) -> dict[str, float]:
    peak, side = PeakMemory(), options.side
    import torch

    shape, sparse = (options.entities, options.dimension), side == SPARSE
    if side == OWN:
        entities = torch.embedding.LargeEmbedding(*shape, path=options.folder, store="disk")
    else:
        entities = torch.nn.Embedding(*shape, sparse=sparse)
    relations = torch.nn.Embedding(100, options.dimension, sparse=sparse)
    kind = "SparseAdam" if options.optimizer == "Adam" and sparse else options.optimizer
    optimizer = getattr(torch.optim, kind)([*entities.parameters(), *relations.parameters()], lr=0.01)
    random = np.random.default_rng(0)

    def step(batch: np.ndarray, following: np.ndarray | None = None) -> float:
        head, tail, false_head, false_tail = torch.tensor(batch)
        started = time.perf_counter()
        if following is not None:
            entities.prefetch(following)
        optimizer.zero_grad()
        shift = relations(head % 100)
        true = (entities(head) + shift - entities(tail)).norm(dim=1)
        false = (entities(false_head) + shift - entities(false_tail)).norm(dim=1)
        loss = (1 + true - false).relu().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        return time.perf_counter() - started

    def run(steps: int, prefetches: bool = False) -> float:
        batches = random.integers(options.entities, size=(steps + 1, 4, options.batch))
        return 1000 * statistics.mean(step(batches[i], batches[i + 1] if prefetches else None) for i in range(steps))

    run(1 if side == DENSE else 20)
    if side == DENSE:
        return {side: run(5), "memory": peak.megabytes}
    results = {f"{side}, the first steps": run(options.steps)}
    for batch in np.array_split(random.permutation(options.entities // 4 * 4).reshape(4, -1), 1000, 1):
        step(batch)  # so that every row has optimizer state
    run(options.entities // (4 * options.batch))  # by then the table's files have stopped growing
    with torch.no_grad():
        entities.weight.sum()  # a kernel may have dropped pages that were idle
    run(20)
    results[side if sparse else f"{side}, rows in the page cache"] = run(options.steps)
    if not sparse:
        evict = entities.weight._storage.table.shard.evict
        evict()
        results[f"{side}, out of the cache: first step"] = run(1)
        results[f"{side}, out of the cache: next 20 steps"] = run(20)
        if side == OWN:
            evict()
            results[f"{side}, out of the cache, with prefetch"] = run(21, prefetches=True)
    return {**results, "memory": peak.megabytes}


def run_side(side: str, options: argparse.Namespace) -> dict[str, float]:
    environment = {**os.environ, "OMP_NUM_THREADS": str(options.threads), "PYTHONWARNINGS": "ignore"}
    with tempfile.TemporaryDirectory(prefix="table-", dir=options.folder) as folder:
        runner = ["-m", "flowmigrate", "run"] if side in (UNCHANGED, OWN) else []
        runner += ["--large-tables", folder, "--min-rows", "1000"] if side == UNCHANGED else []
        command = [sys.executable, *runner, *sys.argv, f"--side={side}", "--folder", folder]
        done = subprocess.run(command, stdout=subprocess.PIPE, env=environment)
    if done.returncode:
        sys.exit(f"the run of {side} ended with status {done.returncode}")
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--entities", type=int, default=4_200_000)
    parser.add_argument("--dimension", type=int, default=100)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--optimizer", default="Adam", choices=["Adam", "Adagrad", "SGD"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    parser.add_argument("--no-dense", action="store_true", help="leave out PyTorch's dense table")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options)))
        return
    sides = {side: run_side(side, options) for side in SIDES if side != DENSE or not options.no_dense}
    print(
        f"TransE, {options.entities:,} x {options.dimension}, batch {options.batch}, {options.optimizer}, "
        f"{options.threads} thread(s)"
    )
    print(f"{'':52}{'ms a step':>10}{'over sparse':>13}{'peak anonymous MB':>19}")
    for results in sides.values():
        memory = results.pop("memory")
        for name, milliseconds in results.items():
            print(f"{name:52}{milliseconds:10.2f}{milliseconds / sides[SPARSE][SPARSE]:13.2f}{memory:19.0f}")


if __name__ == "__main__":
    main()
