"""One comparison from start to end."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from .judge import Judge
from .processes import TWINS, Job, Runs
from .result import Curves, Result
from .text import verdict_text

PathLike = str | os.PathLike[str]
Progress = Callable[[str, int], None]


def compare(
    script: PathLike,
    args: Sequence[PathLike] = (),
    *,
    against: PathLike | None = None,
    steps: int | None = None,
    torch_python: PathLike | None = None,
    timeout: float = 300,
    free_run: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Runs `script` on PyTorch, and it or `against` on flowshim, for at most `steps` steps.

    `timeout` is the longest wait, in seconds, for the next value to compare. With `free_run`, the runs are made a
    second time and left to themselves, for their loss curves. `progress` is called with the stage and the step.
    """
    if isinstance(args, str) or (steps is not None and steps < 1):
        raise ValueError("args must be a list of strings, and steps at least 1")
    python = os.fspath(torch_python or sys.executable)
    ported = os.fspath(against) if against else None
    job = Job(os.fspath(script), [os.fspath(arg) for arg in args], ported, steps, python, timeout)
    result = Result(job.script, job.against)
    if missing := [path for path in (job.script, job.against) if path and not os.path.isfile(path)]:
        result.failure = f"there is no file {missing[0]}"
    elif not shutil.which(python):
        result.failure = f"{python} is not a program that can be run"
    else:
        _compare_in_step(job, result, progress or (lambda *_: None))
    if free_run and result.status != 2 and result.curves.losses:
        # A port that is known to be wrong is followed only far enough to show the effect.
        limit = steps or (result.steps + 1000 if result.first_divergence else None)
        _run_freely(replace(job, steps=limit), result, progress or (lambda *_: None))
    return result


def assert_agrees(
    script: PathLike,
    args: Sequence[PathLike] = (),
    *,
    against: PathLike | None = None,
    steps: int | None = None,
    torch_python: PathLike | None = None,
    timeout: float = 300,
) -> Result:
    """`compare` for a test: raises AssertionError, with the verdict, unless the two runs agree."""
    __tracebackhide__ = True
    result = compare(script, args, against=against, steps=steps, torch_python=torch_python, timeout=timeout)
    if result.status:
        raise AssertionError(verdict_text(result))
    return result


def _compare_in_step(job: Job, result: Result, progress: Progress) -> None:
    judge = Judge(result)
    with _scratch() as scratch, Runs(job, Path(scratch).resolve(), aligned=True) as runs:
        runs.start()
        for role, message in runs.messages():
            judge.hear(role, message)
            if role == "port" and message["kind"] == "barrier":
                progress("comparing", message["step"] + (message["name"] == "step"))
            if judge.finished:
                break
        judge.conclude()
        if judge.failed_side:
            result.output = runs.output(judge.failed_side)
            # What stopped the reference stopped its twins too.
            result.findings = [finding for finding in result.findings if "measuring the noise" not in finding]
            if "No module named 'torch'" in result.output and judge.failed_side == "reference":
                result.failure = f"{job.torch_python} has no PyTorch: install flowshim[verify], or give --torch-python"


def _run_freely(job: Job, result: Result, progress: Progress) -> None:
    curves = Curves()
    with _scratch() as scratch, Runs(job, Path(scratch).resolve(), aligned=False) as runs:
        runs.start()
        for role, message in runs.messages():
            if message["kind"] == "loss":
                curves.add(role, message["step"], message["value"])
                if role == "port":
                    progress("running freely", message["step"] + 1)
            elif message["kind"] == "failed" and role not in TWINS:
                result.note(f"The free run was cut short: {message['reason']}")
                break
    if curves.gaps("port"):
        result.curves, result.free_run = curves, True


def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="verify-", ignore_cleanup_errors=True)
