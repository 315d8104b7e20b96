"""Times PyTorch, plain OneFlow and flowshim side by side.

    python benchmarks/speed.py [--threads N] [--device cuda] [--only PATTERN] [--frameworks torch,flowshim]

Each framework has a process of its own, and they take turns, so that all meet the same noise. A time counts only if
the results agree with PyTorch's. It is the least of several samples, in milliseconds for each step.
"""

import argparse
import fnmatch
import importlib
import math
import multiprocessing
import os
import sys
import time
from typing import Any

import numpy as np
from speed_cases import MODELS, OPS, Kit
from speed_wide import WIDE

CASES = {**MODELS, **WIDE, **OPS}
FRAMEWORKS = ("torch", "oneflow", "flowshim")
TOLERANCE = 5e-3  # relative, in the 2-norm. PyTorch's own float16 gradients are 2e-3 from exact
SAMPLE_SECONDS = 0.04
PATIENCE_SECONDS = 300
COMPARED_ELEMENTS = 100_000


class Failed(Exception):
    pass


def excerpt(tensor: Any) -> np.ndarray:
    values = tensor.detach().cpu().numpy().reshape(-1)
    return values[:: max(1, values.size // COMPARED_ELEMENTS)].astype(np.float64)


def serve(pipe: Any, framework: str, threads: int, device: str) -> None:
    if framework == "oneflow":  # its warnings and stack traces would break up the table
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    torch: Any = importlib.import_module(framework)
    torch.set_num_threads(threads)
    step: Any = None
    while True:
        request = pipe.recv()
        try:
            if device == "cuda" and not torch.cuda.is_available():
                raise Failed("no usable GPU")
            if isinstance(request, str):
                step = None  # frees the last case first
                torch.manual_seed(0)
                step = CASES[request](Kit(torch, device))
                pipe.send([excerpt(tensor) for _ in range(2) for tensor in step()])
                continue
            start = time.perf_counter()
            for _ in range(request):
                for tensor in step():  # reading a value makes an asynchronous framework finish
                    tensor.detach().reshape(-1)[:1].cpu().numpy()
            pipe.send((time.perf_counter() - start) / request)
        except Exception as error:
            pipe.send(Failed(str(error) if isinstance(error, Failed) else type(error).__name__))


class Worker:
    """A framework in a process of its own, which is started again after a failure."""

    def __init__(self, framework: str, threads: int, device: str) -> None:
        self.framework, self.settings = framework, (threads, device)
        self.process: Any = None

    def ask(self, request: str | int) -> Any:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs, self.framework, *self.settings), daemon=True)
            self.process.start()
            theirs.close()
        try:
            self.pipe.send(request)
            answer = self.pipe.recv() if self.pipe.poll(PATIENCE_SECONDS) else Failed("hangs")
        except (EOFError, OSError):
            answer = Failed("aborts")
        if isinstance(answer, Failed):
            self.stop()
            raise answer
        return answer

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def agree(expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
    return len(expected) == len(actual) and all(
        want.shape == got.shape and np.linalg.norm(got - want) <= TOLERANCE * np.linalg.norm(want)
        for want, got in zip(expected, actual)
    )


def measure(workers: list[Worker], case: str, seconds: float) -> dict[str, float | str]:
    """Seconds for each framework, or why there are none. The first worker is the reference."""
    times: dict[str, Any] = {}
    expected = None
    for worker in workers:
        try:
            results = worker.ask(case)
            if worker is workers[0]:
                expected = results
            if expected is None:
                raise Failed("unchecked")
            if not agree(expected, results):
                raise Failed("differs")
            times[worker.framework] = worker.ask(1)
        except Failed as failure:
            times[worker.framework] = str(failure)
    deadline = time.perf_counter() + seconds
    for turn in range(30):
        for worker in workers:
            best = times[worker.framework]
            if isinstance(best, str) or best > seconds:
                continue
            time.sleep(0.003)  # the last framework's threads stop spinning
            try:
                times[worker.framework] = min(best, worker.ask(max(1, round(SAMPLE_SECONDS / best))))
            except Failed as failure:
                times[worker.framework] = str(failure)
        if turn >= 2 and time.perf_counter() > deadline:
            break
    return times


def report(title: str, cases: list[str], workers: list[Worker], seconds: float) -> bool:
    """Prints one table. False if flowshim failed a case."""
    others = [worker.framework for worker in workers[1:]]
    print(f"\n{title:<40}{'torch':>15}" + "".join(f"{name:>15}{'ratio':>8}" for name in others))
    ratios: dict[str, list[float]] = {name: [] for name in others}
    for case in cases:
        times: dict[str, Any] = measure(workers, case, seconds)
        row = f"{case:<40}"
        for name, value in times.items():
            row += f"{value[:14]:>15}" if isinstance(value, str) else f"{value * 1e3:>15.3f}"
            if name != "torch" and not isinstance(value, str) and not isinstance(times["torch"], str):
                ratios[name].append(value / times["torch"])
                row += f"{ratios[name][-1]:>8.2f}"
            elif name != "torch":
                row += " " * 8
        print(row, flush=True)
    means = {name: math.exp(np.mean(np.log(values))) if values else math.nan for name, values in ratios.items()}
    print(f"{'geometric mean':<55}" + "".join(f"{f'of {len(ratios[name])}':>15}{means[name]:>8.2f}" for name in others))
    print(f"{'worst':<55}" + "".join(f"{max(ratios[name], default=math.nan):>23.2f}" for name in others))
    return len(ratios.get("flowshim", cases)) == len(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--only", default="*", help="`models`, `wide`, `ops`, or comma-separated patterns such as 'cdist*'"
    )
    parser.add_argument("--frameworks", default=",".join(FRAMEWORKS), help="comma-separated; torch is always timed")
    parser.add_argument("--seconds", type=float, default=1.0, help="sampling time for each case")
    options = parser.parse_args()
    wanted = {"torch", *options.frameworks.split(",")}
    if not wanted.issubset(FRAMEWORKS):
        parser.error(f"--frameworks takes {', '.join(FRAMEWORKS)}")
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    patterns = options.only.split(",")
    tables = {
        title: [case for case in cases if title in patterns or any(fnmatch.fnmatch(case, p) for p in patterns)]
        for title, cases in (("models", MODELS), ("wide", WIDE), ("ops", OPS))
    }
    if not any(tables.values()):
        parser.error(f"no case matches {options.only!r}. The cases are: {', '.join(CASES)}")
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(options.threads)

    print(f"{options.device}, {options.threads} thread(s). Milliseconds, and the ratio to PyTorch: below 1 is faster.")
    workers = [Worker(name, options.threads, options.device) for name in FRAMEWORKS if name in wanted]
    try:
        passed = [report(title, cases, workers, options.seconds) for title, cases in tables.items() if cases]
    finally:
        for worker in workers:
            worker.stop()
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
