import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner

from flowmigrate.cli import main


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read(root):
    paths = (path for path in root.rglob("*") if path.is_file() and ".flowmigrate" not in path.parts)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def flowmigrate(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def python(*args, cwd=None, **environment):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1", **environment}
    return subprocess.run([sys.executable, *map(str, args)], cwd=cwd, env=environment, capture_output=True, text=True)


def migrated(files, *options):
    """Every migration in the tests is also run twice, and undone."""
    with tempfile.TemporaryDirectory() as folder:
        root = write(Path(folder), files)
        before = read(root)
        result = flowmigrate(*options, root)
        assert result.exit_code == 0, result.output
        after = read(root)
        assert flowmigrate("--check", *options, root).exit_code == 0, "a second run would change more"
        flowmigrate("--undo", root)
        assert read(root) == before
    return after


def assert_migrates(before, after, *options, header=""):
    """`header` is already migrated, and comes before both."""
    assert migrated({"main.py": header + before}, *options)["main.py"].decode() == header + after


def assert_unchanged(code, *options, header=""):
    assert_migrates(code, code, *options, header=header)


def report(files, *options):
    with tempfile.TemporaryDirectory() as folder:
        root = write(Path(folder), files if isinstance(files, dict) else {"main.py": files})
        return json.loads(flowmigrate("--check", "--format", "json", *options, root).stdout)


def findings(files, rule, *options):
    found = report(files, *options)["findings"]
    return [(item["line"], item["column"], item["severity"], item["message"]) for item in found if item["rule"] == rule]


def notebook(*cells, **metadata):
    listed = [{"cell_type": "code", "source": cell.splitlines(keepends=True), "outputs": []} for cell in cells]
    return json.dumps({"cells": listed, "metadata": metadata, "nbformat": 4}, indent=1)
