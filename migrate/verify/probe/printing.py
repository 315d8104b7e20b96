"""Compares the numbers that the script prints, or writes to a file of results."""

from __future__ import annotations

import builtins
import functools
import io
import os
import pathlib
import sys
import time
import timeit
from collections import Counter
from collections.abc import Callable
from types import FrameType

import numpy as np

from .callers import Callers, asker, package_of, users_frames
from .patching import passes_on, wrap, wrap_op
from .printed_numbers import results_in
from .values import is_users

_RESULT_FILES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".log")
_LEAP_SECONDS, _LEAPS_AT_A_LINE = 1.37, 2


class _Lines:
    """Gathers one stream's pieces into lines."""

    def __init__(self, callers: Callers, role: str) -> None:
        self._callers, self._link, self._role = callers, callers.link, role
        self._pending = ""
        self._site: tuple[str, int] | None = None

    def hear(self, text: str, frame: FrameType | None) -> None:
        user = next(users_frames(frame), None)
        if user is None or not self._callers.is_watched() or self._link.is_busy:
            return
        if "\r" in (text := text.replace("\r\n", "\n")):  # it is drawn over, so how often is a matter of time
            self._pending = ""
            return
        self._site = user.f_code.co_filename, user.f_lineno
        *lines, self._pending = (self._pending[:100_000] + text).split("\n")
        for line in lines:
            self._compare(line)

    def end(self) -> None:
        line, self._pending = self._pending, ""
        if self._callers.is_watched() and not self._link.is_busy:
            self._compare(line)

    def _compare(self, line: str) -> None:
        numbers, link = results_in(line), self._link
        if not numbers or self._site is None:
            return
        labels = Counter(number.label for number in numbers)
        # A port may word or place its lines otherwise. Only numbers with no word at all go by their statement.
        name = tuple(labels)[:2] if any(labels) else self._callers.program.site(*self._site).key
        key, where = self._callers.counted((self._role, name)), "{}:{}".format(*self._site)
        seen: Counter[str] = Counter()
        for number in numbers if key else ():
            seen[number.label] += 1
            array = np.array([float(number.text)])
            facts = {"dtype": "float64", "text": number.text, "digit": number.unit_of_last_digit, "result_at": where}
            event = link.exchange((key, number.label, seen[number.label], labels[number.label]), facts, array)
            if event is not None and event.array is not None:
                about = {"role": self._role, "tensor": number.label, "where": where, "is_exact": link.is_exact}
                changed = self._callers.changed_line()
                link.report(
                    event, event.array, array, {**about, "within": changed, "reworded": changed == where}, facts
                )
            elif not link.leads:
                link.unpaired[where] += 1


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
    if sys.version_info[:2] == (3, 10):  # there it holds a reference of its own
        vars(pathlib)["_NormalAccessor"].open = staticmethod(builtins.open)


def skew_clocks() -> None:
    """In one run the script's clocks leap, so that whatever it makes of a time is seen not to repeat."""
    leaps: Counter[tuple[str, int]] = Counter()
    process, ahead = os.getpid(), [0.0]

    def read(per_second: int, original: Callable[[], float]) -> float:
        frame = asker()
        if frame is None or os.getpid() != process or not is_users(frame.f_code.co_filename, package_of(frame)):
            return original()
        place = frame.f_code.co_filename, frame.f_lineno
        leaps[place] += 1
        ahead[0] += _LEAP_SECONDS * (leaps[place] <= _LEAPS_AT_A_LINE)
        now = original()
        return now + type(now)(ahead[0] * per_second)

    for name in ("time", "perf_counter", "monotonic", "process_time"):
        wrap_op(time, name, functools.partial(read, 1))
        wrap_op(time, f"{name}_ns", functools.partial(read, 10**9))
    wrap_op(timeit, "default_timer", functools.partial(read, 1))
