"""The report of a migration, for people and for programs."""

import difflib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .engine import Migration
from .model import LibrarySummary, Place
from .rules import TEXT_RULES
from .support import UNSUPPORTED

VERSION = 1
_HEADINGS = {"blocker": "Blockers", "warning": "Warnings", "note": "Notes"}
_PLACES_SHOWN = 5
_JUDGING = ("unsupported", "arguments", "extensions", "libraries", "python-version")


def shown(path: Path) -> str:
    """From the working folder where that is shorter, so that an editor can open it."""
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else str(path)


def printable(text: str) -> str:
    """Names from the user's files must not move the cursor or start a line of their own."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


class Report:
    def __init__(self, migrations: Sequence[Migration], written: bool, output: Path | None) -> None:
        self._migrations, self._written, self._output = migrations, written, output
        self._outcomes = [outcome for migration in migrations for outcome in migration.outcomes]
        self.changed = [outcome for outcome in self._outcomes if outcome.after is not None]
        self.failed = [outcome for outcome in self._outcomes if outcome.error]
        self._findings = [(outcome.path, finding) for outcome in self._outcomes for finding in outcome.findings]
        self._skipped = sorted(item for migration in migrations for item in migration.tree.skipped.items())
        self._uses: Counter[str] = Counter()
        for outcome in self._outcomes:
            self._uses.update(outcome.uses)
        self._libraries = list({each.name: each for migration in migrations for each in migration.libraries}.values())
        self._unjudged = [each.name for each in self._libraries if not each.judged]
        self._rules_left_out = [rule for rule in _JUDGING if any(rule not in m.settings.rules for m in migrations)]
        self._target = migrations[0].settings.target

    def exit_status(self, check: bool) -> int:
        strict = any(m.settings.strict and any(o.findings for o in m.outcomes) for m in self._migrations)
        return int(bool(self.failed or strict or (check and self.changed)))

    def summary(self) -> dict[str, Any]:
        total = self._uses.total()
        supported = total - sum(self._uses[status] for status in (*UNSUPPORTED, "differs"))
        return {
            "files": sum(len(migration.tree.sources) for migration in self._migrations),
            "changed": len(self.changed),
            "failed": len(self.failed),
            "uses": total,
            "supported": supported,
            "supported_share": supported / total if total else 1.0,
            "on_host": self._uses["host"],
            "without_effect": self._uses["hint"],
            **{f"{severity}s": sum(f.severity == severity for _, f in self._findings) for severity in _HEADINGS},
            "unjudged": len(self._unjudged),
        }

    def verdict(self) -> str:
        if self.summary()["blockers"]:
            return "blocked"
        return "unjudged" if self._unjudged or self.failed or self._rules_left_out else "clear"

    def json(self) -> str:
        def at(path: Path, place: Place | None) -> dict[str, Any]:
            return {"file": shown(path), **(place._asdict() if place else dict.fromkeys(Place._fields))}

        document = {
            "version": VERSION,
            "target": self._target,
            "written": self._written,
            "verdict": self.verdict(),
            "summary": self.summary(),
            "libraries": [each._asdict() for each in self._libraries],
            "changes": [
                {**at(o.path, c.place), "rule": c.rule, "message": c.message} for o in self.changed for c in o.changes
            ],
            "findings": [
                {**at(path, f.place), "rule": f.rule, "severity": f.severity, "message": f.message, "advice": f.advice}
                for path, f in self._findings
            ],
            "errors": [{**at(o.path, o.error_place), "message": o.error} for o in self.failed],
            "skipped": [{"file": shown(path), "reason": reason} for path, reason in self._skipped],
        }
        return json.dumps(document, indent=2)

    def text(self, verbose: bool) -> str:
        return "\n".join(map(printable, self._lines(verbose)))

    def diff(self) -> bytes:
        """A patch of the files' own bytes."""
        pieces = []
        for outcome in self.changed:
            name = os.fsencode(shown(outcome.path)) + b"\t" * (" " in shown(outcome.path))
            old, new = (re.findall(rb"[^\n]*\n|[^\n]+", data or b"") for data in (outcome.before, outcome.after))
            for line in difflib.diff_bytes(
                difflib.unified_diff,
                old,
                new,
                b"/dev/null" if outcome.is_new else b"a/" + name.lstrip(b"/"),
                b"b/" + name.lstrip(b"/"),
            ):
                pieces.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
        return b"".join(pieces)

    def _lines(self, verbose: bool) -> Iterator[str]:
        yield from self._verdict_lines()
        sections = {
            "Blockers": self._finding_lines("blocker", verbose),
            "Left alone": (f"  {_where(shown(o.path), o.error_place)}: {o.error}" for o in self.failed),
            "Warnings": self._finding_lines("warning", verbose),
            "Libraries": map(
                _library_line, (each for each in self._libraries if each.calls or not each.judged or verbose)
            ),
            "Notes": self._finding_lines("note", verbose),
            "Skipped": self._skipped_lines(),
            "Changed" if self._written else "Would change": self._change_lines(verbose),
        }
        for heading, section in sections.items():
            if lines := list(section):
                yield from ("", heading, *lines)
        counts = self.summary()
        left = f", {counts['failed']} left alone" if counts["failed"] else ""
        total = count(
            len({*(o.path for o in self.changed), *(p for m in self._migrations for p in m.tree.sources)}), "file"
        )
        yield from ("", f"{counts['changed']} of {total} {'changed' if self._written else 'would change'}{left}.")
        if self._output:
            yield f"The migrated copy is in {self._output}."
        elif self._written and self.changed:
            yield "`flowmigrate --undo`, with the same path, takes this back."

    def _verdict_lines(self) -> Iterator[str]:
        counts, verdict = self.summary(), self.verdict()
        gaps = [
            f"libraries that are not installed here ({', '.join(self._unjudged)})" * bool(self._unjudged),
            f"{count(len(self.failed), 'file')} left alone" * bool(self.failed),
            f"the rules {', '.join(self._rules_left_out)}" * bool(self._rules_left_out),
        ]
        yield "Blocked: it will fail where it reaches a blocker." if verdict == "blocked" else "No blocker was found."
        if any(gaps):
            yield f"Unjudged: {'; '.join(filter(None, gaps))}."
        if counts["uses"]:
            share = int(1000 * counts["supported_share"]) / 10  # rounded down: 100% means all
            extras = (("on_host", "on the host"), ("without_effect", "without effect"))
            detail = ", ".join(f"{counts[key]} {words}" for key, words in extras if counts[key])
            uses = f"{self._target} supports {counts['supported']:,} of {count(counts['uses'], 'use')} of torch"
            scope = f": {share:g}%" if verdict == "clear" else " in the files that were read"
            yield f"{uses}{scope}{f' ({detail})' * bool(detail)}."
        yield ", ".join(count(counts[f"{severity}s"], severity) for severity in _HEADINGS) + "."

    def _finding_lines(self, severity: str, verbose: bool) -> Iterator[str]:
        by_cause: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for path, finding in self._findings:
            if finding.severity == severity:
                by_cause[finding.rule, finding.advice][finding.message].append(_where(shown(path), finding.place))
        for (rule, advice), causes in by_cause.items():
            for message, places in causes.items():
                first, *others = places if verbose else places[:_PLACES_SHOWN]
                yield f"  {first}: {message} [{rule}]"
                if others:
                    more = len(places) - len(others) - 1
                    yield f"    also at {', '.join(others)}" + f", and {more} more (--verbose)" * bool(more)
            yield f"      -> {advice}"

    def _skipped_lines(self) -> Iterator[str]:
        yield from (f"  {shown(path)}: {reason}" for path, reason in self._skipped[:20])
        if len(self._skipped) > 20:
            yield f"  and {len(self._skipped) - 20} more, listed by --format json"

    def _change_lines(self, verbose: bool) -> Iterator[str]:
        """A requirement that changes, or a new file, is never routine."""
        routine: Counter[str] = Counter()
        for outcome in self.changed:
            for change in outcome.changes:
                if verbose or outcome.is_new or change.rule in TEXT_RULES:
                    yield f"  {_where(shown(outcome.path), change.place)}: {change.message} [{change.rule}]"
                else:
                    routine[change.rule] += 1
        if routine:
            kinds = ", ".join(f"{number:,} {rule}" for rule, number in routine.most_common())
            yield f"  {count(routine.total(), 'routine change')}: {kinds}. --verbose lists them."


def _library_line(library: LibrarySummary) -> str:
    name = f"{library.name} {library.version}".strip()
    if not library.judged:
        return f"  {name}: unjudged, since it is not installed here"
    tried = "; its imports were tried" * library.tried
    if not library.calls:
        return f"  {name}: no call of torch was found{tried}"
    lacking = sum(library.unsupported.values())
    names = ", ".join(list(library.unsupported)[:3]) + ", ..." * (len(library.unsupported) > 3)
    rest = f"{lacking:,} would fail if reached ({names})" if lacking else "all are supported"
    return f"  {name}: of {count(library.calls, 'call')} of torch in {count(library.modules, 'module')}, {rest}{tried}"


def _where(name: str, place: Place | None) -> str:
    if place is None:
        return name
    return f"{name}:{f'cell {place.cell}:' if place.cell else ''}{place.line}:{place.column}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
