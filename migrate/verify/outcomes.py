"""Judges what the script makes of its tensors, and keeps the account of what was and was not compared."""

import math
from collections import Counter
from pathlib import Path

from ..codemod.report import shown
from .blame import relative
from .limits import NOISE_FACTOR, Limits, Message, Verdict
from .result import Divergence, Result

RESULTS = ("result", "printed", "written", "saved")
NARROWING = ("op", "variable")
_TEXTS = ("printed", "written")
_UNREPEATABLE, _ROUNDING = 1e-2, 1e-5
_COARSE = 1e-3  # of a number: rounding all but never changes a last digit that is worth more


class Outcomes:
    def __init__(self, result: Result, limits: Limits) -> None:
        self._result, self._limits = result, limits
        self._unrepeatable: set[tuple[str, str]] = set()
        self._suspects: dict[str, tuple[bool, Divergence]] = {}  # with whether the variable has another shape
        self._ran: dict[str, Message] = {}
        self._left_out: dict[str, Counter[str]] = {}

    def weigh(self, message: Message, twin_error: float, all_twins_had_it: bool) -> Divergence | None:
        role, place = message["role"], (message["where"], message["tensor"])
        if role in _TEXTS:
            if twin_error > 1.01 * message["theirs"]["digit"] + _ROUNDING * message["gap"][2] or not all_twins_had_it:
                self._unrepeatable.add(place)
            repeats, verdict = place not in self._unrepeatable, _of_text(message, twin_error)
        else:
            verdict = self._limits.judge({**message, "module": message["where"]}, twin_error, 0.0)
            repeats = relative(twin_error, message) <= _UNREPEATABLE or not verdict.exceeded
        if role in RESULTS and not repeats:
            self.leave_out("that PyTorch's own runs do not repeat, such as times", {message["where"]: 1})
        elif role in RESULTS:
            self._result.results[role] = self._result.results.get(role, 0) + 1
            self._result.compared += role not in _TEXTS
        if role in _TEXTS and repeats and not verdict.exceeded and verdict.error > _strict_limit(message, twin_error):
            texts = f"{message['theirs']['text']} against {message['ours']['text']}"
            self._result.note(
                f"At {shown(Path(message['where']))}, {texts} was put down to rounding in the last digit."
            )
        if not (repeats and verdict.exceeded):
            return None
        if role == "variable":  # a refactoring may change one and no result, so the run goes on
            self._suspects.setdefault(message["where"], (message["shapes"] is not None, _blame(message, verdict)))
            return None
        return _blame(message, verdict)

    def ran(self, message: Message) -> None:
        """A statement that the port has changed."""
        if message["is_checked"] or message["where"] not in self._ran:
            self._ran[message["where"]] = message

    def suspects(self) -> list[Divergence]:
        """The changed statements that may be the cause, the likeliest first."""
        if self._suspects:
            return [found for _, found in sorted(self._suspects.values(), key=lambda suspect: suspect[0])]
        unchecked = [message for message in self._ran.values() if not message["is_checked"]] or self._ran.values()
        why = "The port has changed this statement, and it ran."
        return [_with_code(Divergence(message["step"], "results", why), message) for message in unchecked]

    def leave_out(self, reason: str, places: dict[str, int]) -> None:
        self._left_out.setdefault(reason, Counter()).update(places)

    def conclude(self) -> None:
        for reason, places in self._left_out.items():
            named = ", ".join(shown(Path(place)) for place in list(places)[:3]) + ", ..." * (len(places) > 3)
            count = places.total()
            self._result.not_compared.append(f"{count:,} result{'s' * (count != 1)} {reason} ({named})")


def _strict_limit(message: Message, twin_error: float) -> float:
    digits = message["theirs"]["digit"], message["ours"]["digit"]
    is_reformatted = message["reworded"] and not math.isclose(*digits)
    rounding = sum(digit or 1 for digit in digits) / 2 if is_reformatted else 0.0
    return float(NOISE_FACTOR * twin_error + _ROUNDING * message["gap"][2] * any(digits) + rounding)


def _of_text(message: Message, twin_error: float) -> Verdict:
    (error, _, scale), digit = message["gap"], message["theirs"]["digit"]
    may_have_flipped = not message["is_exact"] and digit <= _COARSE * scale
    return Verdict(error, twin_error, _strict_limit(message, twin_error) + 1.01 * digit * may_have_flipped)


def _with_code(found: Divergence, message: Message) -> Divergence:
    if "changed_at" in message:
        found.location, found.original_at = message["changed_at"], message["original_at"]
        found.original_code, found.port_code = message["code"]
    return found


def _blame(message: Message, verdict: Verdict) -> Divergence:
    role, name = message["role"], message["tensor"]
    if role in _TEXTS:
        how = f"{message['theirs']['text']} in the original and {message['ours']['text']} in the port"
    elif message["shapes"]:
        how = "of shape {} in the original and {} in the port".format(*message["shapes"])
    elif message["values"] and message["theirs"]["dtype"] == "bool":
        how = "{} in the original and {} in the port".format(*map(bool, message["values"]))
    elif message["values"]:
        how = "{:.8g} in the original and {:.8g} in the port".format(*message["values"])
    else:
        how = "different" + ": NaN or infinity is in other places" * (verdict.error == float("inf"))
    subject = {
        "result": f"What {name}() takes out of a tensor",
        "saved": f"What is saved as {name}",
        "op": f"From the original's inputs, the result of {name}",
        "variable": f"After this statement, {name}",
    }.get(role, f"The number that is {role}" + f" after '{name}'" * bool(name))
    found = Divergence(message["step"], "results", f"{subject} is {how}.", tensor=name, location=message["where"])
    found.absolute_error = message["gap"][1]
    found.relative_error, found.noise = relative(verdict.error, message), relative(verdict.noise, message)
    if role == "op":
        found.op, found.reproducer = name, message.get("reproducer") or None
    elif role != "variable":
        found.seen_at = message["where"]
    return _with_code(found, message)
