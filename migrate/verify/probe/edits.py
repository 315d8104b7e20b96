"""For the run that narrows a difference down: compares variables after each statement that the port has changed."""

from __future__ import annotations

import ast
import sys
import zlib
from collections.abc import Iterator, Mapping
from functools import cache
from types import FrameType
from typing import NamedTuple

import numpy as np

from .callers import Callers, describe, package_of
from .statements import Pairing, Statement
from .values import dtype_name, is_users, to_array

_RETURNED = "the returned value"
_DECLARATIONS = (ast.Import, ast.ImportFrom, ast.Pass, ast.Global, ast.Nonlocal)
_ENDS_OF_A_LIST, _MOST_ELEMENTS = 8, 2**24


class Edit(NamedTuple):
    key: tuple
    function: str
    place: int  # how many unchanged statements come before it
    names: list[str]  # of the variables that it may change
    about: dict[str, object]


class _File:
    def __init__(self, pairing: Pairing, is_port: bool) -> None:
        self.own = pairing.port if is_port else pairing.original
        self.places: dict[int, int] = {}  # of this side's unchanged statements, by index
        self.edits: dict[str, list[Edit]] = {}
        for number, (a, b) in enumerate(pairing.pairs):
            if a is not None and b is not None and pairing.is_same(a, b):
                self.places[b if is_port else a] = len(self.places)
                continue
            theirs = None if a is None else pairing.original.statements[a]
            ours = None if b is None else pairing.port.statements[b]
            both = [each for each in (theirs, ours) if each]
            first = both[0].node
            function = first.name if isinstance(first, ast.FunctionDef) else both[0].function
            names = list(dict.fromkeys(name for each in both for name in _changed_by(each)))
            about = _describe(pairing, number, theirs, ours)
            edit = Edit((function, number), function, len(self.places), names, about)
            self.edits.setdefault(function, []).extend([edit] * (not isinstance(first, _DECLARATIONS)))


def _describe(pairing: Pairing, number: int, theirs: Statement | None, ours: Statement | None) -> dict[str, object]:
    near = [b for _, b in (*pairing.pairs[number:], *pairing.pairs[number::-1]) if b is not None]
    line = pairing.port.statements[near[0]].node.lineno if near else 1
    return {"role": "variable", "where": f"{pairing.port.path}:{line}", **describe(pairing, theirs, ours, line)}


def _changed_by(statement: Statement) -> Iterator[str]:
    node = statement.node
    if isinstance(node, ast.FunctionDef):
        yield from (argument.arg for argument in (*node.args.args, *node.args.kwonlyargs))
    elif not isinstance(node, ast.ClassDef):
        jumps = any(isinstance(part, (ast.Continue, ast.Break)) for part in ast.walk(node))
        for part in ast.walk(statement.loop if jumps and statement.loop else node):
            if isinstance(part, (ast.Return, ast.Yield)):
                yield _RETURNED
            elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):  # `ranks.append(x)`, `fill(scores)`
                yield from filter(None, map(_variable, (getattr(part.value.func, "value", None), *part.value.args[:1])))
            elif isinstance(getattr(part, "ctx", None), ast.Store) and (name := _variable(part)):
                yield name


def _variable(node: object) -> str | None:
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        owner = _variable(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


class Edits:
    def __init__(self, callers: Callers) -> None:
        self._callers, self._link = callers, callers.link
        self._file = cache(self._read)
        self._told: set[tuple[object, bool]] = set()

    def install(self) -> None:
        sys.settrace(self._enter)

    def _read(self, filename: str) -> _File | None:
        pairing = self._callers.program.pairing(filename)
        return _File(pairing, self._callers.program.is_port) if pairing else None

    def _enter(self, frame: FrameType, event: str, value: object) -> _Frame | None:
        code = frame.f_code
        file = self._file(code.co_filename) if is_users(code.co_filename, package_of(frame)) else None
        return _Frame(self, file, file.edits[code.co_name]) if file and file.edits.get(code.co_name) else None

    def check(self, edit: Edit, moment: str, frame: FrameType, returned: object) -> None:
        key = self._callers.counted((moment, edit.key)) if self._callers.is_watched() else None
        is_checked = False
        for name in edit.names if key else ():
            for path, value in _numbers(returned if name == _RETURNED else _look_up(name, frame), name, depth=2):
                array = to_array(value, copy=False)
                if array is None or array.size > _MOST_ELEMENTS:
                    continue
                facts = {"dtype": dtype_name(value)}
                event = self._link.exchange((key, path), facts, array)
                if event is not None and event.array is not None:
                    self._link.report(event, event.array, array, {**edit.about, "tensor": path}, facts)
                    is_checked |= not path.startswith("len(")
        if key and self._link.role == "port" and (edit.about["where"], is_checked) not in self._told:
            self._told.add((edit.about["where"], is_checked))
            self._link.tell("ran", is_checked=is_checked, **edit.about)


class _Frame:
    """Goes by the unchanged statements alone, since only those are run on both sides."""

    def __init__(self, owner: Edits, file: _File, edits: list[Edit]) -> None:
        self._owner, self._file, self._edits = owner, file, edits
        self._place = -1

    def __call__(self, frame: FrameType, event: str, value: object) -> _Frame:
        if event == "return":
            for edit in sorted(self._edits, key=lambda edit: edit.place <= self._place):
                self._owner.check(edit, "returned", frame, value)
        index = self._file.own.index_at.get(frame.f_lineno)
        if event != "line" or index is None or index not in self._file.places:
            return self
        before, now = self._place, self._file.places[index]
        node = self._file.own.statements[index].node
        loops = isinstance(node, (ast.For, ast.While)) and now <= before and frame.f_lineno == node.lineno
        self._place = now
        for edit in self._edits:
            if before < edit.place <= now:
                self._owner.check(edit, "passed", frame, None)
            elif loops and edit.place > now:
                self._owner.check(edit, "looped", frame, None)
        return self


def _look_up(dotted: str, frame: FrameType) -> object:
    first, *rest = dotted.split(".")
    value = frame.f_locals.get(first, frame.f_globals.get(first))
    for name in rest:
        value = value if name == "data" and hasattr(value, "dtype") else getattr(value, "__dict__", {}).get(name)
    return value


def _numbers(value: object, path: str, depth: int) -> Iterator[tuple[str, object]]:
    if isinstance(value, (int, float, np.generic)):
        yield path, np.array(value)
    elif isinstance(value, set) and all(isinstance(item, (int, tuple)) for item in value):
        yield f"the checksum of {path}", np.array(sum(zlib.crc32(repr(item).encode()) for item in value))
    elif hasattr(type(value), "dtype") and hasattr(type(value), "shape"):
        yield path, value
    elif depth and isinstance(value, (list, tuple, set, Mapping)):
        yield f"len({path})", np.array(len(value))
        keys = list(value) if isinstance(value, Mapping) else [] if isinstance(value, set) else range(len(value))
        for key in dict.fromkeys((*keys[:_ENDS_OF_A_LIST], *keys[-_ENDS_OF_A_LIST:])):
            yield from _numbers(value[key], f"{path}[{key!r}]", depth - 1)  # type: ignore[index]
    elif depth and not callable(value) and not isinstance(value, type(sys)):  # such as a meter
        for name, item in list(getattr(value, "__dict__", {}).items())[: 4 * _ENDS_OF_A_LIST]:
            yield from _numbers(item, f"{path}.{name}", 0)
