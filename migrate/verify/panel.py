"""One judge for each rank, and the verdict that they come to together."""

from typing import get_args

from .judge import Judge
from .limits import Message
from .processes import Who
from .result import Phase, Result

# A result that is met within a step was made before that step's update.
_ORDER = sorted(get_args(Phase), key=lambda phase: phase != "results")


class Panel:
    def __init__(self, result: Result, ranks: int) -> None:
        self._result = result
        self._judges = [Judge(result), *(Judge(Result(result.script, result.against)) for _ in range(1, ranks))]
        self.failed: Who | None = None

    def hear(self, who: Who, message: Message) -> None:
        judge = self._judges[who.rank]
        judge.hear(who.role, message)
        if judge.failed_side and self.failed is None:
            self.failed = Who(who.rank, judge.failed_side)

    @property
    def finished(self) -> bool:
        """A fault on one rank reaches the others' gradients, so all must come to the end of that step."""
        steps = [found.step for judge in self._judges if judge.finished and (found := judge.result.first_divergence)]
        return self.failed is not None or all(
            judge.finished or (steps and judge.step > min(steps)) for judge in self._judges
        )

    def conclude(self) -> None:
        result = self._result
        result.ranks = len(self._judges)
        for rank, judge in enumerate(self._judges):
            judge.conclude()
            if judge.result.first_divergence and result.ranks > 1:
                judge.result.first_divergence.rank = rank
        everyone = [judge.result for judge in self._judges]
        found = [each.first_divergence for each in everyone if each.first_divergence]
        result.first_divergence = min(found, key=lambda it: (it.step, _ORDER.index(it.phase)), default=None)
        if self.failed is not None:
            result.failure = f"on rank {self.failed.rank}, " * (result.ranks > 1) + str(
                everyone[self.failed.rank].failure
            )
        for other in everyone[1:]:
            result.compared, result.unpaired = result.compared + other.compared, result.unpaired + other.unpaired
            result.suspects = result.suspects or other.suspects
            for kind, count in other.results.items():
                result.results[kind] = result.results.get(kind, 0) + count
            for finding in other.findings:
                result.note(finding)
            result.not_compared += [text for text in other.not_compared if text not in result.not_compared]
