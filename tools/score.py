"""Scores flowshim on PyTorch's test databases, and prints the table of docs/differences.md.

It makes the comparisons of compat_tests/databases on more samples, and takes no notice of the known gaps.
"""

import argparse
import enum
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from tqdm import tqdm

from compat_tests.databases.entries import listed
from compat_tests.databases.variants import portable_failures
from compat_tests.devices import NO_GPU, has_gpu
from compat_tests.workers import MODES, Worker, WorkerDied

# title -> variants. An entry counts once in a row, in the first of them that PyTorch runs it in.
ROWS = {
    "Operators": ["float32", "int64", "complex64"],
    "On strided inputs": ["strided"],
    "As methods": ["method"],
    "In place": ["inplace"],
    "In int64": ["int64"],
    "In float16": ["float16"],
    "In bfloat16": ["bfloat16"],
    "In complex64": ["complex64"],
    "In int16": ["int16"],
    "Shapes on the meta device": ["meta"],
    "Second derivatives": ["second"],
    "With a write before `backward()`": ["overwritten"],
    "Modules": ["module"],
    "Optimizers": ["optimizer"],
}


class Verdict(enum.Enum):
    PASSES = "Pass"
    REFUSED = "Refused by name"
    RAISES = "Other error"
    DIFFERS = "Differs"
    DIES = "Aborts or hangs"


def worst(errors: Sequence[Exception]) -> tuple[Verdict, str]:
    """An entry is as bad as its worst sample."""
    for verdict, found in (
        (Verdict.DIFFERS, [error for error in errors if isinstance(error, AssertionError)]),
        (Verdict.RAISES, [error for error in errors if not isinstance(error, NotImplementedError)]),
        (Verdict.REFUSED, errors),
    ):
        if found:
            return verdict, f"{type(found[0]).__name__}: {found[0]}"
    return Verdict.PASSES, ""


def judge(worker: Worker, variant: str, name: str, samples: int, device: str) -> tuple[Verdict, str]:
    try:
        return worst(worker.call(portable_failures, variant, name, samples, device))
    except WorkerDied as error:
        return Verdict.DIES, str(error)


def entries_of(variants: Sequence[str]) -> dict[str, str]:
    """name -> variant"""
    return dict(sorted({name: variant for variant in reversed(variants) for name in listed(variant)}.items()))


def table(rows: dict[str, Counter[Verdict]]) -> str:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    head = [
        line(["Database", "Entries", *(verdict.value for verdict in Verdict)]),
        "|---|" + "--:|" * (len(Verdict) + 1),
    ]
    body = [line([title, counts.total(), *(counts[verdict] for verdict in Verdict)]) for title, counts in rows.items()]
    return "\n".join(head + body)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.score", description=__doc__)
    parser.add_argument("names", nargs="*", help="score these entries only, such as add or nn.Linear")
    parser.add_argument("--samples", type=int, default=8, help="at most this many of each entry (default: 8)")
    parser.add_argument("--mode", choices=MODES, default="default")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where flowshim's tensors live")
    parser.add_argument("--variants", type=lambda names: names.split(","), help="score only these: float16,int64")
    options = parser.parse_args()
    if options.device == "cuda" and not has_gpu():
        parser.error(f"--device cuda {NO_GPU}")
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    work = [(title, name, variant) for title, row in ROWS.items() for name, variant in entries_of(row).items()]
    if unknown := set(options.names) - {name for _, name, _ in work}:
        parser.error(f"compat_tests/databases/entries.txt has nothing to compare for {', '.join(sorted(unknown))}")
    if unknown := set(options.variants or ()) - {variant for _, _, variant in work}:
        parser.error(f"--variants: the table has no {', '.join(sorted(unknown))}")
    work = [item for item in work if not options.names or item[1] in options.names]
    work = [item for item in work if not options.variants or item[2] in options.variants]
    rows: dict[str, Counter[Verdict]] = {}
    worker = Worker(options.mode)
    try:
        for title, name, variant in tqdm(work, unit="entry", leave=False, disable=None):
            verdict, why = judge(worker, variant, name, options.samples, options.device)
            rows.setdefault(title, Counter())[verdict] += 1
            if why:
                tqdm.write(f"{variant}-{name}: {' '.join(why.split())[:300]}", sys.stderr)
    finally:
        worker.close()
    print(table(rows))


if __name__ == "__main__":
    main()
