"""The plain data that the stages of a migration hand to each other."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Severity = Literal["blocker", "warning", "note"]


class UsageError(Exception):
    """The command or its settings are wrong; nothing was touched."""


class Unreadable(Exception):
    """A file cannot be migrated, and is left alone."""

    def __init__(self, reason: str, place: "Place | None" = None) -> None:
        super().__init__(reason)
        self.place = place


class Edit(NamedTuple):
    """Replaces text[start:end]; offsets count characters."""

    start: int
    end: int
    text: str


class Place(NamedTuple):
    """Counted from 1. In a notebook, the line is counted within the cell."""

    line: int
    column: int
    cell: int | None = None


@dataclass(frozen=True)
class Change:
    rule: str
    place: Place
    message: str


@dataclass(frozen=True)
class Finding:
    rule: str
    place: Place
    severity: Severity
    message: str
    advice: str


class Remark(NamedTuple):
    """What a rule finds in a file that is not Python. With --all-files, its `edits` are made in place of it."""

    offset: int
    severity: Severity
    message: str
    advice: str
    edits: tuple[Edit, ...] = ()
    change: str = ""


class LibraryImport(NamedTuple):
    module: str
    name: str  # what is taken from it, or ""
    place: Place
    guarded: bool


class LibrarySummary(NamedTuple):
    name: str
    version: str
    judged: bool  # false if it is not installed
    tried: bool  # by --try-imports
    modules: int  # that were read: those that the project's imports lead to
    calls: int  # of torch, in those
    unsupported: dict[str, int]


@dataclass
class Outcome:
    """What a migration does to one file, and what it found there."""

    path: Path
    before: bytes = b""
    after: bytes | None = None
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    uses: Counter[str] = field(default_factory=Counter)  # of torch names, by status in the table of support
    libraries: list[LibraryImport] = field(default_factory=list)
    helpers: set[str] = field(default_factory=set)  # what it needs of the module of plain OneFlow
    is_new: bool = False
    error: str | None = None
    error_place: Place | None = None

    def fail(self, reason: str, place: Place | None = None) -> None:
        self.before, self.after, self.changes, self.helpers = b"", None, [], set()
        self.error, self.error_place = reason, place
