"""Which variants each entry of the databases has. It is kept in a file, as finding out takes minutes.

After a change of PyTorch's version or of the variants: `python -m compat_tests.databases.entries`.
"""

import functools
from pathlib import Path

FILE = Path(__file__).with_suffix(".txt")
_HEADER = (
    "# Written by `python -m compat_tests.databases.entries`: each entry, and the variants in which PyTorch runs it.\n"
)


@functools.cache
def _read():
    rows = (line.split() for line in FILE.read_text().splitlines() if not line.startswith("#"))
    return {name: variants for name, *variants in rows}


def listed(variant):
    return [name for name, variants in _read().items() if variant in variants]


def _write():
    from compat_tests.databases.variants import VARIANTS, names, trials

    rows = {}
    for variant in VARIANTS:
        for name in names(variant):
            rows.setdefault(name, []).extend([variant] if trials(variant, name) else [])
    FILE.write_text(_HEADER + "".join(" ".join([name, *rows[name]]) + "\n" for name in sorted(rows)))


if __name__ == "__main__":
    _write()
