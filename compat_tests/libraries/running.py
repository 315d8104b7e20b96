"""Runs one job on both frameworks, and compares their numbers."""

import ast
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from flowmigrate.run import not_redirected, redirected

RELATIVE, ABSOLUTE, LIMIT_S = 1e-3, 1e-4, 600
_QUIET = {
    "OMP_NUM_THREADS": "1", "MPLBACKEND": "Agg", "TOKENIZERS_PARALLELISM": "false", "WANDB_MODE": "disabled",
    "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "CUDA_VISIBLE_DEVICES": "",
}  # fmt: skip
_WITNESS = """
import runpy, sys
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
print("has PyTorch:", "libtorch_cpu" in open("/proc/self/maps").read())
"""


class Failure(Exception):
    pass


def _numbers(script: Path, environment: dict[str, str], is_pytorch: bool) -> list[float]:
    side = "PyTorch" if is_pytorch else "flowshim"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _WITNESS, str(script)]
        options = dict(cwd=folder, env=environment, stdin=subprocess.DEVNULL, errors="replace", timeout=LIMIT_S)
        try:
            done = subprocess.run(command, capture_output=True, **options)
        except subprocess.TimeoutExpired:
            raise Failure(f"{side} gave no answer in {LIMIT_S} s") from None
    found = re.findall(r"^result: (\[.+\])$", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        errors = re.findall(r"^[\w.]*(?:Error|Exception|Unsupported)\b.*", done.stderr, re.MULTILINE)
        raise Failure(f"{side} failed: {errors[0][:200] if errors else f'exit status {done.returncode}, no result'}")
    if f"has PyTorch: {is_pytorch}" not in done.stdout:
        raise Failure(f"the run on {side} had the other framework")
    try:
        return list(map(float, ast.literal_eval(found[-1])))
    except (ValueError, TypeError):
        raise Failure(f"{side}'s result is not a list of finite numbers") from None


def verify_problem(script: Path, packages: Path | None = None) -> str | None:
    """What `flowmigrate verify` has against a job, which must be nothing."""
    environment = {**os.environ, **_QUIET, **({"PYTHONPATH": str(packages)} if packages else {})}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "flowmigrate", "verify", str(script)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, errors="replace")
    return done.stdout.strip() if done.returncode else None


def problem_with(script: Path, packages: Path | None = None) -> str | None:
    """`packages` is a folder whose libraries hide those of the environment."""
    environment = {**os.environ, **_QUIET}
    if packages is not None:
        environment["PYTHONPATH"] = str(packages)
    try:
        want = _numbers(script, not_redirected(environment), is_pytorch=True)
        got = _numbers(script, redirected(environment), is_pytorch=False)
    except Failure as failure:
        return str(failure)
    if len(got) != len(want):
        return f"{len(got)} numbers for PyTorch's {len(want)}"
    off = [(a, b) for a, b in zip(got, want) if not math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE)]
    return f"{len(off)} of {len(want)} numbers differ, first {off[0][0]:.6g} for {off[0][1]:.6g}" if off else None
