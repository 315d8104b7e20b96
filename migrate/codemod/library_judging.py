"""Follows the project's imports into its installed libraries: what fails there at import, and what else they use."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from .library_reading import Library
from .model import Finding, LibraryImport, LibrarySummary, Outcome
from .project import Project
from .support import UNSUPPORTED
from .trial_imports import try_imports

_SERVED = ("torch", "functorch", "flowshim", "oneflow", "__main__")
_READ_ADVICE = "use a release that does without it, or drop the import; --try-imports shows what the import really does"
_TRIED_ADVICE = "mend the cause, use another release, or drop the import"


class _Step(NamedTuple):
    """What importing one module does."""

    failure: str | None
    surely: list[str]  # the modules that it imports then
    perhaps: list[str]


class Judging:
    def __init__(self, project: Project) -> None:
        self._project, self._libraries = project, project.libraries
        self._library, self._step = cache(self._find_library), cache(self._take_step)
        self._loaded_by = cache(self._find_loaded)

    def judge(self, outcomes: Sequence[Outcome]) -> list[LibrarySummary]:
        """Adds a finding to each import that will fail."""
        wanted = {item.module.partition(".")[0]: item for outcome in outcomes for item in outcome.libraries}
        imports = sorted({(item.module, item.name) for outcome in outcomes for item in outcome.libraries})
        imports = [pair for pair in imports if self._libraries.installed(pair[0].partition(".")[0])]
        settings = self._project.settings
        reads = imports if settings.target == "flowshim" else []
        failures = {pair: self._failure(*pair) for pair in reads}
        tried = try_imports(self._libraries, reads) if settings.try_imports else {}
        for outcome in outcomes:
            for item in outcome.libraries:
                pair = item.module, item.name
                if failure := tried[pair] if pair in tried else failures.get(pair):
                    outcome.findings.append(_finding(item, failure, _TRIED_ADVICE if pair in tried else _READ_ADVICE))
        reached = self._reach([module for pair in reads for module in self._loaded_by(*pair)[0]], perhaps=True)
        names = sorted({*wanted, *(module.partition(".")[0] for module in reached)})
        summaries = [self._summary(name, reached, bool(tried) and name in wanted) for name in names]
        self._libraries.save_caches()
        return summaries

    def _find_library(self, top: str) -> Library | None:
        """Only one that has to do with torch is read."""
        installed = None if top in _SERVED else self._libraries.installed(top)
        return Library(installed, self._project) if installed and self._libraries.mentions_torch(top) else None

    def _failure(self, module: str, name: str) -> str | None:
        modules, failure = self._loaded_by(module, name)
        return failure or next(filter(None, (self._step(each).failure for each in self._reach(modules))), None)

    def _reach(self, modules: list[str], perhaps: bool = False) -> dict[str, None]:
        """In the order in which Python would import them."""
        seen: dict[str, None] = {}
        pending = modules[::-1]
        while pending:
            if (module := pending.pop()) not in seen:
                seen[module] = None
                pending += (self._step(module).surely + self._step(module).perhaps * perhaps)[::-1]
        return seen

    def _find_loaded(self, module: str, name: str) -> tuple[list[str], str | None]:
        """The modules that `from module import name` runs, and why it cannot work if it plainly cannot."""
        top, *rest = module.split(".")
        if top in sys.stdlib_module_names or top in _SERVED:
            return [], None
        if self._libraries.installed(top) is None:
            compiled = self._libraries.compiled_part(module)
            return [], f"it needs {top}, " + ("a compiled PyTorch extension" if compiled else "which is not installed")
        if (library := self._library(top)) is None:
            return [], None
        modules, release = [top], f"{top} {library.installed.version}".strip()
        for part in rest:
            if library.file(f"{modules[-1]}.{part}") is None:
                may_be_made = any(library.facts(each).is_open for each in modules)
                return modules, None if may_be_made else f"{release} has no module {module}"
            modules.append(f"{modules[-1]}.{part}")
        facts = library.facts(module)
        if name and library.file(f"{module}.{name}"):
            modules.append(f"{module}.{name}")
        elif name and name not in facts.binds and not facts.is_open and not name.startswith("__"):
            return modules, None if self._project.sets(name) else f"{release} has no name {name} in {module}"
        elif name and facts.is_open and not any(name == n and at == "import" for _, n, _, at in facts.imports):
            home = library.definitions.get(name, "")
            modules += self._loaded_by(home, "")[0] if home.startswith(f"{module}.") else []
        return modules, None

    def _take_step(self, module: str) -> _Step:
        top = module.partition(".")[0]
        library = self._library(top)
        assert library is not None
        facts, surely, perhaps = library.facts(module), [], []
        failures = [(0, facts.error)] if facts.error else []
        failures += self._failures_of_torch(facts.at_import)
        for imported, name, line, moment in facts.imports:
            if moment == "import":
                modules, failure = self._loaded_by(imported, name)
                surely += modules
                failures += [(line, failure)] if failure and not self._is_carried(library, imported) else []
            elif imported.partition(".")[0] == top:
                perhaps += self._loaded_by(imported, name)[0]
        line, failure = min(failures, default=(0, ""))
        return _Step(f"in {module}{f', line {line}' * bool(line)}: {failure}" if failure else None, surely, perhaps)

    def _is_carried(self, library: Library, module: str) -> bool:
        top = module.partition(".")[0]
        return self._libraries.installed(top) is None and library.carries(top)

    def _failures_of_torch(self, uses: list[tuple[str, int, bool]]) -> Iterator[tuple[int, str]]:
        support = self._project.support
        for dotted, line, is_called in uses:
            name, status = support.look_up(dotted, "flowshim")
            if status in ("missing", "unknown"):
                yield line, f"flowshim lacks {name}"
            elif status == "refused" and is_called and name == dotted and support.refusal(name) == "at once":
                yield line, f"flowshim refuses {name}"

    def _summary(self, top: str, reached: dict[str, None], tried: bool) -> LibrarySummary:
        installed, library = self._libraries.installed(top), self._library(top)
        modules = [module for module in reached if module.partition(".")[0] == top]
        uses: Counter[str] = Counter()
        for module in modules if library else ():
            uses.update(library.facts(module).uses if library else {})
        lacking: Counter[str] = Counter()
        for dotted, count in uses.items():
            name, status = self._project.support.look_up(dotted, "flowshim")
            lacking[name] += count * (status in UNSUPPORTED)
        version = installed.version if installed else ""
        return LibrarySummary(
            top,
            version,
            bool(installed),
            tried and bool(installed),
            len(modules),
            uses.total(),
            dict((+lacking).most_common()),
        )


def _finding(item: LibraryImport, failure: str, advice: str) -> Finding:
    what = f"from {item.module} import {item.name}" if item.name else f"import {item.module}"
    message = f"`{what}` fails: {failure}" + " (behind a check)" * item.guarded
    return Finding("libraries", item.place, "warning" if item.guarded else "blocker", message, advice)
