"""What a comparison found."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

VERSION = 1
Phase = Literal["weights", "input", "forward", "backward", "optimizer", "results"]


@dataclass
class Divergence:
    step: int
    phase: Phase
    explanation: str
    module: str | None = None  # as in named_modules()
    module_class: str | None = None
    model_class: str | None = None
    tensor: str | None = None
    location: str | None = None  # the user's file:line that was running
    created_at: str | None = None  # and the one that made the module
    absolute_error: float | None = None  # of the worst element
    relative_error: float | None = None  # root mean square of the difference, over the original's
    noise: float | None = None  # the same, for PyTorch against itself
    settings: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # the original's and the port's
    rank: int | None = None
    seen_at: str | None = None  # where the difference showed, which may be later than `location`
    op: str | None = None  # the first that differs on the same inputs
    reproducer: str | None = None  # a script that makes that one call
    original_at: str | None = None  # for a statement that the port has changed, dropped or added
    original_code: str | None = None
    port_code: str | None = None


@dataclass
class ModuleError:
    """The comparison of one module and phase that came closest to its limit. All three are relative errors."""

    model_class: str
    module: str
    module_class: str
    phase: str
    error: float
    noise: float
    limit: float


@dataclass
class Curves:
    """Each run's loss by step, thinned evenly so that a long run takes no more memory than a short one."""

    losses: dict[str, dict[int, float]] = field(default_factory=dict)
    stride: int = 1

    def add(self, run: str, step: int, loss: float) -> None:
        if step % self.stride == 0:
            self.losses.setdefault(run, {})[step] = loss
        if len(self.losses.get(run, ())) > 2000:
            self.stride *= 2
            self.losses = {
                name: {s: v for s, v in curve.items() if s % self.stride == 0} for name, curve in self.losses.items()
            }

    def gaps(self, *runs: str) -> dict[int, float]:
        """How far the farthest of `runs` is from the reference."""
        return {
            step: max(found)
            for step, loss in self.losses.get("reference", {}).items()
            if (found := [abs(self.losses[run][step] - loss) for run in runs if step in self.losses.get(run, ())])
        }


@dataclass
class Result:
    script: str
    against: str | None
    steps: int = 0
    compared: int = 0  # tensors
    first_divergence: Divergence | None = None
    failure: str | None = None  # why no comparison could be made
    output: str = ""  # the last lines of the side that failed
    findings: list[str] = field(default_factory=list)
    environments: dict[str, dict[str, Any]] = field(default_factory=dict)
    modules: list[ModuleError] = field(default_factory=list)
    curves: Curves = field(default_factory=Curves)
    free_run: bool = False  # whether the curves are of runs that were left to themselves
    results: dict[str, int] = field(default_factory=dict)  # how many were compared, by the way that they left
    phases: list[str] = field(default_factory=list)  # of forward, backward and optimizer, those that were compared
    not_compared: list[str] = field(default_factory=list)
    unpaired: int = 0  # results that only one side has
    suspects: list[Divergence] = field(default_factory=list)  # other changed statements that may be the cause
    ranks: int = 1

    @property
    def status(self) -> int:
        """0 they agree, 1 they diverge, 2 no comparison could be made."""
        return 1 if self.first_divergence else 2 if self.failure else 0

    def note(self, finding: str) -> None:
        if finding not in self.findings and len(self.findings) < 50:
            self.findings.append(finding)

    def as_json(self) -> dict[str, Any]:
        verdict = ("agree", "diverge", "no comparison")[self.status]
        return {"version": VERSION, "verdict": verdict, **_finite(asdict(self))}


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
