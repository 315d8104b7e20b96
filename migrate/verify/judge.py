"""Weighs each of the port's errors against PyTorch's own at the same place, and keeps the first that is a fault."""

import math
from collections import Counter, deque
from dataclasses import dataclass

from . import blame
from .limits import Limits, Message, Verdict, differing_settings
from .outcomes import NARROWING, RESULTS, Outcomes
from .processes import TWINS
from .result import Divergence, ModuleError, Result

_SIDES = {
    "reference": "the PyTorch run",
    "port": "the OneFlow run",
    "float64": "float64",
    "threads": "another thread count",
}
_PHASES = {"output": "forward", "gradient": "backward", "update": "optimizer"}
_GROSS = 0.3  # of a gradient; more than a kink moves it
_PATIENCE = 4  # backward passes in which a smaller difference may come again
_UNREPEATABLE = 1e-2


@dataclass
class _Suspect:
    """A gradient can differ once because rounding put a value on the other side of a kink. A fault comes again."""

    divergence: Divergence
    first_pass: int
    passes: int = 1


class Judge:
    def __init__(self, result: Result) -> None:
        self.result = result
        self.finished = False
        self.failed_side: str | None = None
        self.step = 0
        self._limits = Limits()
        self._outcomes = Outcomes(result, self._limits)
        self._waiting: deque[Message] = deque()  # the port's, until the twins have come as far
        self._twin_errors: dict[float, float] = {}
        self._twins = dict.fromkeys(TWINS, 0)
        self._twins_heard: Counter[float] = Counter()
        self._twins_lost = 0
        self._unrepeatable: set[tuple[str | None, str | None, str]] = set()
        self._gradients: list[tuple[Message, float]] = []
        self._cut: Message | None = None
        self._flow: Message | None = None
        self._suspects: dict[tuple, _Suspect] = {}
        self._passes = self._kinks = self._last_step = 0
        self._after_step = False
        self._worst: dict[tuple, ModuleError] = {}

    def hear(self, role: str, message: Message) -> None:
        kind = message["kind"]
        if kind == "loss":
            self.result.curves.add(role, message["step"], message["value"])
        elif kind == "environment":
            self.result.environments[role] = message["facts"] or self.result.environments.get(role, {})
        elif role in TWINS:
            self._hear_twin(role, message)
        elif role == "reference" and kind == "failed":
            self._fail(role, message["reason"])
        elif kind in ("unloaded", "program", "replayed", "seed"):
            self.result.note(_finding(role, message))
        elif role == "port":
            self._waiting.append(message)
        while self._waiting and not self.finished:
            if self._waiting[0].get("number", 0) > min(self._twins.values(), default=float("inf")):
                break
            self._hear_port(self._waiting.popleft())

    def conclude(self) -> None:
        result = self.result
        for suspect in self._suspects.values():
            if suspect.first_pass == 0 and self._passes <= 2 * suspect.passes:  # the run was too short to clear it
                self._diverge(suspect.divergence)
        result.modules = list(self._worst.values())
        result.steps = self._last_step + 1 if result.compared else 0
        self._outcomes.conclude()
        result.suspects = self._outcomes.suspects()
        if self._kinks and not result.first_divergence:
            result.note(f"In {self._kinks} of {self._passes} backward passes a gradient differed once, as at a kink.")
        if not (result.compared or result.failure or result.first_divergence):
            result.failure = (
                "the script ran nothing to compare: its own process called no module, made no backward pass, "
                "and took no number from a tensor"
            )

    def _hear_twin(self, role: str, message: Message) -> None:
        if role not in self._twins:
            return
        if message["kind"] == "noise":
            self._twins_heard[message["number"]] += 1
            self._twin_errors[message["number"]] = max(self._twin_errors.get(message["number"], 0.0), message["error"])
        self._twins[role] = max(self._twins[role], message.get("number", 0))
        if message["kind"] in ("failed", "parted", "done"):
            del self._twins[role]
        if message["kind"] in ("failed", "parted"):
            self._twins_lost += 1
            reason = message.get("reason", "its loop took another turn")
            self.result.note(f"PyTorch with {_SIDES[role]} stopped measuring the noise: {reason}")

    def _hear_port(self, message: Message) -> None:
        kind = message["kind"]
        self.step = message.get("step", self.step)
        if kind == "value" and message["role"] in (*RESULTS, *NARROWING):
            self._weigh_outcome(message)
        elif kind == "value":
            twin_error = self._twin_errors.pop(message["number"], 0.0)
            del self._twins_heard[message["number"]]
            self.result.compared += 1
            if message["role"] not in ("changed", "start"):
                self._last_step, self._after_step = message["step"], False
            if message["role"] in ("gradient", "final gradient"):
                self._gradients.append((message, twin_error))
            else:
                self._weigh(message, twin_error)
        elif kind == "barrier":
            self._weigh_gradients()
            self._twin_errors = {n: error for n, error in self._twin_errors.items() if n > message["number"]}
            self._twins_heard = Counter({n: self._twins_heard[n] for n in self._twin_errors})
            if message["name"] == "gradients":
                self._end_pass()
            self._after_step = message["name"] == "step"
            found = self.result.first_divergence
            # The rest of the step is still compared, for the errors by module.
            self.finished = found is not None and (self._after_step or found.step < message["step"])
        elif kind == "names":
            self._diverge(blame.of_names(message))
        elif kind == "parted" and self.result.compared:
            self._weigh_gradients()
            self._diverge(blame.of_parting(message))
        elif kind == "parted":
            self._fail("port" if message["ours"] == "end" else "reference", "it ran nothing to compare")
        elif kind == "failed":
            self._fail("port", message["reason"])
        elif kind == "ran":
            self._outcomes.ran(message)
        elif kind == "long line":
            self._outcomes.leave_out("in the middle of a very long line", message["places"])
        elif kind == "unpaired":
            self.result.unpaired += sum(message["places"].values())
            self._outcomes.leave_out(f"that the {message['side']} alone has in this form", message["places"])
        elif kind in ("cut short", "thinned") and (text := _left_out(message)) not in self.result.not_compared:
            self.result.not_compared.append(text)
        elif kind == "done":
            self.finished = True

    def _weigh_outcome(self, message: Message) -> None:
        twin_error, heard = self._twin_errors.pop(message["number"], 0.0), self._twins_heard.pop(message["number"], 0)
        found = self._outcomes.weigh(message, twin_error, heard >= len(TWINS) - self._twins_lost)
        if found and self.result.first_divergence is None:
            self.result.first_divergence, self.finished = found, True

    def _weigh(self, message: Message, twin_error: float) -> None:
        role = message["role"]
        verdict = self._verdict(message, twin_error, 0.0)
        if role == "flow":
            self._flow = self._flow or (message if verdict.exceeded else None)
            return
        if role in ("input", "output") and message["theirs"]["requires_grad"] != message["ours"]["requires_grad"]:
            self._cut = self._cut or message
        is_given = role == "start" or (
            role == "input" and not message["caller"] and not message["theirs"]["requires_grad"]
        )
        place = (message.get("model"), message.get("module"), message["tensor"])
        if role == "input" and place in self._unrepeatable:  # such as the times that an adaptive solver tries
            return
        if is_given and blame.relative(twin_error, message) > _UNREPEATABLE:
            self._unrepeatable.add(place)
            what = f"{message['tensor']} of {blame.label(message)}, at {message['where']}"
            if message["step"] == 0:
                self._fail("reference", f"it does not repeat itself under the same seeds: {what}, differs between runs")
            else:
                self.result.note(f"PyTorch's own runs differ in {what}, so from there on it was not judged.")
        elif role == "start" and math.isclose(message["ours"].get("table_size", -1), message["gap"][2], rel_tol=0.2):
            if verdict.exceeded:
                self.result.note(
                    f"{message['tensor']} is a LargeEmbedding's, so it was given the original's first rows."
                )
        elif verdict.exceeded:
            found = blame.of_value(message, verdict)
            if role == "changed" and self._after_step:  # it belongs to the update that has just ended
                found.step -= 1
            self._diverge(found)
        elif role in ("output", "update") and message["step"] == 0:
            for name, (theirs, ours) in differing_settings(message).items():
                if not self.result.first_divergence:
                    owner = "The optimizer" if role == "update" else blame.label(message)
                    self.result.note(f"{owner} has {name}={theirs!r} in the original and {ours!r} in the port.")

    def _weigh_gradients(self) -> None:
        gradients, self._gradients = self._gradients, []
        largest = max((message["gap"][2] for message, _ in gradients), default=0.0)
        for message, twin_error in gradients:
            verdict = self._verdict(message, twin_error, largest)
            if not verdict.exceeded:
                continue
            found = blame.of_value(message, verdict)
            if message["role"] == "gradient":
                found = blame.trace_gradient(found, self._cut, self._flow)
            place = (message.get("model"), message["tensor"])
            if message["role"] == "final gradient":
                self._diverge(found)
            elif place in self._suspects:
                self._suspects[place].passes += 1
                if self._suspects[place].passes == 3:
                    self._diverge(self._suspects[place].divergence)
            else:
                self._suspects[place] = _Suspect(found, self._passes)
                is_gross = verdict.error > _GROSS * max(message["gap"][2], 0.1 * largest)
                if self._cut is not None or is_gross or None in (message["theirs"]["dtype"], message["ours"]["dtype"]):
                    first = next(s for s in self._suspects.values() if s.first_pass == self._passes)
                    self._diverge(first.divergence)

    def _end_pass(self) -> None:
        self._kinks += any(suspect.first_pass == self._passes for suspect in self._suspects.values())
        self._passes += 1
        self._cut = self._flow = None
        self._suspects = {p: s for p, s in self._suspects.items() if self._passes - s.first_pass <= _PATIENCE}

    def _verdict(self, message: Message, twin_error: float, gradient_scale: float) -> Verdict:
        verdict = self._limits.judge(message, twin_error, gradient_scale)
        phase = _PHASES.get(message["role"])
        if phase and phase not in self.result.phases:
            self.result.phases.append(phase)
        if phase and message.get("module") is not None and message["gap"][2] and len(self._worst) < 20000:
            names = (message["model_class"], message["module"], message["module_class"], phase)
            entry = ModuleError(*names, *(blame.relative(value, message) for value in verdict))
            known = self._worst.setdefault(names, entry)
            if entry.error * known.limit > known.error * entry.limit:
                self._worst[names] = entry
        return verdict

    def _diverge(self, found: Divergence) -> None:
        known = self.result.first_divergence
        if known is None or found.step < known.step:
            self.result.first_divergence = found

    def _fail(self, role: str, reason: str) -> None:
        self.finished = True
        if not (self.result.first_divergence or self.result.failure):
            self.failed_side, self.result.failure = role, f"{_SIDES[role]} failed: {reason}"


def _left_out(message: Message) -> str:
    if message["kind"] == "cut short":
        return f"all that follows step {message['step']:,} (--steps), such as an evaluation at the end"
    return f"past {message['every']:,} results of one line in a step, all but one in {message['one_in']}"


def _finding(role: str, message: Message) -> str:
    if message["kind"] == "unloaded":
        names = ", ".join(message["names"][:8]) + ", ..." * (len(message["names"]) > 8)
        side = "original" if role == "reference" else "port"
        return f"In the {side}, load_state_dict at {message['where']} left unloaded: {names}"
    if message["kind"] == "program":
        return f"{message['where']} starts another program; the files that it writes are not kept apart."
    if message["kind"] == "seed":
        return f"The original seeds with {message['theirs']!r} and the port with {message['ours']!r}."
    return f"{message['name']} draws other numbers on OneFlow, so PyTorch's were replayed."
