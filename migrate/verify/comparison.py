"""One comparison from start to end."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..codemod.report import shown
from .panel import Panel
from .processes import TWINS, Job, Runs
from .result import Curves, Divergence, Result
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
    ranks: int | None = None,
) -> Result:
    """Runs `script` on PyTorch, and it or `against` on flowshim, for at most `steps` steps.

    `timeout` is the longest wait, in seconds, for the next value to compare. With `free_run`, the runs are made a
    second time and left to themselves, for their loss curves. `progress` is called with the stage and the step.
    With `ranks`, each side runs as that many ranks, as under torchrun.
    """
    if isinstance(args, str) or any(count is not None and count < 1 for count in (steps, ranks)):
        raise ValueError("args must be a list of strings, and steps and ranks at least 1")
    python = os.fspath(torch_python or sys.executable)
    ported = os.fspath(against) if against else None
    job = Job(os.fspath(script), [os.fspath(arg) for arg in args], ported, steps, python, timeout, ranks)
    result = Result(job.script, job.against)
    if missing := [path for path in (job.script, job.against) if path and not os.path.isfile(path)]:
        result.failure = f"there is no file {missing[0]}"
    elif not shutil.which(python):
        result.failure = f"{python} is not a program that can be run"
    else:
        result = _compare_in_step(job, progress or (lambda *_: None))
        if (found := result.first_divergence) and _is_outside_modules(found, job):
            result = _narrowed(
                result, found, _compare_in_step(replace(job, narrows=True), progress or (lambda *_: None))
            )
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
    ranks: int | None = None,
) -> Result:
    """`compare` for a test: raises AssertionError, with the verdict, unless the two runs agree."""
    __tracebackhide__ = True
    result = compare(
        script, args, against=against, steps=steps, torch_python=torch_python, timeout=timeout, ranks=ranks
    )
    if result.status:
        raise AssertionError(verdict_text(result))
    return result


def _compare_in_step(job: Job, progress: Progress) -> Result:
    result = Result(job.script, job.against)
    panel = Panel(result, job.ranks or 1)
    with _scratch() as scratch, Runs(job, Path(scratch).resolve(), aligned=True) as runs:
        runs.start()
        for who, message in runs.messages():
            panel.hear(who, message)
            if who == (0, "port") and message["kind"] == "barrier":
                progress("narrowing" if job.narrows else "comparing", message["step"] + (message["name"] == "step"))
            if panel.finished:
                break
        panel.conclude()
        if panel.failed:
            result.output = runs.output(panel.failed)
            # What stopped the reference stopped its twins too.
            result.findings = [finding for finding in result.findings if "measuring the noise" not in finding]
            if "No module named 'torch'" in result.output and panel.failed.role == "reference":
                result.failure = f"{job.torch_python} has no PyTorch: install flowshim[verify], or give --torch-python"
        if (found := result.first_divergence) and found.reproducer:
            kept = shutil.copytree(found.reproducer, tempfile.mkdtemp(prefix="flowmigrate-op-"), dirs_exist_ok=True)
            found.reproducer = os.path.join(kept, "reproduce.py")
    return result


def _is_outside_modules(found: Divergence, job: Job) -> bool:
    is_of_the_scripts_own_ops = (
        found.module is None and found.tensor is not None and found.phase in ("input", "forward")
    )
    return found.phase == "results" or (job.against is None and is_of_the_scripts_own_ops)


def _narrowed(result: Result, found: Divergence, closer: Result) -> Result:
    """`closer` is of a second run, in which each op and each changed statement was compared too."""
    cause = closer.first_divergence
    if closer.status == 0 and result.against is None:
        place = shown(Path(found.location or result.script))
        closer.note(f"Rounding adds up to a difference at {place}. It is gone when each op starts from equal inputs.")
        return closer
    suspects = closer.suspects
    if not (cause and cause.op):
        is_telling = bool(suspects) and (suspects[0].tensor is not None or (len(suspects) == 1 and not found.port_code))
        cause, result.suspects = (suspects[0], suspects[1:]) if is_telling else (None, suspects)
    if cause:
        found.seen_at, found.location = found.seen_at or found.location, cause.location
        found.op, found.reproducer, found.original_at = cause.op, cause.reproducer, cause.original_at
        found.original_code, found.port_code = cause.original_code, cause.port_code
        found.explanation = f"{cause.explanation} Later: {found.explanation}"
    result.suspects = [other for other in result.suspects if other.location != found.location]
    return result


def _run_freely(job: Job, result: Result, progress: Progress) -> None:
    curves = Curves()
    with _scratch() as scratch, Runs(job, Path(scratch).resolve(), aligned=False) as runs:
        runs.start()
        for (rank, role), message in runs.messages():
            if message["kind"] == "loss" and rank == 0:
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
