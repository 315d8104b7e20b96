"""Applies the rules for files that are not Python: requirements, environments, launchers and C++."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path

from .context import is_skip_comment
from .model import Change, Edit, Finding, Outcome, Place, Unreadable
from .project import read_bytes
from .rules import TEXT_RULES
from .settings import Settings
from .source import apply

# PowerShell's `pip freeze >` writes UTF-16.
_MARKS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", codecs.BOM_UTF8: "utf-8", b"": "utf-8"}


def examine_companion(settings: Settings, path: Path) -> Outcome:
    outcome = Outcome(path)
    try:
        raw = read_bytes(path)
        mark, encoding = next(item for item in _MARKS.items() if raw.startswith(item[0]))
        text = raw[len(mark) :].decode(encoding, "surrogateescape")
        lines = re.sub(r"\r(?!\n)", "\n", text)

        def place(offset: int) -> Place:
            return Place(lines.count("\n", 0, offset) + 1, offset - lines.rfind("\n", 0, offset))

        if edits := apply_text_rules(settings, outcome, lines, place):
            rewritten = apply(text, sorted(edits, key=lambda edit: edit[:2]))
            outcome.before, outcome.after = raw, mark + rewritten.encode(encoding, "surrogateescape")
    except (Unreadable, UnicodeError) as error:
        if settings.all_files:  # otherwise it was not going to change
            outcome.fail(str(error))
    return outcome


def apply_text_rules(settings: Settings, outcome: Outcome, text: str, place: Callable[[int], Place]) -> list[Edit]:
    edits: list[Edit] = []
    for rule, scan in TEXT_RULES.items():
        for remark in scan(outcome.path, text, settings.target) if rule in settings.rules else ():
            if is_skip_comment(text[remark.offset :].partition("\n")[0], rule):
                continue
            if remark.edits and settings.all_files:
                edits += [edit for edit in remark.edits if edit not in edits]
                outcome.changes.append(Change(rule, place(remark.offset), remark.change))
            elif remark.advice:
                finding = Finding(rule, place(remark.offset), remark.severity, remark.message, remark.advice)
                outcome.findings.append(finding)
    return edits
