"""Runs one family of trials: python -m flowmigrate.gpu_doctor FAMILY [NUMBER OF THE FIRST]"""

import importlib
import itertools
import resource
import sys

import flowshim as fs

from .outcomes import Outcome, tell
from .trial import Skipped, Trial, Wrong


def attempt(number: int, name: str, trial: Trial) -> Outcome:
    try:
        fs.manual_seed(number)
        found = trial()
        fs.cuda.synchronize()  # so that an abort is laid to the trial that caused it
    except Skipped as reason:
        return Outcome(number, name, "skipped", str(reason))
    except Wrong as fault:
        return Outcome(number, name, "failed", str(fault))
    except Exception as error:
        return Outcome(number, name, "failed", " ".join(f"{type(error).__name__}: {error}".split())[:300])
    if isinstance(found, str):
        return Outcome(number, name, "passed", found)
    return Outcome(number, name, "passed", difference=found)


def main(family: str, first: str = "0") -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    trials = importlib.import_module(f"{__package__}.families.{family}").trials()
    for number, (name, trial) in itertools.islice(enumerate(trials), int(first), None):
        tell(Outcome(number, name, "started"))
        tell(attempt(number, name, trial))


if __name__ == "__main__":
    main(*sys.argv[1:])
