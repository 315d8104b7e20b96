"""`python -m tools.wheel FOLDER` builds a wheel that holds the plugin, for machines with no compiler."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from flowshim._native import build, cache, libraries
from flowshim._native.compiler import Compiler

ROOT = Path(__file__).parent.parent


def _copy_project(tree: Path) -> None:
    """A build in the clone would leave the plugins where a later `pip install .` picks them up."""
    for folder in ("flowshim", "migrate"):
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / file, tree)


def _add_plugins(folder: Path, levels: Iterable[str]) -> None:
    compiler, objects = Compiler.find(), cache.writable_folder()
    folder.mkdir()
    for level in levels:
        print(f"building the plugin for {level}", file=sys.stderr)
        plugin = objects / f"{build.stem(level)}.so"
        with cache.alone(objects, lambda: print("waiting for another build", file=sys.stderr)):
            compiler.build(level, plugin, build.WHEEL_SEARCH_PATH)
            shutil.move(plugin, folder)
    shutil.copy(compiler.run(f"-print-file-name={libraries.OPENMP_LIBRARY}").strip(), folder)


def _platform_tag() -> str:
    major, minor = platform.libc_ver()[1].split(".")[:2]
    return f"manylinux_{major}_{minor}_{platform.machine()}"


def make(destination: Path, levels: Iterable[str] = build.LEVELS) -> Path:
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        _copy_project(tree)
        _add_plugins(tree / "flowshim/_native" / libraries.PREBUILT.name, levels)
        settings = {"--build-option": ["--plat-name", _platform_tag()]}
        program = f"from setuptools.build_meta import build_wheel; build_wheel('dist', {settings!r})"
        done = subprocess.run([sys.executable, "-c", program], cwd=tree, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"setuptools failed:\n{done.stderr}")
        (wheel,) = tree.glob("dist/*.whl")
        destination.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, destination))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if os.environ.get("FLOWSHIM_NATIVE_FLAGS"):
        parser.error("unset FLOWSHIM_NATIVE_FLAGS: a plugin is used only under the options that it was built with")
    try:
        print(make(folder))
    except build.Unavailable as error:
        sys.exit(f"cannot build the plugin: {error}")


if __name__ == "__main__":
    main()
