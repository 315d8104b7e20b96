"""Runs the jobs on PyTorch and under the redirect. A run of all of them writes the table in docs/libraries.md."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from . import table
from .catalog import Job, Pins, all_jobs, is_older, shared_pins
from .running import problem_with, verify_problem

ROOT = Path(__file__).parents[2]


def _requirements(pins: Pins) -> list[str]:
    return [f"{name}=={version}" for name, version in pins.items()]


def _own_folder(job: Job) -> Path:
    return Path(sys.prefix, "older", job.path.stem)


def _install(uv: str, jobs: list[Job]) -> None:
    """In one resolution with flowshim, so that no library moves NumPy or PyTorch."""
    command = [uv, "pip", "install", "--compile-bytecode", "--python", sys.executable]
    subprocess.run([*command, "--editable", f"{ROOT}[dev]", *_requirements(shared_pins(jobs))], check=True)
    for job in jobs:
        if is_older(job, jobs):
            subprocess.run([*command, "--no-deps", "--target", _own_folder(job), *_requirements(job.pins)], check=True)
    subprocess.run([sys.executable, "-m", "flowshim._native"], check=True)


def _problem(job: Job, packages: Path | None, verifies: bool) -> str | None:
    path = [*([str(packages)] if packages else []), *sys.path]
    for name, version in job.pins.items():
        found = next(iter(metadata.distributions(name=name, path=path)), None)
        if found is None or found.version.partition("+")[0] != version:
            return f"{name}=={version} is not installed"
    return (verify_problem if verifies else problem_with)(job.path, packages)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m compat_tests.libraries", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only the jobs whose names start so")
    parser.add_argument("--install-with", metavar="UV", help="first install the pinned releases here, with this uv")
    parser.add_argument("--verify", action="store_true", help="run each under `flowmigrate verify` instead")
    parser.add_argument("--jobs", type=int, default=min(4, len(os.sched_getaffinity(0))), help="how many run at once")
    arguments, jobs = parser.parse_args(), all_jobs()
    chosen = [job for job in jobs if job.path.stem.startswith(tuple(arguments.names or [""]))]
    if not chosen:
        parser.error(f"no job's name starts with {' or '.join(arguments.names)}")
    if arguments.install_with:
        _install(arguments.install_with, jobs)

    def run(job: Job) -> str | None:
        start = time.monotonic()
        problem = _problem(job, _own_folder(job) if is_older(job, jobs) else None, arguments.verify)
        print(f"{job.path.stem:36} {time.monotonic() - start:4.0f} s  {problem or 'same'}", flush=True)
        return problem

    with ThreadPoolExecutor(arguments.jobs) as pool:
        problems = list(pool.map(run, chosen))
    print(f"{problems.count(None)} of {len(problems)} jobs give PyTorch's numbers")
    if not (arguments.names or arguments.verify):
        table.write(list(zip(chosen, problems)))
    return int(any(problems))


if __name__ == "__main__":
    sys.exit(main())
