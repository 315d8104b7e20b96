"""Tells the program's calls from a framework's own, and names each so that the other runs find it."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple

from .link import Link
from .patching import PASSING_ON
from .statements import Pairing, Program, Statement
from .values import FRAMEWORKS, Reading, is_users

_STANDARD = sysconfig.get_paths()["stdlib"]
_OURS = (*FRAMEWORKS, "warnings", "oneflow_ops", __name__.partition(".")[0])
_EVERY_CALL, _THEN_ONE_IN = 10_000, 100  # at one place, within a step


class Call(NamedTuple):
    key: tuple
    where: str
    rewritten: bool


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def asker() -> FrameType | None:
    """Who called the wrapper that calls this, through however much of NumPy, pandas and the standard library."""
    frame = sys._getframe(1).f_back
    while frame is not None and (frame.f_code in PASSING_ON or _is_plumbing(frame)):
        frame = frame.f_back
    return None if frame is None or package_of(frame) in _OURS else frame


def _is_plumbing(frame: FrameType) -> bool:
    path, package = frame.f_code.co_filename, package_of(frame)
    is_standard = path.startswith((_STANDARD, "<frozen", "<__array")) and "-packages/" not in path
    return package in ("numpy", "pandas") or (is_standard and package != "warnings")


def users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        if is_users(frame.f_code.co_filename, package_of(frame)):
            yield frame
        frame = frame.f_back


class Callers:
    def __init__(self, link: Link, program: Program) -> None:
        self.link, self.program = link, program
        self.is_watched: Callable[[], bool] = lambda: False

    def call(self, kind: str, frame: FrameType | None) -> Call | None:
        """None for a call that is not to be compared."""
        user = next(users_frames(frame), None) if self.is_watched() and not Reading.depth else None
        if frame is None or user is None:
            return None
        site = self.program.site(user.f_code.co_filename, user.f_lineno)
        library = None if frame is user else (frame.f_globals.get("__name__"), frame.f_lineno)
        key = self.counted((kind, site.key, library))
        return Call(key, f"{user.f_code.co_filename}:{user.f_lineno}", site.rewritten) if key else None

    def counted(self, key: tuple) -> tuple | None:
        """None for most turns of a loop that is too long to follow."""
        key = self.link.numbered(key)
        if key[-1] > _EVERY_CALL and key[-1] % _THEN_ONE_IN:
            self.link.is_exact = False
            if key[-1] == _EVERY_CALL + 1 and key[0] == "exit":
                self.link.tell("thinned", every=_EVERY_CALL, one_in=_THEN_ONE_IN)
            return None
        return key

    def changed_statement(self) -> dict[str, object]:
        """In the port, the innermost running statement that the original has otherwise, described for the judge."""
        frames = () if self.link.same_script else users_frames(sys._getframe())
        for filename, line in ((frame.f_code.co_filename, frame.f_lineno) for frame in frames):
            if self.program.is_changed(filename, line) and (pairing := self.program.pairing(filename)):
                index = pairing.port.index_at[line]
                return describe(pairing, pairing.original_of.get(index), pairing.port.statements[index], line)
        return {}

    def is_unchanged(self) -> bool:
        """Whether the other side has the statement that is running."""
        frame = next(users_frames(sys._getframe()))
        return not self.program.is_changed(frame.f_code.co_filename, frame.f_lineno)


def describe(pairing: Pairing, theirs: Statement | None, ours: Statement | None, line: int) -> dict[str, object]:
    return {
        "changed_at": f"{pairing.port.path}:{line}",
        "original_at": theirs and f"{pairing.original.path}:{theirs.node.lineno}",
        "code": (theirs and theirs.code, ours and ours.code),
    }
