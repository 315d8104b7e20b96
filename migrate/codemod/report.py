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
from .model import Finding, Place
from .support import UNSUPPORTED

VERSION = 1
_HEADINGS = {"blocker": "Blockers", "warning": "Warnings", "note": "Notes"}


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
        }

    def json(self) -> str:
        def at(path: Path, place: Place | None) -> dict[str, Any]:
            return {"file": shown(path), **(place._asdict() if place else dict.fromkeys(Place._fields))}

        document = {
            "version": VERSION,
            "target": self._target,
            "written": self._written,
            "summary": self.summary(),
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

    def text(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def diff(self) -> bytes:
        """A patch of the files' own bytes."""
        pieces = []
        for outcome in self.changed:
            name = os.fsencode(shown(outcome.path)) + b"\t" * (" " in shown(outcome.path))
            old, new = (re.findall(rb"[^\n]*\n|[^\n]+", data or b"") for data in (outcome.before, outcome.after))
            for line in difflib.diff_bytes(
                difflib.unified_diff, old, new, b"a/" + name.lstrip(b"/"), b"b/" + name.lstrip(b"/")
            ):
                pieces.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
        return b"".join(pieces)

    def _lines(self) -> Iterator[str]:
        if self.changed:
            yield "Changed" if self._written else "Would change"
            for outcome in self.changed:
                name = shown(outcome.path)
                yield from (f"  {_where(name, c.place)}: {c.message} [{c.rule}]" for c in outcome.changes)
            yield ""
        if self._skipped:
            yield "Skipped"
            yield from (f"  {shown(path)}: {reason}" for path, reason in self._skipped[:20])
            if len(self._skipped) > 20:
                yield f"  and {len(self._skipped) - 20} more, listed by --format json"
            yield ""
        for severity in reversed(_HEADINGS):
            yield from self._finding_lines(severity)
        if self.failed:
            yield "Left alone"
            yield from (f"  {_where(shown(o.path), o.error_place)}: {o.error}" for o in self.failed)
            yield ""
        yield from self._summary_lines()

    def _finding_lines(self, severity: str) -> Iterator[str]:
        by_advice: dict[tuple[str, str], list[tuple[Path, Finding]]] = defaultdict(list)
        for path, finding in self._findings:
            if finding.severity == severity:
                by_advice[finding.rule, finding.advice].append((path, finding))
        if by_advice:
            yield _HEADINGS[severity]
            for (rule, advice), found in by_advice.items():
                yield from (f"  {_where(shown(path), f.place)}: {f.message} [{rule}]" for path, f in found)
                yield f"      -> {advice}"
            yield ""

    def _summary_lines(self) -> Iterator[str]:
        counts = self.summary()
        verb = "changed" if self._written else "would change"
        left = f", {counts['failed']} left alone" if counts["failed"] else ""
        yield f"{counts['changed']} of {count(counts['files'], 'file')} {verb}{left}."
        if counts["uses"]:
            share = int(1000 * counts["supported_share"]) / 10  # rounded down: 100% means all
            extras = [
                f"{counts[key]} {words}"
                for key, words in (("on_host", "on the host"), ("without_effect", "hints with no effect"))
                if counts[key]
            ]
            detail = f" ({', '.join(extras)})" if extras else ""
            uses = f"{counts['supported']} of {count(counts['uses'], 'use')}"
            yield f"{self._target} supports {uses} of torch: {share:g}%{detail}."
        yield ", ".join(count(counts[f"{severity}s"], severity) for severity in _HEADINGS) + "."
        if self._output:
            yield f"The migrated copy is in {self._output}."
        elif self._written and self.changed:
            yield "`flowmigrate --undo`, with the same path, takes this back."


def _where(name: str, place: Place | None) -> str:
    if place is None:
        return name
    return f"{name}:{f'cell {place.cell}:' if place.cell else ''}{place.line}:{place.column}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
