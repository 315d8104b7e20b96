"""What a child tells the command of each trial, in a line of its output."""

import json
import os
from typing import Literal, NamedTuple

_MARK = "flowmigrate-trial "


class Outcome(NamedTuple):
    number: int
    name: str
    state: Literal["started", "passed", "skipped", "failed"]
    detail: str = ""
    difference: float | None = None  # from the CPU, as a share of the largest value


def tell(outcome: Outcome) -> None:
    os.write(1, f"\n{_MARK}{json.dumps(outcome)}\n".encode())  # one write, since ranks share the file


def told_in(output: str) -> list[Outcome]:
    """One for each trial. It stays "started" unless every rank ended it, and has failed if it failed on any."""
    told: dict[int, list[Outcome]] = {}
    for line in output.splitlines():
        if line.startswith(_MARK):
            outcome = Outcome(*json.loads(line.removeprefix(_MARK)))
            told.setdefault(outcome.number, []).append(outcome)
    return [_joined(told[number]) for number in sorted(told)]


def _joined(told: list[Outcome]) -> Outcome:
    ends = [outcome for outcome in told if outcome.state != "started"]
    failures = [outcome for outcome in ends if outcome.state == "failed"]
    return (failures or (ends if 2 * len(ends) == len(told) else told))[0]
