"""Times each public entry of PyTorch's operator database beside PyTorch, small and large, on one thread.

    python -m benchmarks.operators [--dtype float64] [--only PATTERN] [--sizes small,large] [--worst N] [--json FILE]

The small call is the largest of a few of the database's own samples, if possible one with no empty tensor. The large
one is that sample, grown to about 130,000 elements. A call is timed alone, and again with the gradients of its inputs
where PyTorch has them. `make score` checks the results; this only times them. OMP_NUM_THREADS=1 keeps SciPy to one
thread too.
"""

import argparse
import fnmatch
import json
import math
import resource
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch

import flowshim
from compat_tests.databases.operator_trials import first_dtype
from compat_tests.databases.samples import Call, calls, member, operators, rebuilt
from compat_tests.oracle import tensors_in

LARGE = 1 << 17
SAMPLES = 6
TURNS = 3
TURN_SECONDS = 0.002
LONGEST_SECONDS = 0.1  # a grown sample on which PyTorch takes longer has been grown the wrong way
MOST_BYTES = 8 << 30  # and so has one that needs more
CLIFF = 3
Step = Callable[[], object]


class Times(NamedTuple):
    """In seconds."""

    torch: float
    flowshim: float

    @property
    def ratio(self) -> float:
        return self.flowshim / self.torch


def elements(call: Call) -> int:
    return max((t.numel() for t in tensors_in(torch, (call.args, call.kwargs))), default=0)


def has_work(call: Call) -> bool:
    return all(t.numel() for t in tensors_in(torch, (call.args, call.kwargs, call.run(torch)[0])))


def mapped(call: Call, change: Callable[[object], object]) -> Call:
    def visit(value: object) -> object:
        if isinstance(value, (list, tuple)) and not all(type(item) is int for item in value):
            return type(value)(map(visit, value))
        return change(value)

    return Call(call.path, tuple(map(visit, call.args)), {key: visit(value) for key, value in call.kwargs.items()})


def redrawn(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Values from the same range. Integers are drawn from the old ones, which are valid as indices."""
    old = tensor.detach().flatten()
    new = old[torch.randint(len(old), shape)]
    if tensor.is_floating_point():
        new = torch.lerp(new, old[torch.randint(len(old), shape)], torch.rand(shape, dtype=old.dtype))
    return new.requires_grad_(tensor.requires_grad)


def grown(call: Call) -> Iterator[Call]:
    """Larger calls, the most natural first. PyTorch rejects those that make no sense."""
    largest = max(tensors_in(torch, (call.args, call.kwargs)), key=torch.numel)
    total = max(2, LARGE // largest.numel())
    each = max(2, round(total ** (1 / max(1, sum(size > 1 for size in largest.shape)))))

    def scaled(factor_of: Callable[[int, int], int], with_sizes: bool = False) -> Call:
        def change(value: object) -> object:
            if isinstance(value, torch.Tensor) and value.numel() and value.dim():
                return redrawn(value, [size * factor_of(d, size) for d, size in enumerate(value.shape)])
            if with_sizes and isinstance(value, (list, tuple)):
                return [size * factor_of(d, size) for d, size in enumerate(value)]
            return value

        return mapped(call, change)

    def repeated(value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().expand(total, *value.shape).contiguous().requires_grad_(value.requires_grad)

    for with_sizes in (False, True):
        yield scaled(lambda _, size: each if size > 1 else 1, with_sizes)
    yield scaled(lambda d, size: total if d == 0 and size == largest.shape[0] else 1)
    yield mapped(call, repeated)  # as a batch, for matrices that must be symmetric or the like


def steps(framework: ModuleType, call: Call) -> tuple[Step, Step | None]:
    """The call without autograd, and with its gradients."""
    args, kwargs = rebuilt(framework, (call.args, call.kwargs), "cpu")
    leaves = [t for t in tensors_in(framework, (args, kwargs)) if t.requires_grad]
    plain = mapped(call, lambda x: x.detach() if isinstance(x, torch.Tensor) else x)
    plain_args, plain_kwargs = rebuilt(framework, (plain.args, plain.kwargs), "cpu")
    function = member(framework, call.path)
    function = function if callable(function) else function.__get__

    def alone() -> object:
        return function(*plain_args, **plain_kwargs)

    alone()
    outputs = tensors_in(framework, function(*args, **kwargs)) if leaves else []
    if not (places := [i for i, output in enumerate(outputs) if output.requires_grad]):
        return alone, None
    seeds, grad = [framework.ones_like(outputs[i]) for i in places], framework.autograd.grad

    def with_gradients() -> object:
        found = function(*args, **kwargs)
        return grad(
            [found[i] for i in places] if isinstance(found, (tuple, list)) else [found],
            leaves,
            seeds,
            allow_unused=True,
        )

    return alone, with_gradients


def seconds(step: Step, count: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def large_call(small: Call) -> Call | None:
    if elements(small) < 2:
        return None
    for call in grown(small):
        try:
            if LARGE // 8 <= elements(call) <= 8 * LARGE and _fits(call):
                return call
        except Exception:  # PyTorch's errors are of many kinds
            continue
    return None


def _fits(call: Call) -> bool:
    try:
        shapes = tensors_in(torch, call.run(torch, "meta")[0])
    except (NotImplementedError, RuntimeError):  # it needs the values
        shapes = []
    return sum(t.numel() for t in shapes) <= 32 * LARGE and seconds(lambda: call.run(torch)) < LONGEST_SECONDS


def compared(theirs: Step, ours: Step) -> Times:
    best = [seconds(theirs), seconds(ours)]
    for _ in range(TURNS if max(best) < LONGEST_SECONDS else 1):
        best = [min(t, seconds(step, math.ceil(TURN_SECONDS / t))) for t, step in zip(best, (theirs, ours))]
    return Times(*best)


def measured(call: Call) -> list[Times]:
    """Alone, and then with the gradients if there are any. A call that flowshim refuses takes for ever."""
    alone, with_gradients = steps(torch, call)
    try:
        with_gradients and with_gradients()
    except RuntimeError:  # PyTorch has no such derivative
        with_gradients = None
    try:
        return [compared(a, b) for a, b in zip((alone, with_gradients), steps(flowshim, call)) if a and b]
    except (NotImplementedError, RuntimeError, TypeError, ValueError, MemoryError):
        return [Times(seconds(alone), math.inf)]


def summary(ratios: list[float]) -> str:
    above = sum(ratio > CLIFF for ratio in ratios)
    return f"median {statistics.median(ratios):.2f}, {above} of {len(ratios)} ({above / len(ratios):.1%}) above {CLIFF}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", help="by default float32, or int64 for an entry that has no floats")
    parser.add_argument("--only", default="*", help="comma-separated patterns, such as 'linalg.*'")
    parser.add_argument("--sizes", default="small,large")
    parser.add_argument("--worst", type=int, default=20, help="how many entries to list for each size")
    parser.add_argument("--json", type=Path, help="where to write all times")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    torch.manual_seed(0)
    for framework in (torch, flowshim):
        framework.set_num_threads(1)

    found: dict[str, dict[str, list[Times]]] = {size: {} for size in options.sizes.split(",")}
    for name in operators():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.only.split(",")):
            continue
        samples = calls(name, SAMPLES, getattr(torch, options.dtype) if options.dtype else first_dtype(name))
        small = max(samples, key=lambda call: (has_work(call), elements(call)), default=None)
        for size, times in found.items():
            if call := small and (small if size == "small" else large_call(small)):
                times[name] = measured(call)
    if options.json:
        options.json.write_text(json.dumps(found))

    for size, times in filter(lambda item: item[1], found.items()):
        print(f"\n{size}: microseconds on PyTorch and on flowshim, alone and with gradients")
        for name in sorted(times, key=lambda name: -times[name][-1].ratio)[: options.worst]:
            print(
                f"{name:45}"
                + "".join(f"{t.torch * 1e6:11.1f}{t.flowshim * 1e6:11.1f}{t.ratio:8.2f}" for t in times[name])
            )
        print(f"{size}, alone: {summary([each[0].ratio for each in times.values()])}")
        print(f"{size}, with gradients: {summary([each[-1].ratio for each in times.values()])}")


if __name__ == "__main__":
    main()
