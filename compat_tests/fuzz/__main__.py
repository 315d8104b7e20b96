"""python -m compat_tests.fuzz --start S --count N"""

import argparse
import collections
import sys
import time

from .supervisor import fuzz


def _summary(failures):
    groups = collections.defaultdict(list)
    for failure in failures:
        groups[failure.kind].append(failure)
    for kind, group in sorted(groups.items(), key=lambda item: -len(item[1])):
        rules = collections.Counter(failure.rule for failure in group if failure.rule)
        yield f"{len(group):6}  {kind}"
        yield f"        seeds {' '.join(str(failure.seed) for failure in group[:8])}"
        if rules:
            yield f"        at {', '.join(f'{rule} ({count})' for rule, count in rules.most_common(6))}"


def main():
    parser = argparse.ArgumentParser(description="Runs seeded programs on PyTorch and flowshim, and compares them.")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--examples", type=int, default=1, help="how many failures of each kind to shrink and print")
    parser.add_argument("--script", action="store_true", help="print programs with their imports and definitions")
    parser.add_argument("--subject", default="flowshim", help="or torch, or torch:FAULT with a fault of planted.py")
    parser.add_argument("--patience", type=float, default=30, help="seconds after which a program counts as hung")
    options = parser.parse_args()
    began, failures = time.monotonic(), []
    for failure in fuzz(
        options.start, options.count, options.subject, options.examples, options.patience, options.script
    ):
        failures.append(failure)
        if failure.source:
            print(f"--- seed {failure.seed}: {failure.kind}\n{failure.source}\n>>> {failure.detail}\n", flush=True)
    for line in _summary(failures):
        print(line)
    print(f"{len(failures)} of {options.count} programs differ ({time.monotonic() - began:.0f} s)")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
