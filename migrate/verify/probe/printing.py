"""Compares the numbers that the script prints, or writes to a file of results."""

from __future__ import annotations

import builtins
import functools
import io
import pathlib
import re
import sys
from collections.abc import Callable
from types import FrameType

import numpy as np

from .callers import Callers, asker, package_of, users_frames
from .overlay import open_for_numpy
from .patching import passes_on, wrap
from .printed_numbers import Number, paired, results_in
from .values import is_users
from .wire import Event

_RESULT_FILES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".log")
_LONGEST_LINE, _MOST_NUMBERS = 2**22, 2000


class _Lines:
    """Gathers one stream's pieces into lines."""

    def __init__(self, callers: Callers, role: str) -> None:
        self._callers, self._link, self._role = callers, callers.link, role
        self._pending = io.StringIO()
        self._site: tuple[str, int] | None = None

    def hear(self, text: str, frame: FrameType | None) -> None:
        user = next(users_frames(frame), None)
        if user is None or not self._callers.is_watched() or self._link.is_busy:
            return
        self._site = user.f_code.co_filename, user.f_lineno
        for piece in re.split(r"(\r?\n|\r)", text):
            if piece.endswith("\n"):
                self.end()
            elif piece == "\r":  # it is drawn over, so how often is a matter of time
                self._pending = io.StringIO()
            elif self._pending.tell() < _LONGEST_LINE:
                self._pending.write(piece)

    def end(self) -> None:
        line, self._pending = self._pending.getvalue(), io.StringIO()
        if self._site and self._callers.is_watched() and not self._link.is_busy and (numbers := results_in(line)):
            self._compare(numbers, *self._site)

    def _compare(self, numbers: list[Number], filename: str, line: int) -> None:
        link, program, where = self._link, self._callers.program, f"{filename}:{line}"
        if len(numbers) > _MOST_NUMBERS:
            link.tell("long line", places={where: len(numbers) - _MOST_NUMBERS})
            del numbers[_MOST_NUMBERS // 2 : -_MOST_NUMBERS // 2]
        # One statement may print all of a program's lines, so their words count too, unless the port has reworded it.
        reworded = program.is_changed(filename, line)
        wording = () if reworded else tuple(dict.fromkeys(number.words for number in numbers))[:3]
        key = self._callers.counted((self._role, program.site(filename, line).key, wording))
        facts = {"numbers": [tuple(number) for number in numbers], "result_at": where, "results": len(numbers)}
        event = link.exchange(key, facts) if key else None
        if event is None:
            link.unpaired[where] += len(numbers) * bool(key and not link.leads)
            return
        theirs = [Number(*fields) for fields in event.facts["numbers"]]
        pairs = paired(theirs, numbers)
        link.unpaired.update({where: len(numbers) - len(pairs)})
        link.passed_over.update({event.facts["result_at"]: len(theirs) - len(pairs)})
        about = {"role": self._role, "where": where, "is_exact": link.is_exact, "reworded": reworded}
        about |= self._callers.changed_statement()
        for ours, index in sorted(pairs.items(), key=lambda pair: pair[1]):
            self._report(event, index, theirs[index], numbers[ours], about)

    def _report(self, event: Event, index: int, theirs: Number, ours: Number, about: dict[str, object]) -> None:
        factor = 100.0 ** (theirs.is_percent - ours.is_percent)
        own = {"dtype": "float64", "text": ours.text, "digit": ours.unit_of_last_digit * factor}
        facts = {"dtype": "float64", "text": theirs.text, "digit": theirs.unit_of_last_digit}
        # Each number of the line gets a place of its own in the order of events.
        part = event._replace(number=event.number + index / _MOST_NUMBERS, facts=facts)
        values = np.array([float(theirs.text)]), np.array([float(ours.text) * factor])
        self._link.report(part, *values, {**about, "tensor": theirs.label}, own)


class _ResultFile(io.TextIOWrapper):
    lines: _Lines
    mode: str

    def write(self, text: str) -> int:
        self.lines.hear(text, asker())
        return super().write(text)

    def close(self) -> None:
        self.lines.end()
        super().close()


def follow_output(callers: Callers) -> None:
    def write(lines: _Lines, original: Callable[[str], int], text: str) -> int:
        count = original(text)
        lines.hear(text, asker())
        return count

    @passes_on
    def open_file(original: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        file, frame = original(*args, **kwargs), asker()
        if not isinstance(file, io.TextIOWrapper) or file.readable() or not str(file.name).endswith(_RESULT_FILES):
            return file
        if frame is None or not is_users(frame.f_code.co_filename, package_of(frame)):
            return file
        newline, mode, by_line = args[5] if len(args) > 5 else kwargs.get("newline"), file.mode, file.line_buffering
        settings = file.encoding, file.errors, newline if isinstance(newline, str) else None, by_line
        watched = _ResultFile(file.detach(), *settings)
        watched.lines, watched.mode = _Lines(callers, "written"), mode
        return watched

    for stream in (sys.stdout, sys.stderr):
        wrap(stream, "write", functools.partial(write, _Lines(callers, "printed")))
    wrap(builtins, "open", open_file)
    io.open = builtins.open
    open_for_numpy()
    if sys.version_info[:2] == (3, 10):  # there it holds a reference of its own
        vars(pathlib)["_NormalAccessor"].open = staticmethod(builtins.open)
