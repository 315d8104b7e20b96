"""Migrates a copy of the example, shows the diff, and trains the copy on OneFlow and the original on PyTorch."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parent / "knowledge_graph"
FLOWMIGRATE = [sys.executable, "-m", "flowmigrate"]
ROWS = {
    "loss": "last loss",
    "mrr": "filtered MRR",
    "hits@3": "Hits@3",
    "hits@10": "Hits@10",
    "seconds": "seconds in all",
}


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def train(project: Path, model: str, scratch: Path) -> dict[str, float]:
    results, start = scratch / "results.json", time.monotonic()
    command = [sys.executable, "-B", str(project / "train.py"), "--model", model, "--results", str(results)]
    # On a graph this small, a second thread only slows either framework down.
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={"OMP_NUM_THREADS": "1", **os.environ})
    return {**json.loads(results.read_text()), "seconds": time.monotonic() - start}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        copy = shutil.copytree(EXAMPLE, scratch / EXAMPLE.name)
        heading("flowmigrate --diff knowledge_graph")
        subprocess.run([*FLOWMIGRATE, "--diff", copy.name], cwd=scratch, check=True, stderr=subprocess.DEVNULL)
        heading("flowmigrate knowledge_graph")
        subprocess.run([*FLOWMIGRATE, copy.name], cwd=scratch, check=True)
        results = {}
        for model in ("TransE", "TransH"):
            heading(f"{model}: the original on PyTorch, then the copy on OneFlow")
            results[model] = train(EXAMPLE, model, scratch), train(copy, model, scratch)
    for model, (original, migrated) in results.items():
        print(f"\n{model:16}{'PyTorch':>10}{'OneFlow':>10}")
        for key, label in ROWS.items():
            digits = 1 if key == "seconds" else 4
            print(f"{label:16}{original[key]:10.{digits}f}{migrated[key]:10.{digits}f}")
    return int(any(abs(original["hits@10"] - migrated["hits@10"]) > 0.02 for original, migrated in results.values()))


if __name__ == "__main__":
    sys.exit(main())
