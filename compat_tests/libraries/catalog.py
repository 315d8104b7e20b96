"""The jobs, and the releases that they pin."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

FOLDER = Path(__file__).with_name("jobs")
Pins = dict[str, str]


@dataclass(frozen=True)
class Job:
    """A file that starts with `# needs: library==version ...`. The first of these is the library that it tries."""

    path: Path
    pins: Pins
    summary: str

    @classmethod
    def read(cls, path: Path) -> "Job":
        source = path.read_text()
        needs = re.match(r"# needs:((?: [\w.-]+==[\w.]+)+)\n", source)
        summary = ast.get_docstring(ast.parse(source))
        if needs is None or summary is None:
            raise ValueError(f"{path.name} must start with `# needs: library==version` and a docstring")
        pairs = (pin.split("==") for pin in needs[1].split())
        first_paragraph = " ".join(summary.partition("\n\n")[0].split())
        return cls(path, {canonicalize_name(name): version for name, version in pairs}, first_paragraph)

    @property
    def library(self) -> tuple[str, str]:
        return next(iter(self.pins.items()))


def all_jobs() -> list[Job]:
    return [Job.read(path) for path in sorted(FOLDER.glob("*.py"))]


def is_older(job: Job, jobs: list[Job]) -> bool:
    """Whether another job pins a later release of something. Such a job gets its pins in a folder of its own."""
    return any(
        Version(other.pins.get(name, version)) > Version(version)
        for other in jobs
        for name, version in job.pins.items()
    )


def shared_pins(jobs: list[Job]) -> Pins:
    return {name: version for job in jobs if not is_older(job, jobs) for name, version in job.pins.items()}
