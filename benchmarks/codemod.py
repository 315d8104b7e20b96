"""Times `flowmigrate` on copies of torchvision and timm, against `ast.parse` on the same files.

    python benchmarks/codemod.py [--copies 10]

The time is CPU time of the whole command and its workers: start-up, writing and the report included.
"""

import argparse
import ast
import importlib.util
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import tokenize
from pathlib import Path

LIBRARIES = ("torchvision", "timm")


def copy_libraries(folder: Path) -> None:
    for name in LIBRARIES:
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is None:
            sys.exit(f"{name} is not installed")
        shutil.copytree(Path(spec.origin).parent, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))


def parse_seconds(files: list[Path]) -> float:
    sources = [path.read_bytes() for path in files]
    start = time.process_time()
    for source in sources:
        ast.parse(source)
    return time.process_time() - start


def migrate_seconds(folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "flowmigrate", folder], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def comments(path: Path) -> list[str]:
    with path.open("rb") as file:
        return [token.string for token in tokenize.tokenize(file.readline) if token.type == tokenize.COMMENT]


def measure(copies: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for number in range(copies):
            copy_libraries(root / f"copy{number}")
        files = sorted(root.rglob("*.py"))
        lines = sum(path.read_bytes().count(b"\n") for path in files)
        before = {path: comments(path) for path in (root / "copy0").rglob("*.py")}
        parsing, migrating = parse_seconds(files), migrate_seconds(root)
        for path, expected in before.items():
            ast.parse(path.read_bytes())
            assert comments(path) == expected, f"{path} lost a comment"
    print(f"{copies:6} {len(files):6} {lines:10,} {parsing:9.2f} s {migrating:10.2f} s {migrating / parsing:6.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--copies", type=int, default=10, help="the size of the second, larger tree")
    copies = parser.parse_args().copies
    print(f"{'copies':>6} {'files':>6} {'lines':>10} {'ast.parse':>11} {'flowmigrate':>12} {'ratio':>6}")
    for count in sorted({1, copies}):
        measure(count)
    print("Every comment survived, and every file parses.")


if __name__ == "__main__":
    main()
