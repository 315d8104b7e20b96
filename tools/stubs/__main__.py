"""`python -m tools.stubs` writes flowshim's .pyi files."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from .modules import stubs
from .survey import PACKAGE, Survey

ROOT = PACKAGE.parent


def _tidied(texts: dict[Path, str]) -> dict[Path, str]:
    """As ruff would have them: imports sorted, unused ones dropped, and long lines wrapped."""
    with tempfile.TemporaryDirectory() as folder:
        for path, text in texts.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        common = ["--quiet", "--no-cache", "--config", str(ROOT / "pyproject.toml"), "."]
        for command in (["check", "--fix-only", "--unsafe-fixes", "--select", "I,F401"], ["format"]):
            subprocess.run([sys.executable, "-m", "ruff", *command, *common], cwd=folder, check=True)
        return {ROOT / path: (folder / path).read_text() for path in texts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    check = parser.parse_args().check
    wanted, present = _tidied(stubs(Survey())), {path: path.read_text() for path in PACKAGE.rglob("*.pyi")}
    stale = sorted(path for path in wanted.keys() | present.keys() if wanted.get(path) != present.get(path))
    if check and stale:
        sys.exit(f"Run `make stubs`. Out of date: {' '.join(str(path.relative_to(ROOT)) for path in stale)}")
    for path in stale:
        if path in wanted:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(wanted[path])
        else:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()


if __name__ == "__main__":
    main()
